"""What the Coder says to people: a question, a refusal, and answers in review threads."""

import hashlib
import json
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from cloud_agents.agents.coder.discussion import REPLY_KEY
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.schemas import NO_CHANGE, FixDetail
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.records import ReviewThread
from cloud_agents.tasks.skill import InputRequired
from cloud_agents.text import clip, inert

_MAX_CHARS = 3000


class Question(InputRequired):
    def __init__(self, text: str) -> None:
        self.text = clip(text.strip(), _MAX_CHARS)
        super().__init__(f"the model has a question: {self.text}")


class NoChange(AgentError):
    def __init__(self, explanation: str) -> None:
        self.text = clip(explanation.strip(), _MAX_CHARS)
        super().__init__(f"{NO_CHANGE}: {self.text or 'it gave no reason'}")


class Declined(NoChange):
    """The model says that no change is right."""

    def __init__(self, explanation: str, answers: Mapping[int, str]) -> None:
        super().__init__(explanation)
        self.answers = answers


@asynccontextmanager
async def posting_question(task: PreparedTask) -> AsyncIterator[None]:
    """Posts a question or a refusal that ends the block, once until someone says something new."""
    try:
        yield
    except (Question, Declined) as ending:
        if isinstance(ending, Question):
            kind, detail = "question", FixDetail(question=ending.text)
            frame = "The Coder has a question:\n\n{}\n\nAnswer here. The next run reads the answer."
        else:
            kind, detail = "declined", FixDetail(declined=ending.text)
            frame = "The Coder made no change. Its model says:\n\n{}"
        detail.add_to(task.context.detail)
        said = json.dumps([task.request.said, task.context.answers]).encode()
        key = f"{kind}-{hashlib.sha256(said).hexdigest()[:16]}"
        await task.context.point_of_no_return()
        try:
            body = frame.format(_quoted(task, ending.text))
            await task.repository.comment_once(task.request.number, body, key=key)
        except ForgeError as error:
            task.context.progress(f"It could not be posted as a comment: {error}")
        if isinstance(ending, Declined):
            await post_answers(task, ending.answers, "", (), is_finished=False)
        raise


async def post_answers(
    task: PreparedTask,
    answers: Mapping[int, str],
    commit: str,
    changed: Collection[str],
    *,
    is_finished: bool,
) -> None:
    """`changed` are the files of this task's commit. No failure here may hide the push."""
    number, key, repository = task.request.number, REPLY_KEY + task.digest, task.repository
    in_conversation = []
    try:
        for index, thread in task.request.threads.items():
            said = _safe(task, answers.get(index, ""))
            if thread is None:
                in_conversation += [said] if said else []
            elif said or is_finished:
                body = f"{said}\n\n{_what_changed(thread, commit, changed)}".strip()
                await repository.reply_once(number, thread.id, body, key=key)
        if in_conversation:
            await repository.comment_once(number, "\n\n".join(in_conversation), key=key)
    except ForgeError as error:
        task.context.progress(f"Not every answer could be posted: {error}")
    if answers:
        FixDetail(answers=list(answers.values())).add_to(task.context.detail)


def _what_changed(thread: ReviewThread, commit: str, changed: Collection[str]) -> str:
    """Measured, whatever the model says."""
    if not changed:
        return "_No commit was made._"
    return (
        f"_{commit[:12]} {'changes' if thread.path in changed else 'does not change'} this file._"
    )


def _safe(task: PreparedTask, text: str) -> str:
    return inert(clip(task.services.settings.redactor(text), _MAX_CHARS)).strip()


def _quoted(task: PreparedTask, text: str) -> str:
    return "> " + _safe(task, text).replace("\n", "\n> ")
