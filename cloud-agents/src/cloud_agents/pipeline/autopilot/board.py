"""The autopilot's `Board`: what the console reads of it, and how it steers it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from cloud_agents.agents import AgentId
from cloud_agents.client.connection import UnreachableError
from cloud_agents.errors import AgentError
from cloud_agents.forge.records import Site
from cloud_agents.forge.references import RepoName
from cloud_agents.pipeline.autopilot import queries
from cloud_agents.pipeline.autopilot.agents import OWNER
from cloud_agents.pipeline.autopilot.report import heading
from cloud_agents.pipeline.autopilot.state import Command, ItemState, TaskRecord
from cloud_agents.pipeline.board import Action, Item, ItemPage, ItemQuery, ItemTask
from cloud_agents.tasks.costs import CostQuery, CostTotal, Spend
from cloud_agents.tasks.database.connection import Transactions
from cloud_agents.tasks.engine import EngineUnavailable, EventQuery, TaskNotFound
from cloud_agents.tasks.events import Event, read_event
from cloud_agents.tasks.task import ParsedRequest, Task

if TYPE_CHECKING:
    from cloud_agents.pipeline.autopilot.remote_agents import RemoteTasks

_CALL_SECONDS = 10
_FIX, _REVISE = "coder-implement-fix", "coder-revise-pr"
_MERGE, _REVIEW = "coder-merge-pr", "reviewer-review-pr"


class AutopilotBoard:
    workspace = OWNER

    def __init__(
        self,
        database: Transactions,
        command: Callable[[str, int, Command], Awaitable[int]],
        remotes: Mapping[AgentId, "RemoteTasks"],
        site: Site,
    ) -> None:
        self._database = database
        self._command = command
        self._remotes = remotes
        self._site = site

    async def items(self, query: ItemQuery) -> ItemPage:
        rows = await self._database.read(queries.page, query)
        shown = rows[: query.limit]
        after = (shown[-1].updated_at, shown[-1].key) if len(rows) > query.limit else None
        return ItemPage([_item(row) for row in shown], after)

    async def item(self, repo_name: str, number: int) -> Item | None:
        row = await self._database.read(queries.find, repo_name, number)
        return _item(row) if row else None

    async def issue_phases(self, since: date) -> list[tuple[date, str]]:
        return await self._database.read(queries.issue_phases, since)

    def repo_name(self, given: str) -> str:
        try:
            return TypeAdapter(RepoName).validate_python(given, context=self._site)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise ValueError(f"The repository {reason}") from None

    def skills(self, action: Action, *, is_pull: bool) -> Sequence[str]:
        if action == "merge":
            return [_MERGE]
        if is_pull and action != "fix":
            return [_REVIEW]
        # A review of an issue's pull request also resumes the Coder's work on it.
        return [_REVIEW, _FIX, _REVISE] if action == "review" else [_FIX, _REVISE]

    async def act(
        self, repo_name: str, number: int, action: Action, *, actor: str, text: str, commit: str
    ) -> int:
        command = Command(verb=action, actor=actor, text=text, commit=commit)
        return await self._command(repo_name, number, command)

    async def remote_task(self, task: ItemTask) -> Task:
        report = await self._ask(task, "task.status")
        about = (await self._ask(task, "tasks/get")).get("metadata", {})
        return Task(
            owner=OWNER,
            id=task.id,
            request=ParsedRequest(
                fingerprint="",
                skill_id=report["skill_id"],
                repository=about.get("repository"),
                number=about.get("number"),
            ),
            steps=report["progress"],
            error=report["reason"],
            title=about.get("title", ""),
            cost_usd=about.get("cost_usd"),
            event_count=report.get("event_count", 0),
            **{n: report[n] for n in ("state", "created_at", "updated_at", "result", "detail")},
        )

    async def remote_events(self, task: ItemTask, query: EventQuery) -> list[Event]:
        page = await self._ask(task, "task.events", after=query.after, limit=query.limit)
        return [read_event(event) for event in page["events"]]

    async def remote_costs(self, query: CostQuery) -> list[CostTotal]:
        if not self._remotes:
            return []
        since = query.since or date.min
        totals: defaultdict[str, Spend] = defaultdict(Spend)
        for repo, task in await self._database.read(queries.ended_tasks, since):
            day, usage = _time(task.ended_at or task.started_at).date(), task.usage
            if task.agent in self._remotes and usage.calls and day >= since:
                keys = {"task": task.id, "repository": repo, "model": usage.model, "day": day}
                totals[str(keys[query.by])] += Spend(
                    **usage.model_dump(include=set(Spend.model_fields)),
                    priced_usd=usage.cost_usd or 0,
                    unpriced_calls=usage.calls if usage.cost_usd is None else 0,
                )
        return [CostTotal(key=key, **dict(spend)) for key, spend in totals.items()]

    async def _ask(self, task: ItemTask, method: str, **params: object) -> dict[str, Any]:
        agent: AgentId = "reviewer" if task.skill == "review" else "coder"
        if not (remote := self._remotes.get(agent)):
            raise TaskNotFound(f"task {task.id} has not started yet, or is no longer kept")
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                return await (await remote.connect()).call(method, {"id": task.id, **params})
        except (UnreachableError, TimeoutError) as error:
            raise EngineUnavailable(f"The {agent} has this task, and does not answer") from error
        except AgentError as error:
            raise TaskNotFound(f"the {agent} did not give this task: {error}") from error


def _item(row: queries.ItemRow) -> Item:
    state = row.state
    fix, review = state.progress.pull if state.progress else None, state.last_review
    return Item(
        repo_name=state.repo_name,
        number=state.number,
        is_pull=state.is_pull,
        title=state.title,
        url=state.url,
        phase=state.phase,
        heading=heading(state),
        note=state.note,
        last_reply=state.last_reply,
        error=state.error,
        since=_time(state.phase_since),
        updated_at=row.updated_at,
        head=state.head,
        is_approved=_is_approved(state),
        fix=fix.model_dump(mode="json") if fix else {},
        review=review.model_dump(mode="json") if review else {},
        tasks=[_task(task) for task in (*state.history, state.task) if task],
        pending=[command.verb for command in state.commands],
        actions=_actions(state),
    )


def _task(task: TaskRecord) -> ItemTask:
    return ItemTask(
        id=task.id,
        skill=task.skill,
        started_at=_time(task.started_at),
        ended_at=_time(task.ended_at) if task.ended_at else None,
        cost_usd=task.usage.cost_usd if task.usage.calls else 0,
        summary=task.summary,
        failed=task.failed,
    )


def _actions(state: ItemState) -> list[Action]:
    """While a command waits, only `stop` is offered, so a second click doubles nothing."""
    phase = state.phase
    if state.has_stop:
        return []
    if state.commands or phase in ("working", "waiting", "in_line"):
        return ["stop"]
    if phase in ("merged", "closed"):
        return []
    if phase == "idle":
        return ["review" if state.is_pull else "fix"]
    if phase == "needs_answer":
        return ["answer", "stop"]
    offered: dict[Action, object] = {
        "merge": phase != "stopped" and _may_be_approved(state),
        "retry": phase in ("needs_person", "stopped") and not state.is_pull,
        "review": state.pr_number,
        "stop": phase not in ("stopped", "reviewed"),
    }
    return [action for action, is_offered in offered.items() if is_offered]


def _is_approved(state: ItemState) -> bool:
    """Someone else's pull request is merged only at a person's command."""
    if state.progress:
        return state.progress.is_accepted
    last = state.task or (state.history[-1] if state.history else None)
    return bool(state.merge_commit or (last and last.skill == "merge"))


def _may_be_approved(state: ItemState) -> bool:
    """A merge reads the forge, so only an approval there overrules the Reviewer."""
    fix, review = state.progress.pull if state.progress else None, state.last_review
    if not (review and state.may_merge) or (fix and fix.draft):
        return False
    return (review.review_status, review.head_sha) == ("approved", state.head)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
