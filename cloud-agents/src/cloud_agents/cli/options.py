"""Options that several commands take."""

import functools
import inspect
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from cloud_agents.client.connection import ClientAuth

AsJson = Annotated[bool, typer.Option("--json", help="Print the outcome as JSON, on stdout.")]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _parse_time(text: str) -> datetime:
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "give an age (30m, 12h, 7d) or a time (2026-12-25T09:00)"
        ) from None


Since = Annotated[
    datetime | None,
    typer.Option(parser=_parse_time, metavar="WHEN", help="An age such as 12h, or a time in UTC."),
]


def _auth_options(
    auth_token: Annotated[
        str | None, typer.Option(help="Sent in Authorization.", envvar="CLOUD_AGENTS_AUTH_TOKEN")
    ] = None,
    cloud_run_auth: Annotated[
        bool,
        typer.Option(
            "--cloud-run-auth", help="Send an identity token, from the metadata server or gcloud."
        ),
    ] = False,
    cloud_run_token: Annotated[
        str | None,
        typer.Option(help="Send this identity token.", envvar="CLOUD_AGENTS_CLOUD_RUN_TOKEN"),
    ] = None,
    cloud_run_audience: Annotated[
        str | None, typer.Option(help="The token's audience, if not the URL's origin.")
    ] = None,
    gcloud_configuration: Annotated[
        str | None, typer.Option(help="Mint the token with this gcloud configuration.")
    ] = None,
    cloud_run_timeout: Annotated[
        float, typer.Option(help="Seconds to wait for the token.", min=0.1)
    ] = 20,
    jwks_url: Annotated[
        str | None, typer.Option(help="Require a card signed by one of these keys.")
    ] = None,
) -> None:
    """Only its parameters are used: one for each field of `ClientAuth`."""


def with_auth_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options above, which it receives as its `auth` argument."""
    shared = inspect.signature(_auth_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "auth"]

    @functools.wraps(command)
    def with_auth(**arguments: Any) -> None:
        auth = ClientAuth(**{name: arguments.pop(name) for name in shared})
        command(auth=auth, **arguments)

    parameters = [*own, *shared.values()]
    with_auth.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_auth.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_auth
