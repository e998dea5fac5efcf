"""Runs a task's attempts side by side, and picks the best by what the tests show."""

import asyncio
from collections.abc import Iterable

from cloud_agents.agents.coder.attempt import attempt
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.replies import Declined, Question
from cloud_agents.agents.coder.saved_work import SavedWork
from cloud_agents.agents.coder.schemas import AttemptSummary, FixDetail
from cloud_agents.agents.coder.text_mode.propose import propose_in_text
from cloud_agents.agents.coder.tool_mode import propose_with_tools
from cloud_agents.agents.coder.verify import VerifiedChange
from cloud_agents.agents.coder.verify.runs import having
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.errors import AgentError
from cloud_agents.llm.model import ModelError
from cloud_agents.text import counted

Outcomes = dict[int, VerifiedChange | AgentError]


async def best_attempt(task: PreparedTask, work: SavedWork) -> VerifiedChange:
    count = task.context.budgets = task.request.attempts
    outcomes = await _run(task, work, range(1 if task.request.attempts_as_needed else count))
    if len(outcomes) < count and _is_worth_another(outcomes[0]):
        task.context.progress(f"No proof yet: making {counted(count - 1, 'more attempt')}")
        outcomes |= await _run(task, work, range(1, count))
    changes = {n: each for n, each in outcomes.items() if isinstance(each, VerifiedChange)}
    errors = [each for each in outcomes.values() if isinstance(each, AgentError)]
    # A question outranks a guess that nothing shows to be right.
    question = next((error for error in errors if isinstance(error, Question)), None)
    if not changes or (question and not any(map(_is_proven, changes.values()))):
        work.note_question(question.text if question else "")
        raise question or errors[0]
    best = max(map(_rank, changes.values()))
    finalists = [number for number, change in changes.items() if _rank(change) == best]
    scores = dict.fromkeys(finalists, 0.0)
    sizes = dict.fromkeys(finalists, 0)
    for number in finalists if finalists[1:] else ():
        task.context.progress(f"Running the other attempts' tests on attempt {number + 1}")
        others = [change for n, change in changes.items() if n != number and _is_proven(change)]
        scores[number] = sum([await _share_passed(task, changes[number], o) for o in others])
        sizes[number] = await _code_size(task, changes[number])
    winner = max(finalists, key=lambda number: (scores[number], -sizes[number]))
    await work.choose(winner)
    if len(outcomes) > 1:
        summaries = [_summary(each, scores.get(n), n == winner) for n, each in outcomes.items()]
        FixDetail(attempts=summaries).add_to(task.context.detail)
        task.context.progress(f"Attempt {winner + 1} of {len(outcomes)} is the best")
    return changes[winner]


async def _run(task: PreparedTask, work: SavedWork, numbers: Iterable[int]) -> Outcomes:
    propose = propose_with_tools if task.services.model.supports_tools else propose_in_text

    async def outcome(number: int) -> VerifiedChange | AgentError:
        try:
            return await attempt(task, work, number, propose)
        except AgentError as error:
            return error

    async with asyncio.TaskGroup() as group:
        running = {number: group.create_task(outcome(number)) for number in numbers}
    return {number: each.result() for number, each in running.items()}


def _is_proven(change: VerifiedChange) -> bool:
    return change.evidence.proof == "fails_before_passes_after"


def _is_worth_another(first: VerifiedChange | AgentError) -> bool:
    if isinstance(first, AgentError):
        return not isinstance(first, Question | Declined | ModelError)
    return not (_is_proven(first) and first.evidence.no_new_failures)


def _rank(change: VerifiedChange) -> tuple[bool, ...]:
    is_sound = change.evidence.no_new_failures is not False
    return is_sound, _is_proven(change), not change.draft_reasons, not change.unfinished


async def _share_passed(task: PreparedTask, code: VerifiedChange, tests: VerifiedChange) -> float:
    """Of the tests that prove one attempt, the share that passes on another's code."""
    clone, testbed = task.clone, task.testbed
    ours, theirs = await clone.files(code.tree), await clone.files(tests.tree)
    changed = changed_paths(await clone.files(task.base), theirs)
    tree = await clone.graft(code.tree, tests.tree, filter(testbed.is_test, changed))
    for path in (path for path in changed if not testbed.is_test(path)):
        versions = await clone.read([ours.get(path), theirs.get(path)])
        if (both := testbed.with_tests_from(path, *versions)) is not None:
            tree = await clone.with_files(tree, {path: both})
    proving, passed = tests.evidence.fail_to_pass, set()
    for suite in await testbed.suites_affected_by(changed):
        if suite.base:
            only = list(filter(looks_like_test, changed)) if suite.base.files else []
            run = await testbed.run(suite, tree, only)
            if only and not set(proving) <= set(run.tests or ()) and not run.load_errors:
                run = await testbed.run(suite, tree)
            passed.update(having(run, "passed", proving))
    return len(passed) / len(set(proving))


async def _code_size(task: PreparedTask, change: VerifiedChange) -> int:
    clone = task.clone
    changed = changed_paths(await clone.files(task.base), await clone.files(change.tree))
    code = await clone.graft(
        task.base, change.tree, (p for p in changed if not task.testbed.is_test(p))
    )
    return len(await clone.patch(task.base, code))


def _summary(
    outcome: VerifiedChange | AgentError, score: float | None, won: bool
) -> AttemptSummary:
    if isinstance(outcome, AgentError):
        return AttemptSummary(error=str(outcome))
    return AttemptSummary(
        chosen=won,
        test_status=outcome.evidence.status,
        proof=outcome.evidence.proof,
        draft=bool(outcome.draft_reasons),
        other_attempts_passed=score,
    )
