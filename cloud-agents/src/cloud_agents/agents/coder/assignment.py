"""What FIX and REVISE each ask of the work that they share."""

from collections.abc import Iterable
from dataclasses import dataclass

from cloud_agents.forge.records import Comment
from cloud_agents.text import clip

_REMARK_CHARS = 3000
_SECTION_CHARS = 16_000


@dataclass(frozen=True, kw_only=True)
class Assignment:
    request: str
    """The task's input, as JSON."""
    branch: str
    target: str
    """The branch that the pull request is against."""
    closes: int | None
    """The issue of a FIX. None where a pull request is carried on."""
    has_pull: bool = True
    """The branch had an open pull request when the task began."""
    issue_closed: bool = False
    title: str
    """For the commit and the pull request, where the model gives none."""
    text: str = ""
    """All that the model is told of the job."""
    gist: str = ""
    """Only what is wrong, for a model with little room."""
    measure_only: bool = False
    """The branch is tested as it is, and the model is not asked."""


def section(heading: str, remarks: Iterable[str]) -> str:
    """A list under a heading. Where not all of it fits, the latest entries are kept."""
    entries = [
        f"- {clip(remark.strip(), _REMARK_CHARS)}".replace("\n", "\n  ") for remark in remarks
    ]
    kept: list[str] = []
    room = _SECTION_CHARS
    for entry in reversed(entries):
        if (room := room - len(entry)) < 0:
            kept.append(f"[{len(entries) - len(kept)} earlier ones left out]")
            break
        kept.append(entry)
    return "\n".join([f"\n\n## {heading}", *reversed(kept)]) if kept else ""


def remark(comment: Comment) -> str:
    standing = "" if comment.trusted else " (no write access)"
    place = ":".join(str(part) for part in (comment.path, comment.line) if part)
    return f"{comment.author}{standing}{f' on {place}' if place else ''}: {comment.body}"
