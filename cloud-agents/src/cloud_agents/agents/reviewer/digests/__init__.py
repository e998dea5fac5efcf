"""Short accounts, made by code, of files that are too long or too dense for the model to read."""

from pathlib import PurePosixPath

from cloud_agents.agents.reviewer.digests.binaries import binary_digest, is_known_format, is_program
from cloud_agents.agents.reviewer.digests.lock_files import is_lock_file, lock_file_lines
from cloud_agents.agents.reviewer.digests.notebooks import notebook_lines

__all__ = ["binary_digest", "has_digest", "is_known_format", "is_program", "text_digest"]


def has_digest(path: str) -> bool:
    """By its name, it is a lock file or a notebook."""
    return path.endswith(".ipynb") or is_lock_file(PurePosixPath(path).name)


def text_digest(path: str, content: bytes) -> str | None:
    """One version of a file, in lines that can be compared with those of another version.

    None means that the file must be read as it is: its format is unknown or already easy to read,
    or its content is not wholly of the format that its name promises.
    """
    name = PurePosixPath(path).name
    lines = []
    # A long key is repeated on the line of each value under it.
    room = 4 * len(content) + 10_000
    try:
        text = content.decode("utf-8-sig")
        is_notebook = name.endswith(".ipynb")
        for line in notebook_lines(text) if is_notebook else lock_file_lines(name, text):
            if (room := room - len(line)) < 0:
                return None
            lines.append(f"{line}\n")
    except (ValueError, RecursionError):
        return None
    return "".join(lines).encode(errors="backslashreplace").decode()
