"""Puts the `hooks` package into a run's Python environments, and reads what it recorded."""

import json
import posixpath
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from cloud_agents.checkout.reports import (
    Report,
    TestOutcome,
    TestResult,
    error_excerpt,
    read_reports,
)
from cloud_agents.checkout.toolchain import RunContext
from cloud_agents.sandbox.files import FileRefused, Folder

HOOKS_PACKAGE = "_cloud_agents_hooks"

_SITE_PACKAGES = "*/lib/python3*/site-packages"
# A test has a record for each phase and subtest. The first of these among them is its result.
_OUTCOMES: tuple[TestOutcome, ...] = ("failed", "passed", "skipped")
_CONFTEST_ERROR = re.compile(r"^ImportError while loading conftest '(.+)'\.$", re.MULTILINE)
_UNFINISHED = "the test runner stopped before it had run all tests"


def add_hooks(run: RunContext) -> None:
    """To our environments, and to those that a configured set-up made in the project."""
    tree, env = run.dirs.tree, run.dirs.env
    found = [(env, path) for path in env.glob(_SITE_PACKAGES)]
    for folder in (".", ".tox", ".nox"):
        found += [(tree, path) for path in (tree / run.recipe.path / folder).glob(_SITE_PACKAGES)]
    start = f"import {HOOKS_PACKAGE}; {HOOKS_PACKAGE}.install({str(run.reports)!a})\n"
    for root, path in found:
        with suppress(FileRefused):
            for name, data in {**_hook_files(), f"{HOOKS_PACKAGE}.pth": start.encode()}.items():
                Folder(root).write(f"{path.relative_to(root)}/{name}", data)


def read_records(folder: Path, output: str) -> Report | None:
    """None if no runner started."""
    contents, fault = read_reports(folder, "python-*.jsonl")
    if not (contents or fault):
        return None
    outcomes: dict[tuple[str, str], set[str]] = {}
    load_errors = {}
    for data in contents:
        records = list(map(_record, data.splitlines()))
        if None in records or records[-1:] != [("end", "", "")]:
            fault = fault or _UNFINISHED
        for event, file, text in filter(None, records):
            if event == "not loaded":
                load_errors[file] = error_excerpt(text)
            elif event in _OUTCOMES:
                outcomes.setdefault((file, text), set()).add(event)
    results = [
        TestResult(
            "::".join(filter(None, test)), next(o for o in _OUTCOMES if o in seen), test[0] or None
        )
        for test, seen in outcomes.items()
    ]
    if not results and (conftest := _CONFTEST_ERROR.search(output)):
        return Report(load_errors={conftest[1]: error_excerpt(output)})
    return Report(results, load_errors, fault)


def _record(line: bytes) -> tuple[str, str, str] | None:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case [str(event), str(file), str(text)]:
                return event, file and posixpath.normpath(file), text
    return None


@cache
def _hook_files() -> dict[str, bytes]:
    sources = Path(__file__).with_name("hooks").glob("*.py")
    return {f"{HOOKS_PACKAGE}/{path.name}": path.read_bytes() for path in sources}
