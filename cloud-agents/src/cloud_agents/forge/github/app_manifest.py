"""Creates the GitHub App: its manifest, and the exchange of GitHub's code for its credentials."""

from contextlib import closing
from dataclasses import dataclass, field
from urllib.parse import quote

from cloud_agents.forge.github.api import GitHubApi, RequestRejected
from cloud_agents.forge.github.credentials import credentials_for
from cloud_agents.forge.github.webhooks import EVENTS
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.settings.groups import ForgeSettings

PERMISSIONS = {
    "actions": "read",  # the logs of failed jobs
    "checks": "read",
    "contents": "write",
    "issues": "write",
    "metadata": "read",
    "pull_requests": "write",
    "statuses": "write",
}


@dataclass(frozen=True, kw_only=True)
class CreatedApp:
    id: str
    slug: str
    owner: str
    install_url: str
    private_key: str = field(repr=False)
    webhook_secret: str | None = field(repr=False)


def site_url(settings: ForgeSettings) -> str:
    url = settings.github_api_url
    return url.removesuffix("/api/v3") if url.endswith("/api/v3") else url.replace("://api.", "://")


def creation_url(settings: ForgeSettings, organisation: str | None) -> str:
    """Where a browser posts the manifest."""
    owner = f"/organizations/{quote(organisation, safe='')}" if organisation else ""
    return f"{site_url(settings)}{owner}/settings/apps/new"


def manifest(settings: ForgeSettings, name: str, webhook_url: str | None) -> dict[str, object]:
    """With no `webhook_url`, the App gets no events."""
    app: dict[str, object] = {
        "name": name,
        "url": site_url(settings),
        "description": "Turns labelled issues into tested pull requests, and reviews changes.",
        "public": False,
        "default_permissions": PERMISSIONS,
    }
    if webhook_url:
        app["hook_attributes"] = {"url": webhook_url, "active": True}
        # A suite says nothing that its runs do not.
        app["default_events"] = [event for event in EVENTS if event != "check_suite"]
    return app


async def convert(settings: ForgeSettings, code: str) -> CreatedApp:
    """The code is its own credential, so no other is sent."""
    anonymous = settings.model_copy(update={"github_token": None, "github_app_id": None})
    path = f"/app-manifests/{quote(code, safe='')}/conversions"
    settings.redactor.learn(code)
    with closing(GitHubApi(anonymous, credentials_for(anonymous, None, {}), None)) as api:
        try:
            app = (await api.send_idempotent("POST", path, needs="no permission")).json
        except ForgeError as error:
            cause = (
                f"GitHub answered {error.status} to its own code"
                if isinstance(error, RequestRejected)
                else settings.redactor(str(error))
            )
            raise ForgeError(
                f"The App's key was not received ({cause}). If {site_url(settings)} lists the App "
                "under Developer settings, delete it. Then run this again"
            ) from None
    return CreatedApp(
        id=str(app["id"]),
        slug=app["slug"],
        owner=app["owner"]["login"],
        install_url=f"{app['html_url']}/installations/new",
        private_key=app["pem"],
        webhook_secret=app["webhook_secret"],
    )
