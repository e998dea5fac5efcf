"""`cloud-agents conventions show` and `sync`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cloud_agents.errors import AgentError

if TYPE_CHECKING:
    from cloud_agents.conventions.rulebook import Rulebook

conventions = typer.Typer(help="The rules that a review goes by.", no_args_is_help=True)
app = typer.Typer()
app.add_typer(conventions, name="conventions")

Place = Annotated[
    Path | None,
    typer.Argument(
        exists=True, help="A folder, or one Markdown file of rules. Default: this repository."
    ),
]


@conventions.command()
def show(
    path: Place = None,
    file: Annotated[
        str | None, typer.Option("--for", help="Only the rules for this file of the repository.")
    ] = None,
    query: Annotated[str | None, typer.Option(help="Add what the data store returns.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print the rules that apply, the weightiest first."""
    import asyncio
    from textwrap import indent

    from cloud_agents.cli.session import load_settings, out, print_json, printable
    from cloud_agents.conventions.datastore import require_datastore

    place = path or _this_repository()
    book = _rulebook(place)
    if query:
        settings = load_settings()
        book.add_found(asyncio.run(require_datastore(settings, google=settings).search(query)))
    rules = book.applying_to([_within(place, (path or Path()) / file)]) if file else book.rules
    if as_json:
        listed = [{"id": rule.id, "title": rule.title, **vars(rule)} for rule in rules]
        print_json(listed)
        return
    for rule in rules:
        out.print(printable(rule.id + (f"  ({rule.topic})" if rule.topic else "")), style="bold")
        out.print(indent(printable(rule.text), "    "))


@conventions.command()
def sync(
    path: Place = None,
    name: Annotated[
        str | None, typer.Option(help="Whose rules these are. Default: the folder's name.")
    ] = None,
) -> None:
    """Load the rules into the Vertex AI Search data store, a document a rule."""
    from cloud_agents.cli.session import load_settings, out
    from cloud_agents.conventions.datastore import require_datastore

    path = path or _this_repository()
    settings = load_settings()
    store, book = require_datastore(settings, google=settings), _rulebook(path)
    if book.warnings:
        raise AgentError("Nothing was loaded, since rules would be lost: mend the files above")
    # The store serves every repository, where a folder's own rules would mean nothing.
    rules = [rule for rule in book.rules if not rule.scope]
    done = store.client().sync(name or path.resolve().name, rules)
    out.print(f"{store.name}: " + ", ".join(f"{count} {what}" for what, count in done.items()))


def _this_repository() -> Path:
    here = Path.cwd()
    return next((up for up in (here, *here.parents) if (up / ".git").exists()), here)


def _within(place: Path, file: Path) -> str:
    # The file's own name is kept: a link goes by the rules of the folder that it is in.
    whole = file.parent.resolve() / file.name
    if not whole.is_relative_to(place.resolve()):
        raise AgentError(f"--for {file} is not in {place}")
    return whole.relative_to(place.resolve()).as_posix()


def _rulebook(path: Path) -> "Rulebook":
    from cloud_agents.cli.session import err
    from cloud_agents.conventions.rulebook import Rulebook
    from cloud_agents.conventions.rules import read_rule_files

    if not (files := read_rule_files(path)):
        err.print(f"note: {path} has no rule file, such as CONVENTIONS.md", style="yellow")
    book = Rulebook.from_files(files)
    for warning in book.warnings:
        err.print(warning, style="yellow")
    return book
