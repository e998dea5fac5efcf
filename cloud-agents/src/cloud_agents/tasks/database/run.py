"""One try at a claimed task: its execution, tied to its row."""

import asyncio
import logging
from typing import Any

from cloud_agents.tasks.database.changes import Changes
from cloud_agents.tasks.database.claims import Claim
from cloud_agents.tasks.database.database import Transactions, patiently
from cloud_agents.tasks.database.heartbeat import Heartbeat
from cloud_agents.tasks.database.rows import Stored
from cloud_agents.tasks.execution import CANCELED, Execution
from cloud_agents.tasks.skill import Skill
from cloud_agents.tasks.task import State, Task

log = logging.getLogger(__name__)


class Run:
    def __init__(
        self,
        skill: Skill[Any, Any],
        claim: Claim,
        stored: Stored,
        *,
        database: Transactions,
        changes: Changes,
        heartbeat: Heartbeat,
    ) -> None:
        self._claim = claim
        self._database = database
        self._changes = changes
        self._heartbeat = heartbeat
        self._latest = stored.task
        self._revision = stored.revision
        self._past_return = stored.past_return
        self._unsaved = asyncio.Event()
        self._execution = Execution(
            skill, stored.task, claim.settings, self._publish, self._before_writing
        )
        self._executing = asyncio.create_task(self._execution.run())

    async def finish(self) -> None:
        """Wait for the skill, and save how it ended, unless it is for another run to say."""
        async with asyncio.TaskGroup() as group:
            beside = [group.create_task(self._save_progress()), group.create_task(self._obey())]
            try:
                await asyncio.wait([self._executing])
            finally:
                for task in (*beside, self._executing):
                    task.cancel()
        if not self._executing.cancelled() and (ended := self._executing.result()).state.finished:
            await self._save(ended)

    @property
    def writing(self) -> bool:
        return self._past_return and not self._executing.done()

    def hand_back(self) -> None:
        """Stop with the task unfinished, unless the skill is writing to the forge."""
        self._execution.stop(State.WORKING, "handed back")

    async def _before_writing(self) -> None:
        """Saved first, so that no crash lets a later cancel hide the write."""
        self._past_return = True
        await self._save(self._latest)
        # Cut off from the database, an instance cannot know that no other has taken the task over.
        while True:
            await self._heartbeat.until_trusted()
            if await self._own_row() is None:
                raise asyncio.CancelledError
            if self._heartbeat.trusted:  # That read may itself have spanned an outage or a freeze.
                return

    async def _own_row(self) -> Stored | None:
        """None, and the run is ended, once the task belongs to another."""
        stored = await patiently(lambda: self._database.read(self._claim.read))
        if stored and stored.run_id == self._claim.run_id:
            return stored
        log.warning("Leaving task %s to another run: we were taken for dead", self._latest.id)
        self._executing.cancel()
        return None

    def _publish(self, task: Task) -> None:
        if task.step_count != self._latest.step_count:
            self._latest = task
            self._unsaved.set()

    async def _save_progress(self) -> None:
        while await self._unsaved.wait():
            self._unsaved.clear()
            await self._save(self._latest)

    async def _save(self, task: Task) -> None:
        await patiently(lambda: self._database.write(self._claim.save, task, self._past_return))
        self._changes.announce(self._claim.key)

    async def _obey(self) -> None:
        """Follow the row, where other instances leave a cancel or take the task away."""
        while True:
            await self._changes.after(self._claim.key, self._revision)
            if (stored := await self._own_row()) is None:
                return
            if stored.cancel_requested and not self._past_return:
                self._execution.stop(State.CANCELED, CANCELED)
            self._revision = stored.revision
