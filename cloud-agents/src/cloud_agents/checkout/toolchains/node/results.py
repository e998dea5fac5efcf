"""Gets each test's result from JavaScript runners, however a command reaches them.

Scripts call their runner through nyc, cross-env, `node FLAGS PATH` or a package manager's shim, so
flags added to the command would not arrive. `preload.cjs` recognises the runner from inside.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from cloud_agents.checkout import reports
from cloud_agents.checkout.manifests import json_object, strings
from cloud_agents.checkout.recipe import join
from cloud_agents.checkout.reports import Report, TestResult
from cloud_agents.checkout.toolchain import RunContext

PRELOAD_VARIABLE = "CLOUD_AGENTS_NODE_PRELOAD"
BUILD_FOLDER = r"(?:dist|build|lib|out|compiled|\.?te?mp)(?:[-_.][\w-]+)?"

_PRELOAD = "preload.cjs"
_COMPILED = re.compile(rf"(.*/|){BUILD_FOLDER}/(.+)\.([cm]?)js")
_FAILED_IN_TAP = re.compile(r"^ *not ok \d", re.MULTILINE)
_PASSED_IN_TAP = re.compile(
    r"^ *(# Subtest: .*|1\.\.\d+|ok \d.*(\n +---(\n +\w+: .*){0,5}\n +\.\.\.)?)\n", re.MULTILINE
)
_COMPILER_ERROR = re.compile(r"^(\S+?)(?:\(\d+,\d+\):|:\d+:\d+ -) error TS\d+.*", re.MULTILINE)


def instrument(run: RunContext) -> dict[str, str]:
    """Our own files are out of a command's sight, so it gets a copy."""
    preload = run.reports / _PRELOAD
    preload.write_bytes(files(__package__).joinpath(_PRELOAD).read_bytes())
    option = f"--require {json.dumps(str(preload), ensure_ascii=False)}"
    # Without retries, an `npx` that needs the network fails at once.
    return {"NODE_OPTIONS": option, PRELOAD_VARIABLE: option, "NPM_CONFIG_FETCH_RETRIES": "0"}


def read_results(run: RunContext, output: str) -> Report | None:
    contents, fault = reports.read_reports(run.reports, "node-*.jsonl")
    if not (contents or fault):
        return _compiler_errors(run, output)
    report = Report.joined([*map(read_process, contents), Report(fault=fault)])

    @cache
    def source(file: str) -> str:
        return _source_of(run, reports.without_tree(file, run.dirs.tree))

    return Report(
        [
            TestResult(source(file) + test.removeprefix(file), outcome, source(file))
            if file
            else TestResult(test, outcome)
            for test, outcome, file in report.results
        ],
        {source(file): error for file, error in report.load_errors.items()},
        report.fault,
        # TAP has no summary of failures at its end, so they would be lost when it is cut short.
        output=_PASSED_IN_TAP.sub("", output) if _FAILED_IN_TAP.search(output) else None,
    )


def read_process(data: bytes) -> Report:
    """What the preloaded script wrote in one process."""
    lines = [json_object(line.decode(errors="replace")) for line in data.splitlines()]
    results = [result for line in lines for result in _result(line)]
    load_errors = {
        str(line.get("file")): reports.error_excerpt(str(line["error"]))
        for line in lines
        if "error" in line
    }
    first = next((line for line in lines if "start" in line), {})
    text = "".join(str(line.get("tap", "")) for line in lines)
    for point, outcome, _ in reports.tap(text):
        name, *names = point.split(" > ")
        file = join(str(first.get("folder")), name)
        if names or outcome != "failed":
            results.append(TestResult("::".join([file, *names]), outcome, file))
        elif not (results and results[-1].file == file):
            load_errors[file] = "It failed before its first test."
        else:
            results.append(TestResult(file, outcome, file))
    fault = None
    if not all(lines):
        fault = "the report is cut short"
    elif sum("start" in line for line in lines) > sum("end" in line for line in lines):
        fault = f"{first['start']} exited before its tests had finished"
    return Report(results, load_errors, fault)


def _result(line: dict[str, Any]) -> Iterator[TestResult]:
    if (outcome := line.get("outcome")) in ("passed", "failed", "skipped"):
        file = str(line.get("file") or "") or None
        yield TestResult(
            "::".join(filter(None, [file, *strings(line.get("names"))])), outcome, file
        )


def _source_of(run: RunContext, file: str) -> str:
    """The TypeScript file that a compiled test came from, or else the file itself."""
    if not (found := _COMPILED.fullmatch(file)):
        return file
    top, stem, kind = found.groups()
    stems = dict.fromkeys([stem, stem.partition("/")[2]])  # as in dist/esm/test/a.js
    sources = (f"{top}{src}{name}.{kind}ts" for name in stems for src in ("src/", ""))
    return next(filter(run.files.text, sources), file)


def _compiler_errors(run: RunContext, output: str) -> Report | None:
    """Those of a build that kept the runner from starting."""
    errors: dict[str, list[str]] = {}
    for found in _COMPILER_ERROR.finditer(output):
        errors.setdefault(join(run.recipe.path, found[1]), []).append(found[0])
    texts = {path: reports.error_excerpt("\n".join(lines)) for path, lines in errors.items()}
    return Report(load_errors=texts) if texts else None
