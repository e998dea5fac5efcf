"""The first message of each of the model's conversations."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files

from cloud_agents.agents.reviewer import dismissals
from cloud_agents.agents.reviewer.diff import FileDiff, sections
from cloud_agents.agents.reviewer.findings import Finding
from cloud_agents.agents.reviewer.tools import ReviewTools, numbered, rows_that_fit
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.text import truncate

_MARGIN = 30


def load_prompt(name: str) -> str:
    return files("cloud_agents.agents.reviewer").joinpath(f"prompts/{name}.md").read_text("utf-8")


@dataclass
class Prompts:
    tools: ReviewTools
    suspects: Mapping[str, Sequence[str]]
    """By path, the lines that may hold a credential."""
    known: Sequence[Finding] = field(default_factory=list)
    """The findings that are open before the pages are read."""

    async def page(self, number: int) -> str:
        tools = self.tools
        diff, paths = await tools.github_get_pr_diff(number), tools.pages[number - 1].paths
        rules = await asyncio.to_thread(tools.rules_for, paths, diff)
        paths, changed = list(dict.fromkeys(paths)), tools.head.change.files
        lists = {
            "Dismissed by maintainers: do not raise the like": dismissals.for_prompt(
                tools.background.dismissals, paths
            ),
            "Reported already: do not repeat": [
                f"- {each.path}:{each.line}: {each.message}"
                for each in self.known
                if each.path in paths and each.origin == "model"
            ],
            "Hidden, since they may be credentials: report one that looks live": [
                f"- {path}, {hint}" for path in paths for hint in self.suspects.get(path, ())
            ],
            "Calls of the changed functions, by name": [
                row for path in paths for row in changed[path].callers
            ],
        }
        beside = [
            tools.head.mask("\n".join([f"## {title}", *kept]))
            for title, rows in lists.items()
            if (kept := rows_that_fit(rows, tools.page_chars // 20))
        ]
        page = f"## Diff, page {number} of {len(tools.pages)}\n{diff}"
        return "\n\n".join([await tools.github_get_pr(), f"## Rules\n{rules}", *beside, page])

    async def about(self, finding: Finding | None, title: str = "Finding", *more: str) -> str:
        """A finding with its code, and as much of the change as fits: its own part first."""
        tools, parts = self.tools, [await self.tools.github_get_pr()]
        max_chars = max(tools.page_chars // 3, 1_000)
        if finding:
            place = f"{finding.path}:{finding.line}"
            parts.append(f"## {title}\n{place}: {finding.message}\n{finding.quote}")
            if finding.rule:
                parts.append(f"## Rule\n{truncate(finding.rule.text, max_chars)}")
            parts.append(truncate(await self._code(finding), max_chars))
        parts.append(f"## Change\n{await asyncio.to_thread(self._change, finding, max_chars)}")
        return tools.head.mask("\n\n".join(filter(None, [*parts, *more])))

    async def _code(self, finding: Finding) -> str:
        try:
            source = await self.tools.head.source(finding.path)
        except ForgeError:
            return ""  # the change is then all the code there is
        if not source:
            return "## Code\nThere is no such file now."
        rows = map(numbered, source.around(finding.line, finding.end_line, _MARGIN))
        return "## Code\n" + "\n".join(rows)

    def _change(self, finding: Finding | None, max_chars: int) -> str:
        changed, mask = self.tools.head.change.files, self.tools.head.mask
        path, line = (finding.path, finding.line) if finding else ("", 0)
        name = path.rpartition("/")[2].partition(".")[0]

        def rank(file: FileDiff) -> tuple[bool, bool, bool]:
            is_related = any(path in row for row in file.callers) or any(
                name in each.text for each in file.lines()
            )
            return file.path != path, file.read_before, not is_related

        parts, room = list[str](), max_chars
        readable = (file for file in changed.values() if not file.skipped or file.path == path)
        for file in sorted(readable, key=rank):
            if file.path == path:
                hunks = [
                    [each for each in hunk if abs(each.number - line) <= _MARGIN] or hunk
                    for hunk in file.shown
                ]
                hunks.sort(key=lambda hunk: min(abs(each.number - line) for each in hunk))
                file = replace(file, shown=hunks)
            elif file.read_before and room < max_chars * 0.8:
                break
            section = next(sections(file, max(max_chars // 2, 1_000), mask))
            if parts and (room < len(section)):
                break
            parts.append(section)
            room -= len(section)
        return "".join(parts)
