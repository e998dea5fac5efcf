"""The action's steps, run as a runner runs them."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

from cloud_agents.demo.servers import make_shop
from deploy.checkout import ROOT, environment, run
from deploy.jobs import Fix, Review
from programs import needs
from repos import git

FOLDER = "cloud-agents/deploy/action"
ACTION = yaml.safe_load((ROOT / FOLDER / "action.yml").read_text())
EXAMPLE = ROOT / "examples/fix-labelled-issues.yml"


def filled(text, context):
    def value(found):
        return str(next(filter(None, map(context.get, found[1].split(" || "))), ""))

    return re.sub(r"\$\{\{ (.+?) \}\}", value, text)


@pytest.fixture
def action(checkout, github, tmp_path):
    """On a self-hosted runner, which skips the step that needs sudo, with the install done."""
    programs = checkout.root / ".venv/bin"
    programs.mkdir(parents=True)
    (programs / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (programs / "python").chmod(0o755)
    for made in (programs / "uv", programs.parent / ".run"):
        made.touch()

    def use(event, **inputs):
        context = {"github.repository": "acme/shop", "github.token": github.token} | event
        for name, declared in ACTION["inputs"].items():
            context[f"inputs.{name}"] = inputs.get(name) or filled(declared["default"], context)
        (output := tmp_path / "output").write_text("")
        runner = {"GITHUB_ACTION_PATH": checkout.root / FOLDER, "RUNNER_TEMP": tmp_path}
        for step in (step for step in ACTION["runs"]["steps"] if "if" not in step):
            env = {name: filled(text, context) for name, text in step.get("env", {}).items()}
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", step["run"]],
                env=environment(**runner, **env, GITHUB_OUTPUT=output),
                cwd=tmp_path,
                capture_output=True,
                text=True,
            )
            assert done.stderr == ""
        written = dict(line.split("=", 1) for line in output.read_text().splitlines())
        context = {f"steps.agent.outputs.{name}": value for name, value in written.items()}
        outputs = {name: filled(it["value"], context) for name, it in ACTION["outputs"].items()}
        assert outputs["exit-code"] == str(done.returncode)
        return outputs, done.stdout

    return use


def test_no_input_is_pasted_into_a_script():
    assert not any("${{" in step["run"] for step in ACTION["runs"]["steps"])


@needs("actionlint")
def test_the_action_and_its_example_pass_actionlint(tmp_path):
    """It reads an action's steps only in a workflow, and its inputs only by a local path."""
    git(tmp_path, "init", "--quiet")
    shutil.copytree(ROOT / FOLDER, tmp_path / "action")
    (workflows := tmp_path / ".github/workflows").mkdir(parents=True)
    (workflows / "example.yml").write_text(
        EXAMPLE.read_text().replace(f"OWNER/REPO/{FOLDER}@COMMIT", "./action")
    )
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (workflows / "steps.yml").write_text(yaml.safe_dump(workflow))

    assert run(["actionlint"], cwd=tmp_path) == ""


@pytest.mark.slow
def test_it_fixes_the_issue_of_the_event(action, github, model, tmp_path):
    job, advice = Fix(github, model), "--merge $(touch pasted) `touch pasted`\n::error::Advice"

    outputs, log = action({"github.event.issue.number": 42}, command="fix", strategy=advice)

    assert outputs["exit-code"] == "0", log
    job.check(json.loads(Path(outputs["result-file"]).read_text()))
    pull = job.shop.pull
    assert (outputs["pr-number"], outputs["head-sha"]) == (str(pull.number), pull.head_sha)
    assert not (tmp_path / "pasted").exists()
    assert re.fullmatch(r"(?s)::stop-commands::(\w+)\n.*\n::\1::\n", log)


@pytest.mark.slow
def test_run_names_the_revised_commit_that_it_merged(action, github, monkeypatch, tmp_path):
    asyncio.run(make_shop(shop := tmp_path / "shop"))
    names = git(shop, "ls-files").splitlines()
    repo = github.add_repo("acme/shop", {name: (shop / name).read_text() for name in names})
    issue = repo.add_issue("Discounts are a cent too low", "Round them.")
    monkeypatch.setenv("MODEL_SCRIPT", str(files("cloud_agents.demo") / "script.json"))

    outputs, log = action({"github.event.issue.number": issue.number}, command="run", merge="true")

    assert outputs["exit-code"] == "0", log
    result = json.loads(Path(outputs["result-file"]).read_text())
    assert (result["ending"], result["revisions"], issue.state) == ("merged", 1, "closed")
    assert outputs["head-sha"] == result["review"]["head_sha"]
    assert outputs["pr-number"] == str(result["pull"]["pr_number"])


@pytest.mark.slow
def test_it_posts_a_review_and_fails_as_the_verdict(action, github, model):
    job = Review(github, model)

    outputs, log = action({"github.event.pull_request.number": job.pull.number}, command="review")

    assert (outputs["exit-code"], len(job.pull.reviews)) == ("1", 1)
    assert log.endswith("::error::`review` ended unfavourably: see the log.\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrong", [{"command": "serve"}, {"number": ""}, {"repository": "--help"}, {"merge": "yes"}]
)
def test_a_wrong_input_is_named(action, github, wrong):
    outputs, log = action({}, **{"command": "run", "number": "1"} | wrong)

    assert (outputs["exit-code"], github.requests) == ("2", [])
    assert f"input `{next(iter(wrong))}`" in log
