"""A review, from the pull request's number to the verdict."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from cloud_agents.agents.reviewer.change import load_change
from cloud_agents.agents.reviewer.checks import run_checks
from cloud_agents.agents.reviewer.credentials import Mask, credentials_in
from cloud_agents.agents.reviewer.finding import Finding, merged
from cloud_agents.agents.reviewer.judge import Judge
from cloud_agents.agents.reviewer.outcome import ReviewState
from cloud_agents.agents.reviewer.pages import paginate
from cloud_agents.agents.reviewer.placing import Code
from cloud_agents.agents.reviewer.posting import post
from cloud_agents.agents.reviewer.schemas import ReviewRequest, ReviewResult
from cloud_agents.agents.reviewer.tools import Tools
from cloud_agents.conventions.datastore import DataStore
from cloud_agents.forge.protocol import Repository
from cloud_agents.llm.model import Model, ModelError
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext

T = TypeVar("T")


async def review(
    request: ReviewRequest,
    context: TaskContext,
    *,
    repo: Repository,
    model: Model,
    store: DataStore | None,
    settings: Settings,
) -> ReviewResult:
    context.progress(f"Fetching {repo.name}#{request.pr_number}")
    change = await load_change(repo, request.pr_number, settings)
    outcome = ReviewState(change, warnings=[*change.policy.warnings, *change.rulebook.warnings])

    context.progress("Checking for credentials and conflict markers")
    mask = Mask(settings.redactor)
    mask.learn(credentials_in("", change.pull.title))
    outcome.findings = await asyncio.to_thread(run_checks, change, mask)

    to_read = [file for file in change.files.values() if not (file.skipped or file.unread)]
    pages = await asyncio.to_thread(paginate, to_read, settings.review_page_chars, mask)
    tools = Tools(Code(change, mask), pages, settings.review_page_chars, store)
    judge = Judge(model, tools, context, settings)
    try:
        if pages:
            await tools.search_store(" ".join([change.pull.title, *change.files]))
            context.progress(f"Reading the diff of {len(to_read)} of {len(change.files)} files")
            await _read(judge, tools, outcome)
            await _challenge(judge, outcome, context)
    finally:
        outcome.rules = list(tools.shown.values())
        failures = list(dict.fromkeys(filter(None, tools.searches.values())))
        detail = outcome.detail(pages=len(pages), search_failures=failures)
        context.detail |= detail.model_dump(exclude_unset=True)

    if request.post:
        detail.posted = await post(repo, outcome, tools.code, context)
        context.detail |= detail.model_dump(include={"posted"})
    return outcome.result()


async def _read(judge: Judge, tools: Tools, outcome: ReviewState) -> None:
    readings = await _together(judge.read(n) for n, _ in enumerate(tools.pages, 1))
    for page, reading in zip(tools.pages, readings, strict=True):
        for path in page.paths if reading.failure else ():
            outcome.change.files[path].unread = str(reading.failure)
        outcome.about.append(reading.summary)
        outcome.findings += reading.findings
        outcome.dropped += reading.dropped
        outcome.unplaced += reading.unplaced
    failures = [reading.failure for reading in readings if reading.failure]
    if len(failures) == len(readings):
        raise failures[0]


async def _challenge(judge: Judge, outcome: ReviewState, context: TaskContext) -> None:
    async def stands(finding: Finding) -> bool:
        if not finding.blocks or finding.origin == "check":
            return True
        context.progress(f"Checking the finding at {finding.path}:{finding.line}")
        try:
            refutation = await judge.refute(finding)
        except ModelError as error:
            outcome.warnings.append(f"{finding.path}:{finding.line} had no second look: {error}")
            return True
        if refutation:
            outcome.dropped.append(refutation)
        return refutation is None

    distinct = list(dict.fromkeys(outcome.findings))
    standing = dict(zip(distinct, await _together(map(stands, distinct)), strict=True))
    # Merged only now: a finding that is refuted must not take a true one on its line with it.
    outcome.findings, duplicates = merged(f for f in outcome.findings if standing[f])
    outcome.dropped += duplicates


async def _together(work: Iterable[Awaitable[T]]) -> list[T]:
    """The first failure stops the rest, and is raised as it is rather than in a group."""
    tasks = [asyncio.ensure_future(job) for job in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
