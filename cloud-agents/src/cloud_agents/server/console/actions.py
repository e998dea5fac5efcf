"""What a person can do: start work, answer, stop, retry, and approve a merge."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote
from uuid import UUID

from a2a.utils.errors import InvalidParamsError
from starlette.responses import Response

from cloud_agents.pipeline.board import Action
from cloud_agents.server.call import Forbidden
from cloud_agents.server.console.items import item_in_path
from cloud_agents.server.console.targets import read_target
from cloud_agents.server.console.visit import Outdated, Page, Visit, see_other
from cloud_agents.server.protocols.a2a import Message, MessagePart, submit_message
from cloud_agents.tasks.engine import TaskFinished
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.task import State, Task

MAX_TEXT_CHARS = 8000

_STARTS: tuple[Action, ...] = ("fix", "review")
_CHANGED = "This has changed since the page was loaded, so nothing was done. Look at it again"


async def show_start(visit: Visit) -> Page:
    return Page("start.html", starts=_starts(visit), problem="")


async def start(visit: Visit) -> Page | Response:
    try:
        with visit.service.handling(visit.call):
            return see_other(await _start(visit))
    except (InvalidParamsError, Forbidden) as error:
        status = 403 if isinstance(error, Forbidden) else 400
        return Page("start.html", status=status, starts=_starts(visit), problem=error.message)


async def on_item(visit: Visit) -> Response:
    item = await item_in_path(visit)
    action = next((each for each in item.actions if each == visit.field("action")), None)
    if action is None:
        raise Outdated(_CHANGED)
    if action == "merge" and visit.field("commit") != item.head:
        raise Outdated("A newer commit was pushed, so nothing was merged. Look at it first")
    return see_other(await _command(visit, item.repo_name, item.number, action, item.is_pull))


async def on_task(visit: Visit) -> Response:
    if visit.autopilot:
        raise Forbidden("The autopilot starts and stops its own tasks: use the issue's page")
    task, action = await visit.service.get(visit.call, visit.path("id")), visit.field("action")
    task = await _act_on(visit, task, action)
    visit.call.outcome = f"{action}: {task.state}"
    return see_other(visit.task_url(task.id))


def _starts(visit: Visit) -> list[Action]:
    offered = [skill.action for skill in visit.service.agent.skills]
    return [action for action in _STARTS if visit.autopilot or action in offered]


async def _start(visit: Visit) -> str:
    """Returns the page of what was started."""
    if not (action := next((a for a in _starts(visit) if a == visit.field("action")), None)):
        raise InvalidParamsError("Choose what to start")
    if not (target := read_target(visit.field("target"))):
        raise InvalidParamsError("Write it as owner/repo#42, or paste its URL")
    if visit.autopilot:
        try:
            repo_name = visit.board.repo_name(target.repository)
        except ValueError as error:
            raise InvalidParamsError(str(error)) from None
        item = await visit.board.item(repo_name, target.number)
        is_pull = item.is_pull if item else action == "review"
        return await _command(visit, repo_name, target.number, action, is_pull)
    fields: dict[str, dict[str, object]] = {
        "fix": {"issue_number": target.number, "strategy": _text(visit)},
        "review": {"pr_number": target.number, "post": bool(visit.field("post"))},
    }
    task = await _submit(visit, action, {"repo_name": target.repository, **fields[action]})
    return visit.task_url(task.id)


async def _command(visit: Visit, repo_name: str, number: int, action: Action, is_pull: bool) -> str:
    """The policy and the limits apply as if the caller had started the skill."""
    board, call, service = visit.board, visit.call, visit.service
    assert call.caller
    text = _text(visit, is_required=action == "answer") if action in ("fix", "answer") else ""
    skills = board.skills(action, is_pull=is_pull)
    call.skill_id = skills[0]
    for skill_id in skills:
        service.policy.check(call.workspace, skill_id, repo_name)
    if call.caller.authenticated and action != "stop":
        await service.limiter.count_task(call.caller, uses_model=action != "merge")
    commit = visit.field("commit") if action == "merge" else ""
    text = service.settings.redactor(text)
    try:
        taken_by = await board.act(
            repo_name, number, action, actor=call.caller.name, text=text, commit=commit
        )
    except PermissionError as error:
        raise Forbidden(str(error)) from None
    call.outcome = f"{action} {repo_name}#{number} {commit}".strip()
    return visit.url(f"/items/{quote(repo_name)}/{taken_by}")


async def _act_on(visit: Visit, task: Task, action: str) -> Task:
    service, result, params = visit.service, task.result or {}, task.request.params
    skill = service.agent.skill(task.request.skill_id or "")
    if action == "stop":
        try:
            return await service.cancel(visit.call, task.id)
        except TaskFinished:
            raise Outdated("The task ended before it could be stopped") from None
    if action == "answer" and task.state is State.INPUT_REQUIRED:
        part = MessagePart(text=_text(visit, is_required=True))
        message = Message(message_id=_once(visit), task_id=task.id, parts=[part])
        return await submit_message(service, visit.call, message)
    if action == "retry" and skill and params and task.state.finished:
        return await _submit(visit, skill.action, params)
    if action == "merge" and "pr_url" in result and visit.field("commit") == result["head_sha"]:
        pull = {name: result[name] for name in ("pr_number", "head_sha")}
        issue = {name: params.get(name) for name in ("repo_name", "issue_number")}
        return await _submit(visit, "merge", pull | issue)
    raise Outdated(_CHANGED)


async def _submit(visit: Visit, action: str, params: Mapping[str, Any]) -> Task:
    """As an A2A message, so that the task may ask a question. Bad input creates no task."""
    data = {**params, "action": action}
    if problem := parse_request(visit.service.agent, [data]).problem:
        raise InvalidParamsError(problem)
    once = _once(visit)
    message = Message(message_id=once, parts=[MessagePart(data=data)])
    return await submit_message(visit.service, visit.call, message, new_id=f"task-{once}")


def _once(visit: Visit) -> str:
    """Each form has an id of its own, so one that is sent twice starts one task."""
    try:
        return str(UUID(visit.field("once")))
    except ValueError:
        raise InvalidParamsError("The form is incomplete: reload the page") from None


def _text(visit: Visit, *, is_required: bool = False) -> str:
    text = visit.field("text")
    if is_required and not text:
        raise InvalidParamsError("Write an answer first")
    if len(text) > MAX_TEXT_CHARS:
        raise InvalidParamsError(f"Shorten the text to {MAX_TEXT_CHARS:,} characters")
    return text
