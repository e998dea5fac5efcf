"""The model's first message: the job, the repository's rules, its tests' state, and a file map."""

import asyncio
import os
import posixpath
from collections import Counter
from collections.abc import Collection
from functools import partial
from importlib.resources import files as package_files
from string import Template

from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.schemas import FixDetail
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.clone import REGULAR_MODES, Clone, Files
from cloud_agents.checkout.recipe import ROOT
from cloud_agents.checkout.search import Suite
from cloud_agents.conventions.finding import FoundFiles, find_rule_files
from cloud_agents.conventions.loading import build_rulebook
from cloud_agents.conventions.locations import listed_rule_files
from cloud_agents.conventions.rule_file import MAX_FILE_BYTES
from cloud_agents.conventions.rules import bundled_text
from cloud_agents.errors import AgentError
from cloud_agents.text import clip, named, printable, truncate

_RULES_CHARS = 24_000
_SCOPED_FILES = 40
_SYMLINK_HOPS = 8
_TEMPLATE_CHARS = 4000
_TEMPLATES = [
    f"{folder}{name}{suffix}"
    for folder in (".github/", ".gitea/", "", "docs/")
    for name in ("pull_request_template", "PULL_REQUEST_TEMPLATE")
    for suffix in (".md", ".txt", "")
]
_MAP_CHARS = 4000
_DIFF_CHARS = 20_000


def load_prompt(name: str, /, **values: str) -> str:
    """Fill in a template from the `prompts` folder."""
    template = package_files(__package__) / "prompts" / f"{name}.md"
    return Template(template.read_text("utf-8")).substitute(values).strip()


async def first_message(task: PreparedTask, saved: str | None) -> str:
    """`saved` is the checkout's tree, if it starts with the edits of an earlier run."""
    clone, parts = task.clone, [task.request.instructions]
    files = await clone.files(task.start)

    async def diff(old: str, new: str) -> str:
        return clip(task.services.settings.redactor(await clone.diff(old, new)), _DIFF_CHARS)

    if task.merge and task.merge.is_clean:
        parts.append(f"{task.request.target} has moved, and has been merged into the checkout.")
    elif task.merge:
        parts.append(
            load_prompt(
                "conflicts",
                target=task.request.target,
                messages=clip("\n".join(task.merge.messages), _MAP_CHARS),
            )
        )
    if changed_paths(await clone.files(task.base), files):
        note = "An earlier run was stopped before it had finished this. Go on from it.\n"
        note *= task.branch.commits[0].is_unfinished
        parts.append(
            f"## What the branch changes already\n{note}{await diff(task.base, task.start)}"
        )
    if saved:
        note = "An earlier run could not push these. They are in the checkout: go on from them."
        parts.append(f"## Saved edits\n{note}\n{await diff(task.start, saved)}")
    if task.request.closes and (template := await pull_request_template(task)):
        parts.append(f"## Fill this in as the body of github_open_pr\n{template}")
    instructions = "\n\n".join(parts)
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


async def pull_request_template(task: PreparedTask) -> str:
    files = await task.clone.files(task.base)
    for path in _TEMPLATES:
        if (entry := files.get(path)) and entry.mode in REGULAR_MODES:
            [data] = await task.clone.read([entry if entry.size <= MAX_FILE_BYTES else None])
            text = (data or b"").decode("utf-8-sig", "replace").replace("\r\n", "\n")
            return "" if "\0" in text else text[:_TEMPLATE_CHARS].strip()
    return ""


async def _conventions(task: PreparedTask) -> str:
    """The Reviewer's rules. A file that does not fit whole is named, for the model to read."""
    files = await task.clone.files(task.base)
    found = await find_rule_files(files, partial(_read, task.clone, files), [], agent="coder")
    book = await asyncio.to_thread(build_rulebook, found)
    parts = _rule_files(found, files)
    if store := task.services.store:
        try:
            book.add_found(await store.search(task.services.settings.redactor(task.request.title)))
        except AgentError as error:
            book.warnings.append(str(error))
    if book.found:
        parts.append(
            "\n".join(["## The organisation's rules", *(f"- {r.text}" for r in book.found)])
        )
    for warning in book.warnings:
        task.context.progress(warning)
    if book.warnings:
        FixDetail(warnings=book.warnings).add_to(task.context.detail)
    heading, _, bundled = bundled_text().partition("\n")
    return "\n\n".join(part.strip() for part in [heading, *parts, bundled])


def _rule_files(found: FoundFiles, files: Files) -> list[str]:
    parts, unread, room = [], list(found.past_limit), _RULES_CHARS
    scoped = {path: folder for path, folder in listed_rule_files(files).items() if folder}
    seen = {""}
    for file in sorted(found.files.values(), key=lambda file: file.background):
        if file.unused:
            continue
        if str(file.scope):
            scoped[file.path] = str(file.scope)
        elif file.front_matter.on_request:
            scoped[file.path] = truncate(file.front_matter.description, 100)
        elif file.text not in seen and len(file.text) <= room:
            parts.append(f"## {printable(file.path)}\n{file.text}")
            room -= len(file.text)
            seen.add(file.text)
        elif file.text not in seen or files[file.path].size > MAX_FILE_BYTES:
            unread.append(file.path)
    if unread:
        parts.append(f"Before you start, read: {named(unread)}")
    if scoped:
        listed = named([f"{path} ({scope})" for path, scope in scoped.items()], _SCOPED_FILES)
        parts.append(f"Before you change a file, read the rules that apply to it: {listed}")
    return parts


async def _read(clone: Clone, files: Files, path: str) -> bytes | None:
    """A file of the tree, through symbolic links."""
    for _ in range(_SYMLINK_HOPS):
        if not (entry := files.get(path)):
            break
        [content] = await clone.read([entry])
        if content is None or entry.mode in REGULAR_MODES:
            return content
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(content)))
    return None


def _test_state(suite: Suite) -> str:
    where = "" if suite.project.path == ROOT else f" in {suite.project.path}"
    if suite.problem or not (run := suite.base):
        return (
            f"The tests{where} cannot start on the base commit:\n{clip(suite.problem or '', 1500)}"
        )
    failed = [*run.named("failed"), *run.load_errors]
    failing = f" Failing already: {named(failed)}." if failed else ""
    return f"`{run.command}`{where} on the base commit: {run.summary()}.{failing}"
