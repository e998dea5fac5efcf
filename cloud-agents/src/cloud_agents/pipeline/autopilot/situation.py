"""The forge's present state of one item, as far as a step needs it."""

from collections.abc import Sequence
from dataclasses import dataclass

from cloud_agents.agents.coder import merge_rules
from cloud_agents.agents.coder.schemas import CheckResult
from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import Check, PullRequest
from cloud_agents.forge.tracker import Event, Item, Tracker, ci_checks
from cloud_agents.repo_config import CONFIG_FILE, AutopilotConfig, ConfigError, RepoConfig


@dataclass(frozen=True)
class Base:
    """The default branch's commit, and its configuration."""

    sha: str
    config: AutopilotConfig
    problem: str = ""
    """Why the configuration cannot be used. No task starts until it can."""


class Bases:
    """Reads a repository's configuration once for each commit."""

    def __init__(self) -> None:
        self._last: dict[str, Base] = {}

    async def read(self, tracker: Tracker, repository: Repository) -> Base:
        sha = await tracker.branch_head()
        if (base := self._last.get(repository.name)) and base.sha == sha:
            return base
        data = await repository.read_file(sha, CONFIG_FILE) if sha else None
        try:
            base = Base(sha, RepoConfig(data or b"").autopilot)
        except ConfigError as error:
            base = Base(sha, AutopilotConfig(), str(error))
        self._last[repository.name] = base
        return base


@dataclass(frozen=True)
class Checks:
    all: Sequence[Check]
    result: CheckResult
    awaited: str | None
    """What is yet to finish, unless something has failed already."""


@dataclass(frozen=True, kw_only=True)
class Situation:
    tracker: Tracker
    repository: Repository
    account: str
    base: Base
    item: Item
    pull: PullRequest | None
    pull_events: Sequence[Event]

    @property
    def mention(self) -> str:
        return f"@{self.account.removesuffix('[bot]')}"

    @property
    def is_open(self) -> bool:
        return self.item.open and (not self.pull or self.pull.state == "open")

    @property
    def verdicts(self) -> dict[str, Event]:
        """The last of each person with write access. It may have been dismissed since."""
        kinds = ("approved", "changes_requested")
        return {e.actor: e for e in self.pull_events if e.by_writer and e.kind in kinds}

    async def approver(self, pull: PullRequest) -> str | None:
        """A person with write access whose approval of the head stands."""
        people = {who for who, last in self.verdicts.items() if last.kind == "approved"}
        reviews = await self.repository.reviews(pull.number) if people else []
        last = {review.author: review for review in reviews if review.state != "commented"}
        standing = (r for r in last.values() if r.state == "approved" and r.commit == pull.head_sha)
        return next((review.author for review in standing if review.author in people), None)

    async def checks(self, pull: PullRequest) -> Checks:
        """What MERGE would wait for. The autopilot waits for it instead, and holds no worker."""
        repository = self.repository
        checks = ci_checks(await repository.checks(pull.head_sha))
        conflicts = pull.mergeable is False
        refusal = merge_rules.failing_checks(checks)
        if conflicts:
            refusal = f"it conflicts with {pull.base_branch}"
        awaited = None
        if not refusal:
            rules = await repository.branch_rules(pull.base_branch)
            sees_all = repository.sees_all_checks
            awaited = merge_rules.waiting_for(pull, checks, rules, sees_all_checks=sees_all)
        result = CheckResult(
            ready=not (refusal or awaited),
            summary=f"The pull request is not ready: {refusal}." if refusal else "",
            head_sha=pull.head_sha,
            failed_checks=[check.name for check in checks if check.state == "failed"],
            conflicts=conflicts,
        )
        return Checks(checks, result, awaited)
