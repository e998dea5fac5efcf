"""Reads a snapshot from a commit's `.tar.gz`, as hosted forges serve it."""

import gzip
import io
import tarfile
import threading
import zlib
from typing import Any

from cloud_agents.forge.records import Snapshot
from cloud_agents.forge.snapshots import SnapshotBuilder

ARCHIVE_ERRORS = (OSError, EOFError, zlib.error, tarfile.TarError)

# Images and large files are passed over in favour of later ones, up to the read limit.
_READ_FACTOR = 40
_READ_SLACK = 8 * 2**20


def read_limit(builder: SnapshotBuilder) -> int:
    """In unpacked bytes."""
    return _READ_FACTOR * builder.max_bytes + _READ_SLACK


def unpack(source: Any, builder: SnapshotBuilder, cancelled: threading.Event) -> Snapshot:
    """Blocks. `source` is a binary file, which is read once from start to end."""
    stream = _LimitedReader(
        gzip.GzipFile(fileobj=source, mode="rb"), read_limit(builder), cancelled
    )
    try:
        with tarfile.open(fileobj=stream, mode="r|", errors="replace") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                path = member.name.partition("/")[2]
                if builder.wants(path, member.size) and (file := archive.extractfile(member)):
                    builder.add(path, file.read())
    except _StopReading:
        builder.complete = False
    return builder.build()


class _StopReading(Exception):
    pass


class _LimitedReader(io.RawIOBase):
    """Counts unpacked bytes, headers too, so that no archive is read past the limit."""

    def __init__(self, source: gzip.GzipFile, limit: int, cancelled: threading.Event) -> None:
        self._source = source
        self._limit = limit
        self._cancelled = cancelled

    def read(self, size: int = -1) -> bytes:
        if self._limit <= 0 or self._cancelled.is_set():
            raise _StopReading
        data = self._source.read(size)
        self._limit -= len(data)
        return data
