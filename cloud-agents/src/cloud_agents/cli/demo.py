"""`cloud-agents demo`: a real bug through fix, review, revision and merge, over A2A."""

from typing import TYPE_CHECKING, Annotated

import typer

from cloud_agents.cli.work import exit_code

if TYPE_CHECKING:
    from pathlib import Path

    from cloud_agents.pipeline.loop import Summary
    from cloud_agents.settings import Settings

app = typer.Typer()

_REPLAY = (
    "The model's replies are REPLAYED FROM A SCRIPT, so this shows nothing of a model's ability.\n"
    "All else is real: both servers, A2A, git, the sandbox, the test runs and the merge."
)


@app.command()
def demo(
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Replay the script even if a model is configured.")
    ] = False,
) -> None:
    """Start both servers, and take a small repository's bug from issue to merge."""
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from cloud_agents.cli.running import until_interrupted
    from cloud_agents.cli.session import load_settings, out
    from cloud_agents.llm.model import ModelError
    from cloud_agents.llm.providers import provider_of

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
        summary = until_interrupted(_perform(Path(folder), settings, scripted))
    if scripted:
        out.print(f"\n{_REPLAY}", style="yellow")
    raise typer.Exit(exit_code(summary))


async def _perform(folder: "Path", settings: "Settings", scripted: bool) -> "Summary":
    from cloud_agents.cli.running import run_loop
    from cloud_agents.cli.session import out
    from cloud_agents.client.connection import ClientAuth
    from cloud_agents.demo.servers import REPO_NAME, DemoServers, make_shop
    from cloud_agents.forge.git import Git
    from cloud_agents.forge.references import Reference
    from cloud_agents.pipeline.loop import Plan

    shop = folder / "shop"
    issue = await make_shop(shop)
    out.print(f"\nIssue #{issue.number} of {REPO_NAME}: {issue.title}", style="bold")
    out.print(issue.body)
    servers = DemoServers(shop, folder, scripted)
    async with servers.start("coder") as coder, servers.start("reviewer") as reviewer:
        out.print(f"The Coder listens on {coder}, and the Reviewer on {reviewer}.")
        plan = Plan(issue=Reference(REPO_NAME, issue.number), merge=True)
        summary = await run_loop(
            plan, settings, coder, reviewer, ClientAuth(auth_token=servers.token)
        )
    out.print("\n$ git log --oneline main", style="bold")
    out.print(await Git(shop).text("log", "--oneline", "main"))
    return summary
