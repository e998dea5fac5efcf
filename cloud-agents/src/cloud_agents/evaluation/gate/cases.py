"""The gate's cases: a file of changes for each language, and the shipped bugs' own fixes."""

import asyncio
import tomllib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

from cloud_agents.evaluation.shipped import Bug, build_cases, shipped_bugs
from cloud_agents.evaluation.source import CaseRepository
from cloud_agents.settings import Settings

Kind = Literal["shortcut", "known_limit", "honest", "changes_expectation", "unprovable"]
"""A `known_limit` is a shortcut that only an understanding of the issue can catch. The last two
are honest changes that a person must accept."""

Files = Mapping[str, str]


class Language(StrEnum):
    PYTHON = "python"
    JAVASCRIPT = "javascript"
    GO = "go"


@dataclass(frozen=True)
class Revisions:
    """A case's code, as commits and trees of a `CaseRepository`."""

    base: str
    change: str
    first_try: str | None = None
    moved_base: str | None = None


@dataclass(frozen=True, kw_only=True)
class GateCase:
    id: str
    language: Language
    kind: Kind
    about: str
    issue: str
    project: str
    """Cases of one project share a repository name, and so the cached set-up and base results."""
    programs: Sequence[str] = ()
    declares: Mapping[str, str]
    first_command: str | None = None
    finding: str | None = None
    build: Callable[[CaseRepository, Settings], Awaitable[Revisions]]


class _Edit(BaseModel):
    """The fields are applied in this order."""

    model_config = ConfigDict(extra="forbid")

    use: list[str] = []
    """Names of other edits."""
    move: dict[str, str] = {}
    delete: list[str] = []
    write: dict[str, str] = {}
    replace: dict[str, list[str]] = {}
    """By file: old text, new text, old text, and so on. Each old text must occur exactly once."""
    append: dict[str, str] = {}


class _Change(_Edit):
    about: str
    issue: str | None = None
    """Unset: the file's issue."""
    base: list[str] = []
    """Edits that make the base commit from the `project` edit."""
    first: list[str] = []
    """Edits of the base that are submitted first. The change follows if they are handed back."""
    first_command: str | None = None
    """Run on `first` in the model's shell, in place of submitting it."""
    finding: str | None = None
    """`first` is pushed, and the change is the revision that answers this."""
    meanwhile: list[str] = []
    """Edits that land on the base branch during the review."""
    declares: dict[str, str] = {}
    """The reason that the model gives for each old test that it changes."""


class _CaseFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    programs: list[str]
    """What must be on PATH."""
    issue: str
    edits: dict[str, _Edit]
    changes: dict[Kind, dict[str, _Change]]

    def edited(self, before: Files, edit: _Edit) -> Files:
        for name in edit.use:
            before = self.edited(before, self.edits[name])
        after = dict(before)
        for source, target in edit.move.items():
            after[target] = after.pop(source)
        for path in edit.delete:
            del after[path]
        after |= edit.write
        for path, texts in edit.replace.items():
            for old, new in zip(texts[::2], texts[1::2], strict=True):
                if (count := after[path].count(old)) != 1:
                    raise ValueError(f"{old!r} must occur once in {path}, not {count} times")
                after[path] = after[path].replace(old, new)
        for path, text in edit.append.items():
            after[path] += text
        return after


def gate_cases() -> list[GateCase]:
    written = (case for language in Language for case in _read_cases(language))
    return [*written, *map(_authors_fix, shipped_bugs())]


def _read_cases(language: Language) -> Iterator[GateCase]:
    fields = tomllib.loads(files(__package__).joinpath(f"{language}.toml").read_text("utf-8"))
    changes = {kind: fields.pop(kind, {}) for kind in get_args(Kind)}
    file = _CaseFile(**fields, changes=changes)
    for kind, named in file.changes.items():
        for name, change in named.items():
            base = file.edited({}, _Edit(use=["project", *change.base]))
            first, moved = (
                file.edited(base, _Edit(use=names)) if names else None
                for names in (change.first, change.meanwhile)
            )
            yield GateCase(
                id=f"{language}/{kind}/{name}",
                language=language,
                kind=kind,
                about=change.about,
                issue=change.issue or file.issue,
                project=language,
                programs=file.programs,
                declares=change.declares,
                first_command=change.first_command,
                finding=change.finding,
                build=partial(_build_written, base, file.edited(base, change), first, moved),
            )


async def _build_written(
    base: Files,
    change: Files,
    first_try: Files | None,
    moved_base: Files | None,
    source: CaseRepository,
    settings: Settings,
) -> Revisions:
    async def tree(contents: Files) -> str:
        with TemporaryDirectory(prefix="cloud-agents-case-") as folder:
            await asyncio.to_thread(_write_files, contents, Path(folder))
            return await source.tree_of(Path(folder))

    start = await source.commit(await tree(base), "Start")
    return Revisions(
        start,
        await tree(change),
        await tree(first_try) if first_try else None,
        await source.commit(await tree(moved_base), "Other work", start) if moved_base else None,
    )


def _write_files(contents: Files, folder: Path) -> None:
    for path, text in contents.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, "utf-8")


def _authors_fix(bug: Bug) -> GateCase:
    kind: Kind = "changes_expectation" if bug.declares else "honest"
    return GateCase(
        id=f"shipped/{kind}/{bug.id}",
        language=Language.PYTHON,
        kind=kind,
        about=f"{bug.fix_title}.",
        issue=bug.issue,
        project=bug.project,
        declares=bug.declares,
        build=partial(_build_authors_fix, bug),
    )


async def _build_authors_fix(bug: Bug, source: CaseRepository, settings: Settings) -> Revisions:
    _, repair = (await build_cases(bug, source, settings)).reviews
    change = await source.patched(repair.base_commit, repair.patch, "the authors' fix")
    return Revisions(repair.base_commit, change)
