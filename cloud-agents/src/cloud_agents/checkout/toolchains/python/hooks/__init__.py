"""Makes pytest and unittest record each test's result, however they are started.

This package is copied into the project's environment, and loaded by a `.pth` file. So it must run
on Python 3.7, and import next to nothing until a runner is imported.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RUNNING = "CLOUD_AGENTS_TEST_RUNNER"


class Recorder:
    """A line of JSON for each event of one runner, from `start` to `end`."""

    folder = ""
    _active = False

    def __init__(self) -> None:
        from json import dumps

        # Both are taken now, since tests replace `open`, the file system and `json`.
        self._dumps = dumps
        name = f"{self.folder}/python-{os.urandom(8).hex()}.jsonl"
        self._file = open(name, "ab", buffering=0)  # noqa: PTH123, SIM115
        Recorder._active = True
        os.environ[_RUNNING] = "1"
        self.write("start")

    @classmethod
    def start(cls) -> Recorder | None:
        """None for a worker, and for a runner that a test starts: its tests are not the suite's."""
        return None if cls._active or _RUNNING in os.environ else cls()

    def write(self, event: str, file: str = "", name: str = "") -> None:
        self._file.write(self._dumps([event, file, name]).encode() + b"\n")

    def end(self, *, complete: bool) -> None:
        self.write("end" if complete else "stopped")
        self._file.close()
        Recorder._active = False
        os.environ.pop(_RUNNING, None)


class _AfterImport:
    """Finds no module of its own, but adds to a runner's once that is loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in ("_pytest.config", "unittest.suite"):
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        load = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            del spec.loader.exec_module
            load(module)
            if name == "unittest.suite":
                from .unittest_hook import watch_suites

                watch_suites(module.BaseTestSuite)
            else:
                # PYTEST_PLUGINS would also reach other environments, which lack the plugin.
                module.default_plugins = (*module.default_plugins, f"{__name__}.pytest_plugin")

        spec.loader.exec_module = exec_module
        return spec


def install(folder: str) -> None:
    if not Recorder.folder:  # a virtual environment's .pth files are read twice
        Recorder.folder = folder
        sys.meta_path.insert(0, _AfterImport())
