"""The model's jobs: to review a page, look again at a finding, answer, and write a test."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cloud_agents.agents.reviewer.findings import (
    BriefRuling,
    Finding,
    PageProposal,
    ProposedFinding,
    Reply,
    Ruling,
    brief_proposal,
)
from cloud_agents.agents.reviewer.locator import FindingLocator, NotLocated
from cloud_agents.agents.reviewer.prompt import Prompts, load_prompt
from cloud_agents.agents.reviewer.schemas import DroppedFinding
from cloud_agents.llm.model import Chat, Model, ModelError
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import truncate

_MAX_FINDINGS_PER_PAGE = 30
_ANSWER_CHARS = 3000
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
        self, model: Model, prompts: Prompts, context: TaskContext, concurrency: int
    ) -> None:
        self.prompts = prompts
        self.mask = prompts.tools.head.mask
        self._model = model
        self._tools = prompts.tools
        self._locator = FindingLocator(prompts.tools.head)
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
                proposal = await chat.ask(await self.prompts.page(number), schema)
            except ModelError as error:
                return PageResult(failure=error)
            result.summary = self.clean(proposal.summary)
            if unlocated := await self._locate(proposal, result):
                await self._ask_again(chat, schema, unlocated, result)
        self._context.progress(f"Read page {number} of {len(self._tools.pages)}")
        return result

    async def refute(
        self, finding: Finding, replies: Sequence[str] = ()
    ) -> tuple[Finding | None, str]:
        """The finding if it stands, and the reason. Raises `ModelError` if there is no answer."""
        said = "\n".join(["## What maintainers have replied", *replies]) if replies else ""
        async with self._slots:
            prompt = await self.prompts.about(finding, "Finding", said)
            ruling = await self._chat("refute").ask(prompt, self._ruling)
        if ruling.code_is == "sound" and (reason := self.clean(ruling.reason)):
            return None, reason
        return replace(finding, message=self.clean(ruling.message) or finding.message), ""

    async def check_fix(self, finding: Finding) -> tuple[Finding | None, str]:
        """For one whose code has been edited: the finding as it is now, or how it was fixed."""
        schema = PageProposal if self._with_tools else brief_proposal([finding.path])
        async with self._slots:
            prompt = await self.prompts.about(finding, "Earlier finding, and the code as it was")
            proposal = await self._chat("check_fix").ask(prompt, schema)
        for proposed in proposal.findings[:1]:
            try:
                found = await self._locator.locate(proposed)
            except NotLocated:
                return finding, ""
            return replace(found, kind=finding.kind, rule=found.rule or finding.rule), ""
        return None, self.clean(proposal.summary)

    async def answer(self, finding: Finding | None, said: Sequence[str]) -> str:
        async with self._slots:
            asked = "\n".join(["## Conversation", *said])
            prompt = await self.prompts.about(finding, "Finding", asked)
            reply = await self._chat("answer").ask(prompt, Reply)
        return truncate(self.mask(reply.answer).strip(), _ANSWER_CHARS)

    async def test_writer(self, finding: Finding | None, suite: str) -> tuple[Chat, str]:
        """A conversation and its first message. With no finding, it is for the linked issue."""
        job = load_prompt("test_finding" if finding else "test_issue")
        prompt = await self.prompts.about(finding, "Suspected defect", f"## Tests\n{suite}")
        return self._chat("write_test", job), prompt

    def _chat(self, name: str, job: str = "") -> Chat:
        instruction = job + load_prompt(name)
        if not self._with_tools:
            return self._model.chat(name, instruction, self._context)
        instruction += load_prompt("tools")
        return self._model.chat(name, instruction, self._context, self._tools.for_model())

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
                reason = f"only its citation: no rule {self.clean(proposed.rule)} applies here"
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
            again = await chat.ask(load_prompt("not_located") + self.mask(listing), schema)
            await self._locate(again, result)
        except ModelError as error:
            unlocated = [(p, f"{why}, and asking again failed: {error}") for p, why in unlocated]
        # A reworded finding cannot be recognised, so they are matched by count. One that
        # was already located, or that has become a nit, does not make up for a blocking one.
        new = [f for f in result.findings[len(before) :] if not any(map(f.duplicates, before))]
        wording = {finding.message for finding in new}
        for proposed, why in sorted(unlocated, key=lambda pair: pair[0].message not in wording):
            if match := next(
                (f for f in new if f.blocks or not self._locator.blocks(proposed)), None
            ):
                new.remove(match)
            else:
                self._discard(proposed, why, result)

    def _discard(self, proposed: ProposedFinding, reason: str, result: PageResult) -> None:
        target = result.unlocated if self._locator.blocks(proposed) else result.dropped
        target.append(self._dropped(proposed, reason))

    def _dropped(self, proposed: ProposedFinding, reason: str) -> DroppedFinding:
        return DroppedFinding(
            path=self.clean(proposed.path),
            line=proposed.line,
            message=self.clean(proposed.message),
            reason=reason,
        )

    def clean(self, text: str) -> str:
        return truncate(" ".join(self.mask(text).split()), _TEXT_CHARS)
