"""Chooses the files that a snapshot holds: text, and where not all of it fits, the smallest."""

import heapq
from pathlib import PurePosixPath

from cloud_agents.forge.records import Snapshot

_BINARY_TYPES = (
    "png jpg jpeg gif webp avif ico icns bmp tif tiff heic psd pdf woff woff2 ttf otf eot mp3 mp4 "
    "mov avi wav ogg flac webm zip gz tgz bz2 xz zst 7z tar jar whl doc docx xls xlsx ppt pptx "
    "odt ods bin dat db sqlite sqlite3 mo parquet npy npz onnx safetensors"
)
_BINARY_SUFFIXES = frozenset(f".{name}" for name in _BINARY_TYPES.split())


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8000]  # as git decides


def has_binary_name(path: str) -> bool:
    return PurePosixPath(path).suffix.lower() in _BINARY_SUFFIXES


class SnapshotBuilder:
    def __init__(self, max_bytes: int, containing: bytes = b"") -> None:
        self.complete = True
        self.max_bytes = self._room = max_bytes
        self._containing = containing
        self._files: dict[str, bytes] = {}
        self._largest: list[tuple[int, str]] = []
        self._seen: set[str] = set()

    def wants(self, path: str, size: int) -> bool:
        """Asked of every file, before it is read."""
        self._seen.add(path)
        if has_binary_name(path):
            return False
        self.complete &= size <= self.max_bytes
        return size <= self.max_bytes

    def add(self, path: str, content: bytes) -> None:
        if is_binary(content) or self._containing not in content:
            return
        self._files[path] = content
        self._room -= len(content)
        heapq.heappush(self._largest, (-len(content), path))
        while self._room < 0:
            self._room += len(self._files.pop(heapq.heappop(self._largest)[1], b""))
            self.complete = False

    def build(self) -> Snapshot:
        return Snapshot(self._files, self.complete, frozenset(self._seen - self._files.keys()))
