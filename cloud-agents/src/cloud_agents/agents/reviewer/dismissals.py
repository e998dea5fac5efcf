"""A repository's memory of dismissed findings: a comment for each, on one labelled issue."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cloud_agents.agents.reviewer.findings import Finding, say_the_same, word_overlap
from cloud_agents.conventions.rules import BUNDLED, digest
from cloud_agents.forge.posted_findings import DISMISSAL_KEY, Dismissal, PostedFinding
from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import Comment
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.text import code_block, truncate

LABEL = "review-dismissals"

_TITLE = "Dismissed review findings"
_BODY = (
    "Each comment below is a finding that someone with write access dismissed. The Reviewer is "
    "told of them, so that it does not raise the like again. Delete a comment to have it "
    "forgotten. This issue may be closed: it is read all the same."
)
_FIELDS = ("File", "Finding", "Rule", "Pull request", "Dismissed by", "Reason")
_FIELD = re.compile(rf"^({'|'.join(_FIELDS)}): *(.*?)\s*$", re.MULTILINE)
_ALIKE = 0.4
_PROMPT_CHARS = 1500


@dataclass(frozen=True)
class Remembered:
    id: str
    code: str
    """A digest of the quoted lines."""
    path: str
    message: str
    rule: str
    pull: str
    by: str
    reason: str

    @classmethod
    def of(cls, entry: PostedFinding, dismissal: Dismissal, pull: int) -> "Remembered":
        said = (entry.path, entry.message, entry.rule, str(pull), dismissal.by, dismissal.reason)
        lines = (truncate(" ".join(text.split()), 400) for text in said)
        return cls(entry.key, digest(entry.quote, 12), *lines)

    def covers(self, finding: Finding) -> bool:
        same_code = (self.path, self.code) == (finding.path, digest(finding.posted().quote, 12))
        return same_code and say_the_same(self.message, finding.message)

    def is_like(self, other: "Remembered") -> bool:
        least = _ALIKE / 2 if self.rule and self.rule == other.rule else _ALIKE
        return word_overlap(self.message, other.message) >= least


async def read_dismissals(repo: Repository) -> list[Remembered]:
    """Oldest first. Only comments of accounts with write access, or our own, have keys."""
    issues = await repo.labelled_issues(LABEL, closed_too=True)
    comments = [comment for issue in issues[:1] for comment in await repo.comments(issue.number)]
    return list(filter(None, map(_parse, comments)))


async def remember(repo: Repository, entries: Sequence[Remembered]) -> None:
    if not entries:
        return
    issue = await repo.open_issue_once(_TITLE, _BODY, label=LABEL)
    for each in entries:
        values = (each.path, each.message, each.rule, each.pull, each.by, each.reason)
        text = "\n".join(f"{name}: {value}" for name, value in zip(_FIELDS, values, strict=True))
        await repo.comment_once(issue.number, code_block(text), key=_key(each))


async def forget(repo: Repository, entry: Remembered) -> None:
    for issue in (await repo.labelled_issues(LABEL, closed_too=True))[:1]:
        await repo.delete_comment(issue.number, key=_key(entry))


def for_prompt(entries: Sequence[Remembered], paths: Iterable[str]) -> list[str]:
    """Those in the same files first, then the latest."""
    rows, room, here = [], _PROMPT_CHARS, set(paths)
    for each in sorted(entries, key=lambda each: each.path in here)[::-1]:
        row = f"- {each.path}: {truncate(each.message, 200)} ({truncate(each.reason, 150)})"
        if (room := room - len(row)) < 0:
            break
        rows.append(row.removesuffix(" ()"))
    return rows


def convention_offers(new: Sequence[Remembered], earlier: Sequence[Remembered]) -> list[str]:
    """For what has now been dismissed in more than one pull request."""
    offers = {}
    for each in new:
        pulls = {other.pull for other in earlier if each.is_like(other)} | {each.pull}
        if len(pulls) == 1:
            continue
        reason = f" {each.reason}" if each.reason else ""
        offer = (
            f"The like of this was dismissed in {len(pulls)} pull requests. To settle it, add a "
            f"line such as this to CONVENTIONS.md:\n\n"
            + code_block(f'- This is accepted here, and is no finding: "{each.message}"{reason}')
        )
        if each.rule.startswith(f"{BUNDLED}#"):
            offer += (
                f"\n\nOr turn the rule off, under `[review]` in `{CONFIG_FILE}`:\n\n"
                + code_block(f'disabled_rules = ["{each.rule}"]')
            )
        offers[each.rule or each.id] = offer
    return list(offers.values())


def _key(entry: Remembered) -> str:
    return f"{DISMISSAL_KEY}{entry.id}-{entry.code}"


def _parse(comment: Comment) -> Remembered | None:
    if not (key := re.fullmatch(rf"{DISMISSAL_KEY}(\w+)-(\w+)", comment.key or "")):
        return None
    fields = dict(_FIELD.findall(comment.body))
    return Remembered(key[1], key[2], *(fields.get(name, "") for name in _FIELDS))
