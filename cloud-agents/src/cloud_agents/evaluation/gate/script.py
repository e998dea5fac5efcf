"""What replaces the model: a script that submits a case's change, and approves every review."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cloud_agents.evaluation.gate.cases import GateCase, Revisions
from cloud_agents.evaluation.source import CaseRepository
from cloud_agents.forge.records import Image
from cloud_agents.llm.model import Answer, Chat, Conversation, Done, ModelError, Tool, ToolError
from cloud_agents.tasks.skill import TaskContext

_TITLE, _BODY = "Fix the issue", "This fixes the issue."


@dataclass
class ScriptedModel:
    case: GateCase
    source: CaseRepository
    revisions: Revisions
    handed_back: bool = False
    """The gate returned a submission."""
    is_revising: bool = False

    @property
    def supports_tools(self) -> bool:
        return True

    @property
    def supports_images(self) -> bool:
        return False

    async def check(self) -> None:
        """A script needs no settings."""

    def chat(
        self,
        name: str,
        instruction: str,
        context: TaskContext,
        tools: Sequence[Tool] = (),
        conversation: Conversation | None = None,
    ) -> Chat:
        return _ScriptedChat(self, name, {tool.__name__: tool for tool in tools})


@dataclass(frozen=True)
class _ScriptedChat:
    model: ScriptedModel
    name: str
    tools: Mapping[str, Tool]

    async def say(self, message: str, images: Sequence[Image] = ()) -> str | Done:
        if self.name != "coder":
            raise self._unscripted()
        case, revisions = self.model.case, self.model.revisions
        if revisions.first_try and not self.model.is_revising:
            await self._edit(revisions.base, revisions.first_try)
            if case.first_command:
                await self.tools["run_shell"](case.first_command)
            elif accepted := await self._submit():
                return accepted
        await self._edit(revisions.first_try or revisions.base, revisions.change)
        # The script insists. The same files twice in a row are the Coder's last try.
        return await self._submit() or await self._submit() or _BODY

    async def ask(self, message: str, answer: type[Answer]) -> Answer:
        if self.name != "review":
            raise self._unscripted()
        return answer.model_validate({"findings": [], "summary": "Nothing found."})

    async def _edit(self, old: str, new: str) -> None:
        for path in await self.model.source.changed_paths(old, new):
            if (content := await self.model.source.read(new, path)) is None:
                await self.tools["run_shell"](shlex.join(["rm", "--", path]))
            else:
                await self.tools["write_file"](path, content.decode())

    async def _submit(self) -> str | Done | None:
        """None if the change is handed back."""
        arguments: dict[str, Any] = {"title": _TITLE, "body": _BODY}
        if declared := [f"{test}: {why}" for test, why in self.model.case.declares.items()]:
            arguments["changed_expectations"] = declared
        with suppress(ToolError):
            return await self.tools["github_open_pr"](**arguments)
        self.model.handed_back = True
        return None

    def _unscripted(self) -> ModelError:
        return ModelError(f"the gate's evaluation has no model to answer for {self.name}")
