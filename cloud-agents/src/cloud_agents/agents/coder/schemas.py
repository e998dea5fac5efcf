"""The Coder's inputs and results."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from cloud_agents.forge.references import Number, RepoName, Sha
from cloud_agents.tasks.skill import Params

TestStatus = Literal["passed", "failed", "skipped"]
Proof = Literal["fails_before_passes_after", "tests_pass_without_fix", "no_new_test", "not_run"]

FIX_BRANCH_PREFIX = "fix/issue-"


class FixRequest(Params):
    """Turn an issue into a tested pull request."""

    repo_name: RepoName
    issue_number: Number
    issue_title: str | None = None
    """Read from the issue when left out."""
    issue_body: str | None = None
    """Read from the issue when left out."""
    strategy: str | None = None
    """Advice on how to go about the fix."""
    resume: bool = False
    """Where the issue has an open pull request, only test that again. Refuses a closed issue."""

    @property
    def branch(self) -> str:
        return f"{FIX_BRANCH_PREFIX}{self.issue_number}"


class ReviseRequest(Params):
    """Add a commit to a pull request that addresses its review and its failed checks."""

    repo_name: RepoName
    pr_number: Number
    findings: list[str] = []  # noqa: RUF012
    """What to fix, besides the review comments and failed checks on the pull request."""


class MergeRequest(Params):
    """Squash-merge a pull request if nothing blocks it, and close its issue."""

    repo_name: RepoName
    pr_number: Number
    issue_number: Number | None = None
    """Commented on and closed after the merge."""
    run_id: str | None = None
    """Named in that comment."""
    head_sha: Sha | None = None
    """Merge only if the pull request is at this commit."""


class FixResult(BaseModel):
    """Every field but `summary` is measured by code."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    pr_url: str
    pr_number: int
    branch: str
    head_sha: str
    summary: str
    test_status: TestStatus
    proof: Proof
    preexisting_failures: int
    """Failing tests that fail on the base commit too."""
    draft: bool
    """The change is not ready to merge, and the pull request says why."""


class RunSummary(BaseModel):
    """One test run. The counts are None where the runner wrote no report."""

    model_config = ConfigDict(extra="allow")

    label: str = ""
    command: str = ""
    exit_code: int | None = None
    """None where a limit stopped the run."""
    seconds: float = 0
    passed: int | None = None
    failed: int | None = None
    skipped: int | None = None


class FixDetail(BaseModel):
    """The `detail` of a FIX or REVISE task. A task that failed has only some of the keys."""

    model_config = ConfigDict(extra="allow")

    sandbox: str | None = None
    timings: dict[str, float] = {}
    """Seconds spent on set-up, tests, the model's commands and the model."""
    tries: int = 0
    """How many times the model submitted a change."""
    tests: list[RunSummary] = []
    draft_reasons: list[str] = []
    failure_output: str | None = None
    mended_tests: list[str] = []
    """Tests that fail without the change and pass with it."""
    new_failures: list[str] = []
    preexisting_failures: list[str] = []
    removed_tests: list[str] = []
    newly_skipped_tests: list[str] = []
    rewritten_tests: list[str] = []
    masked_tests: list[str] = []
    changed_test_config: list[str] = []
    files: list[str] = []
    diff: str = ""

    def add_to(self, detail: dict[str, Any]) -> None:
        """Copy the fields that were set into a task's detail."""
        detail.update(self.model_dump(exclude_unset=True))


class MergeResult(BaseModel):
    merge_status: Literal["merged", "failed"]
    issue_closed: bool
    merged_pr_url: str
    audit_summary: str
