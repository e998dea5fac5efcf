"""A pull request's review threads on GitHub."""

from typing import Any

from cloud_agents.forge.github import responses
from cloud_agents.forge.github.api import GitHubApi, RequestRejected
from cloud_agents.forge.github.responses import AuthorTrust
from cloud_agents.forge.markers import comment_marker, marked_key
from cloud_agents.forge.records import ReviewThread

_READ_PULLS = "Pull requests: read"
_THREADS = """query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { id isResolved comments(first: 1) { nodes { id } } }
    }
  } }
}"""
_RESOLVE = "mutation($id: ID!) { resolveReviewThread(input: {threadId: $id}) { thread { id } } }"


class ReviewThreads:
    def __init__(self, api: GitHubApi, repo_name: str, trust: AuthorTrust) -> None:
        self._api = api
        self._repo_name = repo_name
        self._trust = trust

    async def read(self, number: int) -> list[ReviewThread]:
        threads: dict[int, list[Any]] = {}
        for post in await self._api.pages(self._path(number), needs=_READ_PULLS):
            threads.setdefault(post.get("in_reply_to_id") or post["id"], []).append(post)
        nodes = await self._nodes(number) if threads else {}
        return [
            responses.review_thread(
                posts[0],
                [responses.comment(post, await self._trust.trusts(post)) for post in posts],
                resolved=nodes.get(posts[0]["node_id"], {}).get("isResolved", False),
            )
            for posts in threads.values()
        ]

    async def reply_once(self, number: int, thread: int, body: str, key: str) -> None:
        async def find() -> Any:
            for post in await self._api.pages(self._path(number), needs=_READ_PULLS):
                same = (post.get("in_reply_to_id"), marked_key(post["body"])) == (thread, key)
                if same and await self._trust.trusts(post):
                    return post
            return None

        if not await find():
            path = f"{self._path(number)}/{thread}/replies"
            reply = {"body": f"{body}\n\n{comment_marker(key)}"}
            await self._api.send_once("POST", path, reply, needs="Pull requests: write", find=find)

    async def resolve(self, number: int, thread: int) -> None:
        posts = await self._api.pages(self._path(number), needs=_READ_PULLS)
        first = next((post["node_id"] for post in posts if post["id"] == thread), "")
        if (node := (await self._nodes(number)).get(first)) and not node["isResolved"]:
            needs = "Pull requests: write and Contents: write"
            await self._api.graphql(_RESOLVE, needs=needs, id=node["id"])

    def _path(self, number: int) -> str:
        return f"/repos/{self._repo_name}/pulls/{number}/comments"

    async def _nodes(self, number: int) -> dict[str, Any]:
        """By the node id of the first comment. Only GraphQL has threads, and it needs a token."""
        owner, name = self._repo_name.split("/")
        nodes: dict[str, Any] = {}
        page = {"hasNextPage": True, "endCursor": None}
        while page["hasNextPage"]:
            try:
                data = await self._api.graphql(
                    _THREADS,
                    needs=_READ_PULLS,
                    owner=owner,
                    name=name,
                    number=number,
                    after=page["endCursor"],
                )
            except RequestRejected:
                break
            threads = data["repository"]["pullRequest"]["reviewThreads"]
            for each in threads["nodes"]:
                nodes |= {first["id"]: each for first in each["comments"]["nodes"]}
            page = threads["pageInfo"]
        return nodes
