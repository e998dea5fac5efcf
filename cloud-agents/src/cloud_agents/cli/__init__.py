"""The `cloud-agents` command. A command's module is imported only when that command is run."""

import gc
import importlib
import io
import json
import os
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from cloud_agents.errors import AgentError

ENV_FILE = "CLOUD_AGENTS_ENV_FILE"

# Exit codes, besides 0.
UNFAVOURABLE = 1
NOT_STARTED = 2
NO_RESULT = 3

# Each command's module and help text.
_COMMANDS = {
    "demo": ("run", "Start both servers, and take a small repository's bug from issue to merge."),
    "doctor": (
        "doctor",
        "Check the model, token, data store, sandbox and database, and say how to fix each.",
    ),
    "init": ("init", "Find how to run a local repository's tests, and offer to write that down."),
    "fix": ("work", "Turn an issue into a tested pull request, or a branch of a local repository."),
    "review": ("work", "Judge a pull request, or a branch of a local repository."),
    "revise": (
        "work",
        "Add a tested commit that answers a pull request's review and failed checks.",
    ),
    "merge": ("work", "Squash-merge a pull request, unless something blocks it."),
    "run": ("run", "Take an issue through fix, review and revision. Run it again to resume."),
    "setup": ("setup", "Connect the autopilot to GitHub or Gitea."),
    "serve": ("serve", "Serve an agent over A2A, plain HTTP and MCP, or run the autopilot."),
    "mcp": ("mcp", "Offer the skills as MCP tools on standard input and output."),
    "keygen": ("keygen", "Make a private key that signs the agent's card."),
    "discover": ("remote", "Show an A2A agent's card, after checking its signature."),
    "send": ("remote", "Send a message to an A2A agent."),
    "task": ("remote", "List an A2A agent's tasks, read or follow one, or stop it."),
    "conventions": ("conventions", "Show the rules that reviews apply, or upload them."),
    "dismissals": ("dismissals", "Dismiss a finding, or list and remove remembered dismissals."),
    "audit": ("audit", "Show the calls that the agents have logged in DATABASE_URL."),
    "costs": (
        "costs",
        "Show what the model has cost this month, by repository, model, day or task.",
    ),
    "eval": ("evaluate", "Score the agents on cases with known answers."),
}

_CONTROL_CHARACTERS = dict.fromkeys({*range(32), *range(127, 160)} - {ord("\n"), ord("\t")})


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _require_utf8(sys.argv[1:])
        build_app()(_env_file_first(sys.argv[1:]), prog_name="cloud-agents")
    except AgentError as error:
        typer.secho(
            f"error: {printable(error)}",
            fg="red",
            err=True,
            color=False if os.environ.get("NO_COLOR") else None,
        )
        if "--json" in sys.argv:
            print_json({"error": str(error)})
        sys.exit(NOT_STARTED)


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_LazyGroup,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Its tables cut names short, and give each flag a type.
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    return app


def is_unfavourable(result: Mapping[str, object]) -> bool:
    """Takes JSON, not a skill's model, since `send` gets its result from any agent."""
    statuses = map(result.get, ("test_status", "review_status", "merge_status"))
    return result.get("draft") is True or any(s in ("failed", "needs_changes") for s in statuses)


def printable(text: object) -> str:
    """Untrusted text, without the characters that control a terminal."""
    return str(text).translate(_CONTROL_CHARACTERS)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


class _LazyGroup(TyperGroup):
    """`commands` holds placeholders, for help and suggestions. `get_command` loads a real one."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, (_, help_text) in _COMMANDS.items():
            self.add_command(TyperCommand(name, help=help_text, short_help=help_text))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        TyperGroup(commands=dict(self.commands)).format_commands(ctx, formatter)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        module, help_text = _COMMANDS[cmd_name]
        parent = typer.Typer(rich_markup_mode=None)
        parent.add_typer(_import_app(f"{__name__}.{module}"))
        command = typer.main.get_group(parent).commands[cmd_name]
        command.help = help_text
        # With no `short_help`, a list of commands cuts each description to fit one line.
        for each in getattr(command, "commands", {}).values():
            each.short_help = " ".join((each.help or "").partition("\n\n")[0].split())
        return command


def _import_app(module: str) -> Any:
    if module not in sys.modules:
        # Imports make many objects and no garbage. Not scanning them saves a tenth of a server's
        # start-up time, and keeps later collections short.
        gc.disable()
        try:
            importlib.import_module(module)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[module].app


def _print_version(asked: bool) -> None:
    if asked:
        print(metadata.version("cloud-agents"))
        raise typer.Exit


def _options(
    env_file: Annotated[
        Path | None,
        typer.Option(help="Read settings from this file, not ~/.config/cloud-agents/settings.env."),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A Coder that turns an issue into a tested pull request, and a Reviewer that judges it."""
    if env_file:
        os.environ[ENV_FILE] = str(env_file.absolute())


def _require_utf8(args: list[str]) -> None:
    for number, arg in enumerate(args, 1):
        try:
            arg.encode()
        except UnicodeEncodeError:
            raise AgentError(f"argument {number} is not UTF-8: check the terminal") from None


def _env_file_first(args: list[str]) -> list[str]:
    """The option applies to every command, so it may also come after the command."""
    for index, arg in enumerate(args):
        if arg == "--":
            break
        if arg.partition("=")[0] == "--env-file":
            end = index + (1 if "=" in arg else 2)
            if end > len(args):
                raise AgentError("--env-file needs the name of a file")
            return [*args[index:end], *args[:index], *args[end:]]
    return args
