"""`cloud-agents costs`: what the model has cost, from an agent or from the database."""

import asyncio
from datetime import date
from typing import Annotated

import typer

from cloud_agents.cli import print_json
from cloud_agents.cli.console import err, load_settings, print_columns
from cloud_agents.cli.options import AsJson, Since, with_auth_options
from cloud_agents.client.connection import ClientAuth
from cloud_agents.errors import AgentError
from cloud_agents.lazy import require
from cloud_agents.tasks.costs import CostQuery, CostTotal, Grouping, Spend, first_of_month
from cloud_agents.text import counted, dollars

app = typer.Typer()


@app.command()
@with_auth_options
def costs(
    auth: ClientAuth,
    url: Annotated[
        str | None, typer.Argument(metavar="URL", help="An agent. Default: read DATABASE_URL.")
    ] = None,
    by: Annotated[Grouping, typer.Option(help="What to add up by.")] = "repository",
    since: Since = None,
    repo: Annotated[str | None, typer.Option(help="Only this repository, as owner/name.")] = None,
    agent: Annotated[str | None, typer.Option(help="With no URL: only this agent.")] = None,
    workspace: Annotated[str | None, typer.Option(help="With no URL: only this workspace.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The most rows to show.")] = 100,
    as_json: AsJson = False,
) -> None:
    first_day = since.date() if since else first_of_month()
    query = CostQuery(by=by, since=first_day, repository=repo, limit=limit)
    if url and (agent or workspace):
        raise AgentError(
            "an agent shows only your own workspace: leave out --agent and --workspace"
        )
    totals = asyncio.run(_ask(url, auth, query)) if url else _read(query, agent, workspace)
    if as_json:
        print_json([total.model_dump() for total in totals])
    elif totals:
        _show(totals, query, first_day)
    else:
        err.print(f"No model calls since {first_day} (UTC). --since looks further back.")


async def _ask(url: str, auth: ClientAuth, query: CostQuery) -> list[CostTotal]:
    from cloud_agents.client.remote import open_agent

    params = vars(query) | {"since": str(query.since)}
    async with open_agent(url, auth) as agent:
        reply = await agent.legacy.call("task.costs", params)
    return [CostTotal.model_validate(total) for total in reply["totals"]]


def _read(query: CostQuery, agent: str | None, workspace: str | None) -> list[CostTotal]:
    settings = load_settings()
    if settings.database_url is None:
        raise AgentError("give an agent's URL, or set DATABASE_URL to the agents' database")
    require("cloud_agents.tasks.database", extra="durable")
    from cloud_agents.tasks.database import read_costs

    return read_costs(settings, query, agent=agent, owner=workspace)


def _show(totals: list[CostTotal], query: CostQuery, first_day: date) -> None:
    rows = [_row(total.key or "(other)", total) for total in totals]
    if len(totals) == query.limit:
        err.print(f"Since {first_day} (UTC). There may be more rows: raise --limit.")
    else:
        err.print(f"Since {first_day} (UTC).")
        rows.append(_row("total", sum(totals, Spend())))
    print_columns((query.by, "calls", "input", "cached", "output", "thinking", "cost"), rows)


def _row(key: str, spend: Spend) -> tuple[str, ...]:
    cost = dollars(spend.cost_usd)
    if 0 < spend.unpriced_calls < spend.calls:
        cost += f" ({dollars(spend.priced_usd)}, and {counted(spend.unpriced_calls, 'call')} more)"
    tokens = (spend.input_tokens, spend.cached_tokens, spend.output_tokens, spend.thinking_tokens)
    return (key, *(f"{count:,}" for count in (spend.calls, *tokens)), cost)
