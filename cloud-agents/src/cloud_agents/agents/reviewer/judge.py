"""All that is asked of the model: to read a page, and to try to refute a finding."""

import asyncio
from dataclasses import dataclass, field
from importlib.resources import files

from cloud_agents.agents.reviewer.answers import (
    BriefRuling,
    Proposal,
    Proposed,
    Ruling,
    brief_proposal,
)
from cloud_agents.agents.reviewer.diff import FileDiff
from cloud_agents.agents.reviewer.finding import Finding
from cloud_agents.agents.reviewer.pages import sections
from cloud_agents.agents.reviewer.placing import Misplaced
from cloud_agents.agents.reviewer.schemas import DroppedFinding
from cloud_agents.agents.reviewer.tools import Tools, numbered
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.llm.model import Chat, Model, ModelError
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import truncate

_FINDINGS_A_PAGE = 30
_MARGIN = 30
_PROSE_CHARS = 400


@dataclass
class Reading:
    """What came of one page."""

    summary: str = ""
    findings: list[Finding] = field(default_factory=list)
    dropped: list[DroppedFinding] = field(default_factory=list)
    unplaced: list[DroppedFinding] = field(default_factory=list)
    """Blocking findings that were never placed. They keep the change from being approved."""
    failure: ModelError | None = None


class Judge:
    def __init__(
        self, model: Model, tools: Tools, context: TaskContext, settings: Settings
    ) -> None:
        self._model = model
        self._tools = tools
        self._code = tools.code
        self._context = context
        self._with_tools = settings.model_tools
        self._ruling: type[Ruling] = Ruling if settings.model_tools else BriefRuling
        self._turns = asyncio.Semaphore(settings.review_concurrency)

    async def read(self, number: int) -> Reading:
        async with self._turns:
            chat, reading = self._chat("review"), Reading()
            paths = self._tools.pages[number - 1].paths
            shape = Proposal if self._with_tools else brief_proposal(paths)
            try:
                proposal = await chat.ask(await self._page_prompt(number), shape)
            except ModelError as error:
                return Reading(failure=error)
            reading.summary = self._prose(proposal.summary)
            if misplaced := await self._place(proposal, reading):
                await self._ask_again(chat, shape, misplaced, reading)
        self._context.progress(f"Read page {number} of {len(self._tools.pages)}")
        return reading

    async def refute(self, finding: Finding) -> DroppedFinding | None:
        """Why the finding is wrong, if it is. Raises `ModelError` where there is no answer."""
        async with self._turns:
            ruling = await self._chat("refute").ask(await self._case(finding), self._ruling)
        if ruling.code_is == "faulty":
            return None
        return finding.dropped(f"refuted: {self._prose(ruling.reason)}")

    def _chat(self, name: str) -> Chat:
        if not self._with_tools:
            return self._model.chat(name, _prompt(name), self._context)
        instruction = _prompt(name) + _prompt("tools")
        return self._model.chat(name, instruction, self._context, self._tools.offered())

    async def _page_prompt(self, number: int) -> str:
        tools = self._tools
        diff = await tools.github_get_pr_diff(number)
        rules = await asyncio.to_thread(tools.rules_for, tools.pages[number - 1].paths, diff)
        return (
            f"{await tools.github_get_pr()}\n\n## Rules\n{rules}\n\n"
            f"## Diff, page {number} of {len(tools.pages)}\n{diff}"
        )

    async def _place(self, proposal: Proposal, reading: Reading) -> list[tuple[Proposed, str]]:
        """Adds what can be placed to the reading, and returns the rest with the reasons."""
        misplaced = []
        gravest_first = sorted(proposal.findings, key=lambda f: f.severity != "blocking")
        for proposed in gravest_first[:_FINDINGS_A_PAGE]:
            try:
                finding = await self._code.place(proposed)
            except Misplaced as why:
                misplaced.append((proposed, str(why)))
                continue
            reading.findings.append(finding)
            if proposed.rule.strip() and not finding.rule:
                reason = f"only its citation: no rule {self._prose(proposed.rule)} applies here"
                reading.dropped.append(self._dropped(proposed, reason))
        for proposed in gravest_first[_FINDINGS_A_PAGE:]:
            self._lose(proposed, f"past {_FINDINGS_A_PAGE} findings on one page", reading)
        return misplaced

    async def _ask_again(
        self,
        chat: Chat,
        shape: type[Proposal],
        misplaced: list[tuple[Proposed, str]],
        reading: Reading,
    ) -> None:
        listing = "\n".join(f"- {p.path}:{p.line} ({why}): {p.message}" for p, why in misplaced)
        before = list(reading.findings)
        try:
            again = await chat.ask(_prompt("misplaced") + self._code.mask(listing), shape)
            await self._place(again, reading)
        except ModelError as error:
            misplaced = [(p, f"{why}, and asking again failed: {error}") for p, why in misplaced]
        # A reworded finding cannot be told from another, so they are counted. One that was
        # already placed, or that has become a nit, does not make up for a blocking one.
        new = [f for f in reading.findings[len(before) :] if not any(map(f.repeats, before))]
        wording = {finding.message for finding in new}
        for proposed, why in sorted(misplaced, key=lambda pair: pair[0].message not in wording):
            if match := next((f for f in new if f.severity == proposed.severity), None):
                new.remove(match)
            else:
                self._lose(proposed, why, reading)

    def _lose(self, proposed: Proposed, reason: str, reading: Reading) -> None:
        lost = reading.unplaced if proposed.severity == "blocking" else reading.dropped
        lost.append(self._dropped(proposed, reason))

    def _dropped(self, proposed: Proposed, reason: str) -> DroppedFinding:
        return DroppedFinding(
            path=self._prose(proposed.path),
            line=proposed.line,
            message=self._prose(proposed.message),
            reason=reason,
        )

    def _prose(self, text: str) -> str:
        return truncate(" ".join(self._code.mask(text).split()), _PROSE_CHARS)

    async def _case(self, finding: Finding) -> str:
        room = self._tools.page_chars // 3
        parts = [
            await self._tools.github_get_pr(),
            f"## Finding\n{finding.path}:{finding.line}: {finding.message}\n{finding.quote}",
        ]
        if finding.rule:
            parts.append(f"## Rule\n{truncate(finding.rule.text, room)}")
        try:
            source = await self._code.source(finding.path)
        except ForgeError:
            source = None  # the hunk below is then all the code there is
        if source:
            rows = map(numbered, source.around(finding.line, finding.end_line, _MARGIN))
            parts.append("## Code\n" + truncate("\n".join(rows), room))
        if file := self._code.change.files.get(finding.path):
            near = [line for line in file.lines() if abs(line.number - finding.line) <= _MARGIN]
            excerpt = FileDiff(file.change, [near] if near else [])
            parts.append("## Change\n" + next(sections(excerpt, max(room, 1_000), self._code.mask)))
        return self._code.mask("\n\n".join(parts))


def _prompt(name: str) -> str:
    return files("cloud_agents.agents.reviewer").joinpath(f"prompts/{name}.md").read_text("utf-8")
