"""For a model that cannot call tools: code picks what it reads, and it answers in plain text."""

import asyncio
import re
from pathlib import PurePosixPath

from cloud_agents.agents.coder.attempt import CodingSession
from cloud_agents.agents.coder.edits import visible_text
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.prompt import load_prompt
from cloud_agents.agents.coder.replies import NoChange
from cloud_agents.agents.coder.submissions import SubmissionRejected
from cloud_agents.agents.coder.text_mode.likely_code import SOURCE_SUFFIXES, likely_code
from cloud_agents.agents.coder.text_mode.replies import read_edits
from cloud_agents.agents.coder.verify import VerifiedChange
from cloud_agents.checkout.clone import REGULAR_MODES
from cloud_agents.errors import AgentError
from cloud_agents.llm.model import ToolError
from cloud_agents.text import clip

_SOURCE_BYTES = 300_000
_SOURCES_BYTES = 20_000_000
_FAILURE_LINE = re.compile(r"^(?:E |> |\s*(?:\w*Error\b|not ok )).*", re.MULTILINE)
# With a smaller code budget, the model is assumed too small to choose between edit formats.
_MIN_CHARS_FOR_FORMATS = 8000


async def propose_in_text(session: CodingSession, rejection: str) -> VerifiedChange:
    task, submissions = session.task, session.submissions
    sources = await _sources(
        task, await session.checkout.snapshot() if session.state.patch else task.start
    )
    base_runs = [suite.base for suite in task.testbed.suites if suite.base]
    output = "\n".join(run.output for run in base_runs if run.exit_code != 0)
    clues = f"{task.request.problem}\n{output}"
    code = {path: text for path, text in sources.items() if not task.testbed.is_test(path)}
    room, reply, feedback = task.services.settings.text_mode_code_chars, "", clip(rejection, 400)

    for tries_left in reversed(range(task.services.settings.max_gate_tries)):
        current = {path: sources[path] for path in code}
        if not (excerpts := await asyncio.to_thread(likely_code, current, clues, room)):
            raise AgentError("found no source code that fits in TEXT_MODE_CODE_CHARS: raise it")
        reply = await _ask(task, excerpts, f"{feedback}\n{_failure(output, room // 6)}")
        try:
            sources |= await _apply(session, reply, sources, list(excerpts))
            change = await submissions.submit("", "", last=not tries_left)
        except SubmissionRejected as rejected:
            feedback, output = "" if rejected.output else rejected.reason, rejected.output
        except ToolError as error:
            feedback = clip(str(error), 400)
        else:
            evidence = change.evidence
            # This model cannot tell us that a test which still fails is unrelated.
            if not (tries_left and evidence.preexisting_failures):
                return change
            if evidence.fail_to_pass:
                return change
            session.state.submission = None
            feedback, output = "", evidence.failure_output
    if not await submissions.has_edits():
        raise NoChange(reply)
    return await submissions.submit("", "", last=True)


async def _sources(task: PreparedTask, tree: str) -> dict[str, str]:
    clone = task.clone
    files, paths, room = await clone.files(tree), [], _SOURCES_BYTES
    for path, entry in files.items():
        fits = entry.mode in REGULAR_MODES and entry.size <= min(room, _SOURCE_BYTES)
        if fits and path.endswith(SOURCE_SUFFIXES) and path.isprintable():
            paths.append(path)
            room -= entry.size
    contents = zip(paths, await clone.read([files[path] for path in paths]), strict=True)
    return await asyncio.to_thread(
        lambda: {path: visible_text(data) for path, data in contents if data and b"\0" not in data}
    )


async def _ask(task: PreparedTask, excerpts: dict[str, str], failure: str) -> str:
    """Each try is a new conversation: a small model repeats whatever it has said before."""
    room = task.services.settings.text_mode_code_chars
    instruction = load_prompt("text_instruction")
    if room >= _MIN_CHARS_FOR_FORMATS:
        instruction += f"\n{load_prompt('text_forms')}"
    blocks = (
        f"{path}\n```{PurePosixPath(path).suffix[1:]}\n{text}\n```"
        for path, text in excerpts.items()
    )
    request = load_prompt(
        "text_request",
        code="\n\n".join(blocks),
        problem=clip(task.request.problem, room // 2),
        failure=f"{failure.strip()}\n" if failure.strip() else "",
    )
    task.context.progress(f"Asking the model about {', '.join(excerpts)}")
    with task.timings.measure("model"):
        return str(await task.services.model.chat("coder", instruction, task.context).say(request))


async def _apply(
    session: CodingSession, reply: str, sources: dict[str, str], paths: list[str]
) -> dict[str, str]:
    edited = await asyncio.to_thread(read_edits, reply, sources, paths)
    if not edited:
        raise ToolError("The code above is wrong, so your answer must differ from it.")
    tracked = await session.task.clone.files(session.task.start)
    if unseen := [path for path in edited if path in tracked and path not in sources]:
        raise ToolError(f"Leave {unseen[0]} as it is.")
    for path, text in edited.items():
        await session.files.replace(path, text)
    return edited


def _failure(output: str, room: int) -> str:
    if not output:
        return ""
    lines = dict.fromkeys(" ".join(line.split()) for line in _FAILURE_LINE.findall(output))
    return "Failing tests:\n" + ("\n".join(lines)[:room] or output[-room:])
