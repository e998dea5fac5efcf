"""`run` and `demo`: the pipeline from issue to merge."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from cloud_agents.agents import AgentId
from cloud_agents.cli import NO_RESULT, UNFAVOURABLE, print_json
from cloud_agents.cli.console import load_settings, out, say, until_interrupted
from cloud_agents.cli.interrupts import explaining_local, explaining_remote
from cloud_agents.cli.options import AsJson, with_auth_options
from cloud_agents.cli.reports import TaskDisplay, show_pipeline_result
from cloud_agents.cli.work import (
    AsNeeded,
    Attempts,
    IssueTarget,
    IssueText,
    Strategy,
    find_issue,
    ready_agent,
)
from cloud_agents.client.connection import ClientAuth
from cloud_agents.demo.live import live_demo
from cloud_agents.demo.servers import REPO_NAME, DemoServers, make_shop
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import Git
from cloud_agents.forge.references import Reference
from cloud_agents.llm.model import ModelError
from cloud_agents.llm.providers import provider_of
from cloud_agents.pipeline.loop import Pipeline, PipelineResult
from cloud_agents.pipeline.progress import PipelineOptions
from cloud_agents.pipeline.remote import remote_runner
from cloud_agents.pipeline.runner import TaskRunner, local_runner
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import Agent

app = typer.Typer()

_REPLAY = (
    "The model's replies are REPLAYED FROM A SCRIPT, so this shows nothing of a model's ability.\n"
    "All else is real: the servers, git, the sandbox, the test runs and the merge."
)


@app.command()
@with_auth_options
def run(
    target: IssueTarget,
    auth: ClientAuth,
    issue: IssueText = None,
    strategy: Strategy = None,
    rounds: Annotated[int, typer.Option(min=0, help="The maximum number of revisions.")] = 3,
    merge: Annotated[bool, typer.Option("--merge", help="Merge the approved commit.")] = False,
    post: Annotated[bool, typer.Option(help="Post each review on the pull request.")] = True,
    coder: Annotated[str | None, typer.Option(help="A Coder's URL. Default: in process.")] = None,
    reviewer: Annotated[
        str | None, typer.Option(help="A Reviewer's URL. Default: in process.")
    ] = None,
    as_json: AsJson = False,
    attempts: Attempts = 1,
    as_needed: AsNeeded = False,
) -> None:
    if (coder or reviewer) and Path(target).expanduser().is_dir():
        raise AgentError("an agent behind a URL cannot see a folder: name owner/repo#NUMBER")
    settings, found, built = find_issue(target, issue, attempts)
    options = PipelineOptions(
        issue=found,
        strategy=strategy,
        attempts=attempts,
        attempts_as_needed=as_needed,
        rounds=rounds,
        post=post,
        merge=merge,
    )
    result = until_interrupted(
        _run_pipeline(options, settings, built or coder, reviewer, auth, as_json=as_json)
    )
    raise typer.Exit(_exit_code(result))


@app.command()
def demo(
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Replay the script even if a model is configured.")
    ] = False,
    live: Annotated[
        bool, typer.Option("--live", help="Run the autopilot on a real Gitea, from PATH.")
    ] = False,
    stay_open: Annotated[
        bool, typer.Option("--open", help="Leave the console open on the run, until Ctrl-C.")
    ] = False,
) -> None:
    settings = load_settings()
    if not scripted:
        try:
            out.print(f"The model's replies come from {provider_of(settings)}.")
        except ModelError as missing:
            out.print(f"{missing}.\n", style="dim")
            scripted = True
    if scripted:
        out.print(_REPLAY, style="yellow")
    with TemporaryDirectory(prefix="cloud-agents-demo-") as folder:
        note = "Stopped the demo. Its servers and its repository are gone."
        if live:
            until_interrupted(_run_live_demo(Path(folder), scripted, stay_open), note)
            code = 0
        else:
            work = _run_demo(Path(folder), settings, scripted, stay_open)
            code = _exit_code(until_interrupted(work, note))
    if scripted:
        out.print(f"\n{_REPLAY}", style="yellow")
    raise typer.Exit(code)


async def _run_live_demo(folder: Path, scripted: bool, stay_open: bool) -> None:
    async with live_demo(folder, out.print, scripted=scripted) as demo:
        await demo.run()
        if stay_open:
            await _stay_open({"The console": f"{demo.autopilot_url}/console"})


async def _run_demo(
    folder: Path, settings: Settings, scripted: bool, stay_open: bool
) -> PipelineResult:
    shop = folder / "shop"
    issue = await make_shop(shop)
    out.print(f"\nIssue #{issue.number} of {REPO_NAME}: {issue.title}", style="bold")
    out.print(issue.body)
    servers = DemoServers(shop, folder, scripted)
    async with servers.start("coder") as coder, servers.start("reviewer") as reviewer:
        out.print(f"The Coder listens on {coder}, and the Reviewer on {reviewer}.")
        options = PipelineOptions(issue=Reference(REPO_NAME, issue.number), merge=True)
        result = await _run_pipeline(
            options,
            settings,
            coder,
            reviewer,
            ClientAuth(auth_token=servers.token),
            can_resume=False,
        )
        out.print("\n$ git log --oneline main", style="bold")
        out.print(await Git(shop).text("log", "--oneline", "main"))
        if stay_open:
            path = f"/console/sign-in#token={servers.token}"
            links = {"The Coder's console": coder, "The Reviewer's console": reviewer}
            await _stay_open({name: url + path for name, url in links.items()})
    return result


async def _stay_open(links: dict[str, str]) -> None:
    out.print()
    for name, url in links.items():
        out.print(f"{name}: {url}", style="bold", soft_wrap=True)
    out.print("Press Ctrl-C to end the demo.")
    await asyncio.Event().wait()


async def _run_pipeline(
    options: PipelineOptions,
    settings: Settings,
    coder_at: Agent | str | None,
    reviewer_at: str | None,
    auth: ClientAuth,
    *,
    as_json: bool = False,
    can_resume: bool = True,
) -> PipelineResult:
    async def connect_agent(agent_id: AgentId, at: Agent | str | None) -> TaskRunner:
        if not isinstance(at, str):
            agent = at or await ready_agent(agent_id, settings)
            local = explaining_local(local_runner(agent, settings), display)
            return await stack.enter_async_context(local)
        remote = await stack.enter_async_context(remote_runner(agent_id, at, auth))
        return explaining_remote(remote, at, display)

    with TaskDisplay(quiet=as_json) as display:
        try:
            async with AsyncExitStack() as stack:
                coder = await connect_agent("coder", coder_at)
                reviewer = await connect_agent("reviewer", reviewer_at)
                result = await Pipeline(options, coder, reviewer, display).run()
        except asyncio.CancelledError:
            if display.pr_url and can_resume:
                say(f"{display.pr_url} remains. Run this again to go on from it.")
            raise
    if as_json:
        print_json(result.as_json() | {"cost_usd": display.cost_usd})
    else:
        show_pipeline_result(result, display.cost_usd)
    return result


def _exit_code(result: PipelineResult) -> int:
    return {"merged": 0, "approved": 0, "failed": NO_RESULT}.get(result.status, UNFAVOURABLE)
