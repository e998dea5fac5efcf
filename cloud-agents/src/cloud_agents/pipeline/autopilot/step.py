"""One step of an item's workflow: read the present state, and do the one next thing.

A step is safe to repeat, and never waits for a task, a check or a person.
"""

import logging
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from cloud_agents.agents import AgentId
from cloud_agents.agents.coder.schemas import FIX_BRANCH_PREFIX, FLAT_BRANCH_PREFIX, FixDetail
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import Forge, NotFound, Repository
from cloud_agents.forge.tracker import Event, Item, Tracker, Trackers
from cloud_agents.pipeline.autopilot import issues, pulls
from cloud_agents.pipeline.autopilot.agents import AgentTasks
from cloud_agents.pipeline.autopilot.commands import event_id, read_commands, says_merge
from cloud_agents.pipeline.autopilot.report import report
from cloud_agents.pipeline.autopilot.situation import Bases, Situation
from cloud_agents.pipeline.autopilot.state import ItemState, TaskRecord, Wait
from cloud_agents.pipeline.autopilot.store import ItemStore, StoredItem, Superseded, retry_seconds
from cloud_agents.pipeline.runner import TaskOutcome
from cloud_agents.settings.groups import AutopilotSettings
from cloud_agents.tasks.database.connection import Transactions, until_available
from cloud_agents.text import inert

log = logging.getLogger(__name__)

RECENT_SECONDS = 600
"""What was said longer than this before the autopilot first saw a repository is not acted on."""

_FIX_BRANCH = re.compile(rf"(?:{FIX_BRANCH_PREFIX}|{FLAT_BRANCH_PREFIX})(\d{{1,9}})")
_AT_REST = ("idle", "reviewed", "stopped", "closed", "merged")
# For what neither a webhook nor the sweep shows, such as a changed branch rule.
_LOOK_AGAIN_SECONDS = 6 * 3600
_RETRIES = 3


@dataclass(frozen=True, kw_only=True)
class Steps:
    trackers: Trackers
    forge: Forge
    agents: Mapping[AgentId, AgentTasks]
    store: ItemStore
    database: Transactions
    settings: AutopilotSettings
    public_url: str
    bases: Bases = field(default_factory=Bases)

    async def take(self, key: str, workflow_id: str) -> bool:
        """Says whether another step is to follow at once."""
        claim = partial(self.database.write, self.store.claim, key, workflow_id)
        if not (item := await until_available(claim)):
            return False
        try:
            name = item.state.repo_name
            async with self.trackers.open(name) as tracker, self.forge.open(name) as repository:
                return await self._take(item, tracker, repository)
        except Superseded:
            return True
        except Exception as error:
            reason = self.settings.redactor(str(error) or type(error).__name__)
            is_bug = not isinstance(error, AgentError | TimeoutError)
            log.warning("%s will be tried again: %s", key, reason, exc_info=is_bug)
            save = partial(self.store.save_error, is_missing=isinstance(error, NotFound))
            await until_available(partial(self.database.write, save, key, reason))
            return False

    async def _take(self, item: StoredItem, tracker: Tracker, repository: Repository) -> bool:
        state = item.state
        errors, state.errors, state.error = state.errors, 0, ""
        if errors:  # that step may have written more than it stored
            state.reported = dict.fromkeys(state.reported, "")
        # Asking may send the task. A merge or a retry is sent only if it is still wanted, and any
        # other is asked for before the forge is read, so that what it did shows there.
        reads_first = state.task and (state.task.skill == "merge" or state.retry_at)
        if state.task and not (reads_first or state.has_stop):
            await self._ask_agent(state, errors, self.agents[state.task.agent].run, tracker)
        now = await self._read(item, tracker, repository)
        issue = None if state.history else _issue_of(now)
        if issue and await self.database.write(self.store.hand_to_issue, item, issue):
            return False

        if task := state.task:
            agent = self.agents[task.agent]
            if not await _is_wanted(task, state, now):
                await self._ask_agent(state, errors, agent.cancel, tracker, is_cancel=True)
            elif reads_first and time.time() >= state.retry_at:
                await self._ask_agent(state, errors, agent.run, tracker)
            if not state.task:
                await self._save(item, None)
                return True

        is_new = not state.task
        wait = await self._advance(item, now) if is_new else _working(state)
        state.enter(wait._replace(note=self.settings.redactor(wait.note)))
        await report(state, now, self.public_url, self.settings.redactor)
        if state.errors:
            await self._save(item, retry_seconds(state.errors))
        else:
            at_rest = wait.phase in _AT_REST
            await self._save(item, wait.seconds or (None if at_rest else _LOOK_AGAIN_SECONDS))
        if not (is_new and state.task):
            return False
        log.info("%s: starting a %s, as %s", item.key, state.task.skill, state.task.id)
        return await self.agents[state.task.agent].run(state.task) is not None

    async def _ask_agent(
        self,
        state: ItemState,
        errors: int,
        ask: Callable[[TaskRecord], Awaitable[TaskOutcome | None]],
        tracker: Tracker,
        *,
        is_cancel: bool = False,
    ) -> None:
        """An agent that cannot be reached is said in the status comment."""
        if not (task := state.task):
            return
        try:
            outcome = await ask(task)
        except (AgentError, TimeoutError) as error:
            state.errors, state.error = errors + 1, str(error) or "the agent did not answer"
            return
        if outcome is None:
            return
        state.end_task(task, outcome)
        state.retry_at = 0
        if outcome.error and is_cancel:
            return
        if outcome.error and _may_pass(outcome) and state.retries < _RETRIES:
            state.task = task.again()
            state.retry_at = time.time() + self.settings.sweep_seconds * 4**state.retries
            state.retries += 1
            return
        state.retries = 0
        if state.progress:
            issues.record_outcome(state, state.progress, outcome)
            return
        pulls.record_outcome(state, task, outcome)
        if task.request.get("question") and not outcome.error and state.review:
            body = inert(state.review.answer) or "The Reviewer could not answer. Please ask again."
            await tracker.put_comment(state.number, body, key=f"answer-{task.command_id}")

    async def _read(self, item: StoredItem, tracker: Tracker, repository: Repository) -> Situation:
        """The head is read before the events, so a known head is older than any new command."""
        state = item.state
        found = await tracker.item(state.number)
        state.is_pull, state.url = found.is_pull, found.url
        state.title = self.settings.redactor(found.title)
        pull = await repository.pull_request(state.pr_number) if state.pr_number else None
        events = await tracker.events(found)
        if not found.is_pull and {event_id(found, each) for each in events} - set(state.seen):
            found = await tracker.item(state.number)  # with a label that came in between
        sources = [(found, events)]
        if pull and not found.is_pull:
            own = await tracker.item(pull.number)
            sources.append((own, await tracker.events(own)))
        now = Situation(
            tracker=tracker,
            repository=repository,
            account=await self.trackers.account(),
            base=await self.bases.read(tracker, repository),
            item=found,
            pull=pull,
            pull_events=sources[-1][1] if pull else (),
        )
        if pull:
            _follow_base_branch(state, pull.base_branch)
        state.may_merge = now.base.config.merge != "never"
        _take_commands(item, now, sources)
        _drop_withdrawn_merges(state, now, sources)
        if pull and pull.head_sha != state.head:
            state.head, state.head_since = pull.head_sha, time.time()
            if state.is_pull:
                state.obstacle = ""
        return now

    async def _advance(self, item: StoredItem, now: Situation) -> Wait:
        state = item.state
        if state.commands:
            state.last_reply = "" if now.item.open or state.has_stop else "It is closed or merged."
        take_turn = partial(self.database.write, self.store.take_turn, item.key, state.repo_name)
        if state.is_pull and now.pull:
            return await pulls.PullFlow(state, now, self.settings, take_turn).advance(now.pull)
        return await issues.IssueFlow(state, now, self.settings, take_turn).advance()

    async def _save(self, item: StoredItem, wake_in: float | None) -> None:
        await self.database.write(self.store.save, item, wake_in)


def _take_commands(
    item: StoredItem, now: Situation, sources: Sequence[tuple[Item, Sequence[Event]]]
) -> None:
    state, commands = item.state, []
    for source, events in sources:
        seen, label = set(state.seen), now.base.config.label
        new = [event for event in events if event_id(source, event) not in seen]
        if now.base.problem:  # any label may turn out to be ours, so those events are left unread
            new = [event for event in new if "labeled" not in event.kind or event.text == label]
        state.seen += [event_id(source, event) for event in new]
        commands += read_commands(state, source, new, account=now.account, label=label)
    for command in sorted(commands, key=lambda command: command.at):
        if command.verb in ("start", "stop") or command.at >= item.first_seen_at - RECENT_SECONDS:
            state.commands.append(command)
    stops = (index for index, command in enumerate(state.commands) if command.verb == "stop")
    del state.commands[: max(stops, default=0)]


def _follow_base_branch(state: ItemState, branch: str) -> None:
    """Against another base, the same commit is another change."""
    if state.base_branch not in ("", branch):
        state.head, state.merge_commit, state.review = "", "", None
        state.commands = [command for command in state.commands if command.verb != "merge"]
        if state.progress:
            state.progress.review = None
    state.base_branch = branch


def _drop_withdrawn_merges(
    state: ItemState, now: Situation, sources: Sequence[tuple[Item, Sequence[Event]]]
) -> None:
    """A `merge` holds only while it stands on the forge, on what is open and may be merged."""
    events = {event_id(source, event): event for source, each in sources for event in each}

    def stands(command_id: str) -> bool:
        event = events.get(command_id)
        # One that was never seen on the forge came from the console.
        return says_merge(event, now.account) if event else command_id not in state.seen

    state.commands = [c for c in state.commands if c.verb != "merge" or stands(c.id)]
    if not (now.is_open and now.base.config.merge != "never" and stands(state.merge_command_id)):
        state.merge_commit = ""


async def _is_wanted(task: TaskRecord, state: ItemState, now: Situation) -> bool:
    """A merge may be queued, or wait for checks, long after it was decided on."""
    pull, progress, policy = now.pull, state.progress, now.base.config.merge
    if state.has_stop:
        return False
    if task.skill != "merge" or not pull:
        return now.is_open
    if pull.state == "merged":
        return True
    is_steered = any(command.verb != "merge" for command in state.commands)
    if is_steered or not now.is_open or now.base.problem or policy == "never":
        return False
    is_asked_for = state.merge_commit == pull.head_sha
    if not progress:
        return is_asked_for
    needs_nobody = policy == "proven" and not progress.is_accepted
    return progress.is_reviewed and bool(is_asked_for or needs_nobody or await now.approver(pull))


def _may_pass(outcome: TaskOutcome) -> bool:
    """It cost nothing, or its edits only failed to be pushed: as in an outage, or a rate limit."""
    detail = outcome.detail_as(FixDetail)
    is_unpushed = detail.saved_patch and not (detail.question or detail.declined)
    return not outcome.usage.calls or bool(is_unpushed and detail.files)


def _working(state: ItemState) -> Wait:
    if (left := state.retry_at - time.time()) > 0:
        return Wait("working", f"It will be tried again: {state.history[-1].summary}", left)
    return Wait("working")


def _issue_of(now: Situation) -> int | None:
    """The issue for which the Coder opened this pull request."""
    pull = now.pull
    if not (now.item.is_pull and pull) or pull.from_fork:
        return None
    branch = _FIX_BRANCH.fullmatch(pull.head_branch)
    return int(branch[1]) if branch else None
