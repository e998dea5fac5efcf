"""Asks a repository what has changed, to find what webhooks missed. Idle, it takes two requests."""

import asyncio
import time
from collections.abc import Sequence

from pydantic import BaseModel

from cloud_agents.forge.tracker import Hint, Item, Tracker
from cloud_agents.pipeline.autopilot.commands import is_handed_over
from cloud_agents.pipeline.autopilot.step import RECENT_SECONDS, Steps

# A forge may list an update late, so this much is asked for again until it has been quiet so long.
_OVERLAP_SECONDS = 60
_BATCH = 100


class _Cursor(BaseModel):
    head: str | None = None
    """None before the first sweep."""
    latest: float | None = None
    """The last update that was seen, by the forge's clock."""
    recent: dict[int, float] = {}
    changed_at: float = 0
    is_quiet: bool = False

    @property
    def since(self) -> float | None:
        return self.latest and self.latest + (1 if self.is_quiet else -_OVERLAP_SECONDS)


async def sweep(steps: Steps, repo_name: str) -> None:
    store, database, settings = steps.store, steps.database, steps.settings
    # Under the interval, or this instance's own last sweep would often rule out its next.
    claim = await database.write(store.claim_sweep, repo_name, 0.9 * settings.sweep_seconds)
    if not claim:
        return
    cursor, first_seen_at = _Cursor.model_validate(claim[0]), claim[1]
    async with steps.trackers.open(repo_name) as tracker:
        listed, head = await tracker.changed_items(cursor.since), await tracker.branch_head()
        changed = [item for item in listed if cursor.recent.get(item.number) != item.updated_at]
        if cursor.head is None:
            changed = await _at_first_sight(steps, tracker, repo_name, changed, first_seen_at)
    if changed:
        # Times are whole seconds, so a further change in this one would not show next time.
        await asyncio.sleep(1)
    for start in range(0, len(changed), _BATCH):
        numbers = tuple(item.number for item in changed[start : start + _BATCH])
        await database.write(store.wake, Hint(repo_name, numbers))
    if cursor.head not in (None, head):
        await database.write(store.wake, Hint(repo_name), settings.review_delay_seconds)

    known = cursor.recent | {item.number: item.updated_at for item in listed}
    latest = max(known.values(), default=None)
    changed_at = time.time() if known != cursor.recent else cursor.changed_at
    cursor = _Cursor(
        head=head,
        latest=latest,
        recent={n: at for n, at in known.items() if at >= (latest or 0) - _OVERLAP_SECONDS - 1},
        changed_at=changed_at,
        is_quiet=time.time() - changed_at > min(_OVERLAP_SECONDS, 2 * settings.sweep_seconds),
    )
    await database.write(store.save_sweep, repo_name, cursor.model_dump(mode="json"))


async def _at_first_sight(
    steps: Steps, tracker: Tracker, repo_name: str, items: Sequence[Item], first_seen_at: float
) -> list[Item]:
    """Not every open pull request is reviewed on the day of installing: only those in use."""
    async with steps.forge.open(repo_name) as repository:
        label = (await steps.bases.read(tracker, repository)).config.label
    account = await steps.trackers.account()
    return [
        item
        for item in items
        if item.updated_at >= first_seen_at - RECENT_SECONDS
        or (not item.is_pull and is_handed_over(item, account, label))
    ]
