"""The evidence, as the pull request shows it and as the task's detail records it."""

import re
from collections.abc import Sequence

from cloud_agents.agents.coder.commit_text import for_commit
from cloud_agents.agents.coder.evidence import Evidence
from cloud_agents.agents.coder.gate import tally
from cloud_agents.agents.coder.schemas import FixDetail, Proof, RunSummary
from cloud_agents.agents.coder.tries import Proposal
from cloud_agents.checkout.run import TestRun
from cloud_agents.text import clip, inert

_START = "<!-- cloud-agents evidence -->"
_DRAFTED = "<!-- cloud-agents draft -->"
_END = "<!-- cloud-agents evidence ends -->"
_TABLE_RULE = re.compile(r"^(?=[^|\n]*\|)(?=[^-\n]*-)[ \t>|:-]+$\n?", re.MULTILINE)
_SHOWN_NAMES = 10
_RECORDED_NAMES = 100
_PROOFS: dict[Proof, str] = {
    "fails_before_passes_after": "a test fails without this change and passes with it",
    "tests_pass_without_fix": "the changed tests pass without this change too, so prove nothing",
    "no_new_test": "no test fails without this change and passes with it",
    "not_run": "no tests were run",
}


def new_body(issue: int, description: str, proposal: Proposal, commit: str) -> str:
    """The model's words are quoted and come last, so that they cannot pass for the evidence."""
    body = f"Fixes #{issue}\n\n{_evidence(proposal, commit)}"
    if not description:
        return body
    quoted = inert(_TABLE_RULE.sub("", description)).strip().replace("\n", "\n> ")
    return f"{body}\n\n### The model's description (not checked)\n\n> {quoted}"


def updated_body(body: str, proposal: Proposal, commit: str) -> str:
    """The same text, with the evidence of the new commit in place of the old."""
    return _with_evidence(body, _evidence(proposal, commit))


def without_evidence(body: str) -> str:
    return _with_evidence(body, "")


def written_by_us(body: str) -> bool:
    return body.partition(_START)[0].strip().removeprefix("Fixes #").isdigit()


def drafted_by_us(body: str) -> bool:
    return _DRAFTED in body


def detail(proposal: Proposal, files: list[str], diff: str) -> FixDetail:
    evidence = proposal.evidence
    return FixDetail(
        tests=[_summarize(label, run) for label, run in evidence.runs],
        draft_reasons=[concern.text for concern in proposal.concerns],
        failure_output=clip(evidence.failure_output, 6000) or None,
        mended_tests=evidence.mended[:_RECORDED_NAMES],
        new_failures=evidence.new_failures[:_RECORDED_NAMES],
        preexisting_failures=evidence.preexisting_failures[:_RECORDED_NAMES],
        removed_tests=evidence.removed[:_RECORDED_NAMES],
        newly_skipped_tests=evidence.newly_skipped[:_RECORDED_NAMES],
        rewritten_tests=evidence.rewritten[:_RECORDED_NAMES],
        masked_tests=evidence.masked[:_RECORDED_NAMES],
        changed_test_config=list(evidence.changed_config[:_RECORDED_NAMES]),
        files=files,
        diff=diff,
    )


def _summarize(label: str, run: TestRun) -> RunSummary:
    counted = run.tests is not None
    return RunSummary(
        label=label,
        command=run.command,
        exit_code=run.exit_code,
        seconds=round(run.seconds, 3),
        passed=len(run.named("passed")) if counted else None,
        failed=len(run.named("failed")) if counted else None,
        skipped=len(run.named("skipped")) if counted else None,
    )


def _with_evidence(body: str, evidence: str) -> str:
    before, _, rest = body.partition(_START)
    parts = (before, evidence, rest.partition(_END)[2])
    return "\n\n".join(filter(None, map(str.strip, parts)))


def _evidence(proposal: Proposal, commit: str) -> str:
    evidence = proposal.evidence
    parts = [_START]
    if proposal.concerns:
        reasons = [_listed(concern.text, concern.names) for concern in proposal.concerns]
        parts += [_DRAFTED, "### Why this is a draft", "\n".join(reasons)]
    facts = [
        f"- Tests: **{evidence.status}**",
        f"- Proof: `{evidence.proof}`, {_PROOFS[evidence.proof]}",
    ]
    for text, names in (
        ("Failed before, pass now", evidence.mended),
        ("Failing on the base too", evidence.preexisting_failures),
    ):
        if names:
            facts.append(_listed(text, names))
    parts += [f"### Evidence, measured at {commit[:12]}", _table(evidence), "\n".join(facts), _END]
    return "\n\n".join(filter(None, parts))


def _table(evidence: Evidence) -> str:
    rows = [
        "| " + " | ".join([label, _code(run.command).replace("|", r"\|"), tally(run)]) + " |"
        for label, run in evidence.runs
    ]
    return "\n".join(["| Run | Command | Result |", "|---|---|---|", *rows]) if rows else ""


def _listed(text: str, names: Sequence[str]) -> str:
    if not names:
        return f"- {text}"
    rest = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return f"- {text}: {', '.join(map(_code, names[:_SHOWN_NAMES]))}{rest}"


def _code(text: str) -> str:
    """The model chooses the names of tests and files, so one must not break out of its span."""
    line = for_commit(" ".join(text.split()))[:200]
    return "`" + line.replace("`", "'").replace("<!--", "<! --") + "`"
