"""What model calls cost, added up by task, repository, model and day."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, computed_field

from cloud_agents.tasks.events import ModelReply
from cloud_agents.tasks.task import Task, now

Grouping = Literal["task", "repository", "model", "day"]

KEPT_TASK_TOTALS = 10_000


class Spend(BaseModel):
    model_config = ConfigDict(frozen=True)

    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    thinking_tokens: int = 0
    priced_usd: float = 0
    """The cost of the calls whose price is known."""
    unpriced_calls: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost_usd(self) -> float | None:
        """None if any call's price is unknown."""
        return None if self.unpriced_calls else self.priced_usd

    @classmethod
    def of(cls, reply: ModelReply) -> Self:
        return cls(
            calls=1,
            input_tokens=reply.input_tokens,
            cached_tokens=reply.cached_tokens,
            output_tokens=reply.output_tokens,
            thinking_tokens=reply.thinking_tokens,
            priced_usd=reply.cost_usd or 0,
            unpriced_calls=int(reply.cost_usd is None),
        )

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(**{n: getattr(self, n) + getattr(other, n) for n in Spend.model_fields})


class CostTotal(Spend):
    key: str
    """The task's id, the repository, the model, or the day in UTC as `2026-12-31`."""


@dataclass(frozen=True, kw_only=True)
class CostQuery:
    """Days come newest first. Other totals come with the highest cost first."""

    by: Grouping
    since: date | None = None
    until: date | None = None
    """The last day that counts."""
    repository: str | None = None
    limit: int = 100


class Account(NamedTuple):
    """What one running total is kept for."""

    owner: str
    task: str
    repository: str
    model: str
    day: str

    @classmethod
    def of(cls, task: Task, reply: ModelReply) -> Self:
        day = reply.at.date().isoformat()
        return cls(task.owner, task.id, task.request.repository or "", reply.model, day)


def first_of_month() -> date:
    return now().date().replace(day=1)


class MemoryCosts:
    """The totals of this process. Those of the oldest tasks are merged, and lose their ids."""

    def __init__(self) -> None:
        self._recent: OrderedDict[Account, Spend] = OrderedDict()
        self._older: defaultdict[Account, Spend] = defaultdict(Spend)
        self._months: defaultdict[tuple[str, date], float] = defaultdict(float)

    def add(self, task: Task, reply: ModelReply) -> None:
        account = Account.of(task, reply)
        self._recent[account] = self._recent.get(account, Spend()) + Spend.of(reply)
        self._months[account.repository, reply.at.date().replace(day=1)] += reply.cost_usd or 0
        if len(self._recent) > KEPT_TASK_TOTALS:
            oldest, spend = self._recent.popitem(last=False)
            self._older[oldest._replace(task="")] += spend

    def this_month(self, repository: str) -> float:
        return self._months.get((repository, first_of_month()), 0)

    def totals(self, owner: str, query: CostQuery) -> list[CostTotal]:
        accounts: Iterable[tuple[Account, Spend]] = [*self._older.items(), *self._recent.items()]
        since, until = (query.since or date.min).isoformat(), (query.until or date.max).isoformat()
        sums: defaultdict[str, Spend] = defaultdict(Spend)
        for account, spend in accounts:
            is_wanted = not query.repository or account.repository == query.repository.lower()
            if account.owner == owner and is_wanted and since <= account.day <= until:
                sums[getattr(account, query.by)] += spend
        totals = [CostTotal(key=key, **dict(spend)) for key, spend in sums.items()]
        if query.by == "day":
            totals.sort(key=lambda total: total.key, reverse=True)
        else:
            totals.sort(key=lambda total: (-total.priced_usd, total.key))
        return totals[: query.limit]
