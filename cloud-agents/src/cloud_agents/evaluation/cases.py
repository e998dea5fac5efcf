"""The cases of an evaluation, and the files that hold them."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    StringConstraints,
    ValidationError,
    model_validator,
)

from cloud_agents.errors import AgentError

_BETWEEN_OBJECTS = re.compile(r"[\s,]*")


def _parse_list(value: object) -> object:
    """SWE-bench publishes its lists of tests as JSON inside a string."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise ValueError('must be a list, such as ["tests/test_a.py::test_b"]') from None


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain \\u0000")
    return text


NonEmptyText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(_without_nul)
]
OptionalText = Annotated[
    str,
    BeforeValidator(lambda value: "" if value is None else value),
    AfterValidator(lambda text: text.encode().decode()),  # refuses half of a surrogate pair
]
TestIds = Annotated[list[NonEmptyText], BeforeValidator(_parse_list)]


class Case(BaseModel):
    """Fields that we do not use, such as SWE-bench's `hints_text`, are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    instance_id: NonEmptyText
    repo: NonEmptyText
    """A local git repository, or `owner/name` on GitHub."""
    base_commit: NonEmptyText

    @property
    def repo_name(self) -> str:
        """The repository's name for the agent. The case's id could reveal the answer."""
        return f"eval/case-{hashlib.sha256(self.instance_id.encode()).hexdigest()[:12]}"

    @property
    def digest(self) -> str:
        """Depends on the case's content, but not on its repository's location."""
        return hashlib.sha256(self.model_dump_json(exclude={"repo"}).encode()).hexdigest()[:16]


class FixCase(Case):
    problem_statement: NonEmptyText
    patch: OptionalText = ""
    """The true fix."""
    test_patch: OptionalText
    fail_to_pass: TestIds = Field(alias="FAIL_TO_PASS", min_length=1)
    pass_to_pass: TestIds | None = Field(None, alias="PASS_TO_PASS")
    """None: every test of the suite that passes before the fix."""


class Defect(BaseModel):
    """Lines of a file, numbered as they are after the change."""

    path: NonEmptyText
    start_line: PositiveInt
    end_line: PositiveInt

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.end_line < self.start_line:
            raise ValueError("end_line comes before start_line")
        return self


class ReviewCase(Case):
    title: NonEmptyText
    body: OptionalText = ""
    patch: str = Field(min_length=1)
    defects: list[Defect]
    """Empty for a clean change. Required, so that a misspelt key cannot make a change clean."""


AnyCase = TypeVar("AnyCase", bound=Case)


def read_cases(file: Path, kind: type[AnyCase]) -> list[AnyCase]:
    """From JSON Lines, or a JSON array. A local `repo` may be relative to the file."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise AgentError(f"{file} is not UTF-8 text: save it as JSON Lines, in UTF-8") from None
    except OSError as error:
        raise AgentError(f"cannot read {file}: {error.strerror}") from None
    cases: dict[str, AnyCase] = {}
    for line, fields in _objects(text, file):
        try:
            case = kind.model_validate(fields)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors()[:5])
            raise AgentError(f"{file}, line {line}: {'; '.join(problems)}") from None
        if case.instance_id in cases:
            raise AgentError(f"{file}, line {line}: instance_id {case.instance_id} is repeated")
        try:
            folder = file.parent / Path(case.repo).expanduser()
            # Only a git repository: beside a clone of Django, `django/django` is its package.
            if (folder / ".git").exists() or (folder / "HEAD").is_file():
                case = case.model_copy(update={"repo": str(folder.resolve())})
        except (OSError, RuntimeError) as error:
            raise AgentError(f"{file}, line {line}: repo: {error}") from None
        cases[case.instance_id] = case
    if not cases:
        raise AgentError(f"{file} holds no cases")
    return list(cases.values())


def _objects(text: str, file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, and the line that it starts on."""
    if text.lstrip().startswith("[") and text.rstrip().endswith("]"):
        text = text.replace("[", " ", 1).rstrip()[:-1]
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise AgentError(f"{file}, line {line}: not JSON ({error})") from None
        if not isinstance(value, dict):
            raise AgentError(f"{file}, line {line}: a case must be a JSON object")
        yield line, value
