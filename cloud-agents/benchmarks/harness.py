"""Real servers, with stand-ins for GitHub and the model, and the tasks that are measured.

Every task's result is checked, so that one which fails cannot look fast.
"""

import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from cloud_agents.settings import Settings
from coder.shop import ADD_TEST, FILES, FIX_BUG, NEW_TEST, OPEN, READ
from reviewer.reviewing import proposal
from servers import Revka, result_of, server_process
from standins.github import GitHubStandIn
from standins.metadata import MetadataStandIn
from standins.model import ModelStandIn

REPO = "acme/shop"
FIX = (READ, ADD_TEST, FIX_BUG, OPEN)
PROVEN = {"test_status": "passed", "proof": "fails_before_passes_after", "draft": False}
FIXED_FILES = {"shop.py": FILES["shop.py"].replace("+", "*"), "tests/test_total.py": NEW_TEST}


@contextmanager
def clean_environment():
    """Child processes get none of the developer's settings, and a cache of their own."""
    with TemporaryDirectory() as folder, MetadataStandIn() as metadata:
        env = {
            name: value
            for name, value in os.environ.items()
            if name.lower() not in Settings.model_fields
            and not name.startswith(("GOOGLE_", "OTEL_"))
        }
        env |= metadata.env | {"XDG_CONFIG_HOME": folder, "XDG_CACHE_HOME": folder}
        with patch.dict(os.environ, env, clear=True):
            yield


@contextmanager
def open_harness(agent_id, files=FILES, **env):
    with (
        TemporaryDirectory() as folder,
        GitHubStandIn(folder) as github,
        ModelStandIn() as model,
        server_process(agent_id, github.env | model.env | env) as server,
    ):
        model.respond(lambda request: FIX[request.turn] if agent_id == "coder" else proposal())
        try:
            yield Harness(server, github, model, files)
        except Exception as error:
            error.add_note(f"The server's log ends:\n{server.log()[-3000:]}")
            raise


def baseline_process(*args):
    command = [sys.executable, Path(__file__).with_name("baselines.py"), *args]
    return server_process("baseline", command=command)


class Harness:
    def __init__(self, server, github, model, files):
        self.server, self.github, self.model = server, github, model
        self.revka = Revka(server.url)
        self.repo = github.add_repo(REPO, files)
        self._serial = itertools.count()

    def new_issue(self):
        return self.repo.add_issue("Wrong total", "total(5, 3) should be 15.").number

    def new_pull(self, files=FIXED_FILES):
        """Each has a commit of its own."""
        serial = next(self._serial)
        return self.repo.add_pull(f"topic-{serial}", files, f"Fix the total ({serial})").number

    def fix(self, issue):
        return self._run({"issue_number": issue}, PROVEN)

    def long_fix(self, issue):
        """Polled, since it may outlast a request."""
        task = self.revka.run({"repo_name": REPO, "issue_number": issue}, timeout=600)
        return _checked(task, PROVEN)

    def review(self, pull, verdict="approved", **fields):
        return self._run({"pr_number": pull, **fields}, {"review_status": verdict})

    def merge(self, pull, issue):
        payload = {"action": "merge", "pr_number": pull, "issue_number": issue}
        return self._run(payload, {"merge_status": "merged", "issue_closed": True})

    def _run(self, payload, expected):
        # One blocking call: polls would add their own load, and their interval to the time.
        task = self.revka.send({"repo_name": REPO, **payload}, configuration={"blocking": True})
        return _checked(task, expected)


def _checked(task, expected):
    result = result_of(task)
    assert expected.items() <= result.items(), f"expected {expected}, got {result}"
    return task


def run_concurrently(width, work, items):
    with ThreadPoolExecutor(width) as callers:
        return list(callers.map(work, items))
