"""For a model that cannot call tools: code picks what it reads, and it answers in plain text."""

import asyncio
import re
from pathlib import PurePosixPath

from cloud_agents.agents.coder.bench import Bench
from cloud_agents.agents.coder.edits import shown
from cloud_agents.agents.coder.prompts import prompt
from cloud_agents.agents.coder.text_mode.likely_code import SOURCE_SUFFIXES, likely_code
from cloud_agents.agents.coder.text_mode.replies import read_edits
from cloud_agents.agents.coder.tool_mode import salvage
from cloud_agents.agents.coder.tries import Proposal, Rejected, no_change
from cloud_agents.checkout.clone import REGULAR_MODES
from cloud_agents.errors import AgentError
from cloud_agents.llm.model import BudgetSpent, ToolError
from cloud_agents.text import clip

_SOURCE_BYTES = 300_000
_SOURCES_BYTES = 20_000_000
_FAILURE_LINE = re.compile(r"^(?:E |> |\s*(?:\w*Error\b|not ok )).*", re.MULTILINE)
# Below this much room, the model is taken to be too small for a choice of forms.
_ROOM_FOR_FORMS = 8000


async def propose_in_text(bench: Bench) -> Proposal:
    sources = await _sources(bench)
    base = await bench.gate.baseline()
    output = base.output if base and base.exit_code != 0 else ""
    clues = f"{bench.assignment.gist}\n{output}"
    code = {path: text for path, text in sources.items() if not bench.testbed.is_test(path)}
    room, reply, complaint = bench.settings.text_mode_code_chars, "", ""

    for tries_left in reversed(range(bench.settings.max_gate_tries)):
        current = {path: sources[path] for path in code}
        if not (excerpts := await asyncio.to_thread(likely_code, current, clues, room)):
            raise AgentError("found no source code that fits in TEXT_MODE_CODE_CHARS: raise it")
        try:
            reply = await _ask(bench, excerpts, f"{complaint}\n{_failure(output, room // 6)}")
        except BudgetSpent as spent:
            return await salvage(bench, spent)
        try:
            sources |= await _apply(bench, reply, sources, list(excerpts))
            proposal = await bench.tries.submit("", "", last=not tries_left)
        except Rejected as rejection:
            complaint, output = "" if rejection.output else rejection.reason, rejection.output
        except ToolError as error:
            complaint = clip(str(error), 400)
        else:
            evidence = proposal.evidence
            # This model cannot tell us that a test which still fails is beside the point.
            if not (tries_left and evidence.after and evidence.preexisting_failures):
                return proposal
            if evidence.mended:
                return proposal
            complaint, output = "", evidence.after.output
    if not await bench.tries.edited():
        raise no_change(reply)
    return await bench.tries.submit("", "", last=True)


async def _sources(bench: Bench) -> dict[str, str]:
    clone = bench.checkout.clone
    files, paths, room = await clone.files(bench.checkout.start), [], _SOURCES_BYTES
    for path, entry in files.items():
        fits = entry.mode in REGULAR_MODES and entry.size <= min(room, _SOURCE_BYTES)
        if fits and path.endswith(SOURCE_SUFFIXES) and path.isprintable():
            paths.append(path)
            room -= entry.size
    contents = zip(paths, await clone.read([files[path] for path in paths]), strict=True)
    return await asyncio.to_thread(
        lambda: {path: shown(data) for path, data in contents if data and b"\0" not in data}
    )


async def _ask(bench: Bench, excerpts: dict[str, str], failure: str) -> str:
    """Each try is a new conversation: a small model repeats whatever it has said before."""
    room = bench.settings.text_mode_code_chars
    instruction = prompt("text_instruction")
    if room >= _ROOM_FOR_FORMS:
        instruction += f"\n{prompt('text_forms')}"
    blocks = (
        f"{path}\n```{PurePosixPath(path).suffix[1:]}\n{text}\n```"
        for path, text in excerpts.items()
    )
    request = prompt(
        "text_request",
        code="\n\n".join(blocks),
        problem=clip(bench.assignment.gist, room // 2),
        failure=f"{failure.strip()}\n" if failure.strip() else "",
    )
    bench.context.progress(f"Asking the model about {', '.join(excerpts)}")
    with bench.watch.timing("model"):
        return str(await bench.model.chat("coder", instruction, bench.context).say(request))


async def _apply(
    bench: Bench, reply: str, sources: dict[str, str], paths: list[str]
) -> dict[str, str]:
    edited = await asyncio.to_thread(read_edits, reply, sources, paths)
    if not edited:
        raise ToolError("The code above is wrong, so your answer must differ from it.")
    tracked = await bench.checkout.clone.files(bench.checkout.start)
    if unseen := [path for path in edited if path in tracked and path not in sources]:
        raise ToolError(f"Leave {unseen[0]} as it is.")
    for path, text in edited.items():
        await bench.tools.write_file(path, text)
    return edited


def _failure(output: str, room: int) -> str:
    if not output:
        return ""
    lines = dict.fromkeys(" ".join(line.split()) for line in _FAILURE_LINE.findall(output))
    return "Failing tests:\n" + ("\n".join(lines)[:room] or output[-room:])
