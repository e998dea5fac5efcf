"""A review from start to finish: read the change, judge it, check the findings, post."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cloud_agents.agents.reviewer import threads
from cloud_agents.agents.reviewer.background import read_background
from cloud_agents.agents.reviewer.change import load_change
from cloud_agents.agents.reviewer.checks import run_checks
from cloud_agents.agents.reviewer.context import add_context
from cloud_agents.agents.reviewer.credentials import CredentialMask, credentials_in
from cloud_agents.agents.reviewer.demonstration import Demonstrator
from cloud_agents.agents.reviewer.diff import paginate
from cloud_agents.agents.reviewer.earlier_findings import Carrier
from cloud_agents.agents.reviewer.findings import Finding, deduplicate, with_distinct_ids
from cloud_agents.agents.reviewer.incremental import leave_out_what_was_read
from cloud_agents.agents.reviewer.judge import Judge
from cloud_agents.agents.reviewer.locator import MaskedHead
from cloud_agents.agents.reviewer.posting import post
from cloud_agents.agents.reviewer.prompt import Prompts
from cloud_agents.agents.reviewer.schemas import ReviewRequest, ReviewResult
from cloud_agents.agents.reviewer.tools import ReviewTools
from cloud_agents.agents.reviewer.verdict import ReviewState
from cloud_agents.conventions.datastore import DataStore
from cloud_agents.forge.posted_findings import (
    PostedFinding,
    is_for_base,
    posted_findings,
    read_record,
)
from cloud_agents.forge.protocol import Forge, Repository
from cloud_agents.lazy import preload
from cloud_agents.llm.model import Model, ModelError
from cloud_agents.settings.groups import ReviewerSettings
from cloud_agents.syntax import comment_mark
from cloud_agents.tasks.events import Decision
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import counted
from cloud_agents.threads import gather

if TYPE_CHECKING:
    from cloud_agents.agents.reviewer.test_runs import ReviewTestbed
    from cloud_agents.sandbox.sandbox import Sandbox

_MAX_ANSWERS = 10
_TESTABLE = ("security", "data_loss", "defect")
_UNMET = "It does not do all that its issue asks."


@dataclass(frozen=True)
class Services:
    settings: ReviewerSettings
    forge: Forge
    model: Model
    store: DataStore | None
    open_sandbox: Callable[[], "Sandbox"]
    """One with no network and no credentials. Raises `AgentError` where there is none."""


async def review(
    request: ReviewRequest, context: TaskContext, repo: Repository, services: Services
) -> ReviewResult:
    settings = services.settings
    context.progress(f"Fetching {repo.name}#{request.pr_number}")
    change = await load_change(repo, await repo.pull_request(request.pr_number), settings)
    background = await read_background(repo, change)
    warnings = [*change.policy.warnings, *change.rulebook.warnings, *background.warnings]
    state, last = ReviewState(change, background, warnings=warnings), background.history.last

    context.progress("Checking for credentials and conflict markers")
    head = MaskedHead(change, CredentialMask(settings.redactor))
    head.mask.learn(credentials_in("", change.pull.title))
    for thread in background.history.threads:
        said = "\n".join(comment.body for comment in thread.comments)
        await asyncio.to_thread(head.mask.learn, credentials_in("", said))
    checks = await run_checks(change, head.mask, background.history.dismissed_findings())
    context.set_title(head.mask(change.pull.title))
    state.findings = checks.findings

    differs = True
    if last and not request.full and read_record(last).judged_by == background.judged_by(change):
        differs = await leave_out_what_was_read(
            repo, change, read_record(last), last.commit, head.mask
        )
    await add_context(change, head)
    to_read = [file for file in change.files.values() if file.is_to_read]
    pages = await asyncio.to_thread(paginate, to_read, settings.review_page_chars, head.mask)
    tools = ReviewTools(head, pages, settings.review_page_chars, services.store, background)
    judge = Judge(
        services.model, Prompts(tools, checks.suspects), context, settings.review_concurrency
    )
    demonstrator = _demonstrator(state, judge, context, repo, services)
    try:
        async with demonstrator.running():
            is_same = last and last.commit == change.head.sha and not request.open_findings
            is_same = is_same and last and is_for_base(last, change.pull.base_branch)
            has_changed = not is_same and (differs or bool(to_read) or not change.files)
            carrier = Carrier(
                repo, head, background.history, judge, demonstrator, has_changed, warnings
            )
            state.earlier = await carrier.carry(_earlier(request, state), checks.findings)
            judge.prompts.known = state.findings = list(state.earlier.open)
            if pages:
                await tools.search_store(" ".join([change.pull.title, *change.files]))
                files = counted(len(change.files), "file")
                context.progress(f"Reading the diff of {len(to_read)} of {files}")
                proposed = await _judge_pages(judge, state)
                state.findings += await _check_findings(
                    proposed, judge, demonstrator, state, context
                )
                state.findings += await _test_requirement(demonstrator, state)
        _order_findings(state)
        answers = await _answer(request, judge, state)
    finally:
        state.rules = list(tools.shown.values())
        failures = list(dict.fromkeys(filter(None, tools.searches.values())))
        detail = state.detail(
            pages=len(pages), search_failures=failures, tests_run=demonstrator.outcomes
        )
        context.detail |= detail.model_dump(exclude={"posted"})

    if request.post:
        detail.posted, detail.warnings = await post(repo, state, answers, context), warnings
        context.detail |= detail.model_dump(include={"posted", "warnings"})
    result = state.result()
    reasons = [*result.findings[: result.blocking_findings], *result.needs_person]
    context.record(Decision(outcome=result.review_status, reasons=reasons))
    return result


def _demonstrator(
    state: ReviewState, judge: Judge, context: TaskContext, repo: Repository, services: Services
) -> Demonstrator:
    async def open_testbed(held: AsyncExitStack) -> "ReviewTestbed":
        await preload("cloud_agents.agents.reviewer.test_runs")
        from cloud_agents.agents.reviewer.test_runs import open_review_testbed

        return await open_review_testbed(
            held,
            open_sandbox=services.open_sandbox,
            forge=services.forge,
            repo=repo,
            change=state.change,
            context=context,
        )

    by_operator = services.settings.review_run_tests
    is_on = state.change.policy.config.run_tests if by_operator is None else by_operator
    return Demonstrator(open_testbed if is_on else None, judge, context, state.warnings)


def _earlier(request: ReviewRequest, state: ReviewState) -> list[PostedFinding]:
    """A caller can add open findings, and can neither dismiss nor replace a posted one."""
    last = state.background.history.last
    given = [entry for entry in request.open_findings if not entry.dismissed]
    return list(
        {each.key: each for each in [*given, *(posted_findings(last) if last else ())]}.values()
    )


async def _judge_pages(judge: Judge, state: ReviewState) -> list[Finding]:
    pages = judge.prompts.tools.pages
    results = await gather(judge.review_page(n) for n, _ in enumerate(pages, 1))
    for page, result in zip(pages, results, strict=True):
        for path in page.paths if result.failure else ():
            state.change.files[path].unread = str(result.failure)
        state.page_summaries.append(result.summary)
        state.dropped += result.dropped
        state.unlocated += result.unlocated
    failures = [result.failure for result in results if result.failure]
    if len(failures) == len(results):
        raise failures[0]
    return [finding for result in results for finding in result.findings]


async def _check_findings(
    proposed: Sequence[Finding],
    judge: Judge,
    demonstrator: Demonstrator,
    state: ReviewState,
    context: TaskContext,
) -> list[Finding]:
    """A new blocking finding is shown by a test, or else a new conversation tries to refute it."""

    async def check(finding: Finding) -> Finding | None:
        if reason := _why_not_new(finding, state):
            state.dropped.append(finding.dropped(reason))
            return None
        if not finding.blocks:
            return finding
        context.progress(f"Checking the finding at {finding.path}:{finding.line}")
        if finding.kind in _TESTABLE and (shown := await demonstrator.demonstrate(finding)):
            return shown
        try:
            upheld, reason = await judge.refute(finding)
        except ModelError as error:
            place = f"{finding.path}:{finding.line}"
            state.warnings.append(f"{place} could not be double-checked: {error}")
            return finding
        if not upheld:
            state.dropped.append(finding.dropped(f"refuted: {reason}"))
        return upheld

    distinct = sorted(dict.fromkeys(proposed), key=lambda finding: finding.rank)
    return list(filter(None, await gather(map(check, distinct))))


def _why_not_new(finding: Finding, state: ReviewState) -> str | None:
    if any(each.covers(finding) for each in state.background.dismissals):
        return "dismissed in an earlier pull request"
    return state.earlier.repeats(finding)


async def _test_requirement(demonstrator: Demonstrator, state: ReviewState) -> list[Finding]:
    """Only for a fix that would otherwise be approved, and that no maintainer has ruled on."""
    code = [f for f in state.change.files.values() if f.is_to_read and comment_mark(f.path)]
    code.sort(key=lambda file: "test" in file.path.lower())
    lines = [(file.path, line) for file in code for line in file.lines("+-")]
    is_settled = any(f.blocks for f in state.findings) or any(
        entry.message.startswith(_UNMET) for entry in state.earlier.dismissed
    )
    if not (state.background.issues and lines) or is_settled:
        return []
    path, line = min(lines, key=lambda pair: (pair[0] != lines[0][0], pair[1].sign != "+"))
    place = Finding(
        path=path,
        line=line.number,
        end_line=line.number,
        severity="blocking",
        message="",
        quote=demonstrator.judge.mask(line.text),
        removed=line.sign == "-",
    )
    shown = await demonstrator.test_requirement(place)
    return [replace(shown, message=f"{_UNMET} {shown.message}".strip())] if shown else []


def _order_findings(state: ReviewState) -> None:
    """Duplicates go last, so that a true finding is not dropped as that of a refuted one."""
    findings, duplicates = deduplicate(state.findings)
    most = sum(finding.blocks for finding in findings) + state.change.policy.config.max_nits
    state.findings = with_distinct_ids(findings[:most])
    state.dropped += duplicates + [each.dropped("past max_nits") for each in findings[most:]]


async def _answer(request: ReviewRequest, judge: Judge, state: ReviewState) -> dict[int, str]:
    """The answers in threads, by their ids. That to the request's question goes in the result."""
    author, by_id = state.change.pull.author, {each.key: each for each in state.findings}
    waiting = [
        each for each in state.background.history.threads if threads.awaits_answer(each, author)
    ]

    async def answer(finding: Finding | None, said: Sequence[str]) -> str:
        try:
            return await judge.answer(finding, said)
        except ModelError as error:
            state.warnings.append(f"A question could not be answered: {error}.")
            return ""

    if request.question:
        found = [f"- You: {finding}" for finding in state.findings[:_MAX_ANSWERS]]
        asked = judge.prompts.tools.quoted(request.question, judge.prompts.tools.page_chars // 6)
        state.answer = await answer(None, [*found, f"- A maintainer: {asked}"])
    waiting = waiting[:_MAX_ANSWERS] if request.post else []
    answers = await gather(
        answer(by_id.get(threads.finding_id(each) or ""), threads.transcript(each, author))
        for each in waiting
    )
    return {thread.id: text for thread, text in zip(waiting, answers, strict=True)}
