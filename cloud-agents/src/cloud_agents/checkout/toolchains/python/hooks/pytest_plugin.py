"""Records pytest's results, and keeps it going after a failure. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from typing import Any

from . import Recorder

_NAME = "cloud-agents-results"


def pytest_load_initial_conftests(early_config: Any) -> None:
    recorder = Recorder.start()
    if recorder:
        results = _Results(recorder, early_config)
        early_config.pluginmanager.register(results, _NAME)
        early_config.add_cleanup(lambda: recorder.end(complete=results.complete))


def pytest_configure(config: Any) -> None:
    if config.pluginmanager.has_plugin(_NAME) or hasattr(config, "workerinput"):
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True


class _Results:
    def __init__(self, recorder: Recorder, config: Any) -> None:
        self.complete = True
        self._recorder, self._config = recorder, config
        self._files: dict[str, str] = {}
        self._started = 0

    def pytest_collectstart(self, collector: Any) -> None:
        self._note_file(collector)

    def pytest_itemcollected(self, item: Any) -> None:
        self._note_file(item)

    def pytest_collectreport(self, report: Any) -> None:
        file, name = self._locate(report)
        if report.failed:
            self._recorder.write("not loaded", file, str(report.longrepr))
        elif report.skipped:
            self._recorder.write("skipped", file, name)

    def pytest_runtest_logstart(self) -> None:
        self._started += 1

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed or report.skipped or (report.passed and report.when == "call"):
            self._recorder.write(report.outcome, *self._locate(report))

    def pytest_keyboard_interrupt(self) -> None:
        """`pytest.exit` ends here too."""
        self.complete = False

    def pytest_internalerror(self) -> None:
        self.complete = False

    def pytest_sessionfinish(self, session: Any) -> None:
        if self._started < session.testscollected and not self._config.option.collectonly:
            self.complete = False

    def _note_file(self, node: Any) -> None:
        self._files[node.nodeid] = str(getattr(node, "path", None) or node.fspath)

    def _locate(self, report: Any) -> tuple[str, str]:
        """A node's id is relative to the rootdir, which depends on the files that are run."""
        path, _, name = report.nodeid.partition("::")
        root = getattr(self._config, "rootpath", None) or self._config.rootdir
        # With xdist, only the workers collect.
        return self._files.get(report.nodeid) or f"{root}/{path}", name
