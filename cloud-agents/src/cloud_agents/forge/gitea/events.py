"""Who did what to an issue or a pull request, from its timeline and its reviews."""

import re
from contextlib import suppress
from typing import Any

from cloud_agents.forge.gitea import responses
from cloud_agents.forge.gitea.api import GiteaApi
from cloud_agents.forge.gitea.issues import Issues
from cloud_agents.forge.gitea.reviews import Reviews
from cloud_agents.forge.gitea.writers import Writers
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.tracker import Event, EventKind, Item

_VERDICTS: dict[str, EventKind] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
    "COMMENT": "review_comment",
}
# Gitea has no kind of account for bots.
_BOT_NAME = re.compile(r"(^|[-_.])bot$", re.IGNORECASE)
_EDIT_TIME = re.compile(r'<relative-time [^<>]*\bdatetime="([^"]+)"')


async def read_events(api: GiteaApi, item: Item) -> list[Event]:
    writers, account = Writers(api), await api.server.account()
    timeline = await Issues(api, writers).timeline(item.number)
    reader = Reviews(api, writers)
    has_reviews = any(entry["type"] == "review" for entry in timeline)
    reviews = {r["id"]: r for r in await reader.submitted(item.number)} if has_reviews else {}
    # A review and its comments have the time when they were drafted.
    submitted = {e["review_id"]: e["created_at"] for e in timeline if e["type"] == "review"}

    async def event(post: Any, kind: EventKind, text: str, review: Any) -> Event:
        actor, at = responses.author(post), responses.seconds(post["created_at"])
        if review and review["id"] in submitted:
            at = max(at, responses.seconds(submitted[review["id"]]))
        is_person = actor != account and not _BOT_NAME.search(actor)
        return Event(
            id=str(post["id"]),
            kind=kind,
            actor=actor,
            by_writer=is_person and await writers.includes(actor),
            at=at,
            text=text,
            commit=review["commit_id"] if review else "",
        )

    events = []
    for entry in timeline:
        review = reviews.get(entry["review_id"])
        if meaning := _meaning(entry, review):
            events.append(await event(entry, *meaning, review))
    for post, review in await reader.inline(item.number, list(reviews.values())):
        events.append(await event(post, "inline_comment", post["body"], review))
    return sorted(events, key=lambda each: (each.at, int(each.id)))


def _meaning(entry: Any, review: Any) -> tuple[EventKind, str] | None:
    match entry["type"]:
        case "comment":
            return "comment", entry["body"]
        case "label" if entry["label"]:
            return "labeled" if entry["body"] else "unlabeled", entry["label"]["name"]
        case "assignees" if entry["assignee"]:
            removed = entry["removed_assignee"]
            return "unassigned" if removed else "assigned", entry["assignee"]["login"]
        case "reopen":
            return "reopened", ""
        case "review" if review and (entry["body"] or review["state"] != "COMMENT"):
            return _VERDICTS[review["state"]], entry["body"]
        case "dismiss_review":
            return "review_dismissed", entry["body"]
    return None


async def edited_by_stranger(api: GiteaApi, item: Item, after: float) -> bool:
    """The timeline has each new title, but no new body. Only writers and the author can edit."""
    writers = Writers(api)
    timeline = await Issues(api, writers).timeline(item.number)
    for entry in timeline:
        is_later = responses.seconds(entry["created_at"]) >= after
        if entry["type"] == "change_title" and is_later and not await writers.trusts(entry):
            return True
    if await writers.trusts({"user": {"login": item.author}}):
        return False
    if (edits := await _body_edits(api, item)) is not None:
        return any(at >= after for at in edits)
    # What is left is an update that nothing in the timeline explains. A later entry hides it.
    explained = [after, *(responses.seconds(entry["updated_at"]) for entry in timeline)]
    return item.updated_at > max(explained) + 1


async def _body_edits(api: GiteaApi, item: Item) -> list[float] | None:
    """Their times, from the web page's "edited" menu. That takes no token, so needs a public page.

    It may show an editor's full name, which anyone can choose, so who edited is not read.
    """
    url = f"{api.server.url}/{api.repo_name}/issues/{item.number}/content-history/list"
    with suppress(ForgeError, KeyError, TypeError, ValueError, IndexError):
        # Newest first, and the last is the text as it was created.
        versions = (await api.get(url))["results"] or []
        return [responses.seconds(_EDIT_TIME.findall(each["name"])[-1]) for each in versions[:-1]]
    return None
