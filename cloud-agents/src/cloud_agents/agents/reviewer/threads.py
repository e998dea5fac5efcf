"""The Reviewer's side of the threads under its findings."""

from cloud_agents.forge.hidden_text import visible
from cloud_agents.forge.posted_findings import FINDING_KEY, dismissal_in
from cloud_agents.forge.records import Comment, ReviewThread
from cloud_agents.text import truncate

_COMMENT_CHARS = 1500
_MAX_COMMENTS = 10


def answer_key(thread: ReviewThread) -> str:
    return f"{FINDING_KEY}answer-{len(thread.comments)}"


def finding_id(thread: ReviewThread) -> str | None:
    key = thread.comments[0].key or ""
    return key.removeprefix(FINDING_KEY) if key.startswith(FINDING_KEY) else None


def awaits_answer(thread: ReviewThread, author: str) -> bool:
    """The pull request's author is answered too, though what they say decides nothing."""
    asked = [each for each in _unanswered(thread) if each.trusted or each.author == author]
    return bool(finding_id(thread) and asked) and not thread.resolved


def maintainers_replies(thread: ReviewThread | None) -> list[str]:
    """Those that the Reviewer has not answered."""
    return [_said(each) for each in _unanswered(thread) if each.trusted] if thread else []


def transcript(thread: ReviewThread, author: str) -> list[str]:
    first, *rest = (each for each in thread.comments if each.trusted or each.author == author)
    return list(map(_said, [first, *rest[-_MAX_COMMENTS:]]))


def _unanswered(thread: ReviewThread) -> list[Comment]:
    """What people have written since the Reviewer last did."""
    ours = [n for n, each in enumerate(thread.comments) if (each.key or "").startswith(FINDING_KEY)]
    return [
        each
        for each in thread.comments[max(ours, default=0) + 1 :]
        if not (each.key or each.author.endswith("[bot]") or dismissal_in(each))
    ]


def _said(comment: Comment) -> str:
    who = "You" if (comment.key or "").startswith(FINDING_KEY) else comment.author
    text = truncate(visible(comment.body).strip(), _COMMENT_CHARS)
    return "\n  ".join(f"- {who}: {text}".splitlines())
