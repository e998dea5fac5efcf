"""Attempt: the model edits a checkout, and submits it until it is accepted or cannot go on."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from cloud_agents.agents.coder.command_tools import CommandTools
from cloud_agents.agents.coder.file_tools import FileTools
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.saved_work import AttemptState, SavedWork
from cloud_agents.agents.coder.submissions import SubmissionRejected, Submissions
from cloud_agents.agents.coder.verify import VerifiedChange
from cloud_agents.checkout.worktree import Checkout
from cloud_agents.errors import AgentError
from cloud_agents.llm.model import ModelError

# What is kept back from the model to verify and push a draft: the smaller of these two.
_SHARE_OF_TIME = 0.3
_SUITE_RUNS, _FIXED_SECONDS = 6, 60


@dataclass(frozen=True, kw_only=True)
class CodingSession:
    """What one attempt works with, in tool mode or in text mode."""

    task: PreparedTask
    checkout: Checkout
    files: FileTools
    commands: CommandTools
    submissions: Submissions
    state: AttemptState
    checkpoint: Callable[[], Awaitable[None]]


Propose = Callable[[CodingSession, str], Awaitable[VerifiedChange]]
"""Drives the model. The text says why a restored submission was handed back, if one was."""


async def attempt(
    task: PreparedTask, work: SavedWork, number: int, propose: Propose
) -> VerifiedChange:
    limit = asyncio.timeout(None)
    session = await _open_session(task, work, number, limit)
    try:
        async with limit:
            limit.reschedule(asyncio.get_running_loop().time() + _seconds_for_model(task))
            return await _resume_or_propose(session, propose)
    except ModelError as error:
        return await session.submissions.submit_unfinished(error)
    except TimeoutError:
        if not limit.expired():
            raise
        late = AgentError("the task timed out before the model was done (TASK_TIMEOUT_SECONDS)")
        return await session.submissions.submit_unfinished(late)


async def _resume_or_propose(session: CodingSession, propose: Propose) -> VerifiedChange:
    """Work that was finished before a crash or a refused push needs no model."""
    if not (finished := session.state.submission):
        return await propose(session, "")
    try:
        return await session.submissions.submit(finished.title, finished.description)
    except SubmissionRejected as rejection:
        return await propose(session, str(rejection))


async def _open_session(
    task: PreparedTask, work: SavedWork, number: int, limit: asyncio.Timeout
) -> CodingSession:
    """Check out the starting commit, with the edits of an earlier run if there was one."""
    shell = await task.testbed.open_shell(task.start)
    checkout = Checkout(task.clone, shell.folder, task.start, shell.setup_made)
    await checkout.open(task.branch.name)
    checkpoint, paused = partial(work.checkpoint, number), partial(_paused, limit)
    state = await work.earlier(number)
    submissions = Submissions(task, checkout, state, checkpoint, paused)
    if not await submissions.restore():
        task.context.progress("The saved edits conflict with newer commits: starting over")
        state = AttemptState()
        submissions = Submissions(task, checkout, state, checkpoint, paused)
    elif state.patch or state.messages:
        task.context.progress("Going on from saved work")
    work.track(number, state, submissions.update_state)
    files = FileTools(shell, checkout, task.context, task.services.settings.redactor)
    return CodingSession(
        task=task,
        checkout=checkout,
        files=files,
        commands=CommandTools(task, shell, checkout, files, submissions.note_failure),
        submissions=submissions,
        state=state,
        checkpoint=checkpoint,
    )


def _seconds_for_model(task: PreparedTask) -> float:
    left = min(task.context.deadline - time.monotonic(), 365 * 86_400)
    suites = sum(suite.base.seconds for suite in task.testbed.suites if suite.base)
    return left - min(_SHARE_OF_TIME * left, _SUITE_RUNS * suites + _FIXED_SECONDS)


@contextmanager
def _paused(limit: asyncio.Timeout) -> Iterator[None]:
    """The model's time limit does not interrupt the verification of what it has finished."""
    when = limit.when()
    with suppress(RuntimeError):  # the limit is no longer in force
        limit.reschedule(None)
    try:
        yield
    except SubmissionRejected:
        with suppress(RuntimeError):
            limit.reschedule(when)
        raise
