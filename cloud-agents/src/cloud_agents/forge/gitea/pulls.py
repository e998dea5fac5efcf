"""Finds, opens, updates and merges pull requests."""

import asyncio
import time
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.gitea import history, responses
from cloud_agents.forge.gitea.api import GiteaApi, RequestRejected
from cloud_agents.forge.gitea.conflicts import merges_cleanly
from cloud_agents.forge.gitea.locks import exclusive
from cloud_agents.forge.markers import draft_title
from cloud_agents.forge.protocol import BaseMoved, BranchBehind, MergeRefused, NotFound
from cloud_agents.forge.records import Comparison, MergeMethod, PullRequest, Remote

_MAX_TITLE = 250
_RECHECK_SECONDS = 60
_PAUSE_SECONDS = 0.25


class Pulls:
    def __init__(self, api: GiteaApi, remote: Remote) -> None:
        self._api = api
        self._remote = remote

    async def read(self, number: int) -> PullRequest:
        if not (response := await self._api.find(f"pulls/{number}")):
            raise NotFound(f"{self._api.repo_name} has no pull request #{number} (404)")
        pull = await self._record(response)
        if pull.state != "open" or pull.mergeable:
            return pull
        if response["merge_base"] == pull.base_sha:  # the head contains the base
            return replace(pull, mergeable=True)
        clean = await merges_cleanly(self._remote, pull.base_sha, pull.head_sha)
        return replace(pull, mergeable=clean)

    async def _record(self, response: Any) -> PullRequest:
        """Gitea gives the branch's present commit even for a pull request that has ended."""
        pull = responses.pull_request(response)
        if pull.state == "open":
            return pull
        return replace(
            pull, head_sha=await history.ref_commit(self._api, f"pull/{pull.number}/head")
        )

    async def find_open(self, branch: str) -> PullRequest | None:
        first = await self._first(branch)
        response = (
            first if first and first["state"] == "open" else await self._latest(branch, "open")
        )
        return await self._record(response) if response else None

    async def find_merged(self, branch: str) -> PullRequest | None:
        """A branch that never had one into the default branch is not looked for in the list."""
        first = await self._first(branch)
        latest = first and first["state"] != "open" and await self._latest(branch, "all")
        return await self._record(latest) if latest and latest["merged"] else None

    async def _first(self, branch: str) -> Any:
        """Its oldest into the default branch. The list has no filter for a branch, and is slow."""
        base = quote(self._remote.default_branch, safe="")
        response = await self._api.find(f"pulls/{base}/{quote(branch)}")
        return response if response and _is_from(response, branch) else None

    async def _latest(self, branch: str, state: str) -> Any:
        async for response in self._api.each("pulls", state=state):
            if _is_from(response, branch):
                return response
        return None

    async def propose(
        self, branch: str, base: str, title: str, body: str, draft: bool
    ) -> PullRequest:
        """The base is not changed."""
        wanted = f"WIP: {responses.WIP.sub('', title)}" if draft else title
        fields = {"title": wanted[:_MAX_TITLE], "body": body}
        async with exclusive(self._api, "propose", branch):
            pull = await self._find_or_open(branch, fields | {"head": branch, "base": base})
            if (pull.title, pull.body, pull.draft) != (title, body, draft):
                pull = await self._edit(pull, fields)
            if draft and not pull.draft:  # the server has other prefixes for drafts
                pull = await self._edit(pull, {"title": draft_title(title)[:_MAX_TITLE]})
        return pull

    async def _find_or_open(self, branch: str, fields: dict[str, str]) -> PullRequest:
        try:
            made = await self._api.post_once("pulls", fields, lambda: self.find_open(branch))
        except RequestRejected as error:
            # Another instance, or a request of ours that seemed lost, got there first.
            if error.status != 409 or not (made := await self.find_open(branch)):
                raise
        return made if isinstance(made, PullRequest) else responses.pull_request(made)

    async def _edit(self, pull: PullRequest, fields: dict[str, str]) -> PullRequest:
        return responses.pull_request(await self._api.put("PATCH", f"pulls/{pull.number}", fields))

    async def compare(self, pull: PullRequest) -> Comparison:
        base = await history.ref_commit(self._api, f"heads/{pull.base_branch}")
        commits = await history.commits_between(self._api, base, pull.head_sha)
        starts = await history.merge_bases(self._api, commits, pull.head_sha)
        return Comparison(base, next(iter(starts), base), list(map(responses.commit, commits)))

    async def merge(self, pull: PullRequest, method: MergeMethod, base_sha: str | None) -> None:
        """Gitea refuses for some seconds after each push to either branch."""
        fields = {"Do": method, "head_commit_id": pull.head_sha}
        if method == "squash":  # or else their trailers are lost
            commits = await history.commits_between(self._api, pull.base_sha, pull.head_sha)
            fields["MergeMessageField"] = "\n".join(c["commit"]["message"] for c in commits)
        deadline = time.monotonic() + _RECHECK_SECONDS
        while True:
            try:
                return await self._try_merge(pull, fields, base_sha)
            except (RequestRejected, BaseMoved) as error:
                now = await self.read(pull.number)
                if now.state == "merged":
                    return None
                if isinstance(error, BaseMoved):
                    raise
                if refusal := _refusal(pull, now, error, is_late=time.monotonic() > deadline):
                    kind = BranchBehind if "is behind" in str(error) else MergeRefused
                    raise kind(refusal) from error
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _try_merge(
        self, pull: PullRequest, fields: dict[str, str], base_sha: str | None
    ) -> None:
        path = f"pulls/{pull.number}"

        async def send() -> None:
            # The request can pin the head but not the base, so look as late as possible.
            if base_sha:
                now = await history.ref_commit(self._api, f"heads/{pull.base_branch}")
                if not now.startswith(base_sha):
                    raise BaseMoved(pull.base_branch, now, base_sha)
            await self._api.send("POST", f"{path}/merge", fields)

        async def merged() -> bool:
            return bool((await self._api.get(path))["merged"])

        async with exclusive(self._api, "merge", pull.base_branch):
            await self._api.server.retries.once(send, merged)


def _is_from(response: Any, branch: str) -> bool:
    pull = responses.pull_request(response)
    return pull.head_branch == branch and not pull.from_fork


def _refusal(
    pull: PullRequest, now: PullRequest, error: RequestRejected, *, is_late: bool
) -> str | None:
    """None where it is worth trying again."""
    if now.head_sha != pull.head_sha:
        return f"its branch has moved to {now.head_sha[:12]}"
    if now.mergeable is False:
        return f"it conflicts with {pull.base_branch}"
    overtaken = "push out of date" in error.reason  # by another merge
    if not overtaken and "try again later" not in error.reason:
        return f"Gitea refused: {error.reason}" if error.status == 405 else str(error)
    if is_late:
        return (
            f"for {_RECHECK_SECONDS} s Gitea has either been looking for conflicts or found one: "
            "see the pull request's page"
        )
    return None
