"""Creating an App from a manifest: the browser's form, and the exchange of its code."""

import json
import secrets
from urllib.parse import parse_qs, urlencode

from standins.github import shapes
from standins.github.accounts import APP_SLUG
from standins.github.calls import Refusal, found
from standins.loopback import Response

PERMISSIONS = "actions administration checks contents issues metadata pull_requests statuses"
EVENT_NEEDS = (
    shapes.each("issues issue_comment", "issues")
    | shapes.each("pull_request pull_request_review pull_request_review_comment", "pull_requests")
    | shapes.each("check_run check_suite", "checks")
    | {"workflow_run": "actions", "status": "statuses", "push": "contents"}
)


def submit(github, request, organisation):
    """As if the user had confirmed the name."""
    manifest = json.loads(parse_qs(request.body.decode())["manifest"][0])
    events = manifest.get("default_events", ())
    if (
        not manifest.get("url")
        or len(manifest["name"]) > 34
        or (events and "hook_attributes" not in manifest)
        or any(EVENT_NEEDS[event] not in manifest["default_permissions"] for event in events)
    ):
        return Refusal(422, "Invalid GitHub App configuration").response
    code = secrets.token_hex(20)
    github.manifests[code] = manifest, organisation or "maintainer"
    query = urlencode({"code": code, "state": request.query["state"]})
    return Response(b"", 302, {"Location": f"{manifest['redirect_url']}?{query}"})


def convert(call, code):
    """The App is installed on every repository, with only the permissions that it asked for."""
    github = call.github
    manifest, owner = found(github.manifests.pop(code, None))
    key = github.install_app(*github.repos.values())["GITHUB_APP_PRIVATE_KEY"]
    given = manifest["default_permissions"]
    github.app_lacks = {
        f"{name}:{level}"
        for name in PERMISSIONS.split()
        for level in ("read", "write")
        if given.get(name) not in (level, "write")
    }
    github.webhook_secret = secrets.token_hex(20) if "hook_attributes" in manifest else None
    return Response(
        shapes.app(github.url, APP_SLUG)
        | {"owner": shapes.user(github.url, owner), "permissions": given}
        | {"client_id": "Iv1.1", "client_secret": secrets.token_hex(20)}
        | {"pem": key, "webhook_secret": github.webhook_secret},
        201,
    )
