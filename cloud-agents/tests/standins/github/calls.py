"""What every route shares: the call, paging and GitHub's errors."""

from dataclasses import dataclass, field
from urllib.parse import urlencode

from standins.github.shapes import Shapes
from standins.loopback import Request, Response

DOCS = "https://docs.github.com/rest"


class Refusal(Exception):
    def __init__(self, status, message, errors=None, headers=None):
        body = {"message": message, "documentation_url": DOCS, "status": str(status)}
        self.response = Response(
            body | ({"errors": errors} if errors else {}), status, headers or {}
        )


def found(value):
    if value is None:
        raise Refusal(404, "Not Found")
    return value


def invalid(resource, message):
    return Refusal(
        422, "Validation Failed", [{"resource": resource, "code": "custom", "message": message}]
    )


@dataclass
class Account:
    """The account that a token belongs to."""

    login: str
    lacks: set = field(default_factory=set)
    """Permissions that the token was not given, such as `contents:write`."""
    only: str | None = None
    """The one repository that it is limited to."""
    expires_at: float = float("inf")


@dataclass
class Call:
    github: object
    request: Request
    account: Account | None
    repo: object = None

    @property
    def shapes(self):
        return Shapes(self.github.url, self.repo)

    def pull(self, number):
        pull = found(self.repo.pulls.get(int(number)))
        self.repo.follow(pull)
        return pull

    def page(self, items, shape, wrap=lambda items: items):
        query = self.request.query
        size, number = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        last = -(-len(items) // size)
        near = {"prev": number - 1, "first": 1} if number > 1 else {}
        near |= {"next": number + 1, "last": last} if number < last else {}
        url = self.github.url + self.request.path
        link = ", ".join(
            f'<{url}?{urlencode(query | {"page": page})}>; rel="{name}"'
            for name, page in near.items()
        )
        shown = [shape(item) for item in items[(number - 1) * size : number * size]]
        return Response(wrap(shown), headers={"Link": link} if link else {})
