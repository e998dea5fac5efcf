"""A model with tools explores the repository, edits it, and says when it is done."""

from dataclasses import dataclass, replace

from cloud_agents.agents.coder.bench import Bench
from cloud_agents.agents.coder.briefing import briefing
from cloud_agents.agents.coder.prompts import prompt
from cloud_agents.agents.coder.tries import UNFINISHED, Proposal, Rejected, no_change
from cloud_agents.llm.model import BudgetSpent, Done, Tool


@dataclass
class _Finish:
    bench: Bench
    accepted: Proposal | None = None

    async def github_open_pr(self, title: str, body: str) -> Done:
        """Say that you are done: test, commit and push. `body` says what was wrong and why."""
        with self.bench.watch.timing(None):
            self.accepted = await self.bench.tries.submit(title, body)
        return Done("Accepted.")


async def propose_with_tools(bench: Bench) -> Proposal:
    tools, finish = bench.tools, _Finish(bench)
    offered: list[Tool] = [tools.run_shell, tools.read_file, tools.write_file, tools.edit_file]
    chat = bench.model.chat(
        "coder", prompt("instruction"), bench.context, [*offered, finish.github_open_pr]
    )
    message = await briefing(bench)
    while True:
        bench.context.progress("Asking the model")
        try:
            with bench.watch.timing("model"):
                reply = await chat.say(message)
        except BudgetSpent as spent:
            return await salvage(bench, spent)
        if finish.accepted:
            return finish.accepted
        try:
            return await _stopped_in_words(bench, str(reply))
        except Rejected as rejection:
            message = str(rejection)


async def salvage(bench: Bench, spent: BudgetSpent) -> Proposal:
    """Edits that were paid for are worth a draft."""
    if not await bench.tries.edited():
        raise spent
    proposal = await bench.tries.submit("", "", last=True)
    return replace(proposal, unfinished=f"{UNFINISHED}: {spent}")


async def _stopped_in_words(bench: Bench, words: str) -> Proposal:
    """The words may say "done" or "I give up". Only the tests can tell which."""
    if not await bench.tries.edited():
        raise no_change(words)
    proposal = await bench.tries.submit("", words)
    if proposal.evidence.proof == "fails_before_passes_after":
        return proposal
    return replace(proposal, unfinished=UNFINISHED)
