"""An issue's way to a merge. `Progress` decides each step, and this adds people and waiting."""

import math
from dataclasses import replace

from cloud_agents.agents.coder.schemas import NO_CHANGE, FixDetail, FixRequest, ReviseRequest
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.records import PullRequest
from cloud_agents.forge.references import Reference
from cloud_agents.pipeline.autopilot.flow import Flow
from cloud_agents.pipeline.autopilot.situation import Checks
from cloud_agents.pipeline.autopilot.state import Command, ItemState, Wait
from cloud_agents.pipeline.progress import PipelineOptions, Progress
from cloud_agents.pipeline.runner import TaskOutcome
from cloud_agents.tasks.database.schema import digest

_EDITED = (
    "Someone without write access may have edited the issue since the work was asked for. "
    "Please read it again"
)


def record_outcome(state: ItemState, progress: Progress, outcome: TaskOutcome) -> None:
    """A task that failed leaves the step as it was, so that it can be taken again."""
    if progress.step == "revise" and progress.pull and (outcome.error or "").startswith(NO_CHANGE):
        # That can be right, as for a question or a flaky check.
        outcome = TaskOutcome(result=progress.pull.model_dump() | {"summary": outcome.error})
    if outcome.error:
        state.question = outcome.detail_as(FixDetail).question or ""
        state.obstacle = f"The {progress.step} failed: {outcome.error}"
        state.unasked_reviews += bool(state.question)
    else:
        if progress.step != "merge":  # a refusal holds for the facts on which it was tried
            state.concluded_on = ""
        state.unasked_reviews += progress.step == "review"
        before = progress.pull
        progress.record(outcome)
        if before and progress.pull and before.base_sha != progress.pull.base_sha:
            progress.retests = 0  # nobody is there to start it again, so a busy base is outlasted


class IssueFlow(Flow):
    async def advance(self) -> Wait:
        state, pull = self.state, self.now.pull
        if ended := self._ended():
            return ended
        commands, state.commands = state.commands, []
        for command in commands:
            await self._obey(command)
        if state.is_stopped or not (progress := state.progress):
            return Wait("stopped" if state.history else "idle")
        if state.question:
            return Wait("needs_answer", state.question)
        if state.obstacle:
            return self.ask_person(state.obstacle, "retry")
        if self.now.base.problem:
            return Wait("needs_person", self.now.base.problem)
        progress.options = replace(progress.options, rounds=self.now.base.config.rounds)
        if pull and progress.pull and (wait := await self._follow_pull(progress, pull)):
            return wait
        return await self._start_task(progress)

    def _ended(self) -> Wait | None:
        """A reopened issue, or a new command after a closed pull request, starts afresh."""
        state, item, pull = self.state, self.now.item, self.now.pull
        if self.now.is_open:
            return None
        if item.open and any(c.verb in ("start", "fix", "retry") for c in state.commands):
            state.progress, state.head = None, ""
            return None
        state.is_stopped |= state.has_stop or not item.open
        state.commands = []
        if pull and pull.state == "merged":
            is_due = not (state.is_stopped or state.obstacle)
            if is_due and state.progress and state.progress.step == "merge":
                return state.start(state.progress.request())  # it has yet to close the issue
            return Wait("merged")
        what = "pull request" if item.open else "issue"
        return Wait("closed", f"The {what} was closed.") if state.history else Wait("idle")

    async def _obey(self, command: Command) -> None:
        state, verb = self.state, command.verb
        pull = self.now.pull if state.pr_number else None
        if verb not in ("merge", "retry"):
            state.merge_commit = state.updated_from = ""
        if verb == "stop":
            state.is_stopped = True
            return
        if verb in ("review", "merge") and not pull:
            await self.reply(command, f"There is no pull request to {verb} yet.")
            return
        is_unasked = verb in ("dismiss", "answer") or (verb == "instruct" and not command.text)
        if state.is_stopped and is_unasked:
            return
        if pull and verb == "merge" and not await self.accept_merge(command, pull):
            return
        if verb == "dismiss" and (state.question or state.obstacle):
            return
        accepts_edit = state.obstacle == _EDITED and verb in ("retry", "fix")
        if not state.progress or verb == "start" or accepts_edit:
            state.requested_at = max(state.requested_at, command.at)
            state.requested_text = digest(self.now.item.title, self.now.item.body)
        if not is_unasked:
            state.unasked_reviews = 0
        issue = Reference(state.repo_name, state.number)
        state.progress = state.progress or Progress(options=PipelineOptions(issue=issue))
        if verb in ("merge", "review") and (state.obstacle or state.question):
            state.progress.drop_revision()
        state.is_stopped, state.question, state.obstacle, state.retries = False, "", "", 0
        state.concluded_on = command.id  # which no facts equal, so any ending is decided again
        _steer(state.progress, command)

    async def _follow_pull(self, progress: Progress, pull: PullRequest) -> Wait | None:
        """Takes the steps that need no task. None if a task is next."""
        if progress.pull and pull.head_sha != progress.pull.head_sha:
            if self.state.updated_from:
                await self._carry_acceptance(pull)
            if wait := self.wait_for_pushes():
                return wait
            if progress.step != "revise" and not progress.starts_over:
                progress.step = "fix"  # only tests what someone else has pushed
        elif progress.step in (None, "check", "merge") and not progress.is_reviewed:
            progress.step = "review"
        if progress.step not in (None, "check", "merge", "retest"):
            return None
        return await self._conclude(progress, pull)

    async def _conclude(self, progress: Progress, pull: PullRequest) -> Wait | None:
        policy = self.now.base.config.merge
        asked = self.state.merge_commit == pull.head_sha
        progress.is_accepted = asked or bool(await self.now.approver(pull))
        merges = policy == "proven" or (policy == "approved" and progress.is_accepted)
        progress.options = replace(progress.options, merge=merges)
        checks = await self.now.checks(pull)
        facts = self._facts(progress, pull, checks)
        # An ending that a task has just brought stands. Any other is decided on the present facts.
        is_outdated = self.state.concluded_on not in ("", facts)
        if is_outdated or progress.step or progress.is_overruled:
            progress.conclude()
        self.state.concluded_on = facts
        if progress.step in ("check", "merge"):
            if checks.awaited:
                return self.wait_for_checks(checks.awaited)
            if progress.step == "check" or not checks.result.ready:
                progress.checked(checks.result)
            elif not await self.take_turn():
                return Wait("in_line", "Waiting for other pull requests to be merged first.")
            elif await self._base_has_moved(progress, pull):
                progress.base_moved()
        if progress.step:
            return None
        if progress.is_behind and merges:
            return await self._update_branch(progress, pull)
        return self._waiting_for_person(progress, checks)

    async def _update_branch(self, progress: Progress, pull: PullRequest) -> Wait:
        """The new commit is then tested and reviewed, as any push is."""
        progress.is_behind = False
        try:
            await self.now.tracker.update_branch(pull.number)
        except ForgeError as error:
            return self.ask_person(f"The branch must be updated, and that failed: {error}", "retry")
        self.state.updated_from = pull.head_sha if progress.is_accepted else ""
        return Wait("waiting", f"Merging {pull.base_branch} into the branch.", 5)

    async def _carry_acceptance(self, pull: PullRequest) -> None:
        """Or on a busy base, each approval would be outdated by our own update."""
        state, commits = self.state, (await self.now.repository.compare(pull)).commits
        if [commit.sha for commit in commits[-2:]] == [state.updated_from, pull.head_sha]:
            state.merge_commit, state.merge_command_id = pull.head_sha, ""
        state.updated_from = ""

    def _facts(self, progress: Progress, pull: PullRequest, checks: Checks) -> str:
        facts = (
            (pull.head_sha, pull.draft, pull.title, pull.mergeable, pull.merge_state),
            sorted((check.name, check.state) for check in checks.all),
            sorted(event.id for event in self.now.verdicts.values()),
            (progress.is_accepted, self.now.base.config),
        )
        return digest(repr(facts))

    async def _base_has_moved(self, progress: Progress, pull: PullRequest) -> bool:
        tested = progress.pull and progress.pull.base_sha
        return tested not in (None, "", (await self.now.repository.compare(pull)).base_sha)

    def _waiting_for_person(self, progress: Progress, checks: Checks) -> Wait:
        status, reason, _ = progress.ending
        if status == "needs_changes":
            return self.ask_person(
                f"{reason.rstrip('.')}. Your approval of the pull request overrules the Reviewer",
                "revise WHAT TO DO",
            )
        if status == "merge_refused" and checks.result.ready:
            how = "It tries again when a review or a check changes"
            return self.ask_person(f"{reason.rstrip('.')}. {how}", "retry")
        if not (progress.is_ready and checks.result.ready):
            return self.ask_person(reason, "revise WHAT TO DO", "fix")
        how = f"Approve the pull request, or comment `{self.now.mention} merge`."
        if self.now.base.config.merge == "never":
            how = "The pull request is ready for a person to merge."
        gap = f"No proof: {progress.proof_gap}. " if progress.proof_gap else ""
        return Wait("needs_approval", gap + how)

    async def _start_task(self, progress: Progress) -> Wait:
        """The issue's text goes with the request, so an edit while it is queued is not read."""
        state, item, request = self.state, self.now.item, progress.request()
        reads_issue = progress.step not in ("merge", "retest")
        if reads_issue and (wait := self.wait_for_command("retry")):
            return wait
        if reads_issue and await self._is_edited_by_stranger():
            state.obstacle = _EDITED
            return self.ask_person(_EDITED, "retry")
        if isinstance(request, FixRequest | ReviseRequest) and reads_issue:
            text = {"issue_title": item.title, "issue_body": item.body.strip() or item.title}
            request = request.model_copy(update=text)
        if isinstance(request, FixRequest):
            request = request.model_copy(update={"trusted_comments_only": True})
        return state.start(request)

    async def _is_edited_by_stranger(self) -> bool:
        item = self.now.item
        if self.state.requested_text not in ("", digest(item.title, item.body)):
            # A forge with no history of edits must not put the update down to a later comment.
            item = replace(item, updated_at=math.inf)
        return await self.now.tracker.edited_by_stranger(item, self.state.requested_at)


def _steer(progress: Progress, command: Command) -> None:
    verb, said = command.verb, f"{command.actor}: {command.text}"
    if not progress.pull:
        if command.text:
            advice = "\n\n".join(filter(None, [progress.options.strategy, said]))
            progress.options = replace(progress.options, strategy=advice)
    elif verb == "fix" and not command.text:
        progress.start_over()
    elif verb in ("fix", "revise", "instruct", "answer"):
        progress.ask_for_revision([said] if command.text and not command.is_on_pull else [])
    elif verb in ("review", "dismiss"):
        progress.ask_for_review(full=verb == "review")
    elif not progress.step and verb != "merge":
        progress.revisions = 0
