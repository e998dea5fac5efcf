"""The Coder's inputs and results."""

import re
from difflib import get_close_matches
from operator import not_
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from cloud_agents.errors import AgentError
from cloud_agents.forge.references import Number, RepoName, Sha
from cloud_agents.tasks.skill import Params
from cloud_agents.text import counted

TestStatus = Literal["passed", "failed", "skipped"]
Proof = Literal["fails_before_passes_after", "tests_pass_without_fix", "no_new_test", "not_run"]

MAX_ATTEMPTS = 8
NO_CHANGE = "the model made no change"
"""Starts the error of such a task."""
FIX_BRANCH_PREFIX = "fix/issue-"
FLAT_BRANCH_PREFIX = "fix-issue-"
"""For a repository in which git cannot create the usual branch."""

# What other APIs call MERGE's optional fields, in lower case and without punctuation.
_SYNONYMS = {
    "base_sha": re.compile(r".*base(sha|commit|oid|hash)(id|sha|hash)?"),
    "head_sha": re.compile(r"(?!.*base)(.*(sha1?|commit|commitid|commithash|headoid|refoid|head))"),
    "issue_number": re.compile(r"issue(id|no|nr|num)?"),
}


def require_attempts(asked: int, most: int) -> None:
    if asked > most:
        limit = counted(most, "attempt")
        raise AgentError(f"this Coder makes at most {limit} (MAX_ATTEMPTS): ask for fewer")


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
    """Where the issue has an open pull request, only test that again, or finish it if the model
    was stopped. Refuses a closed issue, unless its pull request was merged."""
    # A task's id and its commit's trailer are tied to a digest of the request. Fields added since
    # version 0.1 are left out when unset, so that tasks stored by that version still match.
    test_merge: bool = Field(default=False, exclude_if=not_)
    """With `resume`: test the pull request merged into the current base. Nothing is pushed."""
    attempts: int = Field(default=1, ge=1, le=MAX_ATTEMPTS, exclude_if=lambda count: count == 1)
    """Independent attempts. Code picks the best, by its tests and by those of the others."""
    attempts_as_needed: bool = Field(default=False, exclude_if=not_)
    """Make the further attempts only if the first has no proof."""
    trusted_comments_only: bool = Field(default=False, exclude_if=not_)
    """Leave out the comments of people with no write access."""

    @property
    def branch(self) -> str:
        return f"{FIX_BRANCH_PREFIX}{self.issue_number}"


class ReviseRequest(Params):
    """Add a commit to a pull request that addresses its review and its failed checks."""

    repo_name: RepoName
    pr_number: Number
    findings: list[str] = []  # noqa: RUF012
    """What to fix, besides the review comments and failed checks on the pull request."""
    issue_title: str | None = Field(default=None, exclude_if=not_)
    """In place of the title of the issue that it fixes."""
    issue_body: str | None = Field(default=None, exclude_if=not_)
    """In place of that issue's body."""


class CheckRequest(Params):
    """Wait for a pull request's checks, and say what stands against a merge."""

    repo_name: RepoName
    pr_number: Number


class MergeRequest(Params):
    """Merge a pull request if nothing blocks it, and close its issue."""

    repo_name: RepoName
    pr_number: Number
    issue_number: Number | None = None
    """Commented on and closed after the merge."""
    run_id: str | None = None
    """Named in that comment."""
    head_sha: Sha | None = None
    """Merge only if the pull request is at this commit."""
    base_sha: Sha | None = Field(default=None, exclude_if=not_)
    """Merge only if the base branch is at this commit."""

    @model_validator(mode="before")
    @classmethod
    def _no_misspelt_field(cls, data: Any) -> Any:
        """To ignore `headSha` would merge a commit that the caller did not mean."""
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields and (meant := cls._resembled_field(key, data)):
                error = ValueError(f"is not a known field: rename it to {meant}, or remove it")
                name = ascii(key)[1:-1][:80]
                details = InitErrorDetails(
                    type="value_error", loc=(name,), input=None, ctx={"error": error}
                )
                raise ValidationError.from_exception_data(cls.__name__, [details])
        return data

    @classmethod
    def _resembled_field(cls, key: str, data: dict[str, Any]) -> str | None:
        """A loose likeness counts only if that field is absent: `run_number` is no mistake."""
        plain = re.sub("[^a-z0-9]", "", key[:80].lower())
        fields = {name.replace("_", ""): name for name in cls.model_fields}
        alike = [name for name, pattern in _SYNONYMS.items() if pattern.fullmatch(plain)]
        alike += [fields[close] for close in get_close_matches(plain, fields, cutoff=0.8)]
        return fields.get(plain) or next((name for name in alike if not data.get(name)), None)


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
    no_new_failures: bool | None = None
    """True where whatever still fails is not the change's doing. None where no test ran."""
    base_sha: str | None = None
    """The commit of the base branch that the change was tested on. MERGE can be pinned to it."""
    documentation_only: bool = False
    """Every changed file is documentation, so there is no behaviour to prove."""
    proof_required: bool = True
    """False where the repository lets `run --merge` merge without a proof."""
    merged: bool = False
    """With `resume`: the pull request was merged earlier, and this is the evidence it recorded."""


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


class AttemptSummary(BaseModel):
    model_config = ConfigDict(extra="allow")

    chosen: bool = False
    test_status: TestStatus | None = None
    proof: Proof | None = None
    draft: bool | None = None
    other_attempts_passed: float | None = None
    """For each other attempt, the share of its proving tests that pass on this code, summed."""
    error: str | None = None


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
    changed_expectations: dict[str, str] = {}
    """The model's reason for each old test that it had to change."""
    dropped_tests: list[str] = []
    flaky_tests: list[str] = []
    added_dependencies: list[str] = []
    formatted: list[str] = []
    lint_complaints: list[str] = []
    attempts: list[AttemptSummary] = []
    answers: list[str] = []
    """The model's, to review threads."""
    question: str | None = None
    declined: str | None = None
    saved_patch: str | None = None
    """The file on the Coder's machine that holds edits which could not be pushed."""
    warnings: list[str] = []
    files: list[str] = []
    diff: str = ""

    def add_to(self, detail: dict[str, Any]) -> None:
        """Copy the fields that were set into a task's detail."""
        detail.update(self.model_dump(exclude_unset=True))


class CheckResult(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    ready: bool
    """MERGE would merge it now."""
    summary: str
    head_sha: str
    failed_checks: list[str]
    conflicts: bool
    """It conflicts with its base branch."""


class MergeResult(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    merge_status: Literal["merged", "failed"]
    issue_closed: bool
    merged_pr_url: str
    audit_summary: str
    base_moved: bool = False
    """Refused because the base branch is no longer at the commit that was tested."""
    queued: bool = False
    """Not merged yet, but still in the merge queue."""
    failed_checks: list[str] = []
    conflicts: bool = False
    """Refused because it conflicts with its base branch."""
    behind: bool = False
    """Refused because a branch rule wants the base merged into it first."""
