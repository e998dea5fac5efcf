"""The model's first message: the job, the repository's rules, its tests' state, and a file map."""

import asyncio
from collections import Counter
from collections.abc import Collection
from importlib.resources import files as package_files
from string import Template

from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.clone import REGULAR_MODES
from cloud_agents.checkout.recipe import ROOT
from cloud_agents.checkout.search import Suite
from cloud_agents.conventions.rules import FOLDER_RULES, RULE_FILES, bundled_text
from cloud_agents.text import clip, named, printable

_RULE_FILE_CHARS = 6000
_RULE_FILE_BYTES = 2**20
_MAP_CHARS = 4000
_DIFF_CHARS = 20_000


def load_prompt(name: str, /, **values: str) -> str:
    """Fill in a template from the `prompts` folder."""
    template = package_files(__package__) / "prompts" / f"{name}.md"
    return Template(template.read_text("utf-8")).substitute(values).strip()


async def first_message(task: PreparedTask) -> str:
    clone, instructions = task.clone, task.request.instructions
    files = await clone.files(task.start)
    if changed_paths(await clone.files(task.base), files):
        diff = task.services.settings.redactor(await clone.diff(task.base, task.start))
        instructions += f"\n\n## What the branch changes already\n{clip(diff, _DIFF_CHARS)}"
    return load_prompt(
        "first_message",
        instructions=instructions,
        conventions=await _conventions(task),
        tests="\n".join([*map(_test_state, task.testbed.suites), *clone.not_fetched])
        or "The repository has no test suite.",
        files=await asyncio.to_thread(repository_map, files),
    )


def repository_map(paths: Collection[str]) -> str:
    """Each folder on a line with its files, to the greatest depth that fits."""
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        by_folder.setdefault(folder, []).append(name)
    split = {tuple(filter(None, printable(f).split("/"))): names for f, names in by_folder.items()}
    text = ""
    for depth in range(1, max(map(len, split), default=-1) + 2):
        deeper = _map_to(depth, split)
        if len(deeper) > _MAP_CHARS:
            return text or clip(deeper, _MAP_CHARS)
        text = deeper
    return text


def _map_to(depth: int, by_folder: dict[tuple[str, ...], list[str]]) -> str:
    folders: dict[str, Counter[str]] = {}
    for parts, files in by_folder.items():
        inside = {f"{parts[depth - 1]}/": len(files)} if len(parts) >= depth else files
        folders.setdefault("/".join(parts[: depth - 1]) or ".", Counter()).update(inside)
    lines = []
    for folder_name, entries in sorted(folders.items()):
        # Folders first, so that a long list of files cannot push them out.
        names = [f"{name} ({count} files)" for name, count in entries.items() if name[-1] == "/"]
        names += [name for name in entries if name[-1] != "/"]
        lines.append(f"{folder_name}/: {named(names, 40)}")
    return "\n".join(lines)


async def _conventions(task: PreparedTask) -> str:
    clone = task.clone
    files = await clone.files(task.base)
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


def _test_state(suite: Suite) -> str:
    where = "" if suite.project.path == ROOT else f" in {suite.project.path}"
    if suite.problem or not (run := suite.base):
        return (
            f"The tests{where} cannot start on the base commit:\n{clip(suite.problem or '', 1500)}"
        )
    failed = [*run.named("failed"), *run.load_errors]
    failing = f" Failing already: {named(failed)}." if failed else ""
    return f"`{run.command}`{where} on the base commit: {run.summary()}.{failing}"
