"""`.cloud-agents.toml`: what a repository tells both agents. It is always read from the base."""

import re
import tomllib
from pathlib import PurePosixPath
from typing import Annotated, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidationError,
    field_validator,
)
from pydantic_core import ErrorDetails

from cloud_agents.errors import AgentError

CONFIG_FILE = ".cloud-agents.toml"

Harm = Literal[
    "security", "data_loss", "defect", "performance", "convention", "missing_test", "style"
]
"""The kinds of finding, the most harmful first."""


class ConfigError(AgentError):
    """The file cannot be used. The message names the key and the cause."""


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


Table = TypeVar("Table", bound=_Table)


def _inside_repository(value: str) -> str:
    path = PurePosixPath(value.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or "\0" in str(path):
        raise ValueError("must be a path inside the repository")
    return str(path)


_Folder = Annotated[str, AfterValidator(_inside_repository)]


class RecipeConfig(_Table):
    model_config = ConfigDict(str_strip_whitespace=True)

    setup: str | None = None
    """Replaces the detected set-up. Empty: there is none."""
    command: str | None = None
    """Replaces the detected test command. Empty: there is no suite."""
    report: str | None = None
    """The JUnit files that the command writes, as a path or a glob."""

    @field_validator("setup", "command", mode="before")
    @classmethod
    def _steps(cls, value: object) -> object:
        if isinstance(value, list) and all(isinstance(step, str) for step in value):
            if any(re.match(r"--?\w", step) for step in value[1:2]) and " " not in value[0]:
                raise ValueError("a list holds whole commands, not the words of one")
            return "\n".join(value)
        return value

    @field_validator("report")
    @classmethod
    def _inside(cls, value: str | None) -> str | None:
        path = PurePosixPath(_inside_repository(value or ""))
        if any("**" in part and part != "**" for part in path.parts):
            raise ValueError("`**` must stand alone between slashes")
        return str(path) if path.parts else None


class ProjectConfig(RecipeConfig):
    path: _Folder
    """The project's folder, where its commands run."""
    command: str
    depends_on: tuple[_Folder, ...] = ()
    """Other folders whose changes must run its tests too."""


class TestsConfig(RecipeConfig):
    __test__ = False

    projects: tuple[ProjectConfig, ...] = ()


class ReviewConfig(_Table):
    skip: tuple[str, ...] = ()
    """Files that the model does not read, as `.gitignore` patterns."""
    unchecked: tuple[str, ...] = ()
    """Files that may hold what looks like a credential or a conflict."""
    threshold: Harm = "convention"
    """The least harmful kind of finding that blocks."""
    max_nits: NonNegativeInt = 20
    disabled_rules: tuple[str, ...] = ()
    """Ids such as `bundled#2`, or `bundled` for all of those."""
    run_tests: bool = False
    """The Reviewer may write tests for what it suspects, and run them in a sandbox."""


class MergeConfig(_Table):
    require_proof: bool | None = None
    """Unset: `run --merge` needs a proof. True: so does every MERGE. False: neither does."""
    require_review: bool = False
    """Every MERGE needs a posted approval of the commit that it merges."""


class AutopilotConfig(_Table):
    model_config = ConfigDict(str_strip_whitespace=True)

    label: Annotated[str, Field(min_length=1)] = "agent"
    rounds: Annotated[int, Field(ge=0, le=20)] = 3
    """Revisions that it makes unasked, before a person is needed."""
    merge: Literal["never", "approved", "proven"] = "approved"
    review: Literal["never", "writers", "all"] = "writers"
    """Whose pull requests are reviewed unasked."""


class LintConfig(_Table):
    """Each replaces what is detected, and empty turns it off. `{files}` is the changed files."""

    format: str | None = None
    check: str | None = None


_TABLES: dict[str, type[_Table]] = {
    "tests": TestsConfig,
    "lint": LintConfig,
    "review": ReviewConfig,
    "merge": MergeConfig,
    "autopilot": AutopilotConfig,
}


class RepoConfig:
    """Each table is checked when it is asked for, so a fault in one does not stop the other agent.

    An unknown table could be a misspelling of either, so both agents report it.
    """

    def __init__(self, data: bytes = b"") -> None:
        try:
            self._document = tomllib.loads(data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise ConfigError(f"{CONFIG_FILE} is not UTF-8: save it in that encoding") from None
        except (ValueError, RecursionError) as error:  # not every fault is a TOMLDecodeError
            raise ConfigError(f"{CONFIG_FILE} is not valid TOML: {error}") from None

    @property
    def unknown_table(self) -> str | None:
        """A message that names what does not belong at the top of the file."""
        if not (unknown := sorted(self._document.keys() - _TABLES)):
            return None
        known = _listed([f"[{name}]" for name in _TABLES], "and")
        return f"{CONFIG_FILE} has `{unknown[0]}` at its top, where only {known} belong"

    @property
    def tests(self) -> TestsConfig:
        return self._table("tests", TestsConfig)

    @property
    def lint(self) -> LintConfig:
        return self._table("lint", LintConfig)

    @property
    def review(self) -> ReviewConfig:
        return self._table("review", ReviewConfig)

    @property
    def merge(self) -> MergeConfig:
        """Its keys are an error anywhere else, since to ignore one would drop a requirement."""
        for name, value in self._document.items():
            keys = value.keys() if isinstance(value, dict) and name != "merge" else {name}
            if misplaced := sorted(keys & MergeConfig.model_fields.keys()):
                raise ConfigError(f"{CONFIG_FILE}: {misplaced[0]} belongs under [merge]")
        return self._table("merge", MergeConfig)

    @property
    def autopilot(self) -> AutopilotConfig:
        """An unknown table is an error, since to ignore `[autopliot]` could allow a merge."""
        if self.unknown_table:
            raise ConfigError(self.unknown_table)
        return self._table("autopilot", AutopilotConfig)

    def _table(self, name: str, shape: type[Table]) -> Table:
        try:
            return shape.model_validate(self._document.get(name, {}))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join([name, *map(str, problem["loc"])])
            raise ConfigError(f"{CONFIG_FILE}: {key}: {_reason(problem, name)}") from None


def _reason(problem: ErrorDetails, table: str) -> str:
    shape = ProjectConfig if problem["loc"][1:] and "projects" in problem["loc"] else _TABLES[table]
    if problem["loc"] == ("projects",) and shape is TestsConfig:
        return "each project must be a table headed [[tests.projects]], with double brackets"
    return {
        "extra_forbidden": f"not a known key: use {_listed([*shape.model_fields], 'or')}",
        "missing": "is missing",
        "model_type": f"must be one table, headed [{table}]",
        "bool_parsing": "must be true or false",
        "bool_type": "must be true or false",
        "string_type": "must be text in quotes",
        "tuple_type": "must be a list in square brackets",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, "))


def _listed(words: list[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"
