"""Plays the example's steps against both servers, as Revka would."""

import re

import pytest
import yaml

from cloud_agents.factory import build_agent
from cloud_agents.settings import Settings
from coder.shop import BRANCH
from deploy.checkout import ROOT
from deploy.jobs import Fix
from reviewer.reviewing import finding, proposing
from servers import Revka, serving

WORKFLOW = yaml.safe_load((ROOT / "examples/revka-issue-to-merge.yaml").read_text())


def play(**inputs):
    values = {f"inputs.{each['name']}": inputs[each["name"]] for each in WORKFLOW["inputs"]}
    values["run_id"] = "run-7"

    def filled(template):
        """With no escaping, and only from a task's top-level keys."""
        return re.sub(r"\$\{(.+?)\}", lambda found: str(values.get(found[1], "")), template)

    def holds(condition):
        value, _, expected = filled(condition).partition(" == ")
        return condition == "default" or f"'{value}'" == expected

    for step in WORKFLOW["steps"]:
        call = step[step["type"]]
        if step["type"] == "conditional":
            if next(it["goto"] for it in call["branches"] if holds(it["condition"])) == "end":
                break
            continue
        revka = Revka(filled(call["url"]))
        sent = revka.send(filled(call["message"]), metadata={"skill_id": call["skill_id"]})
        task = revka.wait(sent["id"])
        assert task["status"]["state"] == "completed", task
        values |= {f"{step['id']}.output_data.{key}": value for key, value in task.items()}
    return {output["name"]: filled(output["source"]) for output in WORKFLOW["outputs"]}


@pytest.fixture
def inputs(github, model):
    settings = Settings()
    with (
        serving(build_agent("coder", settings), settings) as coder,
        serving(build_agent("reviewer", settings), settings) as reviewer,
    ):
        yield {"coder_url": coder, "reviewer_url": reviewer}


def test_an_approved_fix_is_merged_and_its_issue_closed(github, model, inputs):
    job = Fix(github, model)
    model.respond(proposing())

    outputs = play(**inputs, **job.task)

    assert (outputs["review_status"], outputs["merge_status"]) == ("approved", "merged")
    assert outputs["pr_url"].endswith(f"/pull/{job.shop.pull.number}")
    assert "price * count" in job.shop.git("show", "main:shop.py")
    assert job.shop.issue.state == "closed"
    assert "run-7" in job.shop.issue.comments[-1].body


@pytest.mark.slow
def test_a_fix_that_needs_changes_is_not_merged(github, model, inputs):
    job = Fix(github, model)
    model.respond(proposing(finding(path="shop.py", line=2, quote="    return price * count")))

    outputs = play(**inputs, **job.task)

    assert (outputs["review_status"], outputs["merge_status"]) == ("needs_changes", "")
    assert (job.shop.pull.branch, job.shop.pull.merged) == (BRANCH, False)
    assert job.shop.issue.state == "open"


def test_every_step_authenticates_and_has_a_longer_timeout_than_its_task():
    settings = Settings()
    longest = settings.queue_timeout_seconds + settings.task_timeout_seconds
    fix, review, merge = (step["a2a"] for step in WORKFLOW["steps"] if "a2a" in step)

    assert {call["cloud_run_auth"] for call in (fix, review, merge)} == {"gcloud"}
    assert min(fix["timeout"], review["timeout"]) > longest
    assert merge["timeout"] > settings.merge_wait_seconds
    assert WORKFLOW["max_total_time"] >= sum(call["timeout"] for call in (fix, review, merge))
