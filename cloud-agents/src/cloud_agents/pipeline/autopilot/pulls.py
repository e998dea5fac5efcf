"""Someone else's pull request: it is reviewed, and revised or merged only on request."""

from typing import Any

from cloud_agents.agents.coder.schemas import MergeRequest, MergeResult, ReviseRequest
from cloud_agents.agents.reviewer.schemas import ReviewRequest, ReviewResult
from cloud_agents.agents.reviewer.threads import awaits_answer
from cloud_agents.forge.records import PullRequest
from cloud_agents.pipeline.autopilot.flow import Flow
from cloud_agents.pipeline.autopilot.state import Command, ItemState, TaskRecord, Wait
from cloud_agents.pipeline.runner import TaskOutcome


def record_outcome(state: ItemState, task: TaskRecord, outcome: TaskOutcome) -> None:
    if task.skill == "merge":
        state.merge_commit = ""
    if outcome.error:
        state.obstacle = f"The {task.skill} failed: {outcome.error}"
    elif task.skill == "review":
        state.review = outcome.result_as(ReviewResult)
    elif (
        task.skill == "merge" and (merge := outcome.result_as(MergeResult)).merge_status != "merged"
    ):
        state.obstacle = merge.audit_summary
    state.is_review_due |= task.skill == "revise" and not outcome.error


class PullFlow(Flow):
    async def advance(self, pull: PullRequest) -> Wait:
        state = self.state
        if pull.state != "open":
            state.commands = []
            return Wait(pull.state if state.history else "idle")
        if self.now.base.problem and (state.commands or state.history):
            return Wait("needs_person", self.now.base.problem)
        while state.commands:
            if wait := await self._obey(state.commands.pop(0), pull):
                return wait
        if state.is_stopped:
            return Wait("stopped" if state.history else "idle")
        if state.merge_commit == pull.head_sha:
            if awaited := (await self.now.checks(pull)).awaited:
                return self.wait_for_checks(awaited)
            return state.start(MergeRequest.model_construct(**self._pull, head_sha=pull.head_sha))
        if state.obstacle:
            return self.ask_person(state.obstacle, "review", "revise", "merge")
        return await self._review_push(pull)

    async def _review_push(self, pull: PullRequest) -> Wait:
        state = self.state
        is_new = not state.review or state.review.head_sha != pull.head_sha
        if is_new and (state.is_review_due or await self._reviews_unasked(pull)):
            if wait := self.wait_for_command("review") or self.wait_for_pushes():
                return wait
            state.unasked_reviews, state.is_review_due = state.unasked_reviews + 1, False
            return state.start(ReviewRequest.model_construct(**self._pull, post=True))
        return Wait("reviewed" if state.history else "idle")

    @property
    def _pull(self) -> dict[str, Any]:
        return {"repo_name": self.state.repo_name, "pr_number": self.state.number}

    async def _reviews_unasked(self, pull: PullRequest) -> bool:
        policy = self.now.base.config.review
        if pull.draft or policy == "never" or self.now.base.problem:
            return False
        return policy == "all" or await self.now.repository.trusts_author(pull)

    async def _answer_threads(self, pull: PullRequest) -> Wait | None:
        """A review answers the replies to its findings."""
        state = self.state
        if state.is_stopped or not state.review or self.wait_for_command("review"):
            return None
        threads = await self.now.repository.review_threads(pull.number)
        if not any(awaits_answer(thread, pull.author) for thread in threads):
            return None
        state.unasked_reviews += 1
        return state.start(ReviewRequest.model_construct(**self._pull, post=True))

    async def _obey(self, command: Command, pull: PullRequest) -> Wait | None:
        state, verb = self.state, command.verb
        if verb == "dismiss" and (state.is_stopped or not state.review):
            return None
        if verb == "answer":
            return await self._answer_threads(pull)
        state.is_stopped, state.obstacle, state.merge_commit = verb == "stop", "", ""
        state.unasked_reviews = state.retries = 0
        if verb == "merge":
            await self.accept_merge(command, pull)
        elif verb in ("fix", "revise"):
            findings = [command.text] if command.text and not command.is_on_pull else []
            return state.start(ReviseRequest.model_construct(**self._pull, findings=findings))
        elif verb != "stop":
            request = ReviewRequest.model_construct(
                **self._pull, post=True, full=verb == "review", question=command.text
            )
            return state.start(request, command.id)
        return None
