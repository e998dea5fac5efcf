"""Posts one review, and says nothing that an earlier one has said."""

from collections.abc import Sequence

from cloud_agents.agents.reviewer.finding import Finding
from cloud_agents.agents.reviewer.ledger import QUOTE_CHARS, Entry, ledger_in, ledger_mark
from cloud_agents.agents.reviewer.outcome import ReviewState
from cloud_agents.agents.reviewer.placing import Code, squeezed
from cloud_agents.agents.reviewer.schemas import PostedReview
from cloud_agents.forge.markers import marked_verdict, verdict_marker
from cloud_agents.forge.protocol import CommentsRefused, ForgeError, Repository
from cloud_agents.forge.records import InlineComment, Review
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import code_block, inert

_INLINE_COMMENTS = 50
# GitHub takes 65,536 characters, and the ledger needs its share.
_BODY_CHARS = 35_000


async def post(
    repo: Repository, outcome: ReviewState, code: Code, context: TaskContext
) -> PostedReview:
    pull = outcome.change.pull
    ours = [review for review in await repo.reviews(pull.number) if marked_verdict(review)]
    if ours and (ours[-1].commit, marked_verdict(ours[-1])) == (pull.head_sha, outcome.verdict):
        return PostedReview(url=ours[-1].url, new=False, fixed=[])

    earlier = {entry.key: entry for entry in (ledger_in(ours[-1].body) if ours else [])}
    still_open = [finding for finding in outcome.findings if finding.key in earlier]
    new = [finding for finding in outcome.findings if finding.key not in earlier]
    for finding in still_open:
        earlier.pop(finding.key, None)
    fixed = [entry for entry in earlier.values() if await _is_fixed(entry, code)]
    quiet = [entry for entry in earlier.values() if entry not in fixed]
    inline = [finding for finding in new if _fits_inline(finding, outcome)][:_INLINE_COMMENTS]

    headline = "Approved" if outcome.verdict == "approved" else "Needs changes"
    opening = inert(f"**{headline}** at {pull.head_sha[:12]}. {outcome.summary}")
    history = [
        *_section("Still open", [_item(f"{f.path}:{f.line}", f.severity) for f in still_open]),
        *_section("Fixed since the last review", [_item(e.path, e.message) for e in fixed]),
        *_section("Not raised again, though unchanged", [_item(e.path, e.message) for e in quiet]),
    ]
    ledger = ledger_mark([*map(Entry.of, outcome.findings), *quiet])

    async def submit(inline: Sequence[Finding]) -> Review:
        rest = _section("Findings", [_in_body(f) for f in new if f not in inline])
        blocks = _within_limit([opening, *rest, *history])
        try:
            return await repo.post_review(
                pull,
                approve=outcome.verdict == "approved",
                body="\n\n".join([verdict_marker(outcome.verdict), *blocks, ledger]),
                comments=[_inline_comment(finding) for finding in inline],
            )
        except CommentsRefused:  # GitHub's own diff of the file can differ from the comparison's
            return await submit(())
        except ForgeError as error:
            raise ForgeError(f"The review ({outcome.verdict}) was not posted: {error}") from error

    context.progress("Posting the review")
    await context.point_of_no_return()
    review = await submit(inline)
    return PostedReview(url=review.url, new=True, fixed=[f"{e.path}: {e.message}" for e in fixed])


async def _is_fixed(entry: Entry, code: Code) -> bool:
    """That the model no longer mentions it is not enough: the code at fault must have gone."""
    files = code.change.files
    moved = (file.path for file in files.values() if file.change.previous_path == entry.path)
    path = next(moved, entry.path)
    if path in files and files[path].unread:
        return False
    if entry.checked:
        return True
    try:
        source = await code.source(path)
    except ForgeError:
        return False
    places = source.find(entry.quote) if source else ()
    # A line that only starts or ends as it did has changed, unless the quote was cut short.
    codes = (squeezed("".join(line.text for line in place)) for place in places)
    present = any(text == entry.quote or len(text) > QUOTE_CHARS for text in codes)
    return present == entry.removed if entry.quote else path not in files


def _fits_inline(finding: Finding, outcome: ReviewState) -> bool:
    """GitHub refuses the whole review over one comment outside a hunk."""
    file = outcome.change.files.get(finding.path)
    return file is not None and file.shows(finding.line, finding.end_line)


def _inline_comment(finding: Finding) -> InlineComment:
    body = _statement(finding)
    if finding.suggestion:
        language = "suggestion" if finding.replaces_lines else ""
        body += f"\n\n{code_block(finding.suggestion, language)}"
    start = finding.line if finding.line < finding.end_line else None
    return InlineComment(finding.path, finding.end_line, body, start)


def _in_body(finding: Finding) -> str:
    parts = [f"{_place(f'{finding.path}:{finding.line}')} {_statement(finding)}"]
    if finding.quote:
        parts.append(code_block(finding.quote))
    if finding.suggestion:
        parts += ["Suggested:", code_block(finding.suggestion)]
    return "\n\n".join(parts)


def _statement(finding: Finding) -> str:
    rule = f"\n\n{finding.rule.label}" if finding.rule else ""
    return inert(f"**{finding.severity.capitalize()}:** {finding.message}{rule}")


def _place(place: str) -> str:
    return inert(f"`{' '.join(place.split())}`")


def _item(place: str, text: str) -> str:
    return f"- {_place(place)} {inert(f'({text})')}"


def _section(title: str, blocks: Sequence[str]) -> list[str]:
    return [f"### {title}", *blocks] if blocks else []


def _within_limit(blocks: Sequence[str]) -> list[str]:
    size = 0
    for count, block in enumerate(blocks):
        if (size := size + len(block) + 2) > _BODY_CHARS:
            return [*blocks[:count], f"{len(blocks) - count} more entries did not fit here."]
    return list(blocks)
