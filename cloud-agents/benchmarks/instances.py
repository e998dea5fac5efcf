"""How many more tasks a minute three instances on PostgreSQL finish than one.

Real Reviewer servers work on the GitHub stand-in, with a scripted model that is slow to answer.
Each instance has the same concurrency, and both runs get the same reviews.
"""

import time
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from figures import Figure

from databases import Postgres
from reviewer.reviewing import proposal
from standins.github import GitHubStandIn
from standins.model import ModelStandIn
from tasks.database.helpers import instances, sql

MODEL_SECONDS = 4
CONCURRENCY = 4
TASKS = 48


def three_against_one():
    one, three = _rates()
    measure = "Tasks a minute with three instances, against one"
    yield Figure(measure, three / one, "at least", 2.5, "times")


def _rates() -> list[float]:
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        postgres = stack.enter_context(Postgres())
        github = stack.enter_context(GitHubStandIn(folder))
        model = stack.enter_context(ModelStandIn())
        model.respond(lambda request: proposal())
        model.delay = MODEL_SECONDS
        repo = github.add_repo("acme/shop", {"README.md": "A shop.\n"})
        pulls = [repo.add_pull(f"topic-{n}", {"notes.md": f"{n}\n"}).number for n in range(TASKS)]
        env = github.env | model.env
        return [_tasks_a_minute(count, postgres.new_database(), pulls, env) for count in (1, 3)]


def _tasks_a_minute(count: int, url: str, pulls: list[int], env: dict[str, str]) -> float:
    with ExitStack() as stack:
        servers = instances(
            stack, count, "reviewer", database_url=url, max_concurrent_tasks=CONCURRENCY, **env
        )

        def review(numbers: list[int]) -> None:
            for turn, number in enumerate(numbers):
                servers[turn % count].revka.send({"repo_name": "acme/shop", "pr_number": number})
            while True:
                states = set(sql(url, "SELECT DISTINCT state FROM cloud_agents_tasks"))
                assert ("failed",) not in states, sql(url, "SELECT error FROM cloud_agents_tasks")
                if states == {("completed",)}:
                    return
                time.sleep(0.1)

        review(pulls[: count * CONCURRENCY])  # Fills every slot, so each instance loads ADK.
        started = time.monotonic()
        review(pulls)
        return len(pulls) * 60 / (time.monotonic() - started)
