"""Our paths and line numbers, against real git on generated changes."""

import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_agents.agents.reviewer.change import load_change
from cloud_agents.agents.reviewer.diff import FileDiff, hunks_between, lines_of, paginate
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.records import ChangedFile
from cloud_agents.settings import Settings
from repos import commit, git, make_repo

AWKWARD = ["", "a", "b", "-- a", "++ b", "@@ -1 +1 @@", "\\ x", "c\r", "d\re", "f\x0cg\u2028", "é"]
LINES = st.lists(st.sampled_from(AWKWARD) | st.integers(0, 40).map(str), max_size=40)
CONTENT = st.builds(lambda lines, end: "\n".join(lines) + end, LINES, st.sampled_from(["", "\n"]))
PATHS = st.sampled_from(["a.py", "b c.txt", "docs/한글.md", 'q"uote', "t\tab", "b/b", "-dash"])
FILES = st.dictionaries(PATHS, CONTENT, max_size=4)


def added_by_git(folder, change):
    paths = filter(None, [change.previous_path, change.path])
    diff = git(folder, "diff", "-M", "main", "x", "--", *paths)
    added, number = [], None
    for row in diff.split("\n"):
        if header := re.match(r"@@ -\S+ \+(\d+)", row):
            number = int(header[1])
        elif number is not None and row[:1] in ("+", " "):
            added += [number] * (row[0] == "+")
            number += 1
    return added


@pytest.mark.slow
@settings(max_examples=20)
@given(FILES, FILES)
async def test_paths_and_lines_are_those_of_git(before, after):
    with tempfile.TemporaryDirectory() as name:
        folder = make_repo(Path(name), before)
        git(folder, "checkout", "-q", "-b", "x")
        commit(folder, dict.fromkeys(before) | after | {"always": "changed\n"})
        repo = LocalRepository("local/x", folder)
        change = await load_change(repo, await repo.pull_request_for("x", "main"), Settings())
        names = git(folder, "diff", "-M", "--name-only", "-z", "main", "x").split("\0")[:-1]
        assert list(change.files) == names
        for path, file in change.files.items():
            assert not file.unread
            assert [line.number for line in file.lines("+")] == added_by_git(folder, file.change)
            head = lines_of((folder / path).read_bytes()) if (folder / path).exists() else []
            for line in file.lines("+ "):
                assert head[line.number - 1].removesuffix("\r") == line.text


async def test_a_submodule_is_read_as_its_commit(tmp_path):
    folder = make_repo(tmp_path, {"a": "a\n"})
    git(folder, "checkout", "-q", "-b", "x")
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    git(folder, "commit", "-qm", "Add a submodule")
    repo = LocalRepository("local/x", folder)
    change = await load_change(repo, await repo.pull_request_for("x", "main"), Settings())
    assert list(change.files["lib"].lines()) == [("+", 1, f"Subproject commit {'1' * 40}")]


async def test_names_that_differ_only_outside_utf8_are_two_files(github):
    shop = github.add_repo("local/x", {"a": "a\n"})
    blob = shop.git.run("hash-object", "-w", "--stdin", stdin=b"b\n").strip()
    rows = b"".join(b"100644 blob %s\t%s\n" % (blob, name) for name in (b"\xe8", b"\xe9"))
    tree = shop.git.run("mktree", stdin=rows).decode().strip()
    head = git(shop.path, "commit-tree", tree, "-p", "main", "-m", "Add files")
    repo = LocalRepository("local/x", shop.path)
    pull = await repo.pull_request_for(head, "main")
    assert list((await load_change(repo, pull, Settings())).files) == ["a", r"\xe8", r"\xe9"]


@given(LINES, LINES)
def test_rebuilt_hunks_turn_the_old_file_into_the_new(old, new):
    old, new = ([line.removesuffix("\r") for line in lines] for lines in (old, new))
    rest, built = iter(old), []
    for line in (line for hunk in hunks_between(old, new) for line in hunk):
        while len(built) < line.number - 1:
            built.append(next(rest))
        if line.sign != "+":
            assert next(rest) == line.text
        if line.sign != "-":
            built.append(line.text)
    assert [*built, *rest] == new


@given(st.lists(st.lists(st.integers(0, 3000), max_size=6), max_size=5))
def test_pages_keep_to_their_size_and_lose_nothing(lengths):
    files = [
        FileDiff(
            ChangedFile(path=f"f{n}", status="added", patch=None, changed_lines=0),
            shown=hunks_between([], ["x" * length for length in file]),
        )
        for n, file in enumerate(lengths)
    ]
    pages = paginate(files, 2000, str)
    assert all(len(page.text) <= 2000 for page in pages)
    assert sum(page.text.count("x") for page in pages) == sum(map(sum, lengths))
    assert {path for page in pages for path in page.paths} == {file.path for file in files}
