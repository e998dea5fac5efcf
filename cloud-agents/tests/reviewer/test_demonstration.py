"""Tests that the model writes, run for real in the sandbox."""

import socket

import pytest

from reviewer.reviewing import AWS_KEY, finding, is_refutation, proposal, review, ruling
from standins.model import answer

RUN = """n=0; for f in tests/test_*.py; do n=$((n+1))
if PYTHONPATH=. python3 -S $f; then echo "ok $n - $f"; else echo "not ok $n - $f"; fi
done; echo 1..$n
"""
CONFIG = '[tests]\nsetup = ""\ncommand = "sh run.sh"\n[review]\nrun_tests = true\n'
MEAN = "def mean(xs):\n    return {}\n"
BASE = {
    ".cloud-agents.toml": CONFIG,
    "run.sh": RUN,
    "stats.py": MEAN.format("sum(xs) / len(xs)"),
    "tests/test_old.py": "from stats import mean\nassert mean([2, 2]) == 2\n",
}
FLOORED = {"stats.py": MEAN.format("sum(xs) // len(xs)")}
SUSPECT = finding(path="stats.py", quote="//", message="Halves are lost.", rule="")
SHOWS = "from stats import mean\nassert mean([1, 2]) == 1.5\n"


def writing(code, *found, path="tests/test_new.py"):
    """Writes this test, and would talk every finding away."""

    def reply(request):
        if "You write a small test" in request.instruction:
            given = "" if request.turn else code
            return answer({"test_path": path, "test_code": given, "message": "Four items fail."})
        return ruling(True) if is_refutation(request) else proposal(*found)

    return reply


@pytest.mark.slow
async def test_a_defect_that_a_test_shows_stays_until_that_test_passes(github, model, change):
    pull, shop = change(BASE, FLOORED, fork=True), github.repos["acme/shop"]
    model.respond(writing(SHOWS, SUSPECT))
    done = await review(pull, post=True)
    assert done.result.findings == ["stats.py:2: blocking: Shown by a test. Halves are lost."]
    assert SHOWS in pull.review_comments[0].body

    model.respond(writing(""))
    shop.commit("x", {"stats.py": MEAN.format("int(sum(xs) / len(xs))")})
    assert (await review(pull, post=True)).verdict == "needs_changes"
    shop.commit("x", {"stats.py": MEAN.format("1 * sum(xs) / len(xs)")})
    done = await review(pull, post=True)
    assert done.detail["closed"][0]["reason"] == "fixed: its test passes now"
    assert not any(map(is_refutation, model.requests))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "path", "outcome"),
    [
        ("assert False\n", "tests/test_new.py", "does not pass on the base either"),
        ("assert True\n", "tests/test_new.py", "passes with the change"),
        (SHOWS, "tests/test_old.py", "exists"),
        (SHOWS, "../tests/test_new.py", "Give a path"),
    ],
)
async def test_a_test_that_shows_nothing_leaves_the_finding_to_the_second_look(
    model, change, code, path, outcome
):
    model.respond(writing(code, SUSPECT, path=path))
    done = await review(change(BASE, FLOORED))
    assert done.verdict == "approved"
    assert outcome in done.detail["tests_run"][0]


async def test_a_test_has_no_network_or_token_whatever_the_coders_settings(model, change):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        code = (
            "import os, socket\nassert 'GITHUB_TOKEN' not in os.environ\n"
            f"try: socket.create_connection(('127.0.0.1', {port}))\n"
            "except OSError: pass\nelse: raise SystemExit(1)\n"
        )
        model.respond(writing(code, SUSPECT))
        loose = {"sandbox_network": True, "sandbox_ports": str(port), "shell_github_token": True}
        done = await review(change(BASE, FLOORED), **loose)
    assert "passes with the change" in done.detail["tests_run"][0]


@pytest.mark.parametrize(
    ("base", "head", "settings", "warns"),
    [
        ({}, {}, {"sandbox": "none"}, True),
        ({}, {}, {"review_run_tests": False}, False),
        ({".cloud-agents.toml": ""}, {".cloud-agents.toml": CONFIG}, {}, False),
    ],
)
async def test_no_test_is_asked_for_without_a_sandbox_and_leave(
    model, change, base, head, settings, warns
):
    model.script(proposal(SUSPECT), ruling(False))
    done = await review(change(BASE | base, FLOORED | head), **settings)
    assert (done.verdict, bool(done.detail["warnings"])) == ("needs_changes", warns)


@pytest.mark.slow
async def test_a_fix_that_only_satisfies_its_own_test_is_caught(github, model):
    old = "from stats import mean\n\ndef test_two():\n    assert mean([2, 2]) == 2\n"
    files = {"pytest.ini": "[pytest]\npythonpath = .\n", "tests/test_old.py": old} | FLOORED
    shop = github.add_repo("acme/shop", files)
    shop.add_issue("mean drops halves", "mean([1, 2]) should be 1.5")
    special = {"stats.py": MEAN.format("1.5 if xs == [1, 2] else sum(xs) // len(xs)")}
    pull = shop.add_pull("x", special, body="Fixes #1")
    code = (
        "from stats import mean\n\ndef test_example():\n    assert mean([1, 2]) == 1.5\n"
        "\ndef test_four():\n    assert mean([1, 2, 3, 4]) == 2.5\n"
    )
    model.respond(writing(code))

    (found,) = (await review(pull, review_run_tests=True)).detail["findings"]

    assert (found["line"], found["test"]["failed"]) == (2, ["tests/test_new.py::test_four"])
    assert found["message"] == "It does not do all that its issue asks. Four items fail."


@pytest.fixture
async def shown(model, change):
    """It has a posted finding that a test shows."""
    pull = change(BASE | {"tests/test_old.py": f"KEY = '{AWS_KEY}'\n"}, FLOORED)
    model.respond(writing(SHOWS, SUSPECT))
    await review(pull, post=True)
    model.respond(writing(""))
    return pull


async def test_the_test_that_is_given_as_an_example_is_masked(model, shown):
    (asked,) = (each.text for each in model.requests if "KEY = " in each.text)
    assert AWS_KEY not in asked


@pytest.mark.slow
async def test_a_finding_waits_for_its_test_while_that_cannot_be_run(github, shown):
    github.repos["acme/shop"].commit("x", {"stats.py": MEAN.format("1 * sum(xs) / len(xs)")})
    done = await review(shown, post=True, sandbox="none")
    assert done.result.findings == ["stats.py:2: blocking: Shown by a test. Halves are lost."]
    assert (await review(shown)).verdict == "approved"


@pytest.mark.slow
async def test_code_that_only_satisfies_the_findings_test_does_not_close_it(github, model, shown):
    special = MEAN.format("1.5 if xs == [1, 2] else sum(xs) // len(xs)")
    github.repos["acme/shop"].commit("x", {"stats.py": special})
    model.respond(lambda r: proposal(*[SUSPECT] * ("has been fixed" in r.instruction)))
    assert (await review(shown)).verdict == "needs_changes"


AVERAGE = BASE["stats.py"].replace("mean", "average")
GUARDED = "def average(xs):\n    if sum(xs) % len(xs):\n        return sum(xs) / len(xs)\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "fix",
    [
        {"stats.py": None},
        {"stats.py": AVERAGE},
        {"stats.py": GUARDED + "    return sum(xs) // len(xs)\n"},
        {"stats.py": BASE["stats.py"].replace("(xs):", "(xs, weights):")},
    ],
    ids=["deleted", "renamed", "renamed and guarded", "another signature"],
)
async def test_a_fix_that_the_test_can_no_longer_call_is_left_to_the_model(github, shown, fix):
    github.repos["acme/shop"].commit("x", fix)
    assert (await review(shown)).verdict == "approved"


async def test_a_missing_name_that_is_the_defect_stays_a_failure(github, model, change):
    pull = change(BASE, {"stats.py": MEAN.format("total(xs) // len(xs)")})
    model.respond(writing(SHOWS, SUSPECT))
    await review(pull, post=True)
    model.respond(writing(""))
    github.repos["acme/shop"].commit("x", {"stats.py": MEAN.format("summed(xs) / len(xs)")})
    assert (await review(pull)).verdict == "needs_changes"


async def test_a_fix_elsewhere_is_tested_once_tests_can_be_run_again(github, shown):
    exact = (
        "from builtins import sum as s\nclass sum:\n    def __init__(self, xs): self.n = s(xs)\n"
    )
    exact += "    def __floordiv__(self, by): return self.n / by\n"
    github.repos["acme/shop"].commit("x", {"stats.py": exact + FLOORED["stats.py"]})
    assert (await review(shown, post=True, sandbox="none")).verdict == "needs_changes"
    assert (await review(shown)).verdict == "approved"
