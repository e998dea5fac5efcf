"""The findings that a review stores in its hidden last lines, and how people overrule them.

This is a stored format: later releases must still read it. The Reviewer and MERGE both do.
"""

import asyncio
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, TypeAdapter

from cloud_agents.forge.markers import marked_verdict
from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import Comment, Review, ReviewThread

FINDING_KEY = "finding-"
"""With a finding's id, the key of the inline comment that reports it."""
DISMISSAL_KEY = "dismissal-"
"""With a finding's id, the key of the comment that `cloud-agents dismissals add` posts."""

_DISMISS = re.compile(
    r"(?:@[\w\[\]-]+[\s,:]+)?`?/?dismiss(?:ed)?\b`?"
    r"(?P<ids>(?:[ ,]+(?:finding |and )?`?[0-9a-f]{12}\b`?)*)"
    r"(?: (?:this|it)(?: finding| one)?\b)?"
    r"(?:[ \t]*(?:[:,.;!\u2013\u2014\n-]|$)|(?= (?:because|as|since) )|(?<=[0-9a-f`]{12}) )"
    r"(?P<reason>.*)",
    re.IGNORECASE | re.DOTALL,
)
T = TypeVar("T")


class FailingTest(BaseModel):
    """A test file that shows a defect."""

    path: str
    code: str
    failed: list[str]
    """The ids of its tests that fail with the change."""
    passes_on_base: bool
    missing: list[str] = []
    """Names that it could not import or call when it showed the defect."""

    @property
    def description(self) -> str:
        before = "passes without it" if self.passes_on_base else "did not pass before it either"
        return f"As `{self.path}`, this fails with the change, and {before}:"


class PostedFinding(BaseModel):
    key: str
    path: str
    message: str
    quote: str
    removed: bool = False
    checked: bool = False
    """Found by code, which would find it again if it were still there."""
    line: int = 0
    severity: Literal["blocking", "nit"] | None = None
    """Version 0.1 stored none."""
    kind: str = ""
    rule: str = ""
    test: FailingTest | None = None
    dismissed: bool = False
    masked: str = ""
    """A digest of the quoted lines as they really are, if the quote hides a value.

    For a credential that code found, it is of the values alone.
    """
    unjudged: bool = False
    """The review was to judge it again, and could not."""


class ReadRecord(BaseModel):
    """What a review read, so that the next need not read it again."""

    merge_base: str = ""
    """Empty where the next review must read everything."""
    base_branch: str = ""
    judged_by: str = ""
    """A digest of the rules, the configuration and the linked issues."""
    not_read: list[str] = []
    needs_person: bool = False
    lost_findings: bool = False
    """Blocking findings did not fit this review's marker or an earlier one, so none tracks them."""


_FINDINGS, _RECORD = TypeAdapter(list[PostedFinding]), TypeAdapter(ReadRecord)


def review_markers(record: ReadRecord, findings: list[PostedFinding]) -> str:
    return f"{_marker('read', _RECORD, record)}\n{_marker('findings', _FINDINGS, findings)}"


def posted_findings(review: Review) -> list[PostedFinding]:
    return _read_marker("findings", _FINDINGS, review.body) or []


def read_record(review: Review) -> ReadRecord:
    return _read_marker("read", _RECORD, review.body) or ReadRecord()


def is_for_base(review: Review, base_branch: str) -> bool:
    """Against another base, the same commit is another change, under other rules."""
    return read_record(review).base_branch in ("", base_branch)


def _marker(name: str, shape: TypeAdapter[T], value: T) -> str:
    encoded = urlsafe_b64encode(shape.dump_json(value, exclude_defaults=True)).decode()
    return f"<!-- cloud-agents {name}: {encoded} -->"


def _read_marker(name: str, shape: TypeAdapter[T], body: str) -> T | None:
    """Only the last lines count. One that was damaged by an edit counts as absent."""
    ending = "\n".join(body.strip().splitlines()[-2:])
    markers = re.findall(rf"^<!-- cloud-agents {name}: ([\w=-]+) -->$", ending, re.MULTILINE)
    try:
        return shape.validate_json(urlsafe_b64decode(markers[-1])) if markers else None
    except ValueError:
        return None


@dataclass(frozen=True)
class Dismissal:
    by: str
    reason: str
    is_explicit: bool = True
    """False for an approval, which accepts this change and does not call the finding wrong."""


@dataclass(frozen=True)
class ReviewHistory:
    """A pull request's reviews, and what people have said to the Reviewer's."""

    reviews: Sequence[Review]
    threads: Sequence[ReviewThread] = ()
    comments: Sequence[Comment] = ()

    @classmethod
    async def read(cls, repository: Repository, number: int) -> Self:
        reviews = await repository.reviews(number)
        if not any(marked_verdict(review) and posted_findings(review) for review in reviews):
            return cls(reviews)
        said = await asyncio.gather(repository.review_threads(number), repository.comments(number))
        return cls(reviews, *said)

    @property
    def last(self) -> Review | None:
        """The Reviewer's latest."""
        return next(filter(marked_verdict, reversed(self.reviews)), None)

    def thread_of(self, key: str) -> ReviewThread | None:
        own = (each for each in reversed(self.threads) if each.comments[0].key == FINDING_KEY + key)
        return next(own, None)

    def approver(self, commit: str) -> str | None:
        """A person with write access who has approved this commit."""
        return next((each.author for each in self._approvals() if each.commit == commit), None)

    def has_lost_findings(self, head: str) -> bool:
        """Until a maintainer approves, or dismisses the review."""
        last = self.last
        if not last or last.state == "dismissed" or not read_record(last).lost_findings:
            return False
        return not (self.approver(head) or self.approver(last.commit))

    def dismissals(self) -> dict[str, Dismissal]:
        """By the finding's id. An approval covers those posted before it, up to its commit."""
        found: dict[str, Dismissal] = {}
        approvals, posted, by_commit = self._approvals(), [], {}
        # Gitea marks a review as dismissed when its author next approves or requests changes.
        latest = {each.author: each for each in self.reviews if each.state != "commented"}
        for review in self.reviews:
            if verdict := marked_verdict(review):
                posted = [each.key for each in posted_findings(review) if each.severity != "nit"]
                by_commit[review.commit] = posted
                is_dismissed = review.state == "dismissed" and latest[review.author] is review
                if is_dismissed and verdict == "needs_changes":
                    found |= dict.fromkeys(posted, Dismissal("", "the review was dismissed"))
            elif any(review is each for each in approvals):
                overruled = Dismissal(review.author, "approved the change", is_explicit=False)
                found = dict.fromkeys(by_commit.get(review.commit, posted), overruled) | found
        return found | dict(self._commands())

    def dismissed_findings(self) -> list[PostedFinding]:
        stored, ids = posted_findings(self.last) if self.last else [], self.dismissals()
        return [each for each in stored if each.dismissed or each.key in ids]

    def _approvals(self) -> list[Review]:
        standing = {
            review.author: review
            for review in self.reviews
            if _is_maintainers(review) and review.state != "commented"
        }
        return [review for review in standing.values() if review.state == "approved"]

    def _commands(self) -> Iterator[tuple[str, Dismissal]]:
        bodies = [Comment(r.author, r.body, True) for r in self.reviews if _is_maintainers(r)]
        places = [("", [*self.comments, *bodies])]
        places += [(each.comments[0].key or "", list(each.comments[1:])) for each in self.threads]
        for first_key, comments in places:
            own = [first_key.removeprefix(FINDING_KEY)] * first_key.startswith(FINDING_KEY)
            for comment in comments:
                if command := dismissal_in(comment):
                    yield from ((key, command[1]) for key in command[0] or own)


def _is_maintainers(review: Review) -> bool:
    return review.trusted and not (marked_verdict(review) or review.author.endswith("[bot]"))


def dismissal_in(comment: Comment) -> tuple[list[str], Dismissal] | None:
    """The ids that it names. What an agent writes has a key, and dismisses nothing."""
    by_agent = comment.key and not comment.key.startswith(DISMISSAL_KEY)
    if not comment.trusted or by_agent or (comment.author.endswith("[bot]") and not comment.key):
        return None
    lines = comment.body[:5000].partition("<!--")[0].splitlines()
    said = "\n".join(line for line in lines if not line.startswith(">")).strip()
    if said.lower().startswith("/dismiss ") and not _DISMISS.match(said):
        said = f"dismiss: {said.partition(' ')[2]}"
    if not (command := _DISMISS.match(said)):
        return None
    ids = re.findall("[0-9a-f]{12}", command["ids"].lower())
    return ids, Dismissal(comment.author, " ".join(command["reason"].split()))
