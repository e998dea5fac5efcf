"""The status comment and the commit statuses. Each is written only when it has changed."""

import logging
import time
from urllib.parse import quote

from cloud_agents.agents.coder.evidence_marker import read_evidence
from cloud_agents.agents.coder.schemas import FixResult
from cloud_agents.agents.reviewer.schemas import ReviewResult
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.tracker import PROOF_STATUS, REVIEW_STATUS, STATUS_KEY, StatusState
from cloud_agents.pipeline.autopilot.situation import Situation
from cloud_agents.pipeline.autopilot.state import ItemState, Phase
from cloud_agents.pipeline.progress import PROOF_GAPS
from cloud_agents.pipeline.runner import SkillName
from cloud_agents.redact import Redactor
from cloud_agents.tasks.database.schema import digest
from cloud_agents.text import clip, counted, dollars, inert, truncate

log = logging.getLogger(__name__)

_HEADINGS: dict[Phase, str] = {
    "idle": "Nothing to do",
    "working": "Working",
    "waiting": "Waiting",
    "in_line": "Waiting to merge",
    "needs_answer": "Waiting for an answer",
    "needs_approval": "Waiting for approval",
    "needs_person": "Needs a person",
    "reviewed": "Reviewed",
    "stopped": "Stopped",
    "closed": "Stopped",
    "merged": "Merged",
}
_DOING: dict[SkillName, str] = {
    "fix": "Fixing",
    "review": "Reviewing",
    "revise": "Revising",
    "check": "Checking",
    "merge": "Merging",
}
_SHOWN_TASKS = 20


def heading(state: ItemState) -> str:
    if not state.task:
        return _HEADINGS[state.phase]
    if state.retry_at > time.time():
        return "Waiting to try again"
    return "Testing" if state.task.only_tests else _DOING[state.task.skill]


async def report(state: ItemState, now: Situation, public_url: str, redact: Redactor) -> None:
    if state.phase == "idle" and not state.reported:
        return
    path = f"console/items/{quote(state.repo_name)}/{state.number}"
    link = f"{public_url.rstrip('/')}/{path}" if public_url else ""
    problem = ""
    for name, (sha, result, text) in (await _statuses(state, now)).items():
        if state.reported.get(name) != (written := digest(sha, result, text)):
            try:
                await now.tracker.set_status(sha, name, result, text, link)
                state.reported[name] = written
            except ForgeError as error:
                log.warning("%s", problem := f"A commit status could not be set: {error}")
    body = redact(_comment(state, now, link, problem))
    if state.reported.get(STATUS_KEY) != (written := digest(body)):
        await now.tracker.put_comment(state.number, body, key=STATUS_KEY)
        state.reported[STATUS_KEY] = written


async def _statuses(state: ItemState, now: Situation) -> dict[str, tuple[str, StatusState, str]]:
    statuses: dict[str, tuple[str, StatusState, str]] = {}
    if not (pull := now.pull) or pull.state != "open":
        return statuses
    if state.progress and (fix := state.progress.pull):
        passes = not (fix.draft or state.progress.proof_gap)
        statuses[PROOF_STATUS] = fix.head_sha, "success" if passes else "failure", _evidence(fix)
    elif state.is_pull and not read_evidence(pull.body):
        statuses[PROOF_STATUS] = (
            pull.head_sha,
            "success",
            "Not needed: this is not the Coder's change",
        )
    review = state.last_review
    if review and review.head_sha == pull.head_sha:
        result: StatusState = "success" if review.review_status == "approved" else "failure"
        text = _verdict(review)
        if result == "failure" and (person := await now.approver(pull)):
            result, text = "success", f"{text}; overruled by {person}'s approval"
        statuses[REVIEW_STATUS] = pull.head_sha, result, text
    elif state.task and state.task.skill == "review":
        statuses[REVIEW_STATUS] = pull.head_sha, "pending", "Reviewing"
    elif REVIEW_STATUS in state.reported and (not review or state.history[-1].failed):
        statuses[REVIEW_STATUS] = pull.head_sha, "failure", "Not reviewed"
    return statuses


def _comment(state: ItemState, now: Situation, link: str, problem: str) -> str:
    fix, review = state.progress and state.progress.pull, state.last_review
    note = inert(clip(state.note, 3000))
    if state.phase == "needs_answer":
        note = f"{_quote(note)}\n\nThe work goes on when someone with write access answers here."
    elif state.phase == "needs_person":
        reason, _, how = clip(state.note, 3000).rpartition("\n\n")
        note = f"{_quote(inert(reason))}\n\n{inert(how)}" if reason else note
    elif state.phase == "stopped":
        verb = "review" if state.is_pull else "retry"
        note = f"To go on, comment `{now.mention} {verb}`."
    facts = [
        fix and f"- **Pull request:** #{fix.pr_number}{', a draft' * fix.draft}",
        fix and f"- **Tests:** {_evidence(fix)} ({fix.head_sha[:12]})",
        review and f"- **Review:** {_verdict(review)} ({review.head_sha[:12]})",
        state.history and f"- **Cost:** {_cost(state)}",
    ]
    parts = [
        f"### {heading(state)}",
        note,
        state.error and f"It will be tried again, after this error:\n{_quote(inert(state.error))}",
        inert(problem),
        "\n".join(str(fact) for fact in facts if fact),
        _steps(state),
        link and f"[Transcripts and details]({link})",
    ]
    return "\n\n".join(filter(None, parts))


def _quote(text: str) -> str:
    """So that no heading or list in another's words passes for one of ours."""
    return "> " + text.replace("\n", "\n> ")


def _evidence(fix: FixResult) -> str:
    suite = {"passed": "The suite passes", "failed": "The suite fails", "skipped": "No suite ran"}
    if fix.test_status == "failed" and fix.no_new_failures:
        suite["failed"] = "No new failures"
    proof = PROOF_GAPS.get(fix.proof, "a test fails without the change and passes with it")
    return f"{suite[fix.test_status]}; {'only docs changed' if fix.documentation_only else proof}"


def _verdict(review: ReviewResult) -> str:
    if review.review_status == "approved":
        return "Approved"
    if count := review.blocking_findings:
        return counted(count, "blocking finding")
    return "A person must look at it" if review.needs_person else "Changes are needed"


def _cost(state: ItemState) -> str:
    used = [task.usage for task in state.history if task.usage.calls]
    prices = [usage.cost_usd for usage in used if usage.cost_usd is not None]
    money = dollars(sum(prices) if len(prices) == len(used) else None)
    calls, tokens = sum(usage.calls for usage in used), sum(usage.tokens for usage in used)
    return f"{money} ({counted(calls, 'model call')}, {counted(tokens, 'token')})"


def _steps(state: ItemState) -> str:
    lines = [
        f"1. **{'test' if task.only_tests else task.skill}**: "
        + inert(truncate(" ".join(task.summary.split()), 200))
        for task in state.history[-_SHOWN_TASKS:]
    ]
    steps = "\n".join(lines)
    return steps and f"<details><summary>Steps</summary>\n\n{steps}\n\n</details>"
