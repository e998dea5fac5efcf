"""What may never be pushed, whatever the tests show."""

import asyncio
from collections.abc import Sequence

from cloud_agents.checkout.changes import MAX_BYTES, FileChange, changed_paths, read_changes
from cloud_agents.checkout.clone import Clone, Files
from cloud_agents.errors import AgentError
from cloud_agents.redact import Redactor
from cloud_agents.settings.groups import CoderSettings
from cloud_agents.text import named

MAX_FILES = 500


class ChangeRefused(AgentError):
    """The model insists on a change that may not be pushed."""


async def policy_violation(
    clone: Clone, old: Files, new: Files, workflow_folders: Sequence[str], settings: CoderSettings
) -> str | None:
    """Why the model's change may not be pushed, whatever the tests show."""
    paths = changed_paths(old, new)
    if len(paths) > MAX_FILES:
        return f"it changes {len(paths)} files, and the limit is {MAX_FILES}: {named(paths)}"
    sizes = {path: new[path].size if path in new else 0 for path in paths}
    if sum(sizes.values()) > MAX_BYTES:
        largest = sorted(paths, key=lambda path: -sizes[path])
        return f"its files hold more than {MAX_BYTES // 2**20} MiB: {named(largest, 3)}"
    if workflows := forbidden_workflows(paths, workflow_folders, settings):
        return f"it changes {named(workflows)}, and ALLOW_WORKFLOW_CHANGES is not set"
    changes, redactor = await read_changes(clone, old, new), settings.redactor
    leaks = await asyncio.to_thread(lambda: [c.path for c in changes if _adds_secret(c, redactor)])
    if leaks:
        return f"it puts one of this server's secrets in {named(leaks)}"
    return None


def forbidden_workflows(
    paths: list[str], folders: Sequence[str], settings: CoderSettings
) -> list[str]:
    if settings.allow_workflow_changes:
        return []
    return [path for path in paths if any(_affects(path.lower(), folder) for folder in folders)]


def _affects(path: str, folder: str) -> bool:
    """A symbolic link in place of a folder above it would replace it too."""
    return path.startswith(folder) or folder.startswith(f"{path}/")


def _adds_secret(change: FileChange, redactor: Redactor) -> bool:
    holds_secret = redactor.holds_secret
    before, after = (
        (side or b"").decode(errors="replace") for side in (change.before, change.after)
    )
    if holds_secret(before):  # a file that had it already may still be edited
        after = "\n".join(set(after.splitlines()) - set(before.splitlines()))
    return holds_secret(after) or (change.before is None and holds_secret(change.path))
