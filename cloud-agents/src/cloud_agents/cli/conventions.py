"""`cloud-agents conventions show` and `sync`."""

import asyncio
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from cloud_agents.cli import print_json, printable
from cloud_agents.cli.console import err, load_settings, out
from cloud_agents.conventions.datastore import require_datastore
from cloud_agents.conventions.rulebook import Rulebook
from cloud_agents.conventions.rules import read_rule_files
from cloud_agents.errors import AgentError

conventions = typer.Typer(no_args_is_help=True)
app = typer.Typer()
app.add_typer(conventions, name="conventions")

RulesPath = Annotated[
    Path | None,
    typer.Argument(
        exists=True, help="A folder, or one Markdown file of rules. Default: this repository."
    ),
]


@conventions.command()
def show(
    path: RulesPath = None,
    file: Annotated[
        str | None, typer.Option("--for", help="Only the rules for this file of the repository.")
    ] = None,
    query: Annotated[str | None, typer.Option(help="Add what the data store returns.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print the rules that apply, highest priority first."""
    root = path or _this_repository()
    book = _rulebook(root)
    if query:
        settings = load_settings()
        book.add_found(asyncio.run(require_datastore(settings, google=settings).search(query)))
    rules = book.applying_to([_within(root, (path or Path()) / file)]) if file else book.rules
    if as_json:
        listed = [{"id": rule.id, "title": rule.title, **vars(rule)} for rule in rules]
        print_json(listed)
        return
    for rule in rules:
        out.print(printable(rule.id + (f"  ({rule.topic})" if rule.topic else "")), style="bold")
        out.print(indent(printable(rule.text), "    "))


@conventions.command()
def sync(
    path: RulesPath = None,
    name: Annotated[
        str | None, typer.Option(help="Whose rules these are. Default: the folder's name.")
    ] = None,
) -> None:
    """Load the rules into the Vertex AI Search data store, one document per rule."""
    path = path or _this_repository()
    settings = load_settings()
    store, book = require_datastore(settings, google=settings), _rulebook(path)
    if book.warnings:
        raise AgentError("Nothing was loaded, since rules would be lost: fix the files above")
    # The store serves every repository, where a folder's own rules would mean nothing.
    rules = [rule for rule in book.rules if not rule.scope]
    done = store.client().sync(name or path.resolve().name, rules)
    out.print(f"{store.name}: " + ", ".join(f"{count} {what}" for what, count in done.items()))


def _this_repository() -> Path:
    here = Path.cwd()
    return next((up for up in (here, *here.parents) if (up / ".git").exists()), here)


def _within(root: Path, file: Path) -> str:
    # The file's own name is kept: a symlink gets the rules of the folder that it is in.
    absolute = file.parent.resolve() / file.name
    if not absolute.is_relative_to(root.resolve()):
        raise AgentError(f"--for {file} is not in {root}")
    return absolute.relative_to(root.resolve()).as_posix()


def _rulebook(path: Path) -> Rulebook:
    if not (files := read_rule_files(path)):
        err.print(f"note: {path} has no rule file, such as CONVENTIONS.md", style="yellow")
    book = Rulebook.from_files(files)
    for warning in book.warnings:
        err.print(warning, style="yellow")
    return book
