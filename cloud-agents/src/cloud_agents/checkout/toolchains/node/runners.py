"""Makes JavaScript test runners name each test, however a script calls them.

Scripts reach their runner through nyc, cross-env, `node FLAGS PATH` or `&&`, so `npm test -- FLAGS`
won't do. The runner's own program, in the run's copy of `node_modules`, adds the flags instead.
"""

import json
import os
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from cloud_agents.sandbox.files import FileRefused, Folder

_REPORTER = "reporter.mjs"
_MOCHA = ["--reporter", "tap", "--no-bail"]
# REPORT is a file for each process, since a script may run its runner twice.
_FLAGS = {
    "mocha": _MOCHA,
    "_mocha": _MOCHA,
    "ava": ["--tap"],
    "jest": ["--json", "--outputFile=REPORT"],
    "vitest": ["--reporter=default", "--reporter=json", "--outputFile.json=REPORT"],
}
# Valid both as CommonJS and as a module.
_WRAPPER = """#!/usr/bin/env node
const report = () => `${{{reports}}}/${{process.pid}}.json`;
process.argv.push(...{flags}.map((flag) => flag.replace("REPORT", report)));
import({program});
"""


def wrap_runners(tree: Path, reports: Path) -> None:
    packages = Folder(tree / "node_modules")
    for runner, flags in _FLAGS.items():
        program = Path(os.path.realpath(packages.root / ".bin" / runner))
        if not program.is_relative_to(packages.root):
            continue
        path = program.relative_to(packages.root)
        moved = path.with_name(f"wrapped-{path.name}") if path.name else path
        values = {"reports": str(reports), "flags": flags, "program": f"./{moved.name}"}
        wrapper = _WRAPPER.format(**{name: json.dumps(value) for name, value in values.items()})
        with suppress(FileRefused):  # it is not installed
            original = packages.read(str(path))
            if b"node" in original.partition(b"\n")[0]:  # pnpm's are shell scripts
                packages.write(str(moved), original)
                packages.write(str(path), wrapper.encode())


def node_test_env(reports: Path) -> dict[str, str]:
    """What `node --test` needs. Our own files are out of a command's sight, so it gets a copy."""
    (reports / _REPORTER).write_bytes(files(__package__).joinpath(_REPORTER).read_bytes())
    return {"NODE_OPTIONS": f"--test-reporter={(reports / _REPORTER).as_uri()}"}
