import asyncio
import sys

import pytest

from cloud_agents.checkout.cache import Cache
from cloud_agents.errors import AgentError

ENTRY_BYTES = 100_000


async def fill(folder):
    (folder / "data").write_bytes(b"x" * ENTRY_BYTES)


async def use(cache, name):
    async with cache.entry(name, fill) as folder:
        return folder


async def test_the_least_recently_used_entry_leaves_a_full_cache(tmp_path):
    cache = Cache(tmp_path, int(2.5 * ENTRY_BYTES))
    first, second, _, third = [await use(cache, name) for name in "abac"]
    assert [folder.exists() for folder in (first, second, third)] == [True, False, True]


async def test_an_entry_in_use_stays_however_full_the_cache_is(tmp_path):
    cache = Cache(tmp_path, 1)
    async with cache.entry("a", fill) as held:
        await use(cache, "b")
        assert (held / "data").exists()
    await use(cache, "c")
    assert not held.exists()


async def test_a_cancelled_fill_leaves_nothing_for_the_next(tmp_path):
    cache, begun = Cache(tmp_path, 1 << 30), asyncio.Event()

    async def never_ends(folder):
        (folder / "half").touch()
        begun.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(cache.entry("a", never_ends).__aenter__())
    await begun.wait()
    task.cancel()
    assert [path.name for path in (await use(cache, "a")).iterdir()] == ["data"]


async def test_a_cache_that_cannot_be_written_names_its_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(AgentError, match="set CACHE_DIR"):
        await use(Cache(tmp_path / "file", 1), "a")


@pytest.mark.parametrize(("max_bytes", "evicts"), [(1 << 30, False), (1, True)])
async def test_processes_share_entries_and_never_see_half_of_one(tmp_path, max_bytes, evicts):
    program = f"""
import asyncio, pathlib
from cloud_agents.checkout.cache import Cache
async def fill(folder):
    print("filled")
    for name in "12":
        (folder / name).touch()
        await asyncio.sleep(0.005)
async def main():
    for key in "abc" * 5:
        async with Cache(pathlib.Path({str(tmp_path)!r}), {max_bytes}).entry(key, fill) as folder:
            await asyncio.sleep(0.005)
            assert sorted(path.name for path in folder.iterdir()) == ["1", "2"]
asyncio.run(main())
"""
    pipe = asyncio.subprocess.PIPE
    processes = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", program, stdout=pipe)
        for _ in range(3)
    ]
    outputs = await asyncio.gather(*(process.communicate() for process in processes))
    assert [process.returncode for process in processes] == [0, 0, 0]
    fills = sum(output.count(b"filled") for output, _ in outputs)
    assert fills > 3 if evicts else fills == 3
