"""For a model that calls tools: it explores and edits the checkout, and says when it is done."""

import re
from collections.abc import Sequence

from cloud_agents.agents.coder.attempt import CodingSession
from cloud_agents.agents.coder.prompt import first_message, load_prompt
from cloud_agents.agents.coder.replies import Declined, Question
from cloud_agents.agents.coder.submissions import SubmissionRejected
from cloud_agents.agents.coder.verify import VerifiedChange, with_declarations
from cloud_agents.llm.model import Conversation, Done, Tool, ToolError

_CORRECTIONS_IN_A_ROW = 2


async def propose_with_tools(session: CodingSession, rejection: str) -> VerifiedChange:
    task, files, commands, state = session.task, session.files, session.commands, session.state
    endings = EndingTools(session)
    tools: list[Tool] = [
        *(commands.run_shell, commands.search, commands.run_tests),
        *(files.read_file, files.write_file, files.edit_file),
        *([endings.answer_thread] if task.request.threads else []),
        *(endings.github_open_pr, endings.ask, endings.decline),
    ]
    message, images = await _opening(session, rejection), task.request.images
    conversation = Conversation(state.messages, session.checkpoint)
    instruction = load_prompt("instruction")
    chat = task.services.model.chat("coder", instruction, task.context, tools, conversation)
    corrections = 0
    while True:
        task.context.progress("Asking the model")
        before = len(conversation.messages)
        with task.timings.measure("model"):
            reply = await chat.say(message, images)
        if endings.accepted:
            return endings.accepted
        called_a_tool = len(conversation.messages) > before + 2
        images, corrections = (), 1 if called_a_tool else corrections + 1
        if corrections <= _CORRECTIONS_IN_A_ROW:
            task.context.progress("The model called no tool: reminding it")
            message = _correction(str(reply), tools)
            continue
        try:
            return await session.submissions.submit_after_reply(str(reply))
        except SubmissionRejected as rejected:
            message = str(rejected)


class EndingTools:
    """The model reads these docstrings."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self.accepted: VerifiedChange | None = None

    async def github_open_pr(
        self, title: str, body: str, changed_expectations: Sequence[str] | str = ()
    ) -> Done:
        """Say that you are done: test, commit and push. `body` says what you changed and why.

        `changed_expectations` has "test name: reason" for each old test that you had to change
        or remove because it expected the wrong thing.
        """
        if isinstance(changed_expectations, str):
            changed_expectations = changed_expectations.splitlines()
        description = with_declarations(body, changed_expectations)
        with self._session.task.timings.measure(None):
            self.accepted = await self._session.submissions.submit(title, description)
        return Done("Accepted.")

    async def answer_thread(self, thread: int, answer: str) -> str:
        """Say what you did about a thread or why not, or answer its question."""
        if thread not in (threads := self._session.task.request.threads):
            raise ToolError(f"The threads are numbered from 1 to {len(threads)}.")
        self._session.state.thread_answers[thread] = self._required(answer)
        return "It will be posted when you call github_open_pr."

    async def ask(self, question: str) -> Done:
        """Stop, and put a question to the maintainers."""
        raise Question(self._required(question))

    async def decline(self, reason: str) -> Done:
        """Stop, and tell the maintainers why this is no bug, or needs no change."""
        raise Declined(self._required(reason), self._session.state.thread_answers)

    def _required(self, text: str) -> str:
        if not text.strip():
            raise ToolError("The text is empty.")
        return self._session.task.services.settings.redactor(text)


async def _opening(session: CodingSession, rejection: str) -> str:
    """The job, or for a conversation that goes on, what has happened since."""
    task, state = session.task, session.state
    answers = task.context.answers[state.answers_seen :]
    question, state.question, state.answers_seen = state.question, "", len(task.context.answers)
    if state.messages:
        parts = [load_prompt("interrupted")]
    else:
        saved = await session.checkout.snapshot() if state.patch else None
        parts = [await first_message(task, saved)]
    if answers:
        parts += [f"The caller was asked: {question}"] if question else []
        parts += [f"The caller answers: {answer}" for answer in answers]
    return "\n\n".join(filter(None, [*parts, rejection]))


def _correction(reply: str, tools: Sequence[Tool]) -> str:
    names = "|".join(tool.__name__ for tool in tools)
    written = re.search(
        rf"""\b({names})\(|(?:name|tool|function)["']? *[:=] *["']?({names})\b""", reply
    )
    if written:
        return load_prompt("call_as_text", name=written[1] or written[2])
    return load_prompt("no_tool_call")
