"""Merges a pull request on GitHub, directly or through the merge queue."""

from typing import Any
from urllib.parse import quote

from cloud_agents.forge.github import responses
from cloud_agents.forge.github.api import GitHubApi, RequestRejected
from cloud_agents.forge.protocol import BaseMoved, MergeRefused
from cloud_agents.forge.records import Comparison, MergeMethod, PullRequest

_WRITE_CODE = "Contents: write"
_MAX_ATTEMPTS = 3
_MAX_ENQUEUE_POLLS = 5
_IN_QUEUE = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) { isInMergeQueue } }
}"""


class Merger:
    def __init__(self, api: GitHubApi, repo_name: str) -> None:
        self._api = api
        self._repo_name = repo_name
        self._path = f"/repos/{repo_name}"

    async def compare(self, pull: PullRequest) -> Comparison:
        """By the base's name: GitHub does not keep a pull request's `base.sha` current."""
        path = f"{self._path}/compare/{quote(pull.base_branch, safe='')}...{pull.head_sha}"
        return responses.comparison(await self._api.get(path, needs="Contents: read"))

    async def merge(self, pull: PullRequest, method: MergeMethod, base_sha: str | None) -> None:
        path = f"{self._path}/pulls/{pull.number}"
        body = {"merge_method": method, "sha": pull.head_sha}

        async def merged() -> bool:
            return bool((await self._api.get(path, needs="Pull requests: read"))["merged_at"])

        async def merged_or_base_moved() -> bool:
            return await merged() or bool(await self._base_moved(pull, base_sha))

        for failures in range(_MAX_ATTEMPTS):
            # GitHub's request can pin the head but not the base, so look as late as possible.
            if moved := await self._base_moved(pull, base_sha):
                if await merged():
                    return
                raise moved
            try:
                sent = await self._api.send_once(
                    "PUT", f"{path}/merge", body, needs=_WRITE_CODE, find=merged_or_base_moved
                )
            except RequestRejected as error:
                if await merged():
                    return
                overtaken = "Base branch was modified" in str(error)  # by another merge
                if not overtaken or failures == _MAX_ATTEMPTS - 1:
                    raise MergeRefused(str(error)) from error
                await self._api.pause(failures)
                continue
            if isinstance(sent, dict) or await merged():
                return
        raise MergeRefused(f"GitHub gave no answer, and {pull.base_branch} moved meanwhile")

    async def enqueue(self, pull: PullRequest, base_sha: str | None) -> None:
        if await self.is_queued(pull):
            return
        if moved := await self._base_moved(pull, base_sha):
            raise moved
        path = f"{self._path}/pulls/{pull.number}/merge-async"
        body = {"sha": pull.head_sha, "merge_action": "merge_queue", "bypass_rules": False}
        result = await self._request_enqueue(path, body)
        for polls in range(_MAX_ENQUEUE_POLLS):
            if result["status"] != "pending":
                break
            await self._api.pause(polls)
            result = await self._api.get(f"{path}/{result['details']['uuid']}", needs=_WRITE_CODE)
        if result["status"] == "failed":
            raise MergeRefused(f"the merge queue did not take it: {result['details']['message']}")
        if result["status"] == "pending":
            raise MergeRefused(
                "GitHub has not yet added it to the merge queue; send the task again"
            )

    async def _request_enqueue(self, path: str, body: object) -> Any:
        try:
            return (await self._api.send_idempotent("PUT", path, needs=_WRITE_CODE, body=body)).json
        except RequestRejected as error:
            # A 400 carries a failed result, and a 409 the request that is pending already.
            if error.status in (400, 409) and "details" in (error.body or {}):
                return error.body
            raise MergeRefused(str(error)) from error

    async def is_queued(self, pull: PullRequest) -> bool:
        owner, name = self._repo_name.split("/")
        data = await self._api.graphql(
            _IN_QUEUE, needs="Pull requests: read", owner=owner, name=name, number=pull.number
        )
        return bool(data["repository"]["pullRequest"]["isInMergeQueue"])

    async def _base_moved(self, pull: PullRequest, base_sha: str | None) -> BaseMoved | None:
        if base_sha and not (now := (await self.compare(pull)).base_sha).startswith(base_sha):
            return BaseMoved(pull.base_branch, now, base_sha)
        return None
