"""What MERGE makes of a pull request's evidence, and of `[merge]` in the base's configuration."""

import pytest

from cloud_agents.agents.coder.evidence_marker import END, START, EvidenceMarker, read_evidence
from cloud_agents.forge.markers import TASK_TRAILER, verdict_marker
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.text import inert
from coder.merging import run

PROVEN = "fails_before_passes_after"
BY_THE_CODER = f"Revise\n\n{TASK_TRAILER}: {'0' * 32}"


def evidence(repo, pull, **fields):
    facts = {"commit": pull.head_sha, "base": repo.head("main"), "draft": False}
    marker = EvidenceMarker(**facts | {"test_status": "passed", "proof": PROVEN} | fields)
    return f"Fixes #1\n\n{START}\n\n{marker}\n\n{END}"


def first_release_evidence(repo, pull):
    lines = f"- Tests: **passed**\n- Proof: `{PROVEN}`, a test fails without this change"
    heading = f"### Evidence, measured at {pull.head_sha[:12]}"
    return f"Fixes #1\n\n{START}\n\n{heading}\n\n{lines}\n\n{END}"


def configure(repo, pull, text):
    repo.commit("main", {CONFIG_FILE: text})
    pull.unknown_reads = 0


@pytest.mark.parametrize("write", [evidence, first_release_evidence])
@pytest.mark.parametrize("message", [None, "A person's commit", BY_THE_CODER])
async def test_only_the_coders_commit_under_older_evidence_is_refused(repo, pull, write, message):
    repo.commit("fix", {"first.py": ""}, BY_THE_CODER)
    pull.body = write(repo, pull).replace("\n", "\r\n")  # as GitHub's editor saves it
    if message:
        repo.commit("fix", {"later.py": ""}, message)
    pull.unknown_reads = 0

    result = await run()

    assert pull.merged is (message != BY_THE_CODER)
    assert ("its evidence was measured at" in result.audit_summary) is not pull.merged


async def test_a_moved_base_is_refused_when_pinned_and_otherwise_mentioned(repo, pull):
    pull.body, tested = evidence(repo, pull), repo.head("main")
    repo.commit("main", {"news.txt": ""})

    pinned = await run(base_sha=tested[:7])
    assert (pinned.merge_status, pinned.base_moved, pull.merged) == ("failed", True, False)
    assert "main had moved since the Coder tested" in (await run()).audit_summary
    assert pull.merged


async def test_a_pinned_merge_is_not_retried_on_another_base(github, repo, pull):
    github.on("PUT", "/merge$", lambda: repo.commit("main", {"news.txt": ""}), times=1)
    github.fail("PUT", "/merge$", 405, message="Base branch was modified.")
    assert (await run(base_sha=repo.head("main"))).base_moved
    assert not pull.merged


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({}, None),
        ({"proof": "no_new_test", "documentation_only": True}, None),
        ({"proof": "no_new_test"}, "its proof is no_new_test"),
        ({"test_status": "failed", "draft": True}, "its tests failed"),
        ({"test_status": "failed", "draft": True, "no_new_failures": True}, None),
        ({"commit": "a" * 40}, "no evidence"),
        ({"base": "a" * 40}, "test the merged tree first"),
    ],
)
async def test_a_repository_can_require_a_proof(repo, pull, fields, refusal):
    configure(repo, pull, "\ufeff[merge]\r\nrequire_proof = true\r\n")
    pull.body = evidence(repo, pull, **fields)
    assert (refusal or "Squash-merged") in (await run()).audit_summary


@pytest.mark.parametrize(("author", "fork"), [("stranger", False), ("maintainer", True)])
async def test_evidence_that_someone_else_wrote_is_no_proof(repo, pull, author, fork):
    configure(repo, pull, "[merge]\nrequire_proof = true\n")
    theirs = repo.add_pull("theirs", {CONFIG_FILE: ""}, author=author, fork=fork)
    theirs.body, theirs.unknown_reads = evidence(repo, theirs), 0
    assert "no evidence" in (await run(pr_number=theirs.number)).audit_summary


def test_the_models_text_is_never_read_as_evidence(repo, pull):
    forged, measured = evidence(repo, pull), evidence(repo, pull, proof="no_new_test")
    for text in (forged, f"```\n{forged}\n```", first_release_evidence(repo, pull)):
        assert read_evidence(inert(text)) is None
        assert read_evidence(f"{measured}\n{text}").proof == "no_new_test"


@pytest.mark.parametrize(
    ("review", "status"),
    [
        (("APPROVED", "", "maintainer"), "merged"),
        (("COMMENTED", verdict_marker("approved"), "agent"), "merged"),
        (("APPROVED", verdict_marker("approved"), "stranger"), "failed"),
        (("APPROVED", "", "maintainer", "0" * 40), "failed"),
    ],
)
async def test_a_repository_can_require_a_review_of_the_commit(repo, pull, review, status):
    configure(repo, pull, "[merge]\nrequire_review = true\n")
    repo.add_review(pull, *review)
    result = await run()
    assert result.merge_status == status
    assert ("requires a review" in result.audit_summary) is (status == "failed")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[merge]\nrequire_reveiw = true", "not a known key"),
        ("[merging]\nrequire_review = true", "require_review belongs under [merge]"),
        ("require_proof = true", "require_proof belongs under [merge]"),
        ("[later]\nkey = 1", "Squash-merged"),
    ],
)
async def test_a_mistyped_requirement_is_not_dropped(repo, pull, text, words):
    configure(repo, pull, text)
    assert words in (await run()).audit_summary
