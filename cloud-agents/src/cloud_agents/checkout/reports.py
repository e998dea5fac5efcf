"""What a run of the tests showed, and the report formats that several languages share."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self
from xml.etree import ElementTree

from cloud_agents.sandbox.files import FileRefused, Folder
from cloud_agents.tasks.events import SuiteRun

TestOutcome = Literal["passed", "failed", "skipped"]

MAX_REPORT_BYTES = 64 << 20
_ERROR_CHARS = 2000
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,}")
_TAP_PLAN = re.compile(r"^1\.\.\d+|^TAP version \d+", re.MULTILINE)
_TAP_COUNT = re.compile(r"1\.\.(\d{1,9})")
_TAP_POINT = re.compile(r"(not )?ok(?: +\d+)?(?: +-)?(?: +(.*))?")
_TAP_DIRECTIVE = re.compile(r"(?:^| )# *(skip|todo|time=)", re.IGNORECASE)
_TAP_ESCAPE = re.compile(r"\\([\\#])")
_TAP_MAX_INDENT = 200


class TestResult(NamedTuple):
    id: str
    """`file::group::name` if the runner knows the file."""
    outcome: TestOutcome
    file: str | None = None
    """Relative to the repository's root, or absolute."""


@dataclass(frozen=True)
class Report:
    """What a toolchain read from its runners."""

    results: Sequence[TestResult] = ()
    load_errors: Mapping[str, str] = field(default_factory=dict)
    """The error of each file or package that could not be imported or compiled, by its path."""
    fault: str | None = None
    """Why the results may be incomplete, such as a report that was cut short."""
    output: str | None = None
    """The command's output for people, if the real one is written for programs."""

    @classmethod
    def joined(cls, reports: Sequence["Report"]) -> Self:
        return cls(
            [result for report in reports for result in report.results],
            {path: error for report in reports for path, error in report.load_errors.items()},
            next((report.fault for report in reports if report.fault), None),
            next((report.output for report in reports if report.output), None),
        )


@dataclass(frozen=True, kw_only=True)
class TestRun:
    __test__ = False  # not a test class, whatever pytest makes of the name

    command: str
    exit_code: int | None
    """None if a limit ended the run."""
    tests: Mapping[str, TestOutcome] | None
    """By an id that is stable between runs. None if the suite gives no report to count from."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The file of each test whose runner names one."""
    load_errors: Mapping[str, str] = field(default_factory=dict)
    fault: str | None = None
    output: str
    """The head and the tail."""
    seconds: float
    cached: bool = False
    """An earlier task made this run."""

    @property
    def green(self) -> bool:
        failed = self.named("failed") or self.load_errors or self.fault
        return self.exit_code == 0 and not failed

    def named(self, outcome: TestOutcome) -> list[str]:
        return [test for test, result in (self.tests or {}).items() if result == outcome]

    def summary(self) -> str:
        if self.exit_code is None:
            return "stopped at a limit"
        counts = ((len(self.named(name)), name) for name in ("passed", "failed", "skipped"))
        parts = [f"{count} {name}" for count, name in counts if count]
        if count := len(self.load_errors):
            parts.append(f"{count} {'file' if count == 1 else 'files'} not loaded")
        if self.fault:
            parts.append(self.fault)
        return ", ".join(parts) or f"exit code {self.exit_code}, no tests counted"

    def as_event(self, label: str) -> SuiteRun:
        return SuiteRun(
            label=label,
            command=self.command,
            summary=self.summary() + " (cached)" * self.cached,
            green=self.green,
            failed_tests=[*self.named("failed"), *self.load_errors],
            output=self.output,
            seconds=round(self.seconds, 3),
        )


def by_id(results: Iterable[TestResult], tree: Path) -> dict[str, TestResult]:
    """Ids hold nothing that differs between runs. Tests of one name are numbered."""
    tests: dict[str, TestResult] = {}
    repeats: Counter[str] = Counter()
    for result in results:
        test = name = _ADDRESS.sub("0x", without_tree(result.id, tree))
        while test in tests:
            repeats[name] += 1
            test = f"{name} #{repeats[name] + 1}"
        tests[test] = TestResult(
            test, result.outcome, result.file and without_tree(result.file, tree)
        )
    return tests


def without_tree(text: str, tree: Path) -> str:
    """With paths relative to the repository, and valid as UTF-8."""
    return text.replace(f"{tree}/", "").replace(str(tree), ".").encode(errors="replace").decode()


def error_excerpt(text: str) -> str:
    return text.strip()[-_ERROR_CHARS:]


def read_reports(root: Path, pattern: str) -> tuple[list[bytes], str | None]:
    """The files that match a glob in a folder that is not trusted, and why one was not read."""
    contents: list[bytes] = []
    room = MAX_REPORT_BYTES
    for path in sorted(root.glob(pattern)):
        try:
            contents.append(Folder(root, room).read(str(path.relative_to(root))))
        except FileRefused:
            limit = MAX_REPORT_BYTES >> 20
            return contents, f"the report is unreadable or larger than {limit} MB"
        room -= len(contents[-1])
    return contents, None


def junit_files(root: Path, pattern: str) -> Report | None:
    """None if no file matches."""
    contents, fault = read_reports(root, pattern)
    if not (contents or fault):
        return None
    return Report.joined([*map(junit, contents), Report(fault=fault)])


def junit(data: bytes) -> Report:
    try:
        cases = ElementTree.fromstring(data.lstrip()).iter("testcase")
    except (ElementTree.ParseError, LookupError, ValueError):
        return Report(fault="the report is cut short or is not XML")
    results: list[TestResult] = []
    load_errors = {}
    for case in cases:
        tags = {child.tag for child in case}
        error = case.find("error")
        if error is not None and error.get("message") == "collection failure":  # pytest's
            path = case.get("file") or f"{case.get('name', '').replace('.', '/')}.py"
            load_errors[path] = error_excerpt(error.text or "")
            continue
        name = _junit_id(case)
        # pytest reports a test twice if it fails and then its teardown does.
        if error is not None and results and results[-1][:2] == (name, "failed"):
            continue
        outcome: TestOutcome = "skipped" if "skipped" in tags else "passed"
        results.append(TestResult(name, "failed" if tags & {"failure", "error"} else outcome))
    return Report(results, load_errors)


def _junit_id(case: ElementTree.Element) -> str:
    file, group, name = (case.get(key, "") for key in ("file", "classname", "name"))
    module = file.removesuffix(".py").replace("/", ".")
    if file.endswith(".py") and f"{group}.".startswith(f"{module}."):
        return "::".join(filter(None, [file, *group[len(module) :].split("."), name]))
    return f"{group}::{name}" if group else name


def is_tap(text: str) -> bool:
    return bool(_TAP_PLAN.search(text))


def tap_fault(text: str) -> str | None:
    """A program that ends early has given its plan, and not all of its results."""
    lines = [line for indent, line in _tap_lines(text) if not indent]
    planned = sum(int(plan[1]) for plan in map(_TAP_COUNT.fullmatch, lines) if plan)
    given = sum(bool(_TAP_POINT.fullmatch(line)) for line in lines)
    return f"only {given} of {planned} planned tests reported" if given < planned else None


def tap(text: str) -> list[TestResult]:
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
    return [TestResult(name, outcome) for _, name, outcome in found]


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
