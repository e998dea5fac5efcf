"""What a person would read beside the diff: the issue, CI's state, and what was said before."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TypeVar

from cloud_agents.agents.reviewer.change import PullRequestChange
from cloud_agents.agents.reviewer.dismissals import Remembered, read_dismissals
from cloud_agents.conventions.rules import digest
from cloud_agents.forge.hidden_text import visible
from cloud_agents.forge.posted_findings import ReviewHistory
from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.forge.records import Check
from cloud_agents.forge.references import linked_issues
from cloud_agents.forge.tracker import ci_checks

_MAX_ISSUES = 3
T = TypeVar("T")


@dataclass
class Background:
    history: ReviewHistory
    issues: dict[int, str] = field(default_factory=dict)
    """The text of each linked issue, with what people with write access said there."""
    checks: list[Check] = field(default_factory=list)
    dismissals: list[Remembered] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def judged_by(self, change: PullRequestChange) -> str:
        """While this stays the same, a file that was read need not be read again."""
        rules = [f"{rule.id} {rule.text}" for rule in change.rulebook.own]
        config = change.policy.config.model_dump_json()
        return digest("\n".join([config, *rules, *self.issues.values()]), 32)


async def read_background(repo: Repository, change: PullRequestChange) -> Background:
    """Only the earlier reviews are needed: without them, an open finding would be lost."""
    pull, warnings = change.pull, []

    async def optional(what: str, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except ForgeError as error:
            warnings.append(f"{what} could not be read: {error}.")
            return None

    numbers = linked_issues(pull, repo.name)[:_MAX_ISSUES]
    history, checks, dismissals, texts = await asyncio.gather(
        ReviewHistory.read(repo, pull.number),
        optional("CI's state", repo.checks(pull.head_sha)),
        optional("The dismissed findings", read_dismissals(repo)),
        asyncio.gather(*(optional(f"Issue {n}", _issue_text(repo, n)) for n in numbers)),
    )
    issues = {number: text for number, text in zip(numbers, texts, strict=True) if text}
    return Background(history, issues, ci_checks(checks or []), dismissals or [], warnings)


async def _issue_text(repo: Repository, number: int) -> str:
    issue, comments = await repo.issue(number), await repo.comments(number)
    said = [f"{c.author}: {visible(c.body)}" for c in comments if c.trusted and not c.key]
    return "\n\n".join([issue.title, visible(issue.body), *said]).strip()
