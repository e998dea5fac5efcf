"""The real agents, on the GitHub and model stand-ins, with instances killed under them."""

import base64
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import httpx
import pytest

from coder.shop import ADD_TEST, BUGGY, FILES, FIX_BUG, OPEN, QUICK_RUNNER, shell, write
from reviewer.reviewing import proposal
from servers import result_of, until
from standins.model import together
from tasks.database.helpers import instances, sql, state_of

pytestmark = pytest.mark.slow

SEED = 6
MIX = {"review": 130, "merge": 58, "fix": 8, "revise": 4}
RANDOM_KILLS = 6
# The instance that makes one of these writes dies once GitHub has made it, before the answer.
EFFECTS = {
    "push of a fix": ("POST", "/git-receive-pack$", b"refs/heads/fix/"),
    "push of a revision": ("POST", "/git-receive-pack$", b"refs/heads/revise-"),
    "pull request": ("POST", "/pulls$", b""),
    "review": ("POST", "/reviews$", b""),
    "merge": ("PUT", "/merge$", b""),
    "comment": ("POST", "/comments$", b""),
    "closing of an issue": ("PATCH", r"/issues/\d+$", b""),
}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKSPACE_DIR", str(tmp_path / "task-folders"))
    monkeypatch.setenv("CACHE_DIR", str(tmp_path / "cache"))


class Fleet:
    """Three instances of each agent. One that is killed never comes back: a new one starts."""

    def __init__(self, stack, github, **settings):
        self._stack, self._github, self._settings = stack, github, settings
        self._starter = stack.enter_context(ThreadPoolExecutor(6))
        self._starts = []
        self._by_token = {}
        self.kills = []
        for agent in ("coder", "reviewer") * 3:
            self._replace(agent)
        self.settle()

    def ask(self, name, call):
        """As Revka behind a load balancer: any instance, and the same id again after a failure."""
        while True:
            servers = until(lambda: self.live("reviewer" if "review" in name else "coder"), 180)
            try:
                return call(random.choice(servers).revka)
            except httpx.TransportError:
                continue
            except httpx.HTTPStatusError as error:
                if error.response.status_code != 503:
                    raise

    def settle(self):
        for start in self._starts:
            start.result()

    def live(self, agent=None):
        servers = list(self._by_token.values())
        return [s for s in servers if s.process.poll() is None and agent in (None, s.agent)]

    def kill(self, server, occasion):
        self.kills.append(occasion)
        if server.process.poll() is None:
            server.process.kill()
            server.process.wait()
            self._replace(server.agent)

    def kill_at(self, effect, nth):
        method, path, mark = EFFECTS[effect]
        seen = iter(range(1_000_000))

        def kill_sender(request):
            if mark in request.body and next(seen) == nth:
                self.kill(until(lambda: self._by_token.get(token_of(request))), effect)

        self._github.on(method, path, kill_sender, after_effect=True)

    def _replace(self, agent):
        # A token of its own shows which instance a request to GitHub came from.
        token = self._github.add_token(self._github.login)

        def start():
            [server] = instances(self._stack, 1, agent, github_token=token, **self._settings)
            server.agent = agent
            self._by_token[token] = server

        self._starts.append(self._starter.submit(start))


def token_of(request):
    scheme, _, token = request.headers["Authorization"].partition(" ")
    return (
        base64.b64decode(token).decode().partition(":")[2] if scheme.lower() == "basic" else token
    )


def unique_reply(request):
    """As a real model does, so that work which is done twice shows as a second commit."""
    note = write("NOTES.md", uuid4().hex)
    if "# Fix issue" in request.prompt:
        return together(FIX_BUG, ADD_TEST, note, OPEN)
    if "# Revise pull request" in request.prompt:
        return together(ADD_TEST, note, OPEN)
    return proposal(summary=uuid4().hex)


def prepare(repo, kind, name):
    """What a task of this kind works on, as its input."""
    if kind == "fix":
        return {"issue_number": repo.add_issue("Wrong total", "It adds.").number}
    files = {"shop.py": BUGGY.replace("+", "*")} if kind == "revise" else {f"{name}.md": "Text.\n"}
    pull = {"pr_number": repo.add_pull(name, files).number}
    if kind == "merge":
        return pull | {"action": kind, "issue_number": repo.add_issue("Document it").number}
    return pull | (
        {"post": True} if kind == "review" else {"action": kind, "findings": ["Test it"]}
    )


def effects_of(repo, kind, payload):
    """How often each thing happened that should happen once."""

    def commits(*which):
        return int(repo.git.run("rev-list", "--count", *which))

    if kind == "fix":
        branch = f"fix/issue-{payload['issue_number']}"
        pulls = [pull for pull in repo.pulls.values() if pull.branch == branch]
        return {"pull requests": len(pulls), "commits": commits(f"main..{branch}")}
    pull = repo.pulls[payload["pr_number"]]
    if kind == "review":
        return {"reviews": len(pull.reviews)}
    if kind == "revise":
        return {"commits": commits(f"main..{pull.branch}") - 1}
    issue = repo.issues[payload["issue_number"]]
    merges = commits("--fixed-strings", f"--grep=(#{pull.number})", "main")
    return {"merges": merges, "comments": len(issue.comments), "closed": issue.state == "closed"}


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_no_task_is_lost_and_no_effect_repeated_whenever_instances_die(
    postgres_url, github, model, stack
):
    chance = random.Random(SEED)
    repo = github.add_repo("acme/shop", FILES | QUICK_RUNNER)
    model.respond(unique_reply)
    kinds = [kind for kind, count in MIX.items() for _ in range(count)]
    chance.shuffle(kinds)
    work = {f"{kind}-{number}": kind for number, kind in enumerate(kinds)}
    payloads = {name: prepare(repo, kind, name) for name, kind in work.items()}
    fleet = Fleet(
        stack,
        github,
        database_url=postgres_url,
        takeover_seconds=8,
        max_concurrent_tasks=2,
        # Kills are so frequent that a healthy task could use up its tries by chance.
        max_task_tries=100,
    )
    for effect in EFFECTS:
        fleet.kill_at(effect, chance.randrange(4))
    kill_after = sorted(chance.sample(range(len(work) - 10), RANDOM_KILLS), reverse=True)

    def finished():
        done = "SELECT count(*) FROM cloud_agents_tasks WHERE state NOT IN ('submitted', 'working')"
        [(count,)] = sql(postgres_url, done)
        if kill_after and count >= kill_after[-1] and (servers := fleet.live()):
            kill_after.pop()
            fleet.kill(chance.choice(servers), "at random")
        return count

    for number, name in enumerate(work):
        for _ in range(2 if number % 10 == 0 else 1):
            payload = {"repo_name": "acme/shop", **payloads[name]}
            fleet.ask(name, lambda revka: revka.send(payload, id=name))  # noqa: B023 - called at once
        finished()
    deadline = time.monotonic() + 900
    while (finished() < len(work) or kill_after) and time.monotonic() < deadline:
        time.sleep(0.2)
    fleet.settle()

    ended = {name: fleet.ask(name, lambda revka: revka.get(name)) for name in work}  # noqa: B023
    assert {name: task for name, task in ended.items() if state_of(task) != "completed"} == {}
    effects = {name: effects_of(repo, kind, payloads[name]) for name, kind in work.items()}
    assert {name: seen for name, seen in effects.items() if set(seen.values()) != {1}} == {}
    merges = [result_of(task) for name, task in ended.items() if work[name] == "merge"]
    assert {(each["merge_status"], each["issue_closed"]) for each in merges} == {("merged", True)}
    assert Counter(fleet.kills) == dict.fromkeys(EFFECTS, 1) | {"at random": RANDOM_KILLS}
    [(tasks, repeated)] = sql(
        postgres_url, "SELECT count(*), count(*) FILTER (WHERE tries > 1) FROM cloud_agents_tasks"
    )
    assert tasks == len(work) == 200
    assert repeated >= 3
    print(f"{len(fleet.kills)} kills interrupted {repeated} of {tasks} tasks")


@pytest.mark.parametrize("durable", [False, True], ids=["memory", "sqlite"])
def test_sigterm_in_mid_command_leaves_no_process_and_no_task_folder(
    durable, sqlite_url, github, model, stack, tmp_path
):
    repo = github.add_repo("acme/shop", FILES | QUICK_RUNNER)
    payload = {"repo_name": "acme/shop", **prepare(repo, "fix", "fix")}
    sleep = f"sleep 200.{os.getpid()}"
    model.script(shell(f"{sleep} & {sleep}"))
    model.respond(unique_reply)
    settings = {"database_url": sqlite_url, "max_task_tries": 1} if durable else {}
    [server] = instances(stack, 1, **settings)
    server.revka.send(payload, id="fix")
    until(lambda: len(processes_of(sleep)) == 2, timeout=120)
    assert list((tmp_path / "task-folders").iterdir())

    subscribe = {"jsonrpc": "2.0", "id": 1, "method": "tasks/resubscribe", "params": {"id": "fix"}}
    with httpx.stream("POST", server.url, json=subscribe, timeout=30) as stream:
        events = stream.iter_lines()
        next(events)
        server.process.terminate()
        server.process.wait(10)
        told = "".join(events)

    assert processes_of(sleep) == []
    assert list((tmp_path / "task-folders").iterdir()) == []
    if durable:
        assert '"failed"' not in told
        [successor] = instances(stack, 1, **settings)
        assert result_of(successor.revka.wait("fix"))["test_status"] == "passed"
    else:
        assert '"failed"' in told
        assert "the server was stopped" in told


def test_a_write_that_sigterm_cuts_short_is_not_repeated_while_it_may_still_land(
    postgres_url, github, model, stack
):
    repo = github.add_repo("acme/shop", FILES)
    payload = {"repo_name": "acme/shop", **prepare(repo, "merge", "merge")}
    # No take-over could come in time, and no second try would be allowed.
    settings = {"database_url": postgres_url, "max_task_tries": 1}
    [leaving] = instances(stack, 1, **settings, takeover_seconds=600)
    asked = threading.Event()

    def answer_after_the_release():
        asked.set()
        until(lambda: sql(postgres_url, "SELECT run_id FROM cloud_agents_tasks") == [(None,)], 180)
        time.sleep(4)

    github.on("POST", "/comments$", answer_after_the_release, times=1)
    leaving.revka.send(payload, id="merge")
    until(asked.is_set)
    [staying] = instances(stack, 1, **settings, takeover_seconds=5)
    leaving.process.terminate()
    leaving.process.wait(15)

    assert result_of(staying.revka.wait("merge"))["issue_closed"]
    until(lambda: all(hasattr(request, "response") for request in github.requests))
    assert effects_of(repo, "merge", payload) == {"merges": 1, "comments": 1, "closed": True}


def processes_of(command):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_bytes().split(b"\0")[:-1] == command.encode().split():
                found.append(file.parent.name)
    return found
