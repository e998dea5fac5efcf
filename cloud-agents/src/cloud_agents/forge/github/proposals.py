"""Opens a branch's one pull request, or brings it up to date."""

from typing import Any

from cloud_agents.forge.github.api import Api, Refused
from cloud_agents.forge.markers import draft_title

_WRITE = "Pull requests: write"
_MAX_TITLE = 256
_MAX_BODY = 65_000  # GitHub's limit is 65,536, and a mark may follow
_CUT = "\n\n(Cut short: GitHub takes no more.)"


def fit_body(body: str) -> str:
    return body if len(body) <= _MAX_BODY else body[:_MAX_BODY] + _CUT


class Proposals:
    """Its answers are GitHub's JSON for a pull request."""

    def __init__(self, api: Api, repo_name: str) -> None:
        self._api = api
        self._owner = repo_name.partition("/")[0]
        self._path = f"/repos/{repo_name}/pulls"

    async def find(self, branch: str) -> Any:
        pulls = await self._api.pages(
            self._path, needs="Pull requests: read", state="open", head=f"{self._owner}:{branch}"
        )
        for pull in pulls:
            # The owner may have a fork with a branch of the same name.
            source = pull["head"]["repo"]
            if source and source["id"] == pull["base"]["repo"]["id"]:
                return pull
        return None

    async def propose(self, branch: str, base: str, title: str, body: str, draft: bool) -> Any:
        body = fit_body(body)
        if not (pull := await self.find(branch)):
            try:
                return await self._open(branch, base, title, body, draft)
            except Refused as refusal:
                # Another instance, or a request of ours that seemed lost, got there first.
                if "already exists" not in str(refusal) or not (pull := await self.find(branch)):
                    raise
        return await self._update(pull, title, body, draft)

    async def _open(self, branch: str, base: str, title: str, body: str, draft: bool) -> Any:
        fields = {"head": branch, "base": base, "body": body, "draft": draft}
        try:
            return await self._api.once(
                "POST",
                self._path,
                fields | {"title": title[:_MAX_TITLE]},
                needs=_WRITE,
                find=lambda: self.find(branch),
            )
        except Refused as refusal:
            if not (draft and _has_no_drafts(refusal)):
                raise
        return await self._open(branch, base, draft_title(title), body, draft=False)

    async def _update(self, pull: Any, title: str, body: str, draft: bool) -> Any:
        """In an order that never leaves unready work looking ready. The base is left as it is."""
        if draft and not pull.get("draft"):
            try:
                await self._mutate("convertPullRequestToDraft", pull)
            except Refused as refusal:
                if not _has_no_drafts(refusal):
                    raise
                title = draft_title(title)
        fields = {"title": title[:_MAX_TITLE], "body": body}
        path = f"{self._path}/{pull['number']}"
        pull = (await self._api.repeatable("PATCH", path, needs=_WRITE, body=fields)).json
        if pull.get("draft") and not draft:
            await self._mutate("markPullRequestReadyForReview", pull)
            pull["draft"] = False
        return pull

    async def _mutate(self, mutation: str, pull: Any) -> None:
        """The REST API cannot change whether a pull request is a draft."""
        await self._api.graphql(
            f"mutation($id: ID!) {{ {mutation}(input: {{pullRequestId: $id}}) "
            "{ pullRequest { isDraft } } }",
            needs=f"{_WRITE} and Contents: write",
            id=pull["node_id"],
        )


def _has_no_drafts(refusal: Refused) -> bool:
    return refusal.status == 422 and "draft" in str(refusal).lower()
