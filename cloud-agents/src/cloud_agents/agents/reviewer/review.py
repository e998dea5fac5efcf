"""A review from start to finish: read the change, judge it, check the findings, post."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from cloud_agents.agents.reviewer.change import load_change
from cloud_agents.agents.reviewer.checks import run_checks
from cloud_agents.agents.reviewer.credentials import CredentialMask, credentials_in
from cloud_agents.agents.reviewer.diff import paginate
from cloud_agents.agents.reviewer.findings import Finding, deduplicate
from cloud_agents.agents.reviewer.judge import Judge
from cloud_agents.agents.reviewer.locator import MaskedHead
from cloud_agents.agents.reviewer.posting import post
from cloud_agents.agents.reviewer.schemas import ReviewRequest, ReviewResult
from cloud_agents.agents.reviewer.tools import ReviewTools
from cloud_agents.agents.reviewer.verdict import ReviewState
from cloud_agents.conventions.datastore import DataStore
from cloud_agents.forge.protocol import Repository
from cloud_agents.llm.model import Model, ModelError
from cloud_agents.settings.groups import ReviewerSettings
from cloud_agents.tasks.skill import TaskContext

T = TypeVar("T")


async def review(
    request: ReviewRequest,
    context: TaskContext,
    *,
    repo: Repository,
    model: Model,
    store: DataStore | None,
    settings: ReviewerSettings,
) -> ReviewResult:
    context.progress(f"Fetching {repo.name}#{request.pr_number}")
    change = await load_change(repo, request.pr_number, settings)
    state = ReviewState(change, warnings=[*change.policy.warnings, *change.rulebook.warnings])

    context.progress("Checking for credentials and conflict markers")
    mask = CredentialMask(settings.redactor)
    mask.learn(credentials_in("", change.pull.title))
    state.findings = await asyncio.to_thread(run_checks, change, mask)

    to_read = [file for file in change.files.values() if not (file.skipped or file.unread)]
    pages = await asyncio.to_thread(paginate, to_read, settings.review_page_chars, mask)
    tools = ReviewTools(MaskedHead(change, mask), pages, settings.review_page_chars, store)
    judge = Judge(model, tools, context, settings.review_concurrency)
    try:
        if pages:
            await tools.search_store(" ".join([change.pull.title, *change.files]))
            context.progress(f"Reading the diff of {len(to_read)} of {len(change.files)} files")
            await _judge_pages(judge, tools, state)
            await _check_findings(judge, state, context)
    finally:
        state.rules = list(tools.shown.values())
        failures = list(dict.fromkeys(filter(None, tools.searches.values())))
        detail = state.detail(pages=len(pages), search_failures=failures)
        context.detail |= detail.model_dump(exclude_unset=True)

    if request.post:
        detail.posted = await post(repo, state, tools.head, context)
        context.detail |= detail.model_dump(include={"posted"})
    return state.result()


async def _judge_pages(judge: Judge, tools: ReviewTools, state: ReviewState) -> None:
    results = await _gather(judge.review_page(n) for n, _ in enumerate(tools.pages, 1))
    for page, result in zip(tools.pages, results, strict=True):
        for path in page.paths if result.failure else ():
            state.change.files[path].unread = str(result.failure)
        state.page_summaries.append(result.summary)
        state.findings += result.findings
        state.dropped += result.dropped
        state.unlocated += result.unlocated
    failures = [result.failure for result in results if result.failure]
    if len(failures) == len(results):
        raise failures[0]


async def _check_findings(judge: Judge, state: ReviewState, context: TaskContext) -> None:
    """A new conversation tries to refute each blocking finding of the model's."""

    async def is_upheld(finding: Finding) -> bool:
        if not finding.blocks or finding.origin == "check":
            return True
        context.progress(f"Checking the finding at {finding.path}:{finding.line}")
        try:
            refutation = await judge.refute(finding)
        except ModelError as error:
            state.warnings.append(
                f"{finding.path}:{finding.line} could not be double-checked: {error}"
            )
            return True
        if refutation:
            state.dropped.append(refutation)
        return refutation is None

    distinct = list(dict.fromkeys(state.findings))
    upheld = dict(zip(distinct, await _gather(map(is_upheld, distinct)), strict=True))
    # Deduplicate last, so that a true finding is not dropped as the duplicate of a refuted one.
    state.findings, duplicates = deduplicate(f for f in state.findings if upheld[f])
    state.dropped += duplicates


async def _gather(work: Iterable[Awaitable[T]]) -> list[T]:
    """The first failure cancels the rest, and is raised directly, not in an ExceptionGroup."""
    tasks = [asyncio.ensure_future(job) for job in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
