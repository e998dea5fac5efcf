"""Turns an item's events, comments and reviews into one history."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from cloud_agents.forge.github.tracker_people import People, login, seconds
from cloud_agents.forge.tracker import Event, EventKind

_REVIEW_KINDS: dict[str, EventKind] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
    "COMMENTED": "review_comment",
    "DISMISSED": "review_dismissed",
}


class _Entry(NamedTuple):
    event: Event
    edited_node: str | None = None
    """Set where the text may have been edited."""


async def history(
    people: People, events: list[Any], comments: list[Any], inline: list[Any], reviews: list[Any]
) -> list[Event]:
    submitted = {
        review["id"]: seconds(review["submitted_at"])
        for review in reviews
        if review["state"] != "PENDING"
    }
    entries = [
        *_changes(events),
        *(_comment(post, "comment") for post in comments),
        # One that is written as part of a review is dated before anyone could see it.
        *(
            _comment(post, "inline_comment", submitted.get(post["pull_request_review_id"], 0))
            for post in inline
        ),
        *_reviews(reviews, events),
    ]
    writers = await people.writers(entry.event.actor for entry in entries)
    edits = await people.edits([node for event, node in entries if node and event.actor in writers])
    editors = {node: {edit.editor for edit in each} for node, each in edits.items()}
    strangers = await people.strangers(set().union(*editors.values()) - writers)
    judged = [
        replace(
            event,
            by_writer=event.actor in writers and strangers.isdisjoint(editors.get(node or "", ())),
        )
        for event, node in entries
    ]
    return sorted(judged, key=lambda event: event.at)


def _changes(events: list[Any]) -> Iterator[_Entry]:
    for each in events:
        actor = each["actor"]
        match each["event"]:
            case "labeled" | "unlabeled":
                text = each["label"]["name"]
            case "assigned" | "unassigned":
                # Here `actor` can be the assignee, whoever assigned them.
                actor, text = each.get("assigner"), login(each.get("assignee"))
            case "reopened":
                text = ""
            case _:
                continue
        yield _Entry(
            Event(
                id=f"event-{each['id']}",
                kind=each["event"],
                actor=login(actor),
                by_writer=False,
                at=seconds(each["created_at"]),
                text=text,
            )
        )


def _comment(post: Any, kind: EventKind, not_before: float = 0) -> _Entry:
    event = Event(
        id=f"{kind}-{post['id']}",
        kind=kind,
        actor=login(post["user"]),
        by_writer=False,
        at=max(seconds(post["created_at"]), not_before),
        text=post.get("body") or "",
    )
    return _Entry(event, post["node_id"] if post["updated_at"] != post["created_at"] else None)


def _reviews(reviews: list[Any], events: list[Any]) -> Iterator[_Entry]:
    """A review that is dismissed keeps its id, author and time, and changes its kind."""
    dismissed = {
        each["dismissed_review"]["review_id"]
        for each in events
        if each["event"] == "review_dismissed"
    }
    for post in reviews:
        state, body = "DISMISSED" if post["id"] in dismissed else post["state"], post["body"] or ""
        # GitHub wraps each inline comment that is posted alone in an empty review.
        if state in _REVIEW_KINDS and (body or state != "COMMENTED"):
            event = Event(
                id=f"review-{post['id']}",
                kind=_REVIEW_KINDS[state],
                actor=login(post["user"]),
                by_writer=False,
                at=seconds(post["submitted_at"]),
                text=body,
                commit=post["commit_id"] or "",
            )
            yield _Entry(event, post["node_id"] if body else None)
