import os
import pty
import subprocess
import tomllib

import pytest

from cli.command import cloud_agents
from repos import commit, make_repo
from servers import COMMAND
from standins.model import answer

CONFIG = ".cloud-agents.toml"
TAP = r"printf '1..2\nok 1 a\nnot ok 2 b\n'"
MAKE = {"Makefile": f"test:\n\t@{TAP}\n"}
UNKNOWN = {"checks/shop_test.tcl": "", "checks/run": TAP}


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.slow
def test_it_shows_the_command_and_counts_and_asks_before_writing(tmp_path):
    repo = make_repo(tmp_path / "shop", MAKE)
    shown = cloud_agents("init", repo)
    assert shown.code == 0
    assert "Command     make test" in shown.out
    assert "1 passed, 1 failed" in shown.out
    assert not (repo / CONFIG).exists()

    terminal, stdin = pty.openpty()
    os.write(terminal, b"y\n")
    asked = subprocess.run([COMMAND, "init"], cwd=repo, stdin=stdin, capture_output=True, text=True)
    os.close(terminal)
    os.close(stdin)
    assert "(cached)" in asked.stderr
    assert (repo / CONFIG).read_text() == '[tests]\ncommand = "make test"\n'


@pytest.mark.slow
def test_what_the_model_proposed_is_added_to_the_file_and_then_needs_no_model(tmp_path, model):
    review = '\ufeff[review]\r\nskip = ["vendor/"] # ours\r\n'
    repo = make_repo(tmp_path / "shop", UNKNOWN | {CONFIG: review})
    model.script(answer({"setup": 'cp checks/run "a b"', "command": "sh 'a b'"}))

    first = cloud_agents("init", repo, "--write", "--json").json

    assert (first["written"], first["projects"][0]["source"]) == (True, "the model")
    text = (repo / CONFIG).read_bytes().decode()
    assert text.startswith(review)
    assert tomllib.loads(text[1:])["tests"] == {
        "setup": 'cp checks/run "a b"',
        "command": "sh 'a b'",
    }
    commit(repo, {})
    again = cloud_agents("init", repo, "--write", "--json").json
    assert (again["written"], again["projects"][0]["passed"]) == (False, 1)
    assert len(model.requests) == 1


def test_tests_that_cannot_start_get_lines_to_complete_and_no_file(tmp_path):
    repo = make_repo(tmp_path / "shop", UNKNOWN)
    shown = cloud_agents("init", repo, "--write")
    assert shown.code == 1
    assert "No known command runs these tests: checks/shop_test.tcl" in shown.out
    assert 'command = "<what runs the tests>"' in shown.out
    assert not (repo / CONFIG).exists()


@pytest.mark.slow
def test_an_edit_to_the_file_is_tried_before_it_is_committed(tmp_path):
    repo = make_repo(tmp_path / "shop", UNKNOWN | {CONFIG: "[tests]\ncommand = 'no-such-runner'"})
    (repo / CONFIG).write_text("[tests]\ncommand = 'sh checks/run'")
    shown = cloud_agents("init", repo)
    assert shown.code == 0
    assert "1 passed, 1 failed" in shown.out
    assert "A fix needs it committed" in shown.err
