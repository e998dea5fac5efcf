"""What the work on an issue and that on someone else's pull request have in common."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cloud_agents.forge.records import PullRequest
from cloud_agents.pipeline.autopilot.situation import Situation
from cloud_agents.pipeline.autopilot.state import Command, ItemState, Wait
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.settings.groups import AutopilotSettings

_LONGEST_POLL_SECONDS = 1800
_MAX_UNASKED_REVIEWS = 25


@dataclass(frozen=True)
class Flow:
    state: ItemState
    now: Situation
    settings: AutopilotSettings
    take_turn: Callable[[], Awaitable[bool]]
    """Whether this item may now test against the base and merge into it."""

    async def reply(self, command: Command, text: str) -> None:
        self.state.last_reply = text
        number = (command.is_on_pull and self.state.pr_number) or self.state.number
        await self.now.tracker.put_comment(number, text, key=f"answer-{command.id}")

    async def accept_merge(self, command: Command, pull: PullRequest) -> bool:
        if self.now.base.config.merge == "never":
            await self.reply(command, f'Not merged: {CONFIG_FILE} says `merge = "never"`.')
        elif command.commit != pull.head_sha:
            await self.reply(
                command,
                f"Not merged: {pull.head_sha[:12]} may have been pushed after you asked. "
                f"If it is what you mean, comment `{self.now.mention} merge` again.",
            )
        elif await self._reviewer_objects(pull):
            await self.reply(
                command,
                "Not merged: the Reviewer has not approved it. Approve the pull request to "
                "overrule that, or dismiss its findings.",
            )
        else:
            self.state.merge_commit, self.state.merge_command_id = pull.head_sha, command.id
            return True
        return False

    async def _reviewer_objects(self, pull: PullRequest) -> bool:
        review = self.state.last_review
        if not review or review.head_sha != pull.head_sha or review.review_status == "approved":
            return False
        return not await self.now.approver(pull)

    def wait_for_command(self, verb: str) -> Wait | None:
        """Ends an exchange with a bot that pushes or comments after each review."""
        if self.state.unasked_reviews < _MAX_UNASKED_REVIEWS:
            return None
        return self.ask_person(f"{_MAX_UNASKED_REVIEWS} rounds have passed with no command", verb)

    def wait_for_pushes(self) -> Wait | None:
        """So that a burst of pushes gives one review, of the last."""
        left = self.state.head_since + self.settings.review_delay_seconds - time.time()
        return Wait("waiting", "Waiting for the pushes to end.", left) if left > 0 else None

    def wait_for_checks(self, awaited: str) -> Wait:
        """The sweep does not see checks, so this looks again, less often the longer it takes."""
        waited = time.time() - self.state.phase_since if self.state.phase == "waiting" else 0
        seconds = max(self.settings.sweep_seconds / 2, min(waited / 4, _LONGEST_POLL_SECONDS))
        return Wait("waiting", f"Waiting for {' '.join(awaited.split())}.", seconds)

    def ask_person(self, reason: str, *verbs: str) -> Wait:
        ways = " or ".join(f"`{self.now.mention} {verb}`" for verb in verbs)
        reason = reason.rstrip(". ")
        return Wait(
            "needs_person", f"{reason[:1].upper()}{reason[1:]}.\n\nTo go on, comment {ways}."
        )
