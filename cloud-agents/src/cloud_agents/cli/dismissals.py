"""`cloud-agents dismissals add`, `list` and `remove`."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from pydantic import TypeAdapter

from cloud_agents.agents.reviewer.dismissals import Remembered, forget, read_dismissals, remember
from cloud_agents.cli import print_json, printable
from cloud_agents.cli.console import load_settings, out
from cloud_agents.cli.options import AsJson
from cloud_agents.cli.work import Base, Head, PullTarget, find_pull, local_repository
from cloud_agents.errors import AgentError
from cloud_agents.factory import open_forge
from cloud_agents.forge.posted_findings import (
    DISMISSAL_KEY,
    Dismissal,
    ReviewHistory,
    posted_findings,
)
from cloud_agents.forge.references import RepoName
from cloud_agents.settings import Settings
from cloud_agents.text import inert

dismissals = typer.Typer(no_args_is_help=True)
app = typer.Typer()
app.add_typer(dismissals, name="dismissals")

RepoTarget = Annotated[str, typer.Argument(help="owner/repo, or a local repository's folder.")]
FindingId = Annotated[str, typer.Argument(metavar="ID", help="The finding's id.")]


@dismissals.command()
def add(
    target: PullTarget,
    finding: FindingId,
    reason: Annotated[str, typer.Option(help="Why it is no fault.")] = "",
    base: Base = None,
    head: Head = None,
) -> None:
    """Dismiss a finding of the last posted review."""
    settings, pull = find_pull(target, head, base)

    async def dismiss() -> None:
        forge = open_forge(settings)
        async with forge.open(pull.repo_name) as repo:
            last = (await ReviewHistory.read(repo, pull.number)).last
            entries = {entry.key: entry for entry in (posted_findings(last) if last else ())}
            if not (entry := entries.get(finding.strip().lower())):
                known = ", ".join(entries) or "none: `review --post` posts one"
                raise AgentError(f"{pull} has no posted finding {finding}. Its ids are {known}")
            body = f"dismiss {entry.key}: {inert(reason)}"
            await repo.comment_once(pull.number, body, key=DISMISSAL_KEY + entry.key)
            if not entry.checked:
                by = Dismissal((await forge.access()).account or "", reason)
                await remember(repo, [Remembered.of(entry, by, pull.number)])
            out.print(printable(f"Dismissed: {entry.path}: {entry.message}"))

    asyncio.run(dismiss())


@dismissals.command("list")
def list_(target: RepoTarget = ".", as_json: AsJson = False) -> None:
    """Show what the Reviewer remembers for a repository."""
    settings, name = _repository(target)

    async def read() -> list[Remembered]:
        async with open_forge(settings).open(name) as repo:
            return await read_dismissals(repo)

    entries = asyncio.run(read())
    if as_json:
        return print_json(list(map(asdict, entries)))
    for each in entries:
        out.print(printable(f"{each.id}  {each.path}: {each.message}"), style="bold")
        out.print(printable(f"    #{each.pull}, {each.by or 'a maintainer'}: {each.reason}"))
    return None if entries else out.print(f"{name} has no dismissed findings.")


@dismissals.command()
def remove(target: RepoTarget, finding: FindingId) -> None:
    """Forget a dismissal, so that later reviews may raise the like again."""
    settings, name = _repository(target)

    async def delete() -> None:
        async with open_forge(settings).open(name) as repo:
            entries = [e for e in await read_dismissals(repo) if e.id == finding.strip().lower()]
            if not entries:
                raise AgentError(f"{name} has no dismissal {finding}: see `dismissals list`")
            for entry in entries:
                await forget(repo, entry)
                out.print(printable(f"Forgotten: {entry.path}: {entry.message}"))

    asyncio.run(delete())


def _repository(target: str) -> tuple[Settings, str]:
    if Path(target).expanduser().is_dir():
        settings, repository = local_repository(target)
        return settings, repository.name
    try:
        return load_settings(), TypeAdapter(RepoName).validate_python(target)
    except ValueError:
        raise AgentError(f"{target} is not a folder or owner/repo") from None
