"""Says, after Ctrl-C or SIGTERM, what was stopped and what remains."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from cloud_agents.agents.coder.schemas import FixDetail
from cloud_agents.cli.console import say
from cloud_agents.cli.reports import TaskDisplay
from cloud_agents.pipeline.runner import (
    SkillName,
    SkillRequest,
    TaskOutcome,
    TaskRunner,
    skill_name,
)
from cloud_agents.tasks.engine import OnStep
from cloud_agents.tasks.memory import STOPPED

_LAST_REPORT_SECONDS = 0.5
_NOT_DONE = {"fix": "pushed", "revise": "pushed", "review": "posted", "merge": "merged"}


@asynccontextmanager
async def explaining_local(
    runner: AbstractAsyncContextManager[TaskRunner], display: TaskDisplay
) -> AsyncIterator[TaskRunner]:
    """Leaving `runner` stops its task, which is still followed, to learn how it ended."""
    running: dict[SkillName, asyncio.Future[TaskOutcome]] = {}
    try:
        async with runner as run:

            async def followed(request: SkillRequest, on_step: OnStep) -> TaskOutcome:
                skill = skill_name(request)
                running[skill] = asyncio.ensure_future(run(request, on_step))
                outcome = await asyncio.shield(running[skill])
                del running[skill]
                return outcome

            yield followed
    except asyncio.CancelledError:
        for skill, work in running.items():
            await asyncio.wait([work], timeout=_LAST_REPORT_SECONDS)
            is_known = work.done() and not work.cancelled() and not work.exception()
            _explain(skill, work.result() if is_known else None, display)
        raise


def explaining_remote(run: TaskRunner, url: str, display: TaskDisplay) -> TaskRunner:
    async def explained(request: SkillRequest, on_step: OnStep) -> TaskOutcome:
        try:
            return await run(request, on_step)
        except asyncio.CancelledError:
            display.pause()
            say(
                f"Stopped, and asked the agent to cancel the {skill_name(request)}. "
                f"`cloud-agents task list {url}` shows how it ended."
            )
            raise

    return explained


def _explain(skill: SkillName, outcome: TaskOutcome | None, display: TaskDisplay) -> None:
    display.pause()
    if outcome is None:
        say(f"Stopped the {skill}, perhaps while it wrote. Run this again to finish it.")
    elif outcome.error != STOPPED:
        say(f"The {skill} was too far on to be stopped, and ran to its end.")
        display.end(skill, outcome)
    else:
        say(f"Stopped the {skill}. Nothing was {_NOT_DONE.get(skill, 'changed')} by it.")
        if skill in ("fix", "revise") and (patch := outcome.detail_as(FixDetail).saved_patch):
            say(f"The edits so far are in {patch}. Run this again to go on from them.")
