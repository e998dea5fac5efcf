"""Makes something to read of a file whose patch is missing or of no use: a digest, or a note."""

import asyncio
import codecs
import re

from cloud_agents.agents.reviewer.commit_files import CommitFiles
from cloud_agents.agents.reviewer.diff import FileDiff, hunks_between, lines_of
from cloud_agents.agents.reviewer.digests import (
    binary_digest,
    has_digest,
    is_known_format,
    is_program,
    text_digest,
)
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.records import EXECUTABLE_MODE, LINK_MODE, PLAIN_MODE, SUBMODULE_MODE
from cloud_agents.forge.snapshots import has_binary_name, is_binary
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.syntax import comment_mark

_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_ODD = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")
_ODD_SHARE, _NEARLY_TEXT_BYTES = 0.1, 200_000
_MODES = {
    PLAIN_MODE: "a plain file",
    EXECUTABLE_MODE: "executable",
    LINK_MODE: "a symbolic link",
    SUBMODULE_MODE: "a submodule",
}


async def make_readable(
    file: FileDiff, start: CommitFiles, head: CommitFiles, *, as_it_is: bool, as_new: bool
) -> None:
    """A skipped file gets its hunks too, for the checks. `as_new` shows all of a renamed one."""
    change, old_path = file.change, file.change.previous_path or file.path
    is_new = as_new or change.status == "added"
    before = None if is_new else (await start.listing()).entry(old_path)
    after = (await head.listing()).entry(file.path)
    old_mode, mode = (entry and entry[0] for entry in (before, after))
    if old_mode and mode and old_mode != mode:
        file.notes.append(f"mode changed from {_MODES.get(old_mode)} to {_MODES.get(mode)}")
    elif (kind := mode or old_mode) not in (None, PLAIN_MODE):
        file.notes.append(_MODES.get(str(kind), "a special file"))
    is_special = not {old_mode, mode}.isdisjoint((LINK_MODE, SUBMODULE_MODE))
    digested = has_digest(file.path) and not (as_it_is or file.skipped or is_special)
    if not (file.rebuilt or digested) or (before and after and before[1] == after[1]):
        return
    try:
        old = b"" if is_new else await start.read_exactly(old_path)
        new = b"" if change.status == "removed" else await head.read_exactly(file.path)
        if old is None or new is None:
            raise ForgeError("the forge gives neither its patch nor its content")
    except ForgeError as error:
        if file.rebuilt:
            file.skipped, file.unread = None, str(error)
        return
    runs = mode == EXECUTABLE_MODE and not has_binary_name(file.path)
    await asyncio.to_thread(_compare, file, old, new, runs=runs, digested=digested)


def _compare(file: FileDiff, old: bytes, new: bytes, *, runs: bool, digested: bool) -> None:
    is_code = runs or bool(comment_mark(file.path, new))
    # To a shell, a file that only claims to be UTF-16 says something else than it does to us.
    if not is_code and (new or old).startswith(_UTF_16):
        old, new = (_as_utf8(content) for content in (old, new))
        file.digest = new.decode(errors="replace")
    if _is_data(file.path, new or old) and (is_code or not _is_nearly_text(new or old)):
        _describe_binary(file, old, new, is_code)
        return
    if file.rebuilt:
        before = [] if _is_data(file.path, old) else lines_of(old)
        file.shown = file.hunks = hunks_between(before, lines_of(new))
    if digested:
        _show_digests(file, old, new)


def _as_utf8(content: bytes) -> bytes:
    return content.decode("utf-16", "replace").encode() if content.startswith(_UTF_16) else content


def _is_data(path: str, content: bytes) -> bool:
    """git calls a file binary for one NUL byte, which source code can have."""
    return is_binary(content) and (
        has_binary_name(path) or "\N{REPLACEMENT CHARACTER}" in content.decode(errors="replace")
    )


def _is_nearly_text(content: bytes) -> bool:
    """make, a browser and most other readers of text pass over a few odd bytes."""
    if len(content) > _NEARLY_TEXT_BYTES or is_known_format(content):
        return False
    return len(_ODD.findall(content.decode(errors="replace"))) <= len(content) * _ODD_SHARE


def _describe_binary(file: FileDiff, old: bytes, new: bytes, is_code: bool) -> None:
    before, after = ([binary_digest(content)] if content else [] for content in (old, new))
    file.shown, file.digest = hunks_between(before, after), "".join(after)
    file.notes.append("binary")
    if file.skipped or not new:
        return
    advice = f"or list it under skip in {CONFIG_FILE}"
    was_text = old and not (is_binary(old) or has_binary_name(file.path))
    if is_program(new):
        file.unread = f"a compiled program: build it from its source, {advice}"
    elif is_code or was_text:
        file.unread = f"binary, but not by its name: save it as UTF-8, {advice}"


def _show_digests(file: FileDiff, old: bytes, new: bytes) -> None:
    before, after = (text_digest(file.path, content) if content else "" for content in (old, new))
    if after is None or (before is None and not new):
        return
    context = 3 if file.path.lower().endswith(".ipynb") else 0
    versions = [lines_of((text or "").encode(errors="replace")) for text in (before, after)]
    file.shown, file.digest = hunks_between(versions[0], versions[1], context) if new else [], after
    file.notes.append("shown as a digest")
