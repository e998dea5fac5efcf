"""Finds the reports that a run of the tests left."""

from contextlib import suppress
from pathlib import Path

from cloud_agents.checkout import reports
from cloud_agents.checkout.run import TestOutcome
from cloud_agents.checkout.suite import TAP_FILE, Suite
from cloud_agents.sandbox.files import FileRefused, Folder

_MAX_REPORT_BYTES = 64 << 20


def clear_reports(suite: Suite, tree: Path) -> None:
    """A report that came with the commit, or from set-up, says nothing about this run."""
    for path in list(tree.glob(suite.report)) if suite.report else ():
        if path.parent.resolve().is_relative_to(tree) and not path.is_dir():
            path.unlink(missing_ok=True)


def read_results(suite: Suite, tree: Path, folder: Path) -> dict[str, TestOutcome] | None:
    """None where no report was due, and none came."""
    if suite.runner == "pytest" or suite.report:
        files = _read(tree, suite.report) if suite.report else _read(folder, "pytest.xml")
        return reports.by_id((result for data in files for result in reports.junit(data)), tree)
    if files := _read(folder, "*.json"):
        return reports.by_id((result for data in files for result in reports.jest(data)), tree)
    output = read_stdout(folder)
    return reports.by_id(reports.tap(output), tree) if reports.is_tap(output) else None


def read_stdout(folder: Path) -> str:
    """Empty for pytest, whose stdout is not kept."""
    return b"".join(_read(folder, TAP_FILE)).decode(errors="replace")


def _read(root: Path, pattern: str) -> list[bytes]:
    files: list[bytes] = []
    room = _MAX_REPORT_BYTES
    for path in sorted(root.glob(pattern)):
        with suppress(FileRefused):
            files.append(Folder(root, room).read(str(path.relative_to(root))))
            room -= len(files[-1])
    return files
