"""From what stands to the verdict, the result and the detail. No model has a say here."""

from collections import Counter
from dataclasses import dataclass, field

from cloud_agents.agents.reviewer.change import Change
from cloud_agents.agents.reviewer.finding import Finding
from cloud_agents.agents.reviewer.policy import CONFIG
from cloud_agents.agents.reviewer.schemas import (
    Coverage,
    DroppedFinding,
    ReviewDetail,
    ReviewResult,
)
from cloud_agents.conventions.rules import Rule
from cloud_agents.forge.markers import Verdict
from cloud_agents.text import truncate

_ABOUT_CHARS = 600
_NAMED = 3


@dataclass
class ReviewState:
    change: Change
    findings: list[Finding] = field(default_factory=list)
    dropped: list[DroppedFinding] = field(default_factory=list)
    unplaced: list[DroppedFinding] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    """Those that the model was given."""
    about: list[str] = field(default_factory=list)
    """The model's account of each page."""
    warnings: list[str] = field(default_factory=list)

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
    def obstacles(self) -> list[str]:
        """What stands in the way of approval, apart from findings."""
        coverage, obstacles = self.coverage, []
        if coverage.unread:
            more = len(coverage.unread) - _NAMED
            names = ", ".join(coverage.unread[:_NAMED]) + (f" and {more} more" if more > 0 else "")
            why = next((f" ({f.unread})" for f in self.change.files.values() if f.unread), "")
            obstacles.append(f"Not read: {names}{truncate(why, 300)}.")
        elif coverage.skipped and not coverage.read:
            file = self.change.files[coverage.skipped[0]]
            obstacles.append(
                f"Every changed file is skipped ({file.path}: {file.skipped}), and what was not "
                "read is never approved. A person must review and merge this change. To have "
                f'such a text file read, add "!PATH" to skip under [review] in {CONFIG} on '
                f"{self.change.pull.base_branch}."
            )
        if self.unplaced:
            first = self.unplaced[0]
            obstacles.append(
                f"{_count(len(self.unplaced), 'blocking claim')} could not be confirmed in the "
                f"code, and so not ruled out. In {first.path}: {first.message}"
            )
        return obstacles

    @property
    def verdict(self) -> Verdict:
        blocked = self.obstacles or any(finding.blocks for finding in self.findings)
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
        about = truncate(" ".join(dict.fromkeys(filter(None, self.about))), _ABOUT_CHARS)
        return " ".join(filter(None, [counts, *self.obstacles, about, *self.warnings[:_NAMED]]))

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
        )

    def detail(self, *, pages: int, search_failures: list[str]) -> ReviewDetail:
        files, rules = self.change.files.values(), self.change.rulebook.rules
        return ReviewDetail(
            pr_url=self.change.pull.url,
            findings=[finding.detail() for finding in self.findings],
            dropped=[*self.unplaced, *self.dropped],
            skipped={file.path: file.skipped for file in files if file.skipped},
            unread={file.path: file.unread for file in files if file.unread},
            rule_sources=Counter(rule.source for rule in rules),
            rules_not_shown=len(set(rules) - set(self.rules)),
            warnings=self.warnings,
            pages=pages,
            search_failures=search_failures,
        )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
