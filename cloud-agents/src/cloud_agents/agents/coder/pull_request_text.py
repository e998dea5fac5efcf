"""The text of the pull request and its commit: the evidence, and the model's words made safe."""

import re
from collections.abc import Sequence
from textwrap import indent

from cloud_agents.agents.coder.evidence import DraftReason, Evidence, SuiteEvidence
from cloud_agents.agents.coder.evidence_marker import DRAFTED, END, START, EvidenceMarker
from cloud_agents.agents.coder.schemas import Proof
from cloud_agents.agents.coder.verify import VerifiedChange
from cloud_agents.checkout.linting import LintResult
from cloud_agents.checkout.search import FROM_MODEL
from cloud_agents.conventions.rules import digest
from cloud_agents.forge.hidden_text import visible
from cloud_agents.forge.markers import DRAFT_PREFIX
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.text import clip, code_block, inert, truncate

_TITLE_CHARS = 200
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_CLOSING = re.compile(
    r"\b((?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)(?::\s*|\s+))"
    r"((?:#|GH-|[\w.-]{1,100}/[\w.-]{1,100}#|https?://\S{1,300}/(?:issues|pull)/)\d+)",
    re.IGNORECASE,
)
_SKIPS_CI = re.compile(r"\[((?:skip|no) ci|(?:ci|actions) skip|skip actions)\]", re.IGNORECASE)
_TABLE_RULE = re.compile(r"^(?=[^|\n]*\|)(?=[^-\n]*-)[ \t>|:-]+$\n?", re.MULTILINE)
_SECTION = re.compile(r"^(#{1,6} [^\n]+)(.*?)(?=^#{1,6} |\Z)", re.MULTILINE | re.DOTALL)
_MEASURED = re.compile(
    r"^[^\w\n]*_*(?:Evidence[^\w\n]+measured|Code[^\w\n]+measured|Tested on the base at"
    r"|(?:Tests|Proof)[^\w\n]+(?:passed|fails_before_passes_after)\b[^\w\n]*(?:$|a test fails)).*",
    re.MULTILINE | re.IGNORECASE,
)
_DESCRIBES = re.compile(r"descri|summary|overview|\bwhat\b|^#+ (proposed )?changes", re.IGNORECASE)
_CHECKBOX = re.compile(r"^( *[-*] )\\\[(?=[ xX]\] )", re.MULTILINE)
_SHOWN_NAMES = 10
_SHOWN_RUNS = 40
_CODE_CHARS = 300
_BLOCK_CHARS = 1500
_DIFF_CHARS = 6000
_PROOFS: dict[Proof, str] = {
    "fails_before_passes_after": "a test fails without this change and passes with it",
    "tests_pass_without_fix": "the changed tests pass without this change too, so prove nothing",
    "no_new_test": "no test fails without this change and passes with it",
    "not_run": "no tests were run",
}


def new_body(
    issue: int, description: str, template: str, change: VerifiedChange, marker: EvidenceMarker
) -> str:
    """The description, and then the evidence, which the model's words cannot imitate."""
    template = visible(template)
    text = _inert_but_for(template, _in_template(visible(description), template))
    text = f"{text.strip()}\n\nFixes #{issue}"
    return f"{text}\n\n{_signature(text)}\n\n{_evidence(change, marker)}"


def _inert_but_for(template: str, text: str) -> str:
    """The template's own lines are the repository's words, and keep their links and markup."""
    own = {line.strip() for line in template.split("\n") if re.search(r"[\[<|]", line)}
    if text.count("<details") != text.count("</details"):  # or it would fold the evidence away
        own = {line for line in own if "details" not in line}
    lines = text.replace("\0", "").split("\n")
    held = (
        f"\0{n}\0" if line.strip() in own and "```" not in line else line
        for n, line in enumerate(lines)
    )
    safe = _CHECKBOX.sub(r"\1[", inert(_MEASURED.sub("", _TABLE_RULE.sub("", "\n".join(held)))))
    return re.sub("\0(\\d+)\0", lambda found: lines[int(found[1])], safe)


def _in_template(description: str, template: str) -> str:
    """With the template's sections that the model left out."""
    sections = _SECTION.findall(template)
    used = {_words(heading) for heading, _ in _SECTION.findall(description)}
    missing = [(heading, text) for heading, text in sections if _words(heading) not in used]
    about = next((section for section in sections if _DESCRIBES.search(section[0])), None)
    if about and missing == sections:
        missing.remove(about)
        description = f"{about[0]}\n\n{description}"
    rest = (f"{heading}\n\n{text.strip()}".strip() for heading, text in missing)
    return "\n\n".join([description.strip(), *rest])


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


def _signature(description: str) -> str:
    """By which a later FIX knows that nobody has edited the description."""
    return f"<!-- cloud-agents description: {digest(description, 12)} -->"


def updated_body(body: str, change: VerifiedChange, marker: EvidenceMarker) -> str:
    """The same text, with the evidence of the new commit in place of the old."""
    return _with_evidence(body, _evidence(change, marker))


def drafted_body(body: str) -> str:
    """The same text and evidence, marked so that a later task may make the draft ready again."""
    evidence = body.partition(START)[2].partition(END)[0].replace(DRAFTED, "").strip()
    return _with_evidence(body, "\n\n".join(filter(None, (START, evidence, DRAFTED, END))))


def without_evidence(body: str) -> str:
    return _with_evidence(body, "")


def written_by_us(body: str) -> bool:
    text = body.partition(START)[0].strip()
    description, _, last_line = text.rpartition("\n")
    # Version 0.1 put only the first of these before the evidence.
    return text.removeprefix("Fixes #").isdigit() or last_line == _signature(description)


def drafted_by_us(body: str) -> bool:
    return DRAFTED in body


def for_commit(text: str, own_issue: int | None = None) -> str:
    """Disable the keywords with which a commit closes other issues or skips CI."""

    def only_mention(closing: re.Match[str]) -> str:
        return closing[0] if closing[2] == f"#{own_issue}" else f"{closing[1]}issue {closing[2]}"

    text = _CLOSING.sub(only_mention, _CONTROL.sub("", text))
    return _SKIPS_CI.sub(r"(\1)", text).strip()


def as_title(text: str, own_issue: int | None) -> str:
    """One line, which becomes the subject of the squashed commit."""
    line = " ".join(text.split()).removeprefix(DRAFT_PREFIX)
    return for_commit(line[:_TITLE_CHARS], own_issue)


def _with_evidence(body: str, evidence: str) -> str:
    before, _, rest = body.partition(START)
    parts = (before, evidence, rest.partition(END)[2])
    return "\n\n".join(filter(None, map(str.strip, parts)))


def _evidence(change: VerifiedChange, marker: EvidenceMarker) -> str:
    evidence, commit, base = change.evidence, marker.commit, marker.base or ""
    parts = [
        START,
        str(marker),
        "---",
        "_Code measured what follows. It did not check the text above._",
    ]
    if change.draft_reasons:
        reasons = [_reason(reason) for reason in change.draft_reasons[:_SHOWN_NAMES]]
        parts += [DRAFTED, "### Why this is a draft", "\n".join(reasons)]
    facts = [
        f"- Tests: **{evidence.status}**{_blame(evidence)}",
        f"- Proof: `{evidence.proof}`, {evidence.why_no_proof or _PROOFS[evidence.proof]}",
        f"- Tested on the base at {base[:12]}",
    ]
    for text, names in (
        ("Failed before, pass now", evidence.fail_to_pass),
        ("Failing on the base too", evidence.preexisting_failures),
        ("Could not be loaded on the base either", evidence.old_load_errors),
        ("Flaky, since they both fail and pass on the same code", evidence.tests("flaky")),
        ("Test configuration changed", evidence.changed_config),
        ("Conflicts resolved by the model", evidence.conflicts),
        ("Dependencies added", evidence.added_dependencies),
    ):
        if names:
            facts.append(_bullet(text, names))
    facts += _lint_facts(change.lint) if change.lint else []
    facts += [f"- {inert(line)}" for line in evidence.not_fetched[:_SHOWN_NAMES]]
    facts += filter(None, map(_recipe, evidence.suites[:_SHOWN_NAMES]))
    parts += _changed_expectations(evidence)
    parts += [f"### Evidence, measured at {commit[:12]}", _table(evidence), "\n".join(facts), END]
    return "\n\n".join(filter(None, parts))


def _lint_facts(lint: LintResult) -> list[str]:
    facts = [_bullet("Formatters and linters run", lint.ran)] if lint.ran else []
    facts += [_bullet("New lint complaints", lint.complaints)] if lint.complaints else []
    return facts + [
        _bullet(f"{name} could not be run", [why]) for name, why in lint.not_run.items()
    ]


def _blame(evidence: Evidence) -> str:
    is_red_base = evidence.status == "failed" and evidence.no_new_failures
    return ", with no new failures" if is_red_base else ""


def _reason(reason: DraftReason) -> str:
    parts = [_bullet(reason.text, reason.names)]
    if reason.error:
        parts.append(_block(reason.error))
    if reason.config_lines:
        advice = f"  To run them, put these lines in `{CONFIG_FILE}`, with what is missing:"
        parts += [advice, _block(reason.config_lines, "toml")]
    return "\n\n".join(parts)


def _recipe(suite: SuiteEvidence) -> str:
    if not (recipe := suite.recipe):
        return ""
    where = f" for {_code(suite.name)}" if suite.name else ""
    source = "the model, checked on the base" if recipe.source == FROM_MODEL else recipe.source
    line = f"- Recipe{where}, from {inert(source)}"
    fits_the_table = _code(recipe.command) == f"`{recipe.command}`"
    if fits_the_table and not recipe.setup and recipe.source != FROM_MODEL:
        return f"{line}: {_code(recipe.command)}"
    return f"{line}:\n\n{_block(suite.config_lines, 'toml')}\n"


def _changed_expectations(evidence: Evidence) -> list[str]:
    if not (evidence.declared or evidence.expectations_diff):
        return []
    reasons = [
        f"- {_code(test)}, the model says: {_code(reason)}"
        for test, reason in list(evidence.declared.items())[:_SHOWN_NAMES]
    ]
    diff = clip(evidence.expectations_diff.rstrip(), _DIFF_CHARS)
    return ["### Changed expectations", "\n".join(reasons), diff and code_block(diff, "diff")]


def _block(text: str, language: str = "") -> str:
    """Inside a list item."""
    lines = re.split(r"\r\n?|\n", _CONTROL.sub("", clip(text, _BLOCK_CHARS)))
    return indent(code_block("\n".join(lines), language), "  ")


def _table(evidence: Evidence) -> str:
    rows = [
        "| " + " | ".join([label, _code(run.command).replace("|", r"\|"), run.summary()]) + " |"
        for label, run in evidence.runs[:_SHOWN_RUNS]
    ]
    return "\n".join(["| Run | Command | Result |", "|---|---|---|", *rows]) if rows else ""


def _bullet(text: str, names: Sequence[str]) -> str:
    if not names:
        return f"- {text}"
    rest = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return f"- {text}: {', '.join(map(_code, names[:_SHOWN_NAMES]))}{rest}"


def _code(text: str) -> str:
    """The model chooses the names of tests and files, so one must not break out of its span."""
    line = truncate(for_commit(" ".join(text.split())), _CODE_CHARS)
    return "`" + line.replace("`", "'").replace("<!--", "<! --") + "`"
