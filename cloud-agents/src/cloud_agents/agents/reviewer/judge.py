"""The model's two jobs: to review a page of the diff, and to try to refute a finding."""

import asyncio
from dataclasses import dataclass, field
from importlib.resources import files

from cloud_agents.agents.reviewer.diff import FileDiff, sections
from cloud_agents.agents.reviewer.findings import (
    BriefRuling,
    Finding,
    PageProposal,
    ProposedFinding,
    Ruling,
    brief_proposal,
)
from cloud_agents.agents.reviewer.locator import FindingLocator, NotLocated
from cloud_agents.agents.reviewer.schemas import DroppedFinding
from cloud_agents.agents.reviewer.tools import ReviewTools, numbered
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.llm.model import Chat, Model, ModelError
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import truncate

_MAX_FINDINGS_PER_PAGE = 30
_MARGIN = 30
_TEXT_CHARS = 400


@dataclass
class PageResult:
    """The outcome of reviewing one page."""

    summary: str = ""
    findings: list[Finding] = field(default_factory=list)
    dropped: list[DroppedFinding] = field(default_factory=list)
    unlocated: list[DroppedFinding] = field(default_factory=list)
    """Blocking findings that could not be located. They prevent approval."""
    failure: ModelError | None = None


class Judge:
    def __init__(
        self, model: Model, tools: ReviewTools, context: TaskContext, concurrency: int
    ) -> None:
        self._model = model
        self._tools = tools
        self._head = tools.head
        self._locator = FindingLocator(tools.head)
        self._context = context
        self._with_tools = model.supports_tools
        self._ruling: type[Ruling] = Ruling if model.supports_tools else BriefRuling
        self._slots = asyncio.Semaphore(concurrency)

    async def review_page(self, number: int) -> PageResult:
        async with self._slots:
            chat, result = self._chat("review"), PageResult()
            paths = self._tools.pages[number - 1].paths
            schema = PageProposal if self._with_tools else brief_proposal(paths)
            try:
                proposal = await chat.ask(await self._page_prompt(number), schema)
            except ModelError as error:
                return PageResult(failure=error)
            result.summary = self._clean(proposal.summary)
            if unlocated := await self._locate(proposal, result):
                await self._ask_again(chat, schema, unlocated, result)
        self._context.progress(f"Read page {number} of {len(self._tools.pages)}")
        return result

    async def refute(self, finding: Finding) -> DroppedFinding | None:
        """Why the finding is wrong, if it is. Raises `ModelError` where there is no answer."""
        async with self._slots:
            ruling = await self._chat("refute").ask(
                await self._refutation_prompt(finding), self._ruling
            )
        if ruling.code_is == "faulty":
            return None
        return finding.dropped(f"refuted: {self._clean(ruling.reason)}")

    def _chat(self, name: str) -> Chat:
        if not self._with_tools:
            return self._model.chat(name, _prompt(name), self._context)
        instruction = _prompt(name) + _prompt("tools")
        return self._model.chat(name, instruction, self._context, self._tools.for_model())

    async def _page_prompt(self, number: int) -> str:
        tools = self._tools
        diff = await tools.github_get_pr_diff(number)
        rules = await asyncio.to_thread(tools.rules_for, tools.pages[number - 1].paths, diff)
        return (
            f"{await tools.github_get_pr()}\n\n## Rules\n{rules}\n\n"
            f"## Diff, page {number} of {len(tools.pages)}\n{diff}"
        )

    async def _locate(
        self, proposal: PageProposal, result: PageResult
    ) -> list[tuple[ProposedFinding, str]]:
        """Adds the findings that it can locate, and returns the rest with the reasons."""
        unlocated = []
        blocking_first = sorted(proposal.findings, key=lambda f: f.severity != "blocking")
        for proposed in blocking_first[:_MAX_FINDINGS_PER_PAGE]:
            try:
                finding = await self._locator.locate(proposed)
            except NotLocated as why:
                unlocated.append((proposed, str(why)))
                continue
            result.findings.append(finding)
            if proposed.rule.strip() and not finding.rule:
                reason = f"only its citation: no rule {self._clean(proposed.rule)} applies here"
                result.dropped.append(self._dropped(proposed, reason))
        for proposed in blocking_first[_MAX_FINDINGS_PER_PAGE:]:
            self._discard(proposed, f"past {_MAX_FINDINGS_PER_PAGE} findings on one page", result)
        return unlocated

    async def _ask_again(
        self,
        chat: Chat,
        schema: type[PageProposal],
        unlocated: list[tuple[ProposedFinding, str]],
        result: PageResult,
    ) -> None:
        listing = "\n".join(f"- {p.path}:{p.line} ({why}): {p.message}" for p, why in unlocated)
        before = list(result.findings)
        try:
            again = await chat.ask(_prompt("not_located") + self._head.mask(listing), schema)
            await self._locate(again, result)
        except ModelError as error:
            unlocated = [(p, f"{why}, and asking again failed: {error}") for p, why in unlocated]
        # A reworded finding cannot be recognised, so they are matched by count. One that
        # was already located, or that has become a nit, does not make up for a blocking one.
        new = [f for f in result.findings[len(before) :] if not any(map(f.duplicates, before))]
        wording = {finding.message for finding in new}
        for proposed, why in sorted(unlocated, key=lambda pair: pair[0].message not in wording):
            if match := next((f for f in new if f.severity == proposed.severity), None):
                new.remove(match)
            else:
                self._discard(proposed, why, result)

    def _discard(self, proposed: ProposedFinding, reason: str, result: PageResult) -> None:
        target = result.unlocated if proposed.severity == "blocking" else result.dropped
        target.append(self._dropped(proposed, reason))

    def _dropped(self, proposed: ProposedFinding, reason: str) -> DroppedFinding:
        return DroppedFinding(
            path=self._clean(proposed.path),
            line=proposed.line,
            message=self._clean(proposed.message),
            reason=reason,
        )

    def _clean(self, text: str) -> str:
        return truncate(" ".join(self._head.mask(text).split()), _TEXT_CHARS)

    async def _refutation_prompt(self, finding: Finding) -> str:
        max_chars = self._tools.page_chars // 3
        parts = [
            await self._tools.github_get_pr(),
            f"## Finding\n{finding.path}:{finding.line}: {finding.message}\n{finding.quote}",
        ]
        if finding.rule:
            parts.append(f"## Rule\n{truncate(finding.rule.text, max_chars)}")
        try:
            source = await self._head.source(finding.path)
        except ForgeError:
            source = None  # the hunk below is then all the code there is
        if source:
            rows = map(numbered, source.around(finding.line, finding.end_line, _MARGIN))
            parts.append("## Code\n" + truncate("\n".join(rows), max_chars))
        if file := self._head.change.files.get(finding.path):
            near = [line for line in file.lines() if abs(line.number - finding.line) <= _MARGIN]
            excerpt = FileDiff(file.change, [near] if near else [])
            parts.append(
                "## Change\n" + next(sections(excerpt, max(max_chars, 1_000), self._head.mask))
            )
        return self._head.mask("\n\n".join(parts))


def _prompt(name: str) -> str:
    return files("cloud_agents.agents.reviewer").joinpath(f"prompts/{name}.md").read_text("utf-8")
