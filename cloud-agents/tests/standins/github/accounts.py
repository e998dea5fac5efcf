"""Routes for users, Apps and the rate limit."""

import time

from standins.github import shapes
from standins.github.calls import Refusal, found
from standins.loopback import Response

APP_SLUG = "acme-agents"


def get_user(call):
    if call.account.login.endswith("[bot]"):
        raise Refusal(403, "Resource not accessible by integration")
    return Response(shapes.profile(call.github.url, call.account.login))


def get_rate_limit(call):
    rate = call.github.rate(call.account)
    return Response({"resources": {"core": rate, "search": rate}, "rate": rate})


def get_app(call):
    return Response(shapes.app(call.github.url, APP_SLUG))


def get_installation(call):
    found(call.repo if call.repo in call.github.app_installed_on else None)
    return Response(shapes.installation(call.github.url, APP_SLUG, call.repo.id))


def list_installations(call):
    """One for each repository."""
    return call.page(
        call.github.app_installed_on,
        lambda repo: shapes.installation(call.github.url, APP_SLUG, repo.id),
    )


def list_own_repositories(call):
    def shape(repo):
        permissions = shapes.permissions(repo.collaborators[call.account.login])
        return shapes.Shapes(call.github.url, repo).repository() | {"permissions": permissions}

    repos = dict.fromkeys(call.github.repos.values())
    return call.page([repo for repo in repos if call.account.login in repo.collaborators], shape)


def list_installed_repositories(call):
    repos = [found(call.github.repos.get((call.account.only or "").lower()))]
    return call.page(
        repos,
        lambda repo: shapes.Shapes(call.github.url, repo).repository(),
        lambda page: {"total_count": len(repos), "repositories": page},
    )


def mint_token(call, installation):
    repo = found(call.github.repo_by_id(installation))
    limits = ({"repositories": [repo.name.split("/")[1]]}, {"permissions": {"metadata": "read"}})
    if call.request.json not in limits:
        reason = "does not exist or is not accessible to the parent installation"
        raise Refusal(422, f"There is at least one repository that {reason}.")
    expires_at = time.time() + call.github.app_token_seconds
    token = call.github.add_token(
        f"{APP_SLUG}[bot]", call.github.app_lacks, only=repo.name, expires_at=expires_at
    )
    return Response({"token": token, "expires_at": shapes.timestamp(expires_at)}, 201)
