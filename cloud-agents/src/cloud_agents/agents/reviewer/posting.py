"""Posts one review, without repeating the findings of the previous one."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence

from pydantic import BaseModel, TypeAdapter

from cloud_agents.agents.reviewer.findings import Finding
from cloud_agents.agents.reviewer.locator import MaskedHead, without_whitespace
from cloud_agents.agents.reviewer.schemas import PostedReview
from cloud_agents.agents.reviewer.verdict import ReviewState
from cloud_agents.forge.markers import marked_verdict, verdict_marker
from cloud_agents.forge.protocol import CommentsRefused, ForgeError, Repository
from cloud_agents.forge.records import InlineComment, Review
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import code_block, inert, truncate

_INLINE_COMMENTS = 50
# GitHub accepts 65,536 characters, for the visible text and the findings marker together.
_BODY_CHARS = 35_000
_MARKER_CHARS = 25_000
_QUOTE_CHARS = 300
_FINDINGS_MARKER = re.compile(r"<!-- cloud-agents findings: ([\w=-]+) -->")


class PostedFinding(BaseModel):
    """A finding as a review stores it in its hidden last line, for the next review to read.

    This is a stored format: later releases must still read it.
    """

    key: str
    path: str
    message: str
    quote: str
    removed: bool = False
    checked: bool = False
    """Found by code, which would find it again if it were still there."""

    @classmethod
    def of(cls, finding: Finding) -> "PostedFinding":
        return cls(
            key=finding.key,
            path=finding.path,
            message=truncate(finding.message, 100),
            quote=without_whitespace(finding.quote)[:_QUOTE_CHARS],
            removed=finding.removed,
            checked=finding.origin == "check",
        )


_POSTED_FINDINGS = TypeAdapter(list[PostedFinding])


async def post(
    repo: Repository, state: ReviewState, head: MaskedHead, context: TaskContext
) -> PostedReview:
    pull = state.change.pull
    own_reviews = [review for review in await repo.reviews(pull.number) if marked_verdict(review)]
    last = own_reviews[-1] if own_reviews else None
    if last and (last.commit, marked_verdict(last)) == (pull.head_sha, state.verdict):
        return PostedReview(url=last.url, new=False, fixed=[])

    earlier = {entry.key: entry for entry in (_posted_findings(last.body) if last else [])}
    still_open = [finding for finding in state.findings if finding.key in earlier]
    new = [finding for finding in state.findings if finding.key not in earlier]
    for finding in still_open:
        earlier.pop(finding.key, None)
    fixed = [entry for entry in earlier.values() if await _is_fixed(entry, head)]
    not_raised = [entry for entry in earlier.values() if entry not in fixed]
    inline = [finding for finding in new if _fits_inline(finding, state)][:_INLINE_COMMENTS]

    headline = "Approved" if state.verdict == "approved" else "Needs changes"
    opening = inert(f"**{headline}** at {pull.head_sha[:12]}. {state.summary}")
    history = [
        *_section("Still open", [_list_item(f"{f.path}:{f.line}", f.severity) for f in still_open]),
        *_section("Fixed since the last review", [_list_item(e.path, e.message) for e in fixed]),
        *_section(
            "Not raised again, though unchanged",
            [_list_item(e.path, e.message) for e in not_raised],
        ),
    ]
    marker = _findings_marker([*map(PostedFinding.of, state.findings), *not_raised])

    async def submit(inline: Sequence[Finding]) -> Review:
        rest = _section("Findings", [_in_body(f) for f in new if f not in inline])
        blocks = _within_limit([opening, *rest, *history])
        try:
            return await repo.post_review(
                pull,
                approve=state.verdict == "approved",
                body="\n\n".join([verdict_marker(state.verdict), *blocks, marker]),
                comments=[_inline_comment(finding) for finding in inline],
            )
        except CommentsRefused:  # GitHub's own diff of the file can differ from the comparison's
            return await submit(())
        except ForgeError as error:
            raise ForgeError(f"The review ({state.verdict}) was not posted: {error}") from error

    context.progress("Posting the review")
    await context.point_of_no_return()
    review = await submit(inline)
    return PostedReview(url=review.url, new=True, fixed=[f"{e.path}: {e.message}" for e in fixed])


async def _is_fixed(entry: PostedFinding, head: MaskedHead) -> bool:
    """The faulty code must be gone: it is not enough that the model no longer mentions it."""
    files = head.change.files
    moved = (file.path for file in files.values() if file.change.previous_path == entry.path)
    path = next(moved, entry.path)
    if path in files and files[path].unread:
        return False
    if entry.checked:
        return True
    try:
        source = await head.source(path)
    except ForgeError:
        return False
    matches = source.find(entry.quote) if source else ()
    # A line that only starts or ends as it did has changed, unless the quote was truncated.
    codes = (without_whitespace("".join(line.text for line in match)) for match in matches)
    present = any(text == entry.quote or len(text) > _QUOTE_CHARS for text in codes)
    return present == entry.removed if entry.quote else path not in files


def _fits_inline(finding: Finding, state: ReviewState) -> bool:
    """GitHub refuses the whole review over one comment outside a hunk."""
    file = state.change.files.get(finding.path)
    return file is not None and file.shows(finding.line, finding.end_line)


def _inline_comment(finding: Finding) -> InlineComment:
    body = _describe(finding)
    if finding.suggestion:
        language = "suggestion" if finding.replaces_lines else ""
        body += f"\n\n{code_block(finding.suggestion, language)}"
    start = finding.line if finding.line < finding.end_line else None
    return InlineComment(finding.path, finding.end_line, body, start)


def _in_body(finding: Finding) -> str:
    parts = [f"{_code_span(f'{finding.path}:{finding.line}')} {_describe(finding)}"]
    if finding.quote:
        parts.append(code_block(finding.quote))
    if finding.suggestion:
        parts += ["Suggested:", code_block(finding.suggestion)]
    return "\n\n".join(parts)


def _describe(finding: Finding) -> str:
    rule = f"\n\n{finding.rule.label}" if finding.rule else ""
    return inert(f"**{finding.severity.capitalize()}:** {finding.message}{rule}")


def _code_span(location: str) -> str:
    return inert(f"`{' '.join(location.split())}`")


def _list_item(location: str, text: str) -> str:
    return f"- {_code_span(location)} {inert(f'({text})')}"


def _section(title: str, blocks: Sequence[str]) -> list[str]:
    return [f"### {title}", *blocks] if blocks else []


def _within_limit(blocks: Sequence[str]) -> list[str]:
    size = 0
    for count, block in enumerate(blocks):
        if (size := size + len(block) + 2) > _BODY_CHARS:
            return [*blocks[:count], f"{len(blocks) - count} more entries did not fit here."]
    return list(blocks)


def _findings_marker(entries: Sequence[PostedFinding]) -> str:
    kept, size = [], 0
    for entry in entries:
        size += len(entry.model_dump_json().encode()) * 4 // 3 + 2
        if size <= _MARKER_CHARS:
            kept.append(entry)
    encoded = urlsafe_b64encode(_POSTED_FINDINGS.dump_json(kept, exclude_defaults=True)).decode()
    return f"<!-- cloud-agents findings: {encoded} -->"


def _posted_findings(body: str) -> list[PostedFinding]:
    """Reads the last marker. One that was damaged by an edit counts as empty."""
    markers = _FINDINGS_MARKER.findall(body)
    try:
        return _POSTED_FINDINGS.validate_json(urlsafe_b64decode(markers[-1])) if markers else []
    except ValueError:
        return []
