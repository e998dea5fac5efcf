"""One suite over both sandboxes. Every socket that it connects to is its own, on loopback."""

import asyncio
import fcntl
import os
import socket
import sys

import pytest

from cloud_agents.sandbox.command import Command
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.sandbox.files import FileRefused, Folder
from cloud_agents.settings import Settings

# Leaves the process group, and holds a lock for as long as it lives.
DAEMON = "setsid flock lock sh -c 'touch up; sleep 100' & until [ -e up ]; do sleep .01; done"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def run(kind, work):
    async def run(script, seconds=60, network=False, **settings):
        sandbox = open_sandbox(Settings(sandbox=kind, **settings))
        script = script.replace("PYTHON", str(sandbox.system.python))
        return await sandbox.run(
            Command(script=script, folder=work, writable=[work], seconds=seconds, network=network)
        )

    return run


def assert_child_ended(work):
    with (work / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


async def test_a_command_sees_and_writes_only_its_own_folder(run, work, monkeypatch):
    monkeypatch.setenv("OURS", "hidden-value")
    (work.parent / "other").write_text("hidden-value")
    result = await run(
        f"env; cat ../other /proc/{os.getpid()}/environ; echo x >../new; cat; echo y >mine"
    )
    assert "hidden-value" not in result.output
    assert "PATH=" in result.output
    assert result.output.count("PATH=") == 1
    assert not (work.parent / "new").exists()
    assert (work / "mine").read_text() == "y\n"


@pytest.mark.parametrize(
    ("script", "options", "limit"),
    [
        ("sleep 100", {"seconds": 0.3}, "time"),
        (
            "PYTHON -c 'import time; x = b\"x\" * 90_000_000; time.sleep(50)'",
            {"command_memory_mb": 50},
            "memory",
        ),
        ("head -c 3000000 /dev/zero >big", {"workspace_max_mb": 1}, "disk limit"),
        pytest.param(
            "for n in {1..1100}; do sleep 50 & done; wait",
            {},
            "limit of 1024 processes",
            marks=pytest.mark.slow,
        ),
    ],
)
async def test_a_limit_ends_the_command_and_is_named(run, script, options, limit):
    result = await run(script, **options)
    assert result.exit_code is None
    assert result.limit.startswith(limit)


async def test_long_output_keeps_its_head_and_tail(run):
    output = (await run("echo first; yes | head -c 20000000; echo last")).output
    assert output.startswith("first\n")
    assert output.endswith("last\n")
    assert len(output) < 17_000


async def test_a_child_left_behind_ends_with_the_command(run, work):
    assert (await run(DAEMON)).exit_code == 0
    assert_child_ended(work)


async def test_a_cancel_ends_every_child(run, work):
    task = asyncio.create_task(run(f"{DAEMON}; sleep 100"))
    while not (work / "up").exists():
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert_child_ended(work)


async def test_a_killed_server_leaves_no_child_and_no_task_folder(kind, tmp_path):
    program = f"""
import asyncio
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.settings import Settings
from cloud_agents.sandbox.command import Command
from cloud_agents.sandbox.folders import temporary_folder
async def main():
    settings = Settings(sandbox={kind!r}, workspace_dir={str(tmp_path)!r})
    async with temporary_folder(settings.workspace_root) as work:
        command = Command(script={DAEMON + "; wait"!r}, folder=work, writable=[work], seconds=100)
        await open_sandbox(settings).run(command)
asyncio.run(main())
"""
    server = await asyncio.create_subprocess_exec(sys.executable, "-c", program)
    while not (started := list(tmp_path.glob("*/up"))):
        assert server.returncode is None
        await asyncio.sleep(0.01)
    server.kill()
    await server.wait()
    with started[0].with_name("lock").open() as lock:
        await asyncio.wait_for(asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX), 20)
    open_sandbox(Settings(sandbox=kind, workspace_dir=tmp_path))
    assert not started[0].parent.exists()


async def test_only_a_networked_command_connects_and_only_to_open_ports(run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

        async def connects(**options):
            return (await run(f": </dev/tcp/127.0.0.1/{port}", **options)).exit_code == 0

        assert await connects(network=True, sandbox_ports=str(port))
        assert not await connects(sandbox_ports=str(port))
        assert not await connects(network=True)
        assert not await connects(network=True, sandbox_ports=str(port), port=port)
        monkeypatch.setenv("GCE_METADATA_HOST", f"127.0.0.1:{port}")
        assert not await connects(network=True, sandbox_ports=str(port))


async def test_udp_and_outside_unix_sockets_are_blocked(run, work):
    with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket(socket.AF_UNIX) as unix:
        udp.bind(("127.0.0.1", 0))
        unix.bind(path := str(work.parent / "s"))
        unix.listen()
        await run(f"echo x >/dev/udp/127.0.0.1/{udp.getsockname()[1]}")
        result = await run(f"PYTHON -c 'import socket; socket.socket(1).connect(\"{path}\")'")
        assert "Error: [Errno" in result.output
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)


@pytest.mark.parametrize("path", ["../other", "{root}/other", "link", "up/other", "fifo", "a\0b"])
def test_files_outside_the_folder_and_special_files_are_refused(work, path):
    (work.parent / "other").write_text("kept")
    (work / "link").symlink_to("../other")
    (work / "up").symlink_to("..")
    os.mkfifo(work / "fifo")
    path = path.format(root=work.parent)
    with pytest.raises(FileRefused):
        Folder(work).read(path)
    with pytest.raises(FileRefused):
        Folder(work).write(path, b"x")
    assert (work.parent / "other").read_text() == "kept"
