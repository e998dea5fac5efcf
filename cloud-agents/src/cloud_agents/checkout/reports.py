"""Each test's result, from JUnit XML, Jest's JSON or TAP."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from cloud_agents.checkout.manifests import items, json_object, table
from cloud_agents.checkout.run import TestOutcome

Result = tuple[str, TestOutcome]

_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,}")
_TAP_PLAN = re.compile(r"^1\.\.\d+|^TAP version \d+", re.MULTILINE)
_TAP_POINT = re.compile(r"(not )?ok(?: +\d+)?(?: +-)?(?: +(.*))?")
_TAP_DIRECTIVE = re.compile(r"(?:^| )# *(skip|todo|time=)", re.IGNORECASE)
_TAP_ESCAPE = re.compile(r"\\([\\#])")
_TAP_MAX_INDENT = 200


def by_id(results: Iterable[Result], tree: Path) -> dict[str, TestOutcome]:
    """Ids hold nothing that differs between runs. Tests of one name are numbered."""
    tests: dict[str, TestOutcome] = {}
    repeats: Counter[str] = Counter()
    for name, outcome in results:
        name = _ADDRESS.sub("0x", name.replace(f"{tree}/", "").replace(str(tree), "."))
        test = name
        while test in tests:
            repeats[name] += 1
            test = f"{name} #{repeats[name] + 1}"
        tests[test] = outcome
    return tests


def junit(data: bytes) -> Iterator[Result]:
    try:
        cases = ElementTree.fromstring(data.lstrip()).iter("testcase")
    except (ElementTree.ParseError, LookupError, ValueError):  # cut short, or an unknown encoding
        return
    previous = None
    for case in cases:
        name, marks = _junit_id(case), {child.tag for child in case}
        # pytest reports a test twice where it fails and then its teardown does.
        if "error" in marks and previous == (name, "failed"):
            continue
        outcome: TestOutcome = "skipped" if "skipped" in marks else "passed"
        previous = (name, "failed" if marks & {"failure", "error"} else outcome)
        yield previous


def _junit_id(case: ElementTree.Element) -> str:
    file, group, name = (case.get(key, "") for key in ("file", "classname", "name"))
    module = file.removesuffix(".py").replace("/", ".")
    if file.endswith(".py") and not group and name == module:  # it could not be collected
        return file
    if file.endswith(".py") and f"{group}.".startswith(f"{module}."):
        return "::".join(filter(None, [file, *group[len(module) :].split("."), name]))
    return f"{group}::{name}" if group else name


def jest(data: bytes) -> Iterator[Result]:
    """Vitest writes the same."""
    files = map(table, items(json_object(data.decode(errors="replace")).get("testResults")))
    for file in files:
        tests = [table(test) for test in items(file.get("assertionResults"))]
        statuses = [test.get("status") for test in tests]
        for test, status in zip(tests, statuses, strict=True):
            name = f"{file.get('name')}::{str(test.get('fullName')).strip()}"
            yield name, status if status in ("passed", "failed") else "skipped"
        if file.get("status") == "failed" and "failed" not in statuses:  # it could not be loaded
            yield str(file.get("name")), "failed"


def is_tap(text: str) -> bool:
    return bool(_TAP_PLAN.search(text))


def tap(text: str) -> list[Result]:
    """A subtest is indented, and comes before the line that gives its parent's result."""
    # tape names a test in a comment, and its points only "should be equal".
    comments_name = "TAP version" in text and "# Subtest" not in text
    found: list[tuple[int, str, TestOutcome]] = []
    heading = ""
    for indent, line in _tap_lines(text):
        if comments_name and line.startswith("# "):
            heading = f"{line[2:]} > "
        if not (point := _TAP_POINT.fullmatch(line)):
            continue
        name, *directive = _TAP_DIRECTIVE.split(point[2] or "", maxsplit=1)
        name = heading + _TAP_ESCAPE.sub(r"\1", name.removesuffix(" {").strip())
        outcome: TestOutcome = "failed" if point[1] else "passed"
        if directive and directive[0].lower() != "time=":
            outcome = "skipped"
        children = []
        while found and found[-1][0] > indent:
            children.append(found.pop())
        found += [(indent, f"{name} > {child}", result) for _, child, result in reversed(children)]
        if not children or (outcome == "failed" and all(c[2] != "failed" for c in children)):
            found.append((indent, name, outcome))
    return [(name, outcome) for _, name, outcome in found]


def _tap_lines(text: str) -> Iterator[tuple[int, str]]:
    """With their indents, and without the YAML blocks that describe a result."""
    block = None
    for whole in text.split("\n"):
        line = whole.strip()
        indent = len(whole) - len(whole.lstrip())
        if block is not None and (not line or indent >= block):
            if (indent, line) == (block, "..."):
                block = None
            continue
        block = indent if indent and line == "---" else None
        if indent <= _TAP_MAX_INDENT:
            yield indent, line
