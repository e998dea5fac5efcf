"""Testbeds over files given in a test."""

import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.projects import find_projects, read_config
from cloud_agents.checkout.recipe import RepoFiles
from cloud_agents.checkout.testbed import open_testbed
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.sandbox.files import Folder
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from repos import write_files


class Opened:
    """A testbed with its first suite set up."""

    def __init__(self, testbed, clone, base, suites, steps):
        self.testbed, self.clone, self.base, self.steps = testbed, clone, base, steps
        self.suite = suites[0] if suites else None
        self._shell = None

    @property
    def setup_failure(self):
        return self.suite.problem if self.suite and not self.suite.base else None

    async def model(self):
        """The model's shell and files."""
        self._shell = self._shell or await self.testbed.open_shell(self.base)
        return self._shell

    async def shell(self, command):
        return await (await self.model()).run(command)

    async def run(self, changes=None, only=()):
        """The suite, on the base with these files written over it."""
        tree = await self.clone.with_files(self.base, _as_bytes(changes or {}))
        return await self.testbed.run(self.suite, tree, only)


@asynccontextmanager
async def opened(files, *, owner=None, propose=None, **overrides):
    """Without an `owner`, no other test's environment or results are found in the cache."""
    sandbox, steps = open_sandbox(Settings(**overrides)), []
    context = TaskContext("task", owner or str(uuid4()), progress=steps.append)
    with tempfile.TemporaryDirectory() as folder:
        clone = Clone.create(Path(folder, "git"))
        tree = await clone.with_files(await clone.git.text("mktree"), _as_bytes(files))
        dates = dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2020-01-01T00:00:00Z")
        base = await clone.git.text("commit-tree", "-m", "Start", tree, env=dates)
        async with open_testbed(
            sandbox, clone, base, "acme/api", context, propose=propose
        ) as testbed:
            yield Opened(testbed, clone, base, await testbed.likely_suites(""), steps)


async def run_base(files, **overrides):
    async with opened(files, **overrides) as testbed:
        assert testbed.setup_failure is None, testbed.setup_failure
        return testbed.suite.base


def detected(folder, files):
    """The projects that are found, with nothing run."""
    write_files(folder, files)
    return find_projects(RepoFiles(set(files), Folder(folder)), read_config(Folder(folder)))


def _as_bytes(files):
    return {
        path: data if isinstance(data, bytes) else data.encode() for path, data in files.items()
    }
