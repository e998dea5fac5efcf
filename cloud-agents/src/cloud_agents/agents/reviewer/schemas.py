"""The Reviewer's input, result and task detail."""

from operator import not_
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from cloud_agents.forge.markers import Verdict
from cloud_agents.forge.posted_findings import FailingTest, PostedFinding
from cloud_agents.forge.references import Number, RepoName
from cloud_agents.tasks.skill import Params

Severity = Literal["blocking", "nit"]


class ReviewRequest(Params):
    """Judge a pull request's correctness, safety and tests against numbered conventions."""

    repo_name: RepoName
    pr_number: Number
    post: bool = False
    """Also post the review on the pull request."""
    # Left out when unset, so that a task which version 0.1 stored still has the same digest.
    full: bool = Field(default=False, exclude_if=not_)
    """Read every file, even those that the last posted review read as they are now."""
    question: str = Field(default="", max_length=10_000, exclude_if=not_)
    """A question about the change or its review. The result has the `answer`."""
    open_findings: list[PostedFinding] = Field(default=[], max_length=200, exclude_if=not_)
    """From the detail of an earlier review that was not posted, to carry them forward."""


class Coverage(BaseModel):
    """The changed files, by what became of them."""

    read: list[str]
    skipped: list[str]
    unread: list[str]


class ReviewResult(BaseModel):
    review_status: Verdict
    head_sha: str
    summary: str
    findings: list[str]
    standards_checked: list[str]
    coverage: Coverage
    needs_person: list[str] = []
    """What no revision can settle, and a person must look at. It prevents approval."""
    blocking_findings: int | None = None
    """How many of the findings block. They come first."""
    answer: str = ""


class _Detail(BaseModel):
    # Other parts add keys to a task's detail, and it may come from another release.
    model_config = ConfigDict(extra="allow")


class ExcerptLine(_Detail):
    line: int = 0
    text: str = ""


class FindingDetail(_Detail):
    """The fields of a `Finding`, with its rule as an id and a label."""

    path: str = ""
    line: int = 0
    end_line: int = 0
    severity: Severity = "blocking"
    message: str = ""
    quote: str = ""
    rule: str | None = None
    suggestion: str = ""
    replaces_lines: bool = False
    removed: bool = False
    origin: Literal["model", "check"] = "model"
    code: list[ExcerptLine] = []
    rule_label: str | None = None
    id: str = ""
    kind: str = ""
    test: FailingTest | None = None


class DroppedFinding(_Detail):
    """Something that the model reported, and why it is not in the result."""

    path: str = ""
    line: int = 0
    message: str = ""
    reason: str = ""


class PostedReview(_Detail):
    url: str = ""
    new: bool = False
    """False if this commit already had our review with this verdict."""
    fixed: list[str] = []
    """The previous review's findings whose code is gone."""


class ReviewDetail(_Detail):
    """What a review puts in its task's `detail`."""

    pr_url: str = ""
    findings: list[FindingDetail] = []
    dropped: list[DroppedFinding] = []
    skipped: dict[str, str] = {}
    """The reason for each skipped file."""
    unread: dict[str, str] = {}
    """The reason for each file that could not be read."""
    rule_sources: dict[str, int] = {}
    """The number of rules from each source."""
    rules_not_shown: int = 0
    not_rules: dict[str, int] = {}
    """The number of passages in each rule file that were left out, such as set-up steps."""
    warnings: list[str] = []
    digested: list[str] = []
    """The files of which the model read a digest."""
    read_before: list[str] = []
    """The files that the last review read as they are now."""
    closed: list[DroppedFinding] = []
    """Earlier findings that are now fixed, refuted or dismissed."""
    open_findings: list[PostedFinding] = []
    issues: list[int] = []
    """The linked issues that the change was judged against."""
    tests_run: list[str] = []
    """How each test that the model wrote came out."""
    pages: int = 0
    search_failures: list[str] = []
    posted: PostedReview | None = None
    """Absent unless the request asked to post."""
