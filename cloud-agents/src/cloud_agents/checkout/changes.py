"""What differs between two trees, and the changes that are never pushed."""

import asyncio
from dataclasses import dataclass

from cloud_agents.checkout.clone import Clone, Entry, Files
from cloud_agents.settings import Settings
from cloud_agents.text import named

MAX_FILES = 500
MAX_BYTES = 20 * 2**20

_WORKFLOWS = ".github/workflows/"


@dataclass(frozen=True)
class FileChange:
    path: str
    before: bytes | None
    after: bytes | None


def changed_paths(old: Files, new: Files) -> list[str]:
    return sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))


async def read_changes(clone: Clone, old: Files, new: Files) -> list[FileChange]:
    """A file past the size limit reads as empty; `refusal` lets none of the model's through."""
    paths = changed_paths(old, new)
    entries = [side.get(path) for path in paths for side in (old, new)]
    read = await clone.read([None if _size(entry) > MAX_BYTES else entry for entry in entries])
    contents = [(data or b"") if entry else None for entry, data in zip(entries, read, strict=True)]
    return list(map(FileChange, paths, contents[::2], contents[1::2]))


async def refusal(clone: Clone, old: Files, new: Files, settings: Settings) -> str | None:
    """Why the model's change cannot be pushed, whatever the tests would say."""
    paths = changed_paths(old, new)
    if len(paths) > MAX_FILES:
        return f"it changes {len(paths)} files, and the limit is {MAX_FILES}: {named(paths)}"
    if sum(_size(new.get(path)) for path in paths) > MAX_BYTES:
        largest = sorted(paths, key=lambda path: -_size(new.get(path)))
        return f"its files hold more than {MAX_BYTES // 2**20} MiB: {named(largest, 3)}"
    # A link in place of `.github` would move the workflows too.
    workflows = [p for p in paths if p.lower().startswith(_WORKFLOWS) or _leads_to_workflows(p)]
    if workflows and not settings.allow_workflow_changes:
        return f"it changes {named(workflows)}, and ALLOW_WORKFLOW_CHANGES is not set"
    changes = await read_changes(clone, old, new)
    leaks = await asyncio.to_thread(lambda: [c.path for c in changes if _adds_secret(c, settings)])
    if leaks:
        return f"it puts one of this server's secrets in {named(leaks)}"
    return None


def _size(entry: Entry | None) -> int:
    return entry.size if entry else 0


def _leads_to_workflows(path: str) -> bool:
    return _WORKFLOWS.startswith(f"{path.lower()}/")


def _adds_secret(change: FileChange, settings: Settings) -> bool:
    holds_secret = settings.redactor.holds_secret
    before, after = (
        (side or b"").decode(errors="replace") for side in (change.before, change.after)
    )
    if holds_secret(before):  # a file that had it already may still be edited
        after = "\n".join(set(after.splitlines()) - set(before.splitlines()))
    return holds_secret(after) or (change.before is None and holds_secret(change.path))
