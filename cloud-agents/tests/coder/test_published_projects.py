"""Published releases with bugs that their next release fixed. The model's part is scripted."""

import subprocess
import sys

import pytest

from coder.shop import BRANCH, CLEAN, Shop, outcome, shell, write
from published import download_release
from repos import git
from servers import Revka, result_of, server_process
from standins.model import answer, call

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

OPEN = call("github_open_pr", title="Fix the reported case", body="With a regression test.")


def hosted(github, spec, folder):
    download_release(spec, folder)
    paths = (path for path in folder.rglob("*") if path.is_file())
    return Shop(github, {str(path.relative_to(folder)): path.read_bytes() for path in paths})


def edit(path, old, new):
    return call("edit_file", path=path, old=old, new=new)


async def test_inflection_goes_from_issue_to_merge_on_both_servers(github, model, tmp_path):
    shop = hosted(github, "pypi:inflection==0.3.1", tmp_path / "release")
    shop.issue.title, shop.issue.body = "titleize misses accents", "'ana índia' gives 'Ana índia'."
    test = "from inflection import titleize\n\n\ndef test_accent():\n"
    test += "    assert titleize('ana índia') == 'Ana Índia'\n"
    model.script(
        call("read_file", path="inflection.py", start_line=350, end_line=375),
        write("test_titleize.py", test),
        edit("inflection.py", "('?[a-z])", r"('?\w)"),
        OPEN,
        answer({"findings": [], "summary": "Capitalises any letter."}),
    )

    with server_process("coder") as coding, server_process("reviewer") as reviewing:
        coder, reviewer, repo = Revka(coding.url), Revka(reviewing.url), {"repo_name": "acme/shop"}
        fix = result_of(coder.run(repo | {"issue_number": 42}, timeout=400))
        assert (fix.get("test_status"), fix.get("proof"), fix.get("draft")) == CLEAN, fix
        pull = repo | {"pr_number": fix["pr_number"]}
        review = result_of(reviewer.run(pull))
        assert review.get("review_status") == "approved", review
        order = {"action": "merge", "issue_number": 42, "head_sha": review["head_sha"]}
        merge = result_of(coder.run(pull | order))

    assert (merge["merge_status"], shop.issue.state) == ("merged", "closed")
    assert len(model.requests) == 4 + 1 + 0
    git(tmp_path, "clone", "--quiet", str(shop.repo.path), "merged")
    assert (tmp_path / "merged/test_titleize.py").read_text() == test
    suite = [sys.executable, "-m", "pytest", "-q"]
    run = subprocess.run(suite, cwd=tmp_path / "merged", capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


async def test_humanize_is_installed_editable_yet_its_base_runs_without_the_fix(
    github, model, tmp_path
):
    shop = hosted(github, "pypi:humanize==4.12.0", tmp_path)
    test = "import humanize\n\n\ndef test_float():\n"
    test += "    assert humanize.naturalsize(300.0) == '300 Bytes'\n"
    model.script(
        write("tests/test_float_size.py", test),
        edit("src/humanize/filesize.py", 'else f"{bytes_} Bytes"', 'else f"{int(bytes_)} Bytes"'),
        shell("python3 -m pytest -q tests/test_float_size.py"),
        OPEN,
    )

    task = await shop.fix()

    assert outcome(task) == CLEAN, task.detail
    assert "1 passed" in model.requests[3].last
    assert task.detail["tests"][2]["passed"] == task.detail["tests"][0]["passed"] + 1 > 500
    assert shop.changed(BRANCH) == ["src/humanize/filesize.py", "tests/test_float_size.py"]


async def test_minimist_is_fixed_with_npm(github, model, tmp_path):
    shop = hosted(github, "npm:minimist@1.2.5", tmp_path)
    test = """\
var parse = require('../');
require('tape')('arguments cannot reach Function.prototype', function (t) {
    parse(['--_.concat.constructor.prototype.polluted', '1']);
    t.equal((function () {}).polluted, undefined);
    t.end();
});
"""
    guard = "var key = keys[i];\n"
    model.script(
        write("test/constructor.js", test),
        edit("index.js", guard, f"{guard}            if (typeof o[key] === 'function') return;\n"),
        OPEN,
    )

    task = await shop.fix()

    assert outcome(task) == CLEAN, task.detail
    assert task.detail["tests"][0]["command"].startswith("npx tap test/*.js")
    assert shop.changed(BRANCH) == ["index.js", "test/constructor.js"]
