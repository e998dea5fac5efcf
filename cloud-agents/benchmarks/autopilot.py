"""What the autopilot costs: to answer a delivery, to wait, to sweep, and on more instances."""

import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import quantiles
from tempfile import TemporaryDirectory

from figures import Figure
from load import exchanges, http_request
from memory import resident_mib

from databases import Postgres
from pipeline.team import Team, autopilot_env, deliver, delivery
from servers import server_process, until
from standins.github import GitHubStandIn
from standins.model import ModelStandIn

BURST = 300
WAITING = 1000
MODEL_SECONDS, PULLS, REVIEW_SLOTS = 15, 72, 8


@contextmanager
def _running(instances=1, **settings):
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        github = stack.enter_context(GitHubStandIn(folder))
        model = stack.enter_context(ModelStandIn())
        team = Team(github, model)
        usual = {"SWEEP_SECONDS": "", "DATABASE_POLL_SECONDS": "", "ALLOWED_REPOS": team.repo.name}
        env = github.env | model.env | autopilot_env(folder, **usual | settings)
        yield (
            team,
            [stack.enter_context(server_process("autopilot", env)) for _ in range(instances)],
        )


def _webhook(team, issue):
    return http_request("POST", "/webhook", *delivery(team.repo.name, issue.number))


def _edited_issue(team):
    """It waits for a person from its first step on, with no task."""
    with team.repo.lock:
        issue = team.repo.add_issue("Wrong total", "It adds.", author="stranger")
        team.repo.label(issue, "agent")
        team.repo.edit(issue, body="It adds, I think.", by="stranger")
    return issue


def _until_reported(team, issues):
    until(lambda: all("Needs a person" in team.status(issue) for issue in issues), timeout=900)


def webhook():
    with (
        _running() as (team, [server]),
        # In this process, the load generator would wait for the stand-ins' threads.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as generator,
    ):
        issues = [_edited_issue(team) for _ in range(BURST)]
        hooks = [_webhook(team, issue) for issue in issues]
        burst = generator.submit(exchanges, server.url, hooks, BURST).result()
        _until_reported(team, issues)
        health = http_request("GET", "/health")
        mixed = [each for hook in hooks * 10 for each in (hook, health)]
        replies = generator.submit(exchanges, server.url, mixed, 16).result()
    refused = sum(status != 202 for status, _ in burst)
    yield Figure(f"Of a burst of {BURST} deliveries on SQLite, refused", refused, "exactly", 0)
    assert [status for status, _ in replies] == [202, 200] * 10 * BURST
    hook, health = (quantiles([ms for _, ms in replies[n::2]], n=100)[-1] for n in (0, 1))
    basis = f"{hook:.1f} ms, {health:.1f} ms"
    yield Figure(
        "A webhook's p99 under load, against `/health`", hook / health, "at most", 5, "times", basis
    )


def waiting():
    with _running(SWEEP_SECONDS="2") as (team, [server]):
        sizes = []
        for count in (50, WAITING):
            _until_reported(team, [_edited_issue(team) for _ in range(count)])
            requests = _idle_requests(team.github)
            sizes.append(resident_mib(server.process.pid))
    added, basis = sizes[1] - sizes[0], f"{sizes[1]:.1f} MiB, {sizes[0]:.1f} MiB"
    yield Figure(f"Memory that {WAITING:,} waiting workflows add", added, "under", 50, "MiB", basis)
    yield Figure("Requests for an idle sweep of their repository", requests, "at most", 2)


def _idle_requests(github):
    """The most in any of five sweeps in a row, once no step has run for that long."""

    def is_listing(request):
        return request.path.endswith("/issues")

    for _ in range(100):
        github.requests.clear()
        until(lambda: sum(map(is_listing, list(github.requests))) > 5)
        starts = [n for n, request in enumerate(github.requests) if is_listing(request)]
        if not any("/issues/" in request.path for request in github.requests):
            return max(end - start for start, end in itertools.pairwise(starts))
    raise AssertionError("it never became idle")


def three_against_one():
    with Postgres() as postgres:
        one, three = (_reviews_a_minute(count, postgres.new_database()) for count in (1, 3))
    measure = "Pull requests reviewed a minute by three autopilots, against one"
    yield Figure(measure, three / one, "at least", 2.5, "times", f"{three:.0f}, {one:.0f}")


def _reviews_a_minute(count, database):
    with _running(count, DATABASE_URL=database, SWEEP_SECONDS="3600") as (team, servers):
        names = (f"topic-{n}" for n in itertools.count())
        until(lambda: any(".cloud-agents.toml" in each.path for each in team.github.requests))

        def seconds_for(total):
            pulls = [
                team.repo.add_pull(next(names), {"notes.md": f"{n}\n"}, author="maintainer")
                for n in range(total)
            ]
            started = time.monotonic()
            for pull, server in zip(pulls, itertools.cycle(servers)):
                deliver(server.url, *delivery(team.repo.name, pull.number)).raise_for_status()
            until(lambda: all("Approved" in team.status(pull) for pull in pulls), timeout=600)
            return time.monotonic() - started

        team.model.delay = MODEL_SECONDS
        seconds_for(count * REVIEW_SLOTS)  # Fills every slot, so each instance loads ADK.
        return PULLS * 60 / seconds_for(PULLS)
