"""Posts one review, which repeats no earlier finding, and updates the findings' threads."""

from collections.abc import Mapping, Sequence

from cloud_agents.agents.reviewer.dismissals import Remembered, convention_offers, remember
from cloud_agents.agents.reviewer.findings import Finding
from cloud_agents.agents.reviewer.schemas import PostedReview
from cloud_agents.agents.reviewer.threads import answer_key, finding_id
from cloud_agents.agents.reviewer.verdict import ReviewState
from cloud_agents.forge.markers import comment_marker, marked_verdict, verdict_marker
from cloud_agents.forge.posted_findings import (
    FINDING_KEY,
    PostedFinding,
    ReviewHistory,
    is_for_base,
    posted_findings,
    read_record,
    review_markers,
)
from cloud_agents.forge.protocol import CommentsRefused, ForgeError, Repository
from cloud_agents.forge.records import InlineComment, Review
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import code_block, inert

_INLINE_COMMENTS = 50
# GitHub accepts 65,536 characters, for the visible text and the markers together.
_BODY_CHARS = 28_000
_MARKER_CHARS = 32_000
_HOW_TO_DISMISS = (
    "Someone with write access can reply `dismiss: REASON` to a finding, or comment "
    "`dismiss ID: REASON`, or approve the pull request."
)


async def post(
    repo: Repository, state: ReviewState, answers: Mapping[int, str], context: TaskContext
) -> PostedReview:
    """`answers` are by thread. The review goes last, so a run after a crash does the rest."""
    pull, last = state.change.pull, state.background.history.last
    dismissed = [
        Remembered.of(each.entry, each.dismissal, pull.number)
        for each in state.earlier.closed
        if each.dismissal and each.dismissal.is_explicit
        if not (each.entry.checked or each.entry.masked)
    ]
    known = {entry.key for entry in posted_findings(last) if not entry.dismissed} if last else set()
    is_known = known == {entry.key for entry in _entries(state) if not entry.dismissed}
    await _refuse_if_overtaken(repo, state)
    context.progress("Posting the review")
    await context.point_of_no_return()
    for what, writing in (
        ("A thread could not be updated", _update_threads(repo, state, answers)),
        ("A dismissal could not be remembered", remember(repo, dismissed)),
    ):
        try:
            await writing
        except ForgeError as error:
            state.warnings.append(f"{what}: {error}.")
    if last and is_known and _has_same_verdict(last, state) and _has_same_unjudged(last, state):
        return PostedReview(url=last.url, new=False, fixed=[])
    offers = convention_offers(dismissed, state.background.dismissals)
    review = await _submit(repo, state, known, offers)
    fixed = [each.entry for each in state.earlier.closed if each.how == "fixed"]
    return PostedReview(url=review.url, new=True, fixed=[f"{e.path}: {e.message}" for e in fixed])


def _has_same_verdict(review: Review, state: ReviewState) -> bool:
    pull = state.change.pull
    return (
        (review.commit, marked_verdict(review)) == (pull.head_sha, state.verdict)
        and read_record(review).needs_person == bool(state.needs_person)
        and is_for_base(review, pull.base_branch)
    )


def _has_same_unjudged(review: Review, state: ReviewState) -> bool:
    before = {entry.key for entry in posted_findings(review) if entry.unjudged}
    return before == {entry.key for entry in _entries(state) if entry.unjudged}


async def _refuse_if_overtaken(repo: Repository, state: ReviewState) -> None:
    """Only the latest review counts, so this one would end findings that it never saw."""
    latest = ReviewHistory(await repo.reviews(state.change.pull.number)).last
    if not latest or latest == state.background.history.last:
        return
    pull = state.change.pull
    if pull.head_sha != latest.commit == (await repo.pull_request(pull.number)).head_sha:
        raise ForgeError(
            f"The review ({state.verdict}) was not posted: one of a newer commit was posted "
            "meanwhile"
        )
    seen = {each.key for each in state.findings} | {each.key for each in state.earlier.entries}
    if any(
        each.severity == "blocking" and each.key not in seen for each in posted_findings(latest)
    ):
        raise ForgeError(
            f"The review ({state.verdict}) was not posted: one with other blocking findings was "
            "posted meanwhile. Review it again"
        )


async def _update_threads(repo: Repository, state: ReviewState, answers: Mapping[int, str]) -> None:
    pull, history = state.change.pull, state.background.history
    blocking = {finding.key for finding in state.findings if finding.blocks}
    for thread in history.threads:
        if answer := answers.get(thread.id):
            stands = f"\n\n_This still blocks. {_HOW_TO_DISMISS}_" * (
                finding_id(thread) in blocking
            )
            body = inert(answer) + stands
            await repo.reply_once(pull.number, thread.id, body, key=answer_key(thread))
    for closed in state.earlier.closed:
        if (own := history.thread_of(closed.entry.key)) and not own.resolved:
            body = inert(f"At {pull.head_sha[:12]}, {closed}")
            await repo.reply_once(pull.number, own.id, body, key=f"{FINDING_KEY}closed")
            await repo.resolve_thread(pull.number, own.id)


async def _submit(
    repo: Repository, state: ReviewState, known: set[str], offers: Sequence[str]
) -> Review:
    pull, blocks = state.change.pull, any(finding.blocks for finding in state.findings)
    new = [finding for finding in state.findings if finding.key not in known]
    # What only needs a person is no fault of the author's, so no change is requested for it.
    approve = state.verdict == "approved" or (False if blocks else None)
    headline = {True: "Approved", False: "Needs changes", None: "Needs a person"}[approve]
    opening = [inert(f"**{headline}** at {pull.head_sha[:12]}. {state.summary}")]
    history = _section(
        "Still open",
        [
            _list_item(f"{each.path}:{each.line}", f"{each.severity}, {each.key}: {each.message}")
            for each in state.findings
            if each.key in known
        ],
    ) + _section(
        "Closed since the last review",
        [_list_item(e.entry.path, f"{e.entry.message} Now {e}") for e in state.earlier.closed],
    )
    ending = [*_section("A convention to consider", offers), *[_HOW_TO_DISMISS] * blocks]
    entries, record = _entries(state), state.record
    from_model = {each.key for each in state.findings if each.blocks and each.origin == "model"}
    if from_model - {entry.key for entry in entries}:
        record.merge_base, record.lost_findings = "", True

    async def submit(inline: Sequence[Finding]) -> Review:
        rest = _section("Findings", [_in_body(f) for f in new if f not in inline])
        text = _within_limit([*opening, *rest, *history, *ending])
        try:
            return await repo.post_review(
                pull,
                approve=approve,
                body="\n\n".join(
                    [verdict_marker(state.verdict), *text, review_markers(record, entries)]
                ),
                comments=[_inline_comment(finding) for finding in inline],
            )
        except CommentsRefused:  # GitHub's own diff of the file can differ from the comparison's
            return await submit(())
        except ForgeError as error:
            raise ForgeError(f"The review ({state.verdict}) was not posted: {error}") from error

    return await submit([each for each in new if _fits_inline(each, state)][:_INLINE_COMMENTS])


def _entries(state: ReviewState) -> list[PostedFinding]:
    """Those that fit the marker: the model's blocking findings first, and nits last."""
    posted = [finding.posted() for finding in state.findings]
    entries = sorted(
        [*posted, *state.earlier.dismissed],
        key=lambda e: (e.severity == "nit", e.checked or e.dismissed),
    )
    kept, size = [], 0
    for entry in entries:
        size += len(entry.model_dump_json(exclude_defaults=True).encode()) * 4 // 3 + 2
        if size <= _MARKER_CHARS:
            kept.append(entry)
    return kept


def _fits_inline(finding: Finding, state: ReviewState) -> bool:
    """GitHub refuses the whole review over one comment outside a hunk."""
    file = state.change.files.get(finding.path)
    return file is not None and file.shows(finding.line, finding.end_line)


def _inline_comment(finding: Finding) -> InlineComment:
    body = _describe(finding)
    if finding.suggestion:
        language = "suggestion" if finding.replaces_lines else ""
        body += f"\n\n{code_block(finding.suggestion, language)}"
    body = "\n\n".join([body, *_test(finding), comment_marker(FINDING_KEY + finding.key)])
    start = finding.line if finding.line < finding.end_line else None
    return InlineComment(finding.path, finding.end_line, body, start)


def _in_body(finding: Finding) -> str:
    parts = [f"{_code_span(f'{finding.path}:{finding.line}')} {_describe(finding)}"]
    if finding.quote:
        parts.append(code_block(finding.quote))
    if finding.suggestion:
        parts += ["Suggested:", code_block(finding.suggestion)]
    return "\n\n".join([*parts, *_test(finding)])


def _test(finding: Finding) -> list[str]:
    return [inert(finding.test.description), code_block(finding.test.code)] if finding.test else []


def _describe(finding: Finding) -> str:
    rule = f"\n\n{finding.rule.label}" if finding.rule else ""
    label = finding.severity.capitalize() + ", shown by a test" * bool(finding.test)
    return inert(f"**{label}:** {finding.message} (`{finding.key}`){rule}")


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
