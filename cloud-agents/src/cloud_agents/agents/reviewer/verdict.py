"""Derives the verdict, the result and the detail from the findings, with no model."""

from collections import Counter
from dataclasses import dataclass, field

from cloud_agents.agents.reviewer.background import Background
from cloud_agents.agents.reviewer.change import PullRequestChange
from cloud_agents.agents.reviewer.earlier_findings import EarlierFindings
from cloud_agents.agents.reviewer.findings import Finding
from cloud_agents.agents.reviewer.schemas import (
    Coverage,
    DroppedFinding,
    ReviewDetail,
    ReviewResult,
)
from cloud_agents.conventions.rules import Rule
from cloud_agents.forge.markers import Verdict
from cloud_agents.forge.posted_findings import ReadRecord
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.text import truncate

_MODEL_SUMMARY_CHARS = 600
_MAX_LISTED = 3
_MAX_RECORDED_CHARS = 2000


@dataclass
class ReviewState:
    """What a review has collected so far."""

    change: PullRequestChange
    background: Background
    findings: list[Finding] = field(default_factory=list)
    dropped: list[DroppedFinding] = field(default_factory=list)
    unlocated: list[DroppedFinding] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    """The rules that the model was given."""
    page_summaries: list[str] = field(default_factory=list)
    """The model's summary of each page."""
    warnings: list[str] = field(default_factory=list)
    earlier: EarlierFindings = field(default_factory=EarlierFindings)
    answer: str = ""

    @property
    def coverage(self) -> Coverage:
        files = self.change.files.values()
        unlisted = self.change.unlisted
        return Coverage(
            read=[file.path for file in files if not (file.skipped or file.unread)],
            skipped=[file.path for file in files if file.skipped],
            unread=[file.path for file in files if file.unread]
            + ([f"({unlisted} more that the forge does not list)"] if unlisted else []),
        )

    @property
    def needs_person(self) -> list[str]:
        """Empty once a maintainer has approved this commit."""
        coverage, reasons = self.coverage, list[str]()
        if self.background.history.approver(self.change.pull.head_sha):
            return []
        if coverage.unread:
            more = len(coverage.unread) - _MAX_LISTED
            names = ", ".join(coverage.unread[:_MAX_LISTED]) + (
                f" and {more} more" if more > 0 else ""
            )
            why = next((f" ({f.unread})" for f in self.change.files.values() if f.unread), "")
            reasons.append(f"Not read: {names}{truncate(why, 300)}.")
        elif coverage.skipped and not coverage.read:
            file = self.change.files[coverage.skipped[0]]
            reasons.append(
                f"Every changed file is skipped ({file.path}: {file.skipped}), and what was not "
                "read is never approved. A person must review and merge this change. To have "
                f'such a text file read, add "!PATH" to skip under [review] in {CONFIG_FILE} on '
                f"{self.change.pull.base_branch}."
            )
        if self.unlocated:
            first = self.unlocated[0]
            reasons.append(
                f"{_count(len(self.unlocated), 'blocking claim')} could not be confirmed in the "
                f"code, and so not ruled out. In {first.path}: {first.message}"
            )
        if self.has_lost_findings and not any(finding.blocks for finding in self.findings):
            reasons.append(
                "An earlier review had more blocking findings than it could keep track of. A "
                "person must check that they were dealt with."
            )
        return reasons

    @property
    def has_lost_findings(self) -> bool:
        return self.background.history.has_lost_findings(self.change.pull.head_sha)

    @property
    def verdict(self) -> Verdict:
        blocked = self.needs_person or any(finding.blocks for finding in self.findings)
        return "needs_changes" if blocked else "approved"

    @property
    def summary(self) -> str:
        coverage = self.coverage
        if not (self.change.files or self.change.unlisted):
            return "The pull request changes nothing."
        blocking = sum(finding.blocks for finding in self.findings)
        counts = (
            f"{_count(blocking, 'blocking finding')} and "
            f"{_count(len(self.findings) - blocking, 'nit')}; "
            f"{_count(len(coverage.read), 'file')} read, {len(coverage.skipped)} skipped."
        )
        overview = truncate(
            " ".join(dict.fromkeys(filter(None, self.page_summaries))), _MODEL_SUMMARY_CHARS
        )
        notes = [f"Needs a person: {' '.join(self.needs_person)}"] * bool(self.needs_person)
        if before := sum(file.read_before for file in self.change.files.values()):
            notes.append(f"The last review read {before} of them as they are now.")
        if issues := self.background.issues:
            notes.append(f"Judged against issue {', '.join(map(str, issues))}.")
        if self.rules and (left_out := len(self.rules_not_shown)):
            notes.append(f"{_count(left_out, 'rule')} did not fit the prompt.")
        return " ".join(filter(None, [counts, *notes, overview, *self.warnings[:_MAX_LISTED]]))

    @property
    def rules_not_shown(self) -> set[Rule]:
        paths = [file.path for file in self.change.files.values() if file.is_to_read]
        return set(self.change.rulebook.applying_to(paths)) - set(self.rules) if paths else set()

    @property
    def record(self) -> ReadRecord:
        files = self.change.files.values()
        not_read = [file.path for file in files if file.skipped or file.unread]
        record = ReadRecord(
            base_branch=self.change.pull.base_branch,
            needs_person=bool(self.needs_person),
            lost_findings=self.has_lost_findings,
        )
        fits = len("".join(not_read).encode()) <= _MAX_RECORDED_CHARS
        if fits and not (self.unlocated or self.change.unlisted):
            record.merge_base, record.not_read = self.change.start.sha, not_read
            record.judged_by = self.background.judged_by(self.change)
        return record

    def result(self) -> ReviewResult:
        cited = [finding.rule for finding in self.findings if finding.rule]
        return ReviewResult(
            review_status=self.verdict,
            head_sha=self.change.pull.head_sha,
            summary=self.summary,
            findings=[str(finding) for finding in self.findings],
            # The cited ones first, since a long list is cut from its end.
            standards_checked=[rule.label for rule in dict.fromkeys([*cited, *self.rules])],
            coverage=self.coverage,
            needs_person=self.needs_person,
            blocking_findings=sum(finding.blocks for finding in self.findings),
            answer=self.answer,
        )

    def detail(
        self, *, pages: int, search_failures: list[str], tests_run: list[str]
    ) -> ReviewDetail:
        files, rules = self.change.files.values(), self.change.rulebook.rules
        return ReviewDetail(
            pr_url=self.change.pull.url,
            findings=[finding.detail() for finding in self.findings],
            dropped=[*self.unlocated, *self.dropped],
            skipped={file.path: file.skipped for file in files if file.skipped},
            unread={file.path: file.unread for file in files if file.unread},
            rule_sources=Counter(rule.source for rule in rules),
            rules_not_shown=len(self.rules_not_shown),
            not_rules=self.change.rulebook.not_rules,
            digested=[file.path for file in files if file.is_to_read and file.digest is not None],
            read_before=[file.path for file in files if file.read_before],
            closed=[each.detail() for each in self.earlier.closed],
            open_findings=[finding.posted() for finding in self.findings if finding.blocks],
            issues=list(self.background.issues),
            tests_run=tests_run,
            warnings=self.warnings,
            pages=pages,
            search_failures=search_failures,
        )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
