"""Writes git directories that borrow their objects, so that none holds a copy of the history."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

_SHA256_LENGTH = 64


def write_git_dir(
    folder: Path,
    *,
    id_length: int,
    bare: bool = True,
    branch: str = "main",
    refs: Mapping[str, str] | None = None,
    borrows: Iterable[Path] = (),
    shallow_as: Path | None = None,
    uses_lfs: bool = False,
) -> None:
    """What `git init` would make. `shallow_as` is a git directory with the same history."""
    for name in ("objects/info", "refs", "info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    is_sha256 = id_length == _SHA256_LENGTH
    config = [
        f"[core]\n\trepositoryformatversion = {int(is_sha256)}\n\tbare = {str(bare).lower()}",
        "[user]\n\tname = Coder\n\temail = coder@cloud-agents.invalid",
        "[submodule]\n\tactive = .",
        *(['[filter "lfs"]\n\tprocess = git-lfs filter-process'] if uses_lfs else []),
        *(["[extensions]\n\tobjectformat = sha256"] if is_sha256 else []),
    ]
    write_lines(folder / "config", config)
    write_lines(folder / "HEAD", [f"ref: refs/heads/{branch}"])
    write_lines(folder / "packed-refs", (f"{sha} {ref}" for ref, sha in (refs or {}).items()))
    write_lines(folder / "objects/info/alternates", map(str, borrows))
    if shallow_as and (shallow_as / "shallow").exists():
        (folder / "shallow").write_bytes((shallow_as / "shallow").read_bytes())


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
