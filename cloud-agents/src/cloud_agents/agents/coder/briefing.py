"""The first prompt: the job, the repository's rules, the state of its tests, and a map of it."""

import asyncio
from collections import Counter
from collections.abc import Collection

from cloud_agents.agents.coder.bench import Bench
from cloud_agents.agents.coder.gate import tally
from cloud_agents.agents.coder.prompts import prompt
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.clone import REGULAR_MODES
from cloud_agents.conventions.rules import FOLDER_RULES, RULE_FILES, bundled_text
from cloud_agents.text import clip, named, printable

_RULE_FILE_CHARS = 6000
_RULE_FILE_BYTES = 2**20
_MAP_CHARS = 4000
_DIFF_CHARS = 20_000


async def briefing(bench: Bench) -> str:
    clone, start = bench.checkout.clone, bench.checkout.start
    assignment = bench.assignment.text
    if changed_paths(await clone.files(bench.base), files := await clone.files(start)):
        diff = bench.settings.redactor(await clone.diff(bench.base, start))
        assignment += f"\n\n## What the branch changes already\n{clip(diff, _DIFF_CHARS)}"
    return prompt(
        "briefing",
        assignment=assignment,
        conventions=await _conventions(bench),
        tests=await _tests(bench),
        files=await asyncio.to_thread(repository_map, files),
    )


def repository_map(paths: Collection[str]) -> str:
    """Each folder on a line with its files, to the greatest depth that fits."""
    split = [printable(path).split("/") for path in paths]
    text = ""
    for depth in range(1, max(map(len, split), default=0) + 1):
        deeper = _map_to(depth, split)
        if len(deeper) > _MAP_CHARS:
            return text or clip(deeper, _MAP_CHARS)
        text = deeper
    return text


def _map_to(depth: int, paths: list[list[str]]) -> str:
    folders: dict[str, Counter[str]] = {}
    for parts in paths:
        *folder, name = parts[:depth]
        entry = f"{name}/" if len(parts) > depth else name
        folders.setdefault("/".join(folder) or ".", Counter())[entry] += 1
    lines = []
    for folder_name, entries in sorted(folders.items()):
        # Folders first, so that a crowd of files hides none of them.
        names = [f"{name} ({count} files)" for name, count in entries.items() if name[-1] == "/"]
        names += [name for name in entries if name[-1] != "/"]
        lines.append(f"{folder_name}/: {named(names, 40)}")
    return "\n".join(lines)


async def _conventions(bench: Bench) -> str:
    clone = bench.checkout.clone
    files = await clone.files(bench.base)
    own = [
        path
        for path in RULE_FILES
        if path in files and files[path].mode in REGULAR_MODES
        if files[path].size <= _RULE_FILE_BYTES
    ]
    contents = await clone.read([files[path] for path in own])
    parts = [
        f"## {path}\n{clip((data or b'').decode('utf-8-sig', 'replace'), _RULE_FILE_CHARS)}"
        for path, data in zip(own, contents, strict=True)
    ]
    if unread := [path for path in RULE_FILES if path in files and path not in own]:
        parts.append(f"Before you start, read: {named(unread)}")  # links, and very long files
    if nested := [path for path in files if path.endswith(f"/{FOLDER_RULES}")]:
        parts.append(f"Before you work in their folders, read: {named(nested)}")
    return "\n\n".join(part.strip() for part in [*parts, bundled_text()])


async def _tests(bench: Bench) -> str:
    if failure := bench.testbed.setup_failure:
        return f"Set-up failed, so tests may not run:\n{clip(failure, 1500)}"
    if (base := await bench.gate.baseline()) is None:
        return "The repository has no test suite."
    failing = f" Failing already: {named(failed)}." if (failed := base.named("failed")) else ""
    return f"`{bench.testbed.test_command}` on the base commit: {tally(base)}.{failing}"
