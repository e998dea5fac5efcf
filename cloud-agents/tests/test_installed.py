"""The product as a user installs it, away from this checkout."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from programs import needs
from repos import commit, git, make_repo
from server.console.pages import Visitor
from servers import until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PINS = ("--constraint", ROOT / "constraints.txt", "--compile-bytecode")


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*args, cwd):
    return run(sys.executable, "-m", "uv", *args, cwd=cwd)


def install(folder, *requirements):
    uv("venv", "--python", sys.executable, "venv", cwd=folder)
    uv("pip", "install", "--python", "venv", *PINS, *requirements, cwd=folder)
    return folder / "venv" / "bin"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the files as they are now, committed or not."""
    copy = make_repo(tmp_path_factory.mktemp("source"), {})
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    commit(copy, {})
    return copy


@contextmanager
def open_demo(*command, cwd):
    """What the demo has printed by the time that it waits with its console open."""
    output = cwd / "output.txt"
    with output.open("w") as file:
        demo = subprocess.Popen([*command, "--open"], cwd=cwd, stdout=file, stderr=file)
    try:
        until(lambda: "Ctrl-C" in output.read_text() or demo.poll() is not None, timeout=600)
        assert demo.poll() is None, output.read_text()
        yield output.read_text()
    finally:
        demo.send_signal(signal.SIGINT)
        demo.wait(60)


@needs("gitea")
@pytest.mark.parametrize("origin", ["wheel", "git URL"])
def test_the_agents_the_autopilot_and_their_consoles_run_with_no_checkout(source, tmp_path, origin):
    if origin == "wheel":
        uv("build", "--out-dir", tmp_path, cwd=source)
        [location] = [wheel.as_uri() for wheel in tmp_path.glob("*.whl")]
    else:
        location = f"git+{source.as_uri()}"
    command = install(tmp_path, f"cloud-agents @ {location}") / "cloud-agents"
    with open_demo(command, "demo", cwd=tmp_path) as shown:
        assert "Rule 1: Money" in shown
        assert "\nMerged\n" in shown
        url, token = re.search(r"Coder's console: (.*)/console/sign-in#token=(.*)", shown).groups()
        with Visitor(url) as visitor:
            assert "Issues merged 1 of 1" in visitor.sign_in(token).text

    uv(
        "pip",
        "install",
        "--python",
        "venv",
        *PINS,
        f"cloud-agents[durable] @ {location}",
        cwd=tmp_path,
    )
    with (
        open_demo(command, "demo", "--live", cwd=tmp_path) as shown,
        Visitor(re.search(r"The console: (.*)/console", shown)[1]) as visitor,
    ):
        page = visitor.open("/console/items/demo/shop/1")
        assert page.rows == ["Fix", "Review", "Revise", "Review", "Merge"]
        assert "replayed from a script" in page.text
        assert ".sidebar" in visitor.get("/console/static/console.css").text


@pytest.mark.long
def test_without_adk_the_wire_tests_pass_and_the_rest_still_load(source, tmp_path):
    pytest_ = install(tmp_path, f"{source}[dev]") / "pytest"
    uv("pip", "uninstall", "--python", "venv", "google-adk", cwd=tmp_path)
    tests = source / "cloud-agents"
    wire = run(pytest_, "-q", "tests/test_a2a_compat.py", cwd=tests).splitlines()[-1]
    assert "passed" in wire
    assert "skipped" not in wire
    assert "skipped" in run(pytest_, "-q", "tests/llm", "tests/cli/test_work.py", cwd=tests)
    run(pytest_, "-q", "--collect-only", "tests/", cwd=tests)
