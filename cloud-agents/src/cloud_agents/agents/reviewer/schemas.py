"""The Reviewer's input and result."""

from pydantic import BaseModel

from cloud_agents.forge.markers import Verdict
from cloud_agents.forge.references import Number, RepoName
from cloud_agents.tasks.skill import Params


class ReviewRequest(Params):
    """Judge a pull request's correctness, safety and tests against numbered conventions."""

    repo_name: RepoName
    pr_number: Number
    post: bool = False
    """Also post the review on the pull request."""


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
