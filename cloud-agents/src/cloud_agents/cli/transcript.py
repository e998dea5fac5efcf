"""Shows a transcript's events in the terminal."""

import json
from typing import assert_never

from cloud_agents.cli import printable
from cloud_agents.cli.console import out
from cloud_agents.tasks import events
from cloud_agents.text import dollars, without_colour

_SHOWN_LINES = 12
_FAVOURABLE = ("accepted", "approved", "merged")


class TranscriptPrinter:
    def __init__(self, *, full: bool) -> None:
        self._full = full
        self._last_run = ""

    def show(self, event: events.Event) -> None:
        """The step that sums up a test run is left out, since the run is shown."""
        if not (isinstance(event, events.Step) and event.text == self._last_run):
            _show(event, full=self._full)
        if isinstance(event, events.SuiteRun):
            self._last_run = f"{event.label}: {event.summary}"


def _show(event: events.Event, *, full: bool) -> None:
    heading, body, style = _describe(event)
    out.print(printable(f"{event.at:%H:%M:%S}  {heading}"), style=style, soft_wrap=True)
    lines = printable(without_colour(body)).strip("\n").splitlines()
    if not full and len(lines) > _SHOWN_LINES + 1:
        half, hidden = _SHOWN_LINES // 2, len(lines) - _SHOWN_LINES
        lines[half:-half] = [f"… {hidden} more lines: --full shows them"]
    for line in lines:
        out.print(f"{'':10}| {line}".rstrip(), soft_wrap=True)


def _describe(event: events.Event) -> tuple[str, str, str]:  # noqa: C901 - a case for each kind
    """A heading, the text below it, and the heading's style."""
    match event:
        case events.Step():
            return event.text, "", "dim"
        case events.Prompt():
            return f"To the model ({event.chat})", event.text, "bold"
        case events.ModelReply():
            tokens = f"{event.input_tokens:,} in, {event.output_tokens:,} out"
            cost = "cost unknown" if event.cost_usd is None else dollars(event.cost_usd)
            thinking = event.thinking and f"Thinking: {event.thinking}\n"
            heading = f"{event.model} ({event.chat}): {tokens}, {cost}, {event.seconds:.1f} s"
            return heading, thinking + event.text, "bold"
        case events.ToolCall():
            arguments = (
                f"{name}: {value if isinstance(value, str) else json.dumps(value)}"
                for name, value in event.arguments.items()
            )
            return f"Call {event.name}", "\n".join(arguments), "cyan"
        case events.ToolResult():
            if event.failed:
                return f"{event.name} failed", event.output, "red"
            return f"{event.name} returned", event.output, "cyan"
        case events.SuiteRun():
            heading = f"{event.label}: {event.summary} ({event.command})"
            return (heading, "", "green") if event.green else (heading, event.output, "red")
        case events.Decision():
            style = "bold green" if event.outcome in _FAVOURABLE else "bold yellow"
            return f"Decision: {event.outcome.replace('_', ' ')}", "\n".join(event.reasons), style
        case events.Diff():
            return "The change", event.text, "bold"
        case events.Question() | events.Answer():
            return event.kind.capitalize(), event.text, "bold yellow"
        case _:
            assert_never(event)
