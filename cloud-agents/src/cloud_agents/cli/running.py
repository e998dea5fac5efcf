"""Runs one task, or the whole loop, in view of the user."""

import asyncio
import signal
from collections.abc import Awaitable, Mapping
from contextlib import AsyncExitStack
from dataclasses import asdict
from typing import Any, TypeVar

from cloud_agents.agents import AgentId
from cloud_agents.cli.progress import Progress
from cloud_agents.cli.reports import show_report, show_summary
from cloud_agents.cli.session import print_json
from cloud_agents.client.connection import ClientAuth
from cloud_agents.factory import build_agent
from cloud_agents.llm.factory import open_model
from cloud_agents.pipeline.loop import Loop, Plan, Stage, Summary
from cloud_agents.pipeline.workers import Report, Worker, in_process, over_a2a
from cloud_agents.settings import Settings

Outcome = TypeVar("Outcome")


async def run_task(
    stage: Stage, settings: Settings, params: Mapping[str, Any], *, as_json: bool
) -> Report:
    if stage != "merge":
        await open_model(settings).check()
    agent = build_agent("reviewer" if stage == "review" else "coder", settings)
    async with in_process(agent, settings) as worker:
        with _Display(quiet=as_json) as display:
            display.begin(stage)
            report = await worker({"action": stage, **params}, display.step)
            display.end(stage, report)
    if as_json:
        print_json(report.as_json())
    return report


async def run_loop(
    plan: Plan,
    settings: Settings,
    coder_url: str | None,
    reviewer_url: str | None,
    access: ClientAuth,
    *,
    as_json: bool = False,
) -> Summary:
    async def hire(agent_id: AgentId, url: str | None) -> Worker:
        if url is None:
            await open_model(settings).check()
            agent = build_agent(agent_id, settings)
            return await stack.enter_async_context(in_process(agent, settings))
        return await stack.enter_async_context(over_a2a(agent_id, url, access))

    async with AsyncExitStack() as stack:
        coder, reviewer = await hire("coder", coder_url), await hire("reviewer", reviewer_url)
        with _Display(quiet=as_json) as display:
            summary = await Loop(plan, coder, reviewer, display).run()
    if as_json:
        print_json(asdict(summary))
    else:
        show_summary(summary)
    return summary


def until_interrupted(work: Awaitable[Outcome]) -> Outcome:
    """SIGTERM ends the work as Ctrl-C does: tidily, with no process or workspace left."""

    async def main() -> Outcome:
        task = asyncio.ensure_future(work)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise SystemExit(128 + signal.SIGTERM) from None


class _Display(Progress):
    def __init__(self, *, quiet: bool) -> None:
        super().__init__()
        self._quiet = quiet

    def end(self, stage: Stage, report: Report) -> None:
        self.pause()
        if not self._quiet:
            show_report(stage, report)
