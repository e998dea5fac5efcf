"""Finds the files that judge a change though they are not tests: scripts, plugins and helpers."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from cloud_agents.agents.coder.verify.mutants import Edit
from cloud_agents.checkout.changes import FileChange
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.manifests import table
from cloud_agents.checkout.recipe import Recipe, join
from cloud_agents.checkout.scripts import (
    MAKEFILES,
    make_commands,
    simple_commands,
    split_assignments,
)
from cloud_agents.checkout.testbed import Testbed
from cloud_agents.syntax import code_of, parse

_MAX_COMMANDS = 200
_INTERPRETER = re.compile(r"(ba|z|da)?sh|source|\.|python[\d.]*|node|tsx|ts-node|perl|ruby|php")
_WRAPPERS = ("exec", "env", "time", "npx", "uv", "poetry", "run", "then", "do", "if")
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn")
_PRELOADED = re.compile(
    r"""(?:(?<![\w-])(?:-p|-r|--require|--import)[ =]|(?:pytest_plugins|setupFiles\w*|globalSetup"""
    r"""|"require")\W+(?:rootDir>/)?)[./]*([\w./-]+)"""
)
_HELPER_NAME = re.compile(
    r"(?<![a-z])(support|helpers?|test_?(utils?|ing|lib|helpers?)|fixtures?|asserts?|harness)(?![a-z])"
)
_SUPPORT = re.compile(
    r"_*((test_?)?(support|helpers?|fixtures?|mocks|fakes|stubs|harness)|test_?(utils?|lib)"
    r"|factories|golden|expected|expectations)_*"
)
_EXPECTED_FOLDER = re.compile(
    r"[_.]*((test[-_]?)?fixtures?|(golden|expected)([-_]?(s|files|outputs?|results))?|snapshots"
    r"|baselines|approved)_*"
)
_CHECK = re.compile(
    r"(run[-_]?)?(tests?|checks?)|smoke.*|self_?test|verify|ci|integration|acceptance|regress.*"
)
_RUNS_TESTS = re.compile(
    r"\b(pytest|unittest|jest|mocha|vitest|bats|ctest)\b|\b(go|cargo|npm) test|node --test"
    r"|(?<![\w-])tests?/|\btest_\S+\.\w"
)
_TOOL = re.compile(r"(^|/)((scripts?|tools?|hack)/|update|regen|record|bless)")
_SHELL = (".sh", ".bash")
_ASSERT_STATEMENT = re.compile(r"^ ?(self\.)?(assert|expect\()", re.MULTILINE)
_ASSERTS = re.compile(r"\bassert|\bexpect\(|\bpytest\b|\btesting\.TB?\b|AssertionError")


async def scripts_run_by(clone: Clone, testbed: Testbed, base: str, recipe: Recipe) -> list[str]:
    """Follows the command through make, package.json and shell scripts, as the base has them."""
    files = await clone.files(base)

    async def text(*names: str) -> str:
        entries = [files.get(join(recipe.path, name)) for name in names]
        return next(filter(None, await clone.read(entries)), b"").decode("utf-8-sig", "replace")

    found: list[str] = []
    commands = list(simple_commands(recipe.command))
    for command in commands:
        words = [word for word in split_assignments(command)[1] if word not in _WRAPPERS]
        inner: Iterable[str] = ()
        if words[:1] in (["make"], ["$(MAKE)"]):
            makefile = await text(*MAKEFILES)
            inner = (line for word in words[1:] for line in make_commands(makefile, word) or ())
        elif words and words[0] in _PACKAGE_MANAGERS:
            inner = _package_scripts(await text("package.json"), words[1:])
        elif (script := _script(words)) and (path := join(recipe.path, script)) in files:
            found.append(path)
            # What a test script calls is the program under test.
            if path.endswith(_SHELL) and not testbed.is_test(path):
                inner = [await text(script)]
        new = [words for line in inner for words in simple_commands(line) if words not in commands]
        commands += new[: _MAX_COMMANDS - len(commands)]
    return list(dict.fromkeys(found))


def is_preloaded(path: str, config: Sequence[FileChange]) -> bool:
    """Whether the changed configuration has the runner load this file."""
    texts = ((file.after or b"").decode(errors="replace") for file in config)
    names = {name for text in texts for name in _PRELOADED.findall(text)}
    module = str(PurePosixPath(path).with_suffix(""))
    return not names.isdisjoint([path, module, module.removeprefix("src/").replace("/", ".")])


def looks_like_helper(file: FileChange) -> bool:
    """What changed asserts, and the file is named as a helper, or does nothing else."""
    is_named = bool(_HELPER_NAME.search(file.path.lower()))
    if not (edit := Edit.of(file)):
        return is_named and bool(_ASSERTS.search(code_of(file.path, file.before)))
    source = edit.before
    bodies = {f: source.code(*f.body.byte_range) for f in source.functions.values()}
    if is_named:
        edited = [bodies[old] for old, _ in edit.edited_functions]
        return any(map(_ASSERTS.search, edited or [source.code()]))
    return bool(bodies) and all(_ASSERTS.search(b) and "return " not in b for b in bodies.values())


def looks_like_table(file: FileChange, base: Collection[str]) -> bool:
    """It holds lists and no function, and lies in no package."""
    source, folder = parse(file.path, file.before), PurePosixPath(file.path).parent
    if not source or source.functions or not re.search(r"= ?[\[({]", source.code()):
        return False
    return not _is_package(folder, base) and source.language in ("python", "javascript")


def looks_like_check(file: FileChange, base: Collection[str]) -> bool:
    """A program that asserts, or a shell script in a place for checks."""
    path, data = PurePosixPath(file.path), file.before or file.after
    is_named = any(map(_CHECK.fullmatch, (path.stem, path.parent.name)))
    if not (source := parse(file.path, data)):
        return is_named and file.path.endswith(_SHELL)
    if source.language not in ("python", "javascript"):
        return is_named and "main" in source.functions and bool(_ASSERTS.search(source.code()))
    if _is_package(path.parent, base) or path.stem in ("index", "__main__", "setup"):
        return False
    return (is_named or not source.functions) and bool(_ASSERT_STATEMENT.search(source.code()))


def runs_tests(file: FileChange) -> bool:
    """A shell script that starts a test runner or a test."""
    is_shell = file.path.endswith(_SHELL)
    return is_shell and bool(_RUNS_TESTS.search(code_of(file.path, file.before or file.after)))


def expected_folder(path: str) -> str | None:
    """The name of the folder around it, if that is a usual one for what tests compare with."""
    return next(filter(_EXPECTED_FOLDER.fullmatch, path.split("/")[:-1]), None)


def support_name(path: str, base: Collection[str]) -> str | None:
    """The name of its module or folder, if that is a usual one for helpers and in no package."""
    file = PurePosixPath(path)
    for part in (*reversed(file.parents), file):
        if _SUPPORT.fullmatch(part.stem) and not _is_package(part.parent, base):
            return part.stem
    return None


def is_tool(path: str) -> bool:
    """A script for the project's developers, which may write the tests' expected output."""
    return bool(_TOOL.search(path))


def refers_to(name: str, path: str, data: bytes) -> bool:
    """Whether the file's code has the name in an import or a path, or as a word of a command."""
    word = rf"(?<![\w-]){re.escape(name)}(?![\w-])"
    used = rf"""\b(import|from|use|mod)\b.*{word}|["'`/.]{word}["'`/.]|{word}(/|\.\w)"""
    return bool(re.search(word if path.endswith(_SHELL) else used, code_of(path, data)))


def _is_package(folder: PurePosixPath, base: Collection[str]) -> bool:
    return str(folder / "__init__.py") in base or not {"src", "lib"}.isdisjoint(folder.parts)


def _script(words: Sequence[str]) -> str | None:
    if not words or not _INTERPRETER.fullmatch(words[0].rpartition("/")[2]):
        return words[0] if words and "/" in words[0] else None
    if "-m" in words[1:-1]:
        return f"{words[words.index('-m') + 1].replace('.', '/')}.py"
    return next((word for word in words[1:] if not word.startswith("-")), None)


def _package_scripts(manifest: str, words: Sequence[str]) -> Iterator[str]:
    try:
        scripts = table(json.loads(manifest), "scripts")
    except (ValueError, RecursionError):
        return iter(())
    return (str(scripts[word]) for word in words if word in scripts)
