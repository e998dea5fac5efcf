"""What differs between two trees."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from cloud_agents.checkout.clone import Clone, Entry, Files

MAX_BYTES = 20 * 2**20


@dataclass(frozen=True)
class FileChange:
    path: str
    before: bytes | None
    after: bytes | None


def changed_paths(old: Mapping[str, Hashable], new: Mapping[str, Hashable]) -> list[str]:
    if old is new:
        return []
    if not old:
        return sorted(new)
    return sorted({path for path, _ in old.items() ^ new.items()})


async def read_changes(clone: Clone, old: Files, new: Files) -> list[FileChange]:
    """A file past the size limit reads as empty."""
    paths = changed_paths(old, new)
    entries = [side.get(path) for path in paths for side in (old, new)]
    read = await clone.read([None if _size(entry) > MAX_BYTES else entry for entry in entries])
    contents = [(data or b"") if entry else None for entry, data in zip(entries, read, strict=True)]
    return list(map(FileChange, paths, contents[::2], contents[1::2]))


def _size(entry: Entry | None) -> int:
    return entry.size if entry else 0
