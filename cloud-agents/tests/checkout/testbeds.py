"""Testbeds over files given in a test."""

from cloud_agents.checkout.testbed import open_testbed
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from repos import write_files


def export(files):
    async def write(into):
        write_files(into, files)

    return write


def opened(files, **overrides):
    settings = Settings(**overrides)
    return open_testbed(
        open_sandbox(settings), settings, "acme/api", export(files), TaskContext("task", "owner")
    )


async def run_base(files, **overrides):
    async with opened(files, **overrides) as testbed:
        assert testbed.setup_failure is None, testbed.setup_failure
        return await testbed.run(export(files))
