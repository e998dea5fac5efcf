"""Sorts a change's files into the fix, and what judges the fix."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from cloud_agents.agents.coder.verify.docstrings import with_docstrings_from
from cloud_agents.agents.coder.verify.harness import (
    expected_folder,
    is_preloaded,
    is_tool,
    looks_like_check,
    looks_like_helper,
    looks_like_table,
    refers_to,
    runs_tests,
    support_name,
)
from cloud_agents.agents.coder.verify.mutants import Edit, with_other_literals
from cloud_agents.checkout.changes import FileChange, read_changes
from cloud_agents.checkout.clone import REGULAR_MODES, Clone
from cloud_agents.checkout.test_files import is_manifest, looks_like_test
from cloud_agents.checkout.testbed import Testbed
from cloud_agents.syntax import code_of, comment_mark, is_string, parse, text
from cloud_agents.threads import in_thread

_MAX_SEARCHED = 30
_MAX_READERS = 20
_MAX_USERS = 200
_PROSE = re.compile(r".*\.(md|rst|adoc)|(.*/)?(\.[^/]*|[A-Z]{4,}[^/]*)|(docs?|change\w*|news)/.*")
_ABOUT_THE_PROJECT = re.compile(r"(README|CHANGE|HISTORY|NEWS|docs?/).*", re.IGNORECASE)
_EXPECTED_OUTPUT = re.compile(r"golden|expected|approved|snapshot|baseline|fixture", re.IGNORECASE)


@dataclass(kw_only=True)
class Change:
    base: str
    tree: str
    scripts: set[str]
    """The files that the test commands run, changed or not."""
    tests: list[FileChange] = field(default_factory=list)
    """With their helpers, snapshots and expected output."""
    config: list[FileChange] = field(default_factory=list)
    """What decides how the tests are run."""
    code: list[FileChange] = field(default_factory=list)
    """Source files, even those in which only comments changed."""
    data: list[FileChange] = field(default_factory=list)
    """What the code or its build may read."""
    incidental: list[FileChange] = field(default_factory=list)
    """What a test may need, but is no fix: prose, and manifests that give it a dependency."""
    edits: list[Edit] = field(default_factory=list)
    """The parsed source files whose code changed."""
    changes_unparsed_code: bool = False
    without_readers: dict[str, Mapping[str, bytes]] = field(default_factory=dict)
    """For a data file, the source files that name it, altered so that they cannot find it."""
    inline_tests: dict[str, tuple[bytes, bytes]] = field(default_factory=dict)
    """For a source file whose own tests changed: the old code with the new, and the reverse."""

    @property
    def judges(self) -> list[FileChange]:
        return [*self.tests, *self.config]

    @property
    def test_sources(self) -> list[str]:
        """The test code that it adds or edits."""
        written = (c for c in self.tests if c.after is not None and comment_mark(c.path, c.after))
        return [*paths(written), *self.inline_tests]

    def note_dependencies(self, added: Iterable[str]) -> None:
        """A test that uses one of these would fail on the base for want of it alone."""
        written = added_text(self.tests).replace("_", "-").lower()
        names = (re.split(r"(?<=.)[@=<> ]", name)[0].replace("_", "-").lower() for name in added)
        if any(
            re.search(rf"(import|require|from)\b.*{re.escape(name)}", written) for name in names
        ):
            self.incidental += [file for file in self.data if is_manifest(file.path)]

    async def new_tests_on_old_code(self, clone: Clone) -> str:
        """Configuration and text that the tests read go with them, and so are never the fix."""
        written = added_text(self.tests)
        read = [
            path
            for path in paths(self.data)
            if path.rpartition("/")[2] in written
            and (path not in self.without_readers or _ABOUT_THE_PROJECT.fullmatch(path))
        ]
        tree = await clone.graft(
            self.base, self.tree, [*paths(self.judges + self.incidental), *read]
        )
        return await written_over(clone, tree, {p: v[0] for p, v in self.inline_tests.items()})

    async def old_tests_on_new_code(self, clone: Clone) -> str:
        tree = await clone.graft(self.tree, self.base, paths(self.judges))
        return await written_over(clone, tree, {p: v[1] for p, v in self.inline_tests.items()})


async def read_change(
    clone: Clone, testbed: Testbed, base: str, tree: str, scripts: Iterable[str]
) -> Change:
    change = Change(base=base, tree=tree, scripts=set(scripts))
    old, new = await clone.files(base), await clone.files(tree)
    tested = {path for suite in testbed.suites if suite.base for path in suite.base.files.values()}
    others, sources = [], []
    for file in await read_changes(clone, old, new):
        is_source = comment_mark(file.path, file.after or file.before)
        is_test = testbed.is_test(file.path)
        is_script = file.path in change.scripts and not is_test
        if is_script or testbed.changes_test_config(file.path, file.before, file.after):
            change.config.append(file)
        elif is_test or (file.path in tested and not is_source):
            change.tests.append(file)
        elif is_source and (new.get(file.path) or old[file.path]).mode in REGULAR_MODES:
            sources.append(file)
        else:
            others.append(file)
    for file in sources:
        await _place_source(change, file, clone, testbed)
    for number, file in enumerate(others):
        if is_manifest(file.path) and not expected_folder(file.path):
            change.data.append(file)
        elif number < _MAX_SEARCHED:
            await _place(change, file, clone, testbed)
        else:
            (change.incidental if _PROSE.fullmatch(file.path) else change.tests).append(file)
    runs_doctests = any(path.endswith(".py") and not testbed.is_test(path) for path in tested)
    await in_thread(_read_code, change, testbed, runs_doctests)
    return change


def paths(files: Iterable[FileChange]) -> list[str]:
    return [file.path for file in files]


def added_text(files: Iterable[FileChange]) -> str:
    lines = []
    for file in files:
        old = set((file.before or b"").splitlines())
        lines += [line for line in (file.after or b"").splitlines() if line not in old]
    return b"\n".join(lines).decode(errors="replace")


async def written_over(clone: Clone, tree: str, contents: Mapping[str, bytes]) -> str:
    return await clone.with_files(tree, contents) if contents else tree


async def read_files(clone: Clone, tree: str, wanted: Sequence[str]) -> dict[str, bytes]:
    files = await clone.files(tree)
    contents = zip(wanted, await clone.read([files.get(path) for path in wanted]), strict=True)
    return {path: data for path, data in contents if data is not None}


def _read_code(change: Change, testbed: Testbed, runs_doctests: bool) -> None:
    for file in change.code:
        if edit := Edit.of(file):
            change.edits += [edit] * edit.changes_code
        elif code_of(file.path, file.before) != code_of(file.path, file.after):
            change.changes_unparsed_code = True
        new_tests = testbed.with_tests_from(file.path, file.before, file.after)
        old_tests = testbed.with_tests_from(file.path, file.after, file.before)
        if runs_doctests and file.path.endswith(".py"):
            new_tests = with_docstrings_from(file.path, file.before, file.after, holding=">>>")
            old_tests = with_docstrings_from(file.path, file.after, file.before, holding=">>>")
        is_new = runs_doctests and ">>>" in added_text([file])
        if old_tests is not None and (old_tests != file.after or is_new):
            change.inline_tests[file.path] = new_tests or file.before or b"", old_tests


async def _place_source(change: Change, file: FileChange, clone: Clone, testbed: Testbed) -> None:
    # The base says who uses an old file, so that a change cannot claim one by naming it.
    tree = change.tree if file.before is None else change.base
    users = _Users(file, clone, testbed, change.scripts, tree)
    is_plugin = file.before is None and is_preloaded(file.path, change.config)
    if is_plugin or await users.is_step_of_the_suite():
        change.config.append(file)
    elif await users.is_check() or await users.is_expected_output() or await users.is_helper():
        change.tests.append(file)
    else:
        change.code.append(file)


@dataclass(frozen=True)
class _Users:
    """Tells what a source file is for by who uses it. One that the code uses is code too."""

    file: FileChange
    clone: Clone
    testbed: Testbed
    scripts: set[str]
    tree: str

    async def is_step_of_the_suite(self) -> bool:
        """What a test calls is the program under test."""
        if not runs_tests(self.file):
            return False
        return not any(map(self.testbed.is_test, await self._of(self._path.name)))

    async def is_check(self) -> bool:
        """A test under another name, which a runner finds by a pattern."""
        if not await in_thread(looks_like_check, self.file, await self.clone.files(self.tree)):
            return False
        return (await self._of(self._path.stem)).keys() <= self.scripts

    async def is_expected_output(self) -> bool:
        """Such as that of a compiler or a formatter, or a module of expected values."""
        if not (folder := expected_folder(self.file.path)):
            return False
        users = [p for p in await self._of(folder) if not (expected_folder(p) or is_tool(p))]
        return self._are_judges(users)

    async def is_helper(self) -> bool:
        file, path, files = self.file, self._path, await self.clone.files(self.tree)
        is_package = path.stem in ("__init__", "index", "mod") or path.suffix == ".go"
        name = path.parent.name if is_package else path.stem
        asserts = await in_thread(looks_like_helper, file)
        support = support_name(file.path, files)
        if not (asserts or support or await in_thread(looks_like_table, file, files)):
            return False
        users = await self._of(name) if name else {}
        if support and support != name:  # a folder, which the code may use as a whole
            users |= await self._of(support)
            users = {p: data for p, data in users.items() if support not in p.split("/")}
        if asserts or not self._are_judges(users):
            return self._are_judges(users)
        # It is the code under test, if a test is named after it or its tests run no other code.
        tests = filter(looks_like_test, files)
        if support and any(name in re.split(r"[\W_]", test) for test in tests):
            return False
        code = (p for p in files if comment_mark(p) and not self.testbed.is_test(p))
        others = {part for p in code for part in PurePosixPath(p).with_suffix("").parts}
        words = re.findall(r"\w+", b"\n".join(users.values()).decode(errors="replace"))
        return not (others - {*path.with_suffix("").parts}).isdisjoint(words)

    @property
    def _path(self) -> PurePosixPath:
        return PurePosixPath(self.file.path)

    def _are_judges(self, users: Collection[str]) -> bool:
        return bool(users) and all(self.testbed.is_test(p) or p in self.scripts for p in users)

    async def _of(self, name: str) -> dict[str, bytes]:
        """The other source files that refer to this name. Of very many, code comes first."""
        naming = await self.clone.search(self.tree, [name])
        naming = [path for path in naming if path != self.file.path and comment_mark(path)]
        naming.sort(key=self.testbed.is_test)
        texts = await read_files(self.clone, self.tree, naming[:_MAX_USERS])
        return await in_thread(lambda: {p: d for p, d in texts.items() if refers_to(name, p, d)})


async def _place(change: Change, file: FileChange, clone: Clone, testbed: Testbed) -> None:
    """A file that is not source code judges the fix, unless the code reads it."""
    path = PurePosixPath(file.path)
    name, folder = path.name, path.parent.name
    # The base says who reads an old file, so that a change cannot claim one by naming it.
    tree = change.tree if file.before is None else change.base
    naming = [p for p in await clone.search(tree, [name, folder or name]) if comment_mark(p)]
    tests = [p for p in naming if testbed.is_test(p) or p in change.scripts]
    code = [p for p in naming if p not in tests]
    if tests and _EXPECTED_OUTPUT.search(file.path):
        code = [p for p in code if not is_tool(p)]
    code.sort(key=lambda reader: not reader.startswith(path.parts[0]))
    tests.sort(key=lambda test: not looks_like_test(test))
    texts = await read_files(clone, tree, tests[:_MAX_READERS])
    opened = any(name.encode() in data and folder.encode() in data for data in texts.values())
    sources = await read_files(clone, change.tree, code[:_MAX_READERS])

    readers = await in_thread(_without_name, sources, name)
    is_expected = opened or _EXPECTED_OUTPUT.search(file.path)
    if not (readers or is_expected) and folder:
        readers = await in_thread(_without_name, sources, folder)
    listing = await in_thread(_without_name, texts, folder) if folder and not readers else {}
    if readers:
        change.data.append(file)
        change.without_readers[file.path] = readers
    elif is_expected:
        change.tests.append(file)
    elif _PROSE.fullmatch(file.path) and not listing:
        change.incidental.append(file)
    else:
        top = f"{path.parts[0]}/"
        beside = (p for p in await clone.files(change.base) if p.startswith(top))
        is_packaged = not texts and any(comment_mark(p) and not testbed.is_test(p) for p in beside)
        (change.data if is_packaged else change.tests).append(file)


def _without_name(sources: Mapping[str, bytes], name: str) -> dict[str, bytes]:
    """The files whose code holds the name as part of a path, with that path spoiled."""
    part = re.compile(rf"(?<![\w.-]){re.escape(name)}(?=[/\\\"'`\s]|$)")
    altered = {}
    for path, data in sources.items():
        if source := parse(path, data):
            strings = (node for node in source.leaves if is_string(node))
            if found := [n for n in strings if part.search(text(n)) and " " not in text(n)]:
                altered[path] = with_other_literals(source, found)
            elif re.search(rf"//go:embed .*{re.escape(name)}".encode(), data):
                altered[path] = data.replace(name.encode(), b"mutant")
        elif part.search(code_of(path, data)):
            altered[path] = data.replace(name.encode(), b"mutant")
    return altered
