"""Measures how many of a repository's own merged commits the Reviewer's code alone would block."""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from cloud_agents.agents.reviewer.background import Background
from cloud_agents.agents.reviewer.change import load_change
from cloud_agents.agents.reviewer.checks import run_checks
from cloud_agents.agents.reviewer.credentials import CredentialMask
from cloud_agents.agents.reviewer.verdict import ReviewState
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.results_file import Rate
from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.posted_findings import ReviewHistory
from cloud_agents.forge.records import PullRequest
from cloud_agents.settings import Settings


class HistoryReport(BaseModel):
    blocked: Rate
    """By a finding, by needing a person, or by being too large."""
    reasons: dict[str, str]
    """By commit."""
    not_measured: list[str]
    """Commits of which this clone lacks a file."""


async def measure_history(
    folder: Path, revision: str, count: int, settings: Settings, on_commit: Callable[[str], None]
) -> HistoryReport:
    """Each commit of the first-parent history is taken for a pull request. Nothing is written."""
    repo = LocalRepository("local/history", folder)
    await repo.require_git()
    options = ("--first-parent", "--parents", "--min-parents=1", f"--max-count={count}")
    log = await Git(folder).text("rev-list", *options, "--end-of-options", revision, "--")
    commits = [line.split()[:2] for line in log.splitlines()]
    if not commits:
        raise AgentError(f"{revision} has no commit with a parent: fetch more of its history")
    settings = settings.model_copy(update={"review_snapshot_bytes": 0})
    reasons, not_measured = {}, []
    for commit, parent in commits:
        try:
            reason = await _why_blocked(repo, _as_pull(commit, parent), settings)
        except GitError:
            not_measured.append(commit)
            reason = ""
        except AgentError as error:
            reason = str(error)
        if reason:
            reasons[commit] = reason
        on_commit(reason and f"{commit[:12]}  {reason}")
    blocked = Rate(count=len(reasons), of=len(commits) - len(not_measured))
    return HistoryReport(blocked=blocked, reasons=reasons, not_measured=not_measured)


async def _why_blocked(repo: LocalRepository, pull: PullRequest, settings: Settings) -> str:
    change = await load_change(repo, pull, settings)
    checks = await run_checks(change, CredentialMask(settings.redactor))
    state = ReviewState(change, Background(ReviewHistory([])), checks.findings)
    return " ".join([*map(str, checks.findings[:1]), *state.needs_person])


def _as_pull(commit: str, parent: str) -> PullRequest:
    return PullRequest(
        number=0,
        url="",
        title="",
        body="",
        author="",
        state="merged",
        draft=False,
        base_branch="the base",
        base_sha=parent,
        head_branch=commit,
        head_sha=commit,
        from_fork=False,
        mergeable=None,
    )
