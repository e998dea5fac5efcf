"""Prometheus metrics of this process. No label names a workspace, a repository or a task."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from cloud_agents.tasks.events import Decision, Event, ModelReply, SuiteRun, ToolResult
from cloud_agents.tasks.task import Task

_SECONDS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600)
# A model can make up the name of a tool, and each name would be a series for ever.
_MAX_TOOL_NAMES = 50


class Metrics:
    def __init__(self) -> None:
        from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"cloud_agents_{name}", meaning, labels, registry=registry)

        def seconds(name: str, meaning: str, label: str) -> Histogram:
            name = f"cloud_agents_{name}_seconds"
            return Histogram(name, meaning, [label], registry=registry, buckets=_SECONDS)

        self._working = Gauge(
            "cloud_agents_tasks_working", "Tasks that are running.", ["skill"], registry=registry
        )
        self._runs = counter("task_runs", "Runs of tasks, by how they ended.", "skill", "state")
        self._run_seconds = seconds("task_run", "How long a run of a task took.", "skill")
        self._model_seconds = seconds("model_call", "How long a model call took.", "model")
        self._tokens = counter(
            "model_tokens", "Tokens, of kinds that do not overlap.", "model", "kind"
        )
        self._cost = counter("model_cost_usd", "The cost of the calls with a price.", "model")
        self._unpriced = counter("model_unpriced_calls", "Calls with no known price.", "model")
        self._tools = counter("tool_calls", "Calls of tools.", "tool", "outcome")
        self._tests = counter("test_runs", "Runs of test suites.", "outcome")
        self._decisions = counter("decisions", "What code decided about changes.", "outcome")
        self._tool_names: set[str] = set()

    @contextmanager
    def working(self, skill_id: str) -> Iterator[None]:
        with self._working.labels(skill_id).track_inprogress():
            yield

    def count_run(self, task: Task, seconds: float) -> None:
        state = task.state.value if task.state.settled else "released"
        self._runs.labels(task.request.skill_id, state).inc()
        self._run_seconds.labels(task.request.skill_id).observe(seconds)

    def count(self, event: Event) -> None:
        match event:
            case ModelReply():
                self._count_reply(event)
            case ToolResult(name=name):
                if len(self._tool_names) < _MAX_TOOL_NAMES:
                    self._tool_names.add(name)
                name = name if name in self._tool_names else "other"
                self._tools.labels(name, "error" if event.failed else "ok").inc()
            case SuiteRun():
                self._tests.labels("passed" if event.green else "failed").inc()
            case Decision():
                self._decisions.labels(event.outcome).inc()

    def as_text(self) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(self._registry)

    def _count_reply(self, reply: ModelReply) -> None:
        self._model_seconds.labels(reply.model).observe(reply.seconds)
        for kind, count in {
            "input": reply.input_tokens - reply.cached_tokens,
            "cached": reply.cached_tokens,
            "output": reply.output_tokens - reply.thinking_tokens,
            "thinking": reply.thinking_tokens,
        }.items():
            self._tokens.labels(reply.model, kind).inc(max(count, 0))
        if reply.cost_usd is None:
            self._unpriced.labels(reply.model).inc()
        else:
            self._cost.labels(reply.model).inc(reply.cost_usd)


@cache
def metrics() -> Metrics:
    """Made on first use, to keep the library out of a server's start."""
    return Metrics()
