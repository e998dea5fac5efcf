"""What was spent, and how the work ended."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from cloud_agents.server.console.charts import Chart, Series
from cloud_agents.server.console.status import IN_PROGRESS, NEEDS_PERSON, action_of
from cloud_agents.server.console.visit import Page, Visit
from cloud_agents.tasks.costs import CostQuery, Grouping, Spend
from cloud_agents.tasks.engine import TaskQuery
from cloud_agents.tasks.task import Task, now
from cloud_agents.text import dollars

PERIODS = (7, 30, 90)

_READ_TASKS = 1000
_READ_TOTALS = 1000
_SHOWN_TOTALS = 10
_ISSUE_TONES = {
    "Merged": "merged",
    "In progress": "running",
    "Needs a person": "attention",
    "Stopped": "neutral",
}
_FIX_TONES = {"Merged": "merged", "Pushed": "good", "Draft": "attention", "Failed": "bad"}
_REVIEW_TONES = {"Approved": "good", "Needs changes": "attention", "Failed": "bad"}


@dataclass(frozen=True)
class Figures:
    spend: Spend
    spend_chart: Chart
    outcomes: Chart
    """Its first series is the good end."""
    noun: str
    """What the outcomes count."""
    read_tasks: int
    """If not 0, the outcomes cover only this many of the latest tasks."""


async def show(visit: Visit) -> Page:
    days = next((n for n in PERIODS if str(n) == visit.query("days")), PERIODS[1])
    found = await figures(visit, days, _READ_TASKS)
    since = found.spend_chart.days[0]
    totals = {}
    by: Grouping
    for by in ("repository", "model"):
        spends = (await _costs(visit, by, since)).items()
        totals[by] = sorted(spends, key=lambda each: -each[1].priced_usd)[:_SHOWN_TOTALS]
    return Page("insights.html", figures=found, totals=totals, days=days, periods=PERIODS)


async def figures(visit: Visit, period: int, read_tasks: int) -> Figures:
    days = [now().date() - timedelta(days=back) for back in reversed(range(period))]
    by_day = await _costs(visit, "day", days[0])
    spent = {date.fromisoformat(day): spend.priced_usd for day, spend in by_day.items()}
    if visit.autopilot:
        noun, tones, is_cut = "issue", _ISSUE_TONES, False
        ends = [(day, _issue_end(phase)) for day, phase in await visit.board.issue_phases(days[0])]
    else:
        page = await visit.service.list(visit.call, TaskQuery(limit=read_tasks))
        is_cut = page.more and page.tasks[-1].created_at.date() >= days[0]
        fixes = any(skill.action == "fix" for skill in visit.service.agent.skills)
        noun, tones = ("issue", _FIX_TONES) if fixes else ("review", _REVIEW_TONES)
        ends = list((_fix_ends if fixes else _review_ends)(page.tasks))
    series = [
        Series(name, tone, Counter(day for day, end in ends if end == name and day >= days[0]))
        for name, tone in tones.items()
    ]
    return Figures(
        spend=sum(by_day.values(), Spend()),
        spend_chart=Chart(days, [Series("Spend", "accent", spent)], _money, smallest_step=0.01),
        outcomes=Chart(days, series, "{:,.0f}".format, smallest_step=1),
        noun=noun,
        read_tasks=read_tasks if is_cut else 0,
    )


def _money(amount: float) -> str:
    return dollars(amount) if 0 < amount < 0.01 else f"${amount:,.2f}".removesuffix(".00")


async def _costs(visit: Visit, by: Grouping, since: date) -> dict[str, Spend]:
    query = CostQuery(by=by, since=since, limit=_READ_TOTALS)
    totals = await visit.service.costs(visit.call, query)
    if visit.autopilot:
        totals += await visit.board.remote_costs(query)
    sums: defaultdict[str, Spend] = defaultdict(Spend)
    for total in totals:
        sums[total.key] += total
    return sums


def _issue_end(phase: str) -> str:
    if phase in NEEDS_PERSON:
        return "Needs a person"
    if phase in IN_PROGRESS:
        return "In progress"
    return "Merged" if phase == "merged" else "Stopped"


def _fix_ends(newest_first: list[Task]) -> Iterator[tuple[date, str]]:
    """For each issue, the last thing that happened to its latest fix."""
    pulls: dict[object, tuple[date, str]] = {}
    issues = set()
    for task in newest_first:
        result, request, day = task.result or {}, task.request, task.updated_at.date()
        pull = request.repository, result.get("pr_number") or request.number
        if result.get("merge_status") == "merged" or result.get("merged"):
            pulls[pull] = day, "Merged"
        elif "draft" in result:
            pulls.setdefault(pull, (day, "Draft" if result["draft"] else "Pushed"))
        issue = request.repository, request.number
        has_ended = task.state in ("completed", "failed") and request.number
        if action_of(task) == "fix" and has_ended and issue not in issues:
            issues.add(issue)
            yield pulls.get(pull, (day, "Failed"))


def _review_ends(tasks: list[Task]) -> Iterator[tuple[date, str]]:
    for task in tasks:
        if task.result:
            is_approved = task.result.get("review_status") == "approved"
            yield task.updated_at.date(), "Approved" if is_approved else "Needs changes"
        elif task.state == "failed":
            yield task.updated_at.date(), "Failed"
