"""Runs a repository's formatters and linters on a change, and keeps only what is new."""

import re
import shlex
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.clone import REGULAR_MODES, Clone
from cloud_agents.checkout.environment import SetupFailed, in_folder
from cloud_agents.checkout.linters import Linter
from cloud_agents.checkout.recipe import is_inside, parent, relative
from cloud_agents.checkout.runner import Installed, Runner, ToolRun
from cloud_agents.text import truncate

# Their exact bytes may be what a test is about.
_DATA = re.compile(
    r"(^|/)_*(fixtures?|test_?data|data|snapshots?|golden|expected|vendor)_*/|-lock\."
)
_NOT_FOUND = 127
_UNDER_HEADING = re.compile(r"\W*(\d+:\d+)\s+(\S.*)")
_LINE_CHARS = 300


@dataclass
class LintResult:
    tree: str
    """The change, formatted."""
    ran: list[str] = field(default_factory=list)
    formatted: dict[str, bytes] = field(default_factory=dict)
    complaints: list[str] = field(default_factory=list)
    """Those that the base's version of the files does not get."""
    not_run: dict[str, str] = field(default_factory=dict)
    """Why each tool that could not be used was not."""


@dataclass(frozen=True)
class Linting:
    linters: Sequence[Linter]
    clone: Clone
    base: str
    runner: Runner
    installed_for: Callable[[Linter], Awaitable[Installed]]

    async def run(self, tree: str, since: str) -> LintResult:
        result = LintResult(tree)
        if not self.linters:
            return result
        new = await self.clone.files(tree)
        changed = [
            path
            for path in changed_paths(await self.clone.files(since), new)
            if path in new and new[path].mode in REGULAR_MODES and not new[path].in_lfs
            if path.isprintable() and not _DATA.search(path)
        ]
        for linter in self.linters:
            if paths := [path for path in changed if self._nearest(linter, path)]:
                try:
                    await (self._format if linter.kind == "format" else self._check)(
                        linter, paths, result
                    )
                except SetupFailed as failure:
                    result.not_run[linter.name] = truncate(
                        " ".join(str(failure).split()), _LINE_CHARS
                    )
                else:
                    result.ran.append(linter.name)
        return result

    def _nearest(self, linter: Linter, path: str) -> bool:
        """Whether the file is this one's, and not that of the same tool in a deeper project."""
        same = (o for o in self.linters if o.name == linter.name and is_inside(path, o.folder))
        return path.endswith(linter.suffixes) and linter is max(
            same, key=lambda other: len(other.folder.strip(".")), default=None
        )

    async def _format(self, linter: Linter, paths: list[str], result: LintResult) -> None:
        """A file that was not formatted before is left alone, or the diff would be all of it."""
        run = await self._run(linter, result.tree, paths)
        if run.exit_code:
            raise SetupFailed(run.output or f"It exited with {run.exit_code}")
        if not (edited := await self._edited(run, result.tree)):
            return
        base = await self.clone.files(self.base)
        if old := [path for path in edited if path in base]:
            for path in await self._edited(await self._run(linter, self.base, old), self.base):
                del edited[path]
        result.formatted |= edited
        result.tree = await self.clone.with_files(result.tree, edited)

    async def _edited(self, run: ToolRun, tree: str) -> dict[str, bytes]:
        """Line endings do not count, since a checkout may have converted them."""
        files = await self.clone.files(tree)
        stored = await self.clone.read([files[path] for path in run.files])
        return {
            path: now if b"\r\n" in before else now.replace(b"\r\n", b"\n")
            for (path, now), before in zip(run.files.items(), stored, strict=True)
            if before
            and now.strip()
            and now.replace(b"\r\n", b"\n") != before.replace(b"\r\n", b"\n")
        }

    async def _check(self, linter: Linter, paths: list[str], result: LintResult) -> None:
        run = await self._run(linter, result.tree, paths)
        if run.exit_code == 0:
            return
        base = await self.clone.files(self.base)
        old = [path for path in paths if path in base]
        needs_base = old or "{f" not in linter.command
        before = await self._run(linter, self.base, old) if needs_base else None
        if not (now := list(_complaints(run.output, paths, linter.folder))):
            if before is None or before.exit_code:
                raise SetupFailed(run.output)
            now = [truncate(run.output.strip(), 5 * _LINE_CHARS)]
        known = Counter(
            map(_kind, _complaints(before.output, old, linter.folder) if before else ())
        )
        for kind, count in (Counter(map(_kind, now)) - known).items():
            alike = [complaint for complaint in now if _kind(complaint) == kind]
            alike.sort(key=lambda complaint: _is_on_old_line(complaint, run, before))
            result.complaints += [f"{linter.name}: {complaint}" for complaint in alike[:count]]

    async def _run(self, linter: Linter, tree: str, paths: Sequence[str]) -> ToolRun:
        local = [f"./{relative(path, linter.folder)}" for path in paths]
        command = linter.command.replace("{folders}", shlex.join(sorted(set(map(parent, local)))))
        command = shlex.join(local).join(command.split("{files}"))
        installed = await self.installed_for(linter)
        script = in_folder(linter.folder, command)
        run = await self.runner.run_tool(installed, tree, script, paths)
        if run.exit_code == _NOT_FOUND and linter.package:
            run = await self.runner.run_tool(installed, tree, script, paths, linter.package)
        if run.exit_code in (None, _NOT_FOUND):
            raise SetupFailed(run.output)
        return run


def _complaints(output: str, paths: Sequence[str], folder: str) -> Iterator[str]:
    """Tools write `file:line: text`, or the text above `--> file:line`, or under a file's name."""
    if not paths:
        return
    full = {relative(path, folder): path for path in paths} | {path: path for path in paths}
    names = "|".join(map(re.escape, sorted(full, key=len, reverse=True)))
    mention = re.compile(rf"(?:^|[\s=])(?:\./)?({names})(?![\w./-])(.*)")
    heading = None
    for above, line in pairwise(["", *output.splitlines()]):
        if not line.strip():
            heading = None
        elif found := mention.search(line):
            if line.lstrip().startswith("-->"):
                yield truncate(f"{full[found[1]]}{found[2]}: {above.strip()}", _LINE_CHARS)
            elif re.fullmatch(r"[:\d\s]*", found[2]):
                heading = full[found[1]]
            else:
                yield truncate(full[found[1]] + found[2], _LINE_CHARS)
        elif heading and (under := _UNDER_HEADING.fullmatch(line)):
            yield truncate(f"{heading}:{under[1]}: {' '.join(under[2].split())}", _LINE_CHARS)


def _kind(complaint: str) -> str:
    """The same for a complaint that has only moved."""
    return re.sub(r"(?<![A-Za-z\d])\d+", "", complaint)


def _is_on_old_line(complaint: str, run: ToolRun, before: ToolRun | None) -> bool:
    if not (before and (place := re.match(r"(.+?):(\d+)", complaint))):
        return False
    line = run.files.get(place[1], b"").splitlines()[int(place[2]) - 1 :][:1]
    return bool(line) and line[0] in before.files.get(place[1], b"").splitlines()
