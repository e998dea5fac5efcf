"""Records the results of any runner that calls a unittest suite, such as Django's."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from . import Recorder

_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addSubTest": "",
}


def watch_suites(suite_class: Any) -> None:
    run = suite_class.__call__

    def call(suite: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        recorder = Recorder.start()
        if not recorder:
            return run(suite, result, *args, **kwargs)
        originals = {name: getattr(result, name) for name in _OUTCOMES if hasattr(result, name)}
        for name, method in originals.items():
            setattr(result, name, _recording(recorder, method, _OUTCOMES[name]))
        result.failfast = complete = False
        try:
            returned = run(suite, result, *args, **kwargs)
            complete = not getattr(result, "shouldStop", False)
            return returned
        finally:
            for name, method in originals.items():
                setattr(result, name, method)
            recorder.end(complete=complete)

    suite_class.__call__ = call


def _recording(recorder: Recorder, method: Any, outcome: str) -> Any:
    folder = os.getcwd()  # noqa: PTH109

    def add(test: Any, *args: Any, **kwargs: Any) -> Any:
        if type(test).__name__ == "_FailedTest":
            recorder.write("not loaded", _module_file(test._testMethodName), str(test._exception))
        else:
            file, name = _locate(test.test_case if type(test).__name__ == "_SubTest" else test)
            file = file and os.path.join(folder, file)  # noqa: PTH118
            recorder.write(outcome or ("failed" if args[1] else "passed"), file, name)
        return method(test, *args, **kwargs)

    return add


def _locate(test: Any) -> tuple[str, str]:
    name, module = test.id(), type(test).__module__
    if hasattr(test, "_dt_test"):
        return test._dt_test.filename or "", name
    if type(test).__name__ == "ModuleSkipped":
        return _module_file(test._testMethodName), ""
    fixture = re.fullmatch(r"(\w+) \((.+)\)", name)  # such as `setUpClass (tests.Shop)`
    if fixture:
        name = f"{fixture[2]}.{fixture[1]}"
        module = fixture[2] if fixture[2] in sys.modules else fixture[2].rpartition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None)
    if not (file and name.startswith(f"{module}.")):
        return "", name
    return file, name[len(module) + 1 :].replace(".", "::", 1)


def _module_file(module: str) -> str:
    """The loader names a module that it was asked for by its last part alone."""
    from pathlib import Path

    packages = [getattr(loaded, "__dict__", {}) for loaded in list(sys.modules.values())]
    folders = [*sys.path, *(path for p in reversed(packages) for path in p.get("__path__") or ())]
    stem = module.replace(".", "/")
    paths = (Path(folder, stem + end) for folder in folders for end in (".py", "/__init__.py"))
    return next((str(path.absolute()) for path in paths if path.is_file()), module)
