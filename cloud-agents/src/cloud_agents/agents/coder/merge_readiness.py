"""Polls a pull request until it may be merged, or there is a reason why not."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cloud_agents.agents.coder import merge_rules
from cloud_agents.agents.coder.evidence_marker import read_evidence
from cloud_agents.forge.posted_findings import ReviewHistory
from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import BranchRules, Check, PullRequest
from cloud_agents.forge.tracker import ci_checks
from cloud_agents.repo_config import CONFIG_FILE, ConfigError, MergeConfig, RepoConfig
from cloud_agents.settings.groups import MergeSettings
from cloud_agents.tasks.skill import TaskContext

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 10


@dataclass(frozen=True)
class Readiness:
    pull: PullRequest
    checks: Sequence[Check] = ()
    rules: BranchRules = field(default_factory=BranchRules)
    refusal: str | None = None
    awaited: str | None = None
    proven_base: str | None = None
    """Where the repository requires a proof, the base commit on which it was measured."""
    base_untested: bool = False
    """The base has moved since the evidence for this commit was measured."""

    @property
    def failed_checks(self) -> list[str]:
        return [check.name for check in self.checks if check.state == "failed"]

    @property
    def conflicts(self) -> bool:
        return self.pull.state == "open" and self.pull.mergeable is False


async def wait_until_ready(
    repository: Repository,
    number: int,
    head_sha: str | None,
    context: TaskContext,
    settings: MergeSettings,
) -> Readiness:
    started, pause = time.monotonic(), FIRST_PAUSE_SECONDS
    pull = await repository.pull_request(number)
    # A push while we wait is a change that the caller never saw.
    inspector = _Inspector(repository, head_sha or pull.head_sha)
    grace, limit = settings.merge_checks_grace_seconds, settings.merge_wait_seconds
    # A push, or the end of one check, may be followed by another check that has yet to register.
    quiet_after = 0 if pull.updated_at is None else grace - max(0, time.time() - pull.updated_at)
    announced, had_pending, confirmed = None, False, False
    while pull.state != "merged":
        found = await inspector.inspect(pull)
        if found.refusal:
            return found
        waited = time.monotonic() - started
        if had_pending:
            quiet_after = waited + grace
        had_pending = any(check.state == "pending" for check in found.checks)
        until = limit if found.awaited else min(quiet_after, limit)
        if waited >= until and not found.awaited:
            refusal = merge_rules.branch_rule_refusal(pull, found.rules)
            if confirmed or not refusal:
                return replace(found, refusal=refusal)
            # GitHub's state was read before the checks, and the last may have passed in between.
            confirmed, until = True, waited + pause
        elif waited >= until:
            refusal = (
                f"after {waited:.0f} s it was still waiting for {found.awaited}; "
                "send the task again, or raise MERGE_WAIT_SECONDS"
            )
            if pull.merge_state == "blocked" and found.rules.requirements:
                refusal += f". Its base also requires {', '.join(found.rules.requirements)}"
            return replace(found, refusal=refusal)
        if (awaited := found.awaited or "checks to register") != announced:
            context.progress(f"Waiting for {(announced := awaited)}")
        await asyncio.sleep(min(pause, until - waited))
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        pull = await repository.pull_request(number)
    return Readiness(pull)


class _Inspector:
    """Checks everything at each poll. It keeps only the rules and the configuration it has read."""

    def __init__(self, repository: Repository, expected_head: str) -> None:
        self._repository = repository
        self._expected_head = expected_head
        self._rules: dict[str, BranchRules] = {}
        self._configs: dict[str, MergeConfig] = {}

    async def inspect(self, pull: PullRequest) -> Readiness:
        repository = self._repository
        if refusal := merge_rules.blocking_state(pull, self._expected_head):
            return Readiness(pull, refusal=refusal)
        comparison = await repository.compare(pull)
        try:
            config = await self._config(comparison.base_sha)
        except ConfigError as error:
            return Readiness(pull, refusal=f"on {pull.base_branch}, {error}")
        if pull.base_branch not in self._rules:
            self._rules[pull.base_branch] = await repository.branch_rules(pull.base_branch)
        rules = self._rules[pull.base_branch]
        checks = ci_checks(await repository.checks(pull.head_sha))
        history = await ReviewHistory.read(repository, pull.number)
        evidence = read_evidence(pull.body)

        refusal = (
            merge_rules.failing_checks(checks)
            or merge_rules.requested_changes(history, pull)
            or merge_rules.stale_evidence(evidence, pull, comparison)
            or (
                merge_rules.missing_review(history.reviews, pull) if config.require_review else None
            )
        )
        tested_base = proven_base = None
        if evidence and evidence.names(pull.head_sha):
            tested_base = evidence.base or comparison.merge_base
        if config.require_proof and not refusal:
            # Whoever opens a pull request writes its body. The Coder never pushes to a fork.
            if pull.from_fork or not await repository.trusts_author(pull):
                evidence = None
            refusal = merge_rules.missing_proof(evidence, pull)
            proven_base = tested_base
        sees_all = repository.sees_all_checks
        awaited = merge_rules.waiting_for(pull, checks, rules, sees_all_checks=sees_all)
        untested = tested_base not in (None, comparison.base_sha)
        return Readiness(pull, checks, rules, refusal, awaited, proven_base, untested)

    async def _config(self, base_sha: str) -> MergeConfig:
        if base_sha not in self._configs:
            data = await self._repository.read_file(base_sha, CONFIG_FILE)
            self._configs[base_sha] = RepoConfig(data or b"").merge
        return self._configs[base_sha]
