"""Commits through GitHub's API, which signs those of an App.

Not GraphQL's `createCommitOnBranch`, which has no file modes, links or second parent, and moves the
branch before its tree can be compared with the tested one.
"""

import base64
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.github.api import GitHubApi, RequestRejected
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.records import TreeEntry

_WRITE_CODE = "Contents: write"


class CommitWriter:
    def __init__(self, api: GitHubApi, repo_name: str) -> None:
        self._api = api
        self._path = f"/repos/{repo_name}/git"

    async def create(
        self, message: str, parents: Sequence[str], entries: Sequence[TreeEntry], tree: str
    ) -> str:
        if entries:
            parent = await self._api.get(f"{self._path}/commits/{parents[-1]}", needs=_WRITE_CODE)
            changes = [await self._entry(entry) for entry in entries]
            made = await self._post("trees", {"base_tree": parent["tree"]["sha"], "tree": changes})
            if made["sha"] != tree:
                raise ForgeError("the tree that GitHub built is not the tested one")
        # With an author or a committer of our own, GitHub would not sign it.
        commit = await self._post("commits", {"message": message, "tree": tree, "parents": parents})
        if not commit["verification"]["verified"]:
            reason = commit["verification"]["reason"]
            raise ForgeError(f"signed commits are required, and GitHub did not sign ours: {reason}")
        return str(commit["sha"])

    async def advance(self, branch: str, commit: str, *, is_new: bool) -> None:
        if is_new:
            # If it is there by now, the update below accepts our own commit and no other.
            with suppress(RequestRejected):
                await self._post("refs", {"ref": f"refs/heads/{branch}", "sha": commit})
                return
        path, body = f"{self._path}/refs/heads/{quote(branch)}", {"sha": commit, "force": False}
        await self._api.send_idempotent("PATCH", path, needs=_WRITE_CODE, body=body)

    async def _entry(self, entry: TreeEntry) -> dict[str, object]:
        kind = "commit" if entry.mode == "160000" else "blob"
        about: dict[str, object] = {"path": entry.path, "mode": entry.mode, "type": kind}
        if entry.content is not None:
            # Text goes with the tree, since GitHub allows only 80 writes a minute.
            if entry.content and b"\0" not in entry.content:
                with suppress(UnicodeDecodeError):
                    return about | {"content": entry.content.decode()}
            encoded = base64.b64encode(entry.content).decode()
            await self._post("blobs", {"content": encoded, "encoding": "base64"})
        return about | {"sha": entry.object_id}

    async def _post(self, kind: str, body: object) -> Any:
        """An object that is made twice is on no branch, and does no harm."""
        path = f"{self._path}/{kind}"
        return (await self._api.send_idempotent("POST", path, needs=_WRITE_CODE, body=body)).json
