"""Whatever a run did to its folders, the next one starts from the tree alone."""

import asyncio
import os
import random
import subprocess

import pytest

from cloud_agents.checkout.artifacts import Artifacts
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.environment import Environment
from cloud_agents.checkout.run_dirs import RunDirs
from cloud_agents.checkout.run_tree import RunTree

FILES = {"a/x": b"1\n", "a/deep/y": b"2\n", "b/x": b"3\n", "b/deep/y": b"4\n", "top": b"5\n"}
DAMAGE = [
    "cp -p a/x ../kept; echo 9 >a/x; touch -r ../kept a/x",
    "mv a c; mv b a; mv c b",
    "mv a/deep c; mv b/deep a/deep; mv c b/deep",
    "rm -r a; ln -s ../../outside a",
    "rm top; mkdir -p top/more",
    "rm -r b/deep; mkfifo b/deep",
    "chmod 0 a/deep",
    "chmod +x b/x",
    "chmod 500 .",
    "mkdir -p new/deep; touch new/deep/z ../home/z a/deep/z",
    "rm -rf ./*",
]


def content(folder):
    """With the modes, and without `.git`."""
    paths = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in paths
    }


async def run(script, folder):
    await asyncio.to_thread(subprocess.run, script, shell=True, cwd=folder, capture_output=True)


@pytest.fixture
async def start(tmp_path):
    clone = Clone.create(tmp_path / "git")
    tree = await clone.with_files(await clone.git.text("mktree"), FILES)
    base = await clone.commit(tree, [], "Start")
    runs = RunTree(RunDirs(tmp_path / "test"), clone, base)
    await runs.reset(base)
    return clone, base, runs


async def test_a_reset_gives_what_a_new_checkout_would(start, tmp_path):
    clone, base, runs = start
    trees = [
        base,
        await clone.with_files(base, {"a/x": b"6\n", "c/new": b""}),
        await clone.with_files(base, {"b/.gitattributes": b"* eol=crlf\n"}),
        await clone.with_files(await clone.with_entries(base, {"top": None}), {"top/x": b""}),
        await clone.with_entries(base, {"a/x": None, "a/deep/y": None}),
    ]
    for tree in trees:
        (tmp_path / tree).mkdir()
        await clone.export(tree, tmp_path / tree)
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/x").touch()
    seeded = random.Random(0)

    for script in DAMAGE:
        for tree in (seeded.choice(trees), base):
            await run(script, runs.dirs.tree)
            await runs.reset(tree)

            assert content(runs.dirs.tree) == content(tmp_path / tree), script
            assert not content(runs.dirs.home)
    assert (tmp_path / "outside/x").exists()


async def test_only_what_setup_made_is_saved_and_nothing_else_is_written_again(start, tmp_path):
    _, base, runs = start
    untouched = os.lstat(runs.dirs.tree / "b/x")
    await run("echo 7 >a/x; mkdir out; echo 8 >out/built", runs.dirs.tree)
    (tmp_path / "saved").mkdir()

    runs.save_artifacts(Environment(), tmp_path / "saved")
    await runs.reset(base, artifacts := Artifacts.load(tmp_path / "saved"))

    assert sorted(artifacts.files) == ["repo/a/x", "repo/out/built"]
    assert (runs.dirs.tree / "a/x").read_text() == "7\n"
    assert os.lstat(runs.dirs.tree / "b/x").st_ctime_ns == untouched.st_ctime_ns
