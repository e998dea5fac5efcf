"""`cloud-agents conventions show` and `sync`."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from cloud_agents.cli import print_json, printable
from cloud_agents.cli.console import err, load_settings, out
from cloud_agents.conventions.datastore import require_datastore
from cloud_agents.conventions.loading import load_from_disk
from cloud_agents.conventions.rulebook import Rulebook
from cloud_agents.conventions.rules import Rule
from cloud_agents.errors import AgentError
from cloud_agents.repo_config import CONFIG_FILE, RepoConfig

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
    left_out: Annotated[
        bool, typer.Option("--left-out", help="Print the passages that are not rules, and why.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print the rules that apply, highest priority first."""
    root = path or _this_repository()
    changed = [_within(root, (path or Path()) / file)] if file else None
    book = _rulebook(root, changed)
    if query:
        settings = load_settings()
        book.add_found(asyncio.run(require_datastore(settings, google=settings).search(query)))
    if left_out:
        _print(book.left_out, as_json=as_json)
        return
    rules = book.applying_to(changed) if changed else book.rules
    _print([(rule, None) for rule in rules], as_json=as_json)
    if book.not_rules and not as_json:
        counts = ", ".join(f"{count} in {source}" for source, count in book.not_rules.items())
        err.print(printable(f"Passages that are not rules: {counts}. --left-out prints them."))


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
    if book.incomplete:
        raise AgentError("Nothing was loaded, since rules would be lost: fix the files above")
    # The store serves every repository, where rules for some of its paths would mean nothing.
    rules = [rule for rule in book.rules if not (rule.scope or rule.patterns)]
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


def _print(passages: Sequence[tuple[Rule, str | None]], *, as_json: bool) -> None:
    if as_json:
        print_json(
            [
                {"id": rule.id, "title": rule.title, **vars(rule)}
                | ({"reason": why} if why else {})
                for rule, why in passages
            ]
        )
        return
    for rule, why in passages:
        scope = f"only in {rule.applies_to}" if rule.scope or rule.patterns else ""
        notes = "".join(f"  ({note})" for note in (rule.topic, scope, why) if note)
        out.print(printable(rule.id + notes), style="bold")
        out.print(indent(printable(rule.text), "    "))


def _rulebook(path: Path, changed: Sequence[str] | None = None) -> Rulebook:
    config = path / CONFIG_FILE
    disabled = RepoConfig(config.read_bytes() if config.is_file() else b"").review.disabled_rules
    book = load_from_disk(path, changed, disabled)
    if not (book.own or book.left_out or book.warnings or book.disabled):
        err.print(f"note: {path} has no rule file, such as CONVENTIONS.md", style="yellow")
    for warning in book.warnings:
        err.print(printable(warning), style="yellow")
    return book
