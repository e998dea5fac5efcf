"""The model and the tests get what `git clone --recursive` gives, and commit as git would."""

import pytest

from coder.shop import (
    ADD_TEST,
    BRANCH,
    BUGGY,
    CLEAN,
    FILES,
    FIX_BUG,
    OPEN,
    QUICK_RUNNER,
    Shop,
    outcome,
    shell,
    write,
)
from repos import commit, git, make_repo
from standins.github import GitHubStandIn
from standins.model import together

pytestmark = pytest.mark.slow

PROJECT = FILES | QUICK_RUNNER
FIX = together(ADD_TEST, FIX_BUG, OPEN)
LFS = {".gitattributes": "*.csv filter=lfs diff=lfs merge=lfs -text\n"}


def expecting(path, content):
    """A test of the repository's own, that passes only if the file has these bytes."""
    source = f"def test_file():\n    assert open({path!r}, 'rb').read() == {content!r}\n"
    return {"tests/test_file.py": source}


def submodule(path, url, repo):
    return {
        ".gitmodules": f'[submodule "{path}"]\n\tpath = {path}\n\turl = {url}\n',
        path: ("160000", git(repo.path, "rev-parse", "HEAD")),
    }


def fix_locally(folder):
    issue = {"issue_number": 42, "issue_title": "Wrong total", "issue_body": "It adds."}
    return Shop.send(issue, local_repos=f"acme/shop={folder}")


def with_credentials(requests):
    return [request.path for request in requests if "Authorization" in request.headers]


async def test_line_endings_are_converted_on_the_way_out_and_in(github, model):
    files = {".gitattributes": "* text=auto\n*.bat text eol=crlf\n", "a.bat": "a\n"}
    files["never-normalized.bat"] = "b\r\n"
    shop = Shop(github, PROJECT | files | expecting("a.bat", b"a\r\n"))
    model.script(shell("od -An -c a.bat; printf 'c\\r\\n' >c.bat"), FIX)

    assert outcome(await shop.fix()) == CLEAN
    assert model.requests[1].last.split()[:3] == ["a", "\\r", "\\n"]
    assert shop.changed() == ["c.bat", "shop.py", "tests/test_total.py"]
    assert shop.repo.read(BRANCH, "c.bat") == "c\n"


async def test_the_model_has_the_history_and_the_tags(github, model):
    shop = Shop(github, PROJECT)
    shop.git("tag", "--annotate", "--message=Release", "v1.2", "main")
    shop.repo.commit("main", {"shop.py": f"{BUGGY}# Tax\n"}, "Mention tax")
    commands = "git log --format=%s; git blame --porcelain -L3 shop.py | grep ^summary"
    model.script(shell(f"{commands}; git describe --dirty"), FIX)

    assert outcome(await shop.fix()) == CLEAN
    head = shop.git("rev-parse", "--short", "main")
    seen = model.requests[1].last.splitlines()[:4]
    assert seen == ["Mention tax", "Start", "summary Mention tax", f"v1.2-1-g{head}"]


async def test_a_branch_named_fix_gives_the_pull_request_another_branch(github, model):
    shop = Shop(github, PROJECT)
    shop.git("branch", "fix", "main")
    model.script(FIX)

    first, resumed = await shop.fix(), await shop.send({"issue_number": 42, "resume": True})

    assert outcome(first) == outcome(resumed) == CLEAN
    assert first.result["branch"] == resumed.result["branch"] == "fix-issue-42"
    assert shop.changed("fix-issue-42") == ["shop.py", "tests/test_total.py"]


async def test_a_sha256_repository_is_fixed_with_its_checked_out_submodule(model, tmp_path):
    folder = tmp_path / "shop"
    for path, files in ((folder / "data", {"a": "1"}), (folder, expecting("data/a", b"1"))):
        path.mkdir(parents=True, exist_ok=True)
        git(path, "init", "--initial-branch=main", "--object-format=sha256")
        commit(path, files)
    url = "git@example.invalid:acme/data.git"
    commit(folder, PROJECT | {".gitmodules": f'[submodule "d"]\npath = data\nurl = {url}\n'})
    model.script(FIX)

    task = await fix_locally(folder)

    assert outcome(task) == CLEAN
    assert task.result["head_sha"] == git(folder, "rev-parse", BRANCH)
    assert len(task.result["head_sha"]) == 64


async def test_a_local_repositorys_submodule_must_be_checked_out(model, tmp_path):
    modules = '[submodule "d"]\npath = data\nurl = ../data\n'
    folder = make_repo(tmp_path / "shop", PROJECT | {".gitmodules": modules})
    head = git(make_repo(tmp_path / "data", {"a": "1"}), "rev-parse", "HEAD")
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{head},data")
    git(folder, "commit", "--message=Add data")
    model.script(together(OPEN))

    await fix_locally(folder)

    assert "it is not checked out: run `git submodule update" in model.requests[0].last


async def test_the_token_fetches_the_owners_submodules_and_goes_to_no_other_host(
    github, model, tmp_path
):
    with GitHubStandIn(tmp_path) as other:
        inner = other.add_repo("acme/inner", {"a": "1"})
        files = submodule("inner", f"{other.url}/acme/inner.git", inner)
        data = github.add_repo("acme/data", files, private=True)
        files = submodule("data", "../data.git", data) | expecting("data/inner/a", b"1")
        inner.commit("main", {"a": "2"})
        shop = Shop(github, PROJECT | files)
        model.script(
            shell("git submodule update --init &>/dev/null && cat data/inner/a; git status -s"), FIX
        )

        assert outcome(await shop.fix()) == CLEAN

    assert model.requests[1].last.splitlines()[0] == "1"
    assert shop.changed() == ["shop.py", "tests/test_total.py"]
    assert other.requests
    assert not with_credentials(other.requests)


@pytest.mark.parametrize(
    ("name", "settings"), [("rival/data", {}), ("acme/data", {"allowed_repos": "acme/shop"})]
)
async def test_a_submodule_that_the_token_is_not_for_is_reported_as_missing(
    github, model, name, settings
):
    data = github.add_repo(name, {"a": "1"}, private=True)
    shop = Shop(github, PROJECT | submodule("data", f"{github.url}/{name}.git", data))
    model.script(FIX)

    assert outcome(await shop.fix(**settings)) == CLEAN
    assert not [path for path in with_credentials(github.requests) if name in path]
    assert "The submodule data was not fetched: it does not exist, or" in model.requests[0].last
    assert "The submodule data was not fetched" in shop.pull.body


async def test_a_hosted_repository_cannot_name_a_folder_of_the_server(github, model):
    data = github.add_repo("acme/data", {"a": "1"})
    model.script(shell("ls data | wc -l"), FIX)

    await Shop(github, PROJECT | submodule("data", data.path, data)).fix()

    assert "its URL is not one for HTTPS or SSH" in model.requests[0].last
    assert model.requests[1].last.split()[0] == "0"


async def test_an_edit_inside_a_submodule_is_sent_back_until_it_is_undone(github, model):
    data = github.add_repo("acme/data", {"a": "1"})
    shop = Shop(github, PROJECT | submodule("data", "../data", data))
    undo = shell("git -C data checkout .")
    model.script(together(write("data/a", "2"), ADD_TEST, FIX_BUG, OPEN), undo, OPEN)

    assert outcome(await shop.fix()) == CLEAN
    assert "data is a submodule" in str(model.requests[1].last)


async def test_lfs_files_are_checked_out_and_committed_as_pointers(github, model):
    files = {name: github.lfs.add(name.encode()) for name in ("a.csv", "b.csv", "c.csv")}
    shop = Shop(github, PROJECT | LFS | files | expecting("a.csv", b"a.csv"), private=True)
    edits = "echo 1 >>b.csv; echo 2 >d.csv; rm c.csv; git checkout -q c.csv; git status -s"
    model.script(shell(edits), FIX)

    assert outcome(await shop.fix()) == CLEAN

    assert model.requests[1].last.splitlines()[:2] == [" M b.csv", "?? d.csv"]
    assert shop.changed() == ["b.csv", "d.csv", "shop.py", "tests/test_total.py"]
    assert {b"b.csv1\n", b"2\n"} < set(github.lfs.objects.values())
    assert shop.repo.read(BRANCH, "b.csv") == github.lfs.add(b"b.csv1\n")
    assert shop.repo.read(BRANCH, "d.csv") == github.lfs.add(b"2\n")
    assert not with_credentials(github.lfs.requests)


async def test_a_local_repository_gets_the_lfs_content_of_the_commit(model, tmp_path):
    folder = make_repo(tmp_path / "shop", PROJECT | LFS | expecting("a.csv", b"1"))
    git(folder, "config", "filter.lfs.process", "git-lfs filter-process")
    commit(folder, {"a.csv": "1"})
    model.script(together(write("b.csv", "2"), ADD_TEST, FIX_BUG, OPEN))

    assert outcome(await fix_locally(folder)) == CLEAN

    git(folder, "switch", BRANCH)
    assert git(folder, "show", "HEAD:b.csv").startswith("version https://git-lfs")
    assert (folder / "b.csv").read_text() == "2"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo 1 >>lost.csv", "lost.csv is only a Git LFS pointer"),
        ("echo {token} >new.csv", "one of this server's secrets in new.csv"),
        ("printf '[lfs]\\nurl = {url}' >.lfsconfig; echo 1 >new.csv", ".lfsconfig names a server"),
    ],
)
async def test_lfs_content_that_cannot_be_committed_is_refused(github, model, command, reason):
    shop = Shop(github, PROJECT | LFS | {"lost.csv": github.lfs.add(b"lost")})
    github.lfs.objects.clear()
    model.script(together(shell(command.format(token=github.token, url=github.lfs.url)), OPEN))

    task = await shop.fix(max_gate_tries=1)

    assert reason in task.error
    assert "The Git LFS content of lost.csv was not fetched" in model.requests[0].last
    assert not github.lfs.requests


async def test_a_task_cannot_alter_the_cached_clone(github, model, tmp_path):
    shop = Shop(github, PROJECT | LFS | {"a.csv": github.lfs.add(b"1")} | expecting("a.csv", b"1"))
    shared = "$(tail -1 .git/objects/info/alternates)"
    spoil = f"echo 2 >a.csv; git tag v9; cd {shared} && touch planted ../lfs/objects/planted"
    model.script(together(shell(spoil), shell("git checkout a.csv"), ADD_TEST, FIX_BUG, OPEN))
    settings = {"cache_dir": str(tmp_path), "sandbox": "required"}
    assert outcome(await shop.fix(**settings)) == CLEAN
    downloads = len(github.lfs.requests)
    model.script(shell("git tag; cat a.csv"), FIX)

    assert outcome(await shop.fix(**settings)) == CLEAN
    assert model.requests[-1].last.splitlines()[0] == "1"
    assert len(github.lfs.requests) == downloads
    assert not list(tmp_path.rglob("planted"))


async def test_a_package_gets_its_version_from_the_tag(github, model):
    files = {
        "pyproject.toml": "[build-system]\nrequires=['setuptools','setuptools-scm']\n"
        "[project]\nname='shop'\ndynamic=['version']\n"
        "[tool.setuptools]\npy-modules=['shop']\n[tool.setuptools_scm]\n",
        "tests/test_version.py": "from importlib.metadata import version\n\n\n"
        "def test_version():\n    assert version('shop') == '1.2'\n",
    }
    shop = Shop(github, FILES | files)
    shop.git("tag", "v1.2", "main")
    model.script(FIX)

    assert outcome(await shop.fix()) == CLEAN
