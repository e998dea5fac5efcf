"""The autopilot's console, and the routes that read its tasks."""

import socket
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from cloud_agents.pipeline.autopilot.state import ItemState
from cloud_agents.settings import Settings
from cloud_agents.tasks.database.connection import connect, database_url
from cloud_agents.tasks.database.schema import items
from cloud_agents.tasks.task import now
from coder.shop import ADD_TEST, FIX_BUG, OPEN
from databases import Postgres
from pipeline.team import Team, autopilot_env, deliver, delivery
from reviewer.reviewing import finding, proposing
from server.console.pages import MARKUP, TOKEN, Visitor
from server.issuer import Issuer
from servers import COMMAND, server_process, until
from standins.github import GitHubStandIn
from standins.model import ModelStandIn, call

pytestmark = pytest.mark.adk

OBJECTION = finding(path="shop.py", line=2, quote="    return price * count", rule=None)


def item_page(team, issue):
    return f"/console/items/{team.repo.name}/{issue.number}"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """With no auth set, and with every setting that waives it on an agent."""
    folder = tmp_path_factory.mktemp("autopilot")
    waivers = {"ALLOW_UNAUTHENTICATED": "true", "K_SERVICE": "autopilot"}
    with GitHubStandIn(folder) as github, ModelStandIn() as model:
        env = github.env | model.env | autopilot_env(folder, **waivers)
        with server_process("autopilot", env) as server, Visitor(server.url) as visitor:
            # With K_SERVICE, cookies are `Secure`, which httpx does not send to loopback.
            visitor.cookies["cloud_agents_autopilot_forms"] = "a" * 43
            yield SimpleNamespace(github=github, model=model, server=server, visitor=visitor)


@pytest.mark.slow
def test_a_person_takes_an_issue_from_start_to_merge_in_the_console(running):
    team, visitor, url = Team(running.github, running.model), running.visitor, running.server.url
    team.fix = [call("ask", question=f"With tax? {MARKUP}")]
    issue = team.issue(label=None)
    assert "ALLOWED_REPOS" in visitor.start("other/shop#1").text
    assert visitor.start("shop#1").status == 400
    assert visitor.open(item_page(team, SimpleNamespace(number=999))).status == 404
    page = visitor.wait(visitor.start(f"acme/shop#{issue.number}", text="Multiply."), MARKUP)
    assert "Multiply." in team.asked["fix"][0].text
    assert "With tax?" in visitor.open().between("Needs you", "Running")

    team.fix = [ADD_TEST, FIX_BUG, OPEN]
    page = visitor.wait(visitor.press(page, "answer", text="No tax."), "Waiting for approval")
    assert "No tax." in team.asked["fix"][1].text
    assert "Fix Pushed Review Approved Approval Waiting for you Merge Not yet" in page.text
    assert visitor.open(f"/console/items/acme/shop/{team.pull.number}").rows == page.rows
    assert visitor.press(page, "merge", commit="0" * 40).status == 409
    head = team.pull.head_sha
    merged = visitor.wait(visitor.press(page, "merge"), "Merge Merged")
    assert team.pull.merged
    assert (merged.rows, merged.actions) == (["Fix (did not finish)", "Fix", "Review", "Merge"], [])
    assert visitor.press(page, "merge").status == 409
    assert f"merge acme/shop#{issue.number} {head}" in running.server.log()

    task = visitor.open(merged.link("Fix"))
    assert "return price * count" in task.text
    assert visitor.open("/console/items?state=merged&q=WRONG+%231").rows == ["Wrong total"]
    assert visitor.open("/console/items?q=%25").rows == []
    link = f"https://github.com/acme/shop/pull/{team.pull.number}"
    assert visitor.open(f"/console/items?q={link}").rows == ["Wrong total"]
    assert "Issues merged 1 of" in visitor.open("/console/insights").text
    task_id = task.path.partition("?")[0].rpartition("/")[2]
    commands = {("task", "log", url, task_id): "edit_file", ("task", "list", url): "Wrong total"}
    started = {
        c: subprocess.Popen([COMMAND, *c], stdout=subprocess.PIPE, text=True) for c in commands
    }
    for command, shown in commands.items():
        assert shown in started[command].communicate()[0]
    assert visitor.get("/a2a/task-costs").json()["totals"][0]["key"] == "acme/shop"


def test_with_no_auth_other_machines_get_only_health_and_the_webhook(running):
    visitor, url = running.visitor, httpx.URL(running.server.url)
    listing = {"jsonrpc": "2.0", "id": 1, "method": "task.list"}
    paths = ("/console", "/metrics", "/a2a/tasks", "/a2a/task-costs", "/agent-card.json")
    assert {visitor.get(path).status_code for path in paths} == {200}
    for headers in ({"Host": "agents.example"}, {"X-Forwarded-For": "192.0.2.1"}):
        assert {visitor.get(path, headers=headers).status_code for path in paths} == {403}
        assert visitor.post("/", json=listing, headers=headers).status_code == 403
        assert visitor.get("/health", headers=headers).status_code == 200
        body, signed = delivery("acme/none", 1)
        assert deliver(running.server.url, body, signed | headers).status_code == 202
    with socket.create_connection((url.host, url.port)) as bare_proxy:
        bare_proxy.sendall(b"GET /metrics HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert b" 403 " in bare_proxy.recv(100)


def test_a_secret_in_an_issues_title_is_not_shown(running):
    team, visitor = Team(running.github, running.model, "acme/leaky"), running.visitor
    issue = team.issue(label=None)
    issue.title = f"Revoke ghp_{'a' * 36}"
    page = visitor.wait(visitor.start(f"acme/leaky#{issue.number}", "review"), "Revoke")
    assert "Revoke [REDACTED]" in page.text
    assert "ghp_" not in page.reply.text


@pytest.mark.slow
def test_a_caller_who_may_only_review_cannot_set_the_coder_going(github, model, tmp_path):
    team, policy = Team(github, model), tmp_path / "policy.toml"
    policy.write_text('[workspaces."*"]\nrepositories = ["*"]\nskills = ["reviewer-*"]\n')
    env = autopilot_env(tmp_path, AUTH_TOKEN=TOKEN, ACCESS_POLICY_FILE=str(policy))
    with server_process("autopilot", env) as server, Visitor(server.url) as visitor:
        visitor.sign_in()
        issue = team.issue()
        page = visitor.wait(item_page(team, issue), "Waiting for approval")
        refused = [visitor.press(page, "review")]
        refused += [visitor.start(f"acme/shop#{n.number}", "review") for n in (issue, team.pull)]
        assert ["does not give coder-" in each.text for each in refused] == [True] * 3
        assert visitor.start("acme/shop#99", "review").status == 200


@pytest.mark.slow
def test_a_command_that_cannot_be_carried_out_says_why(running):
    team, visitor = Team(running.github, running.model, "acme/typos"), running.visitor
    assert "Asked to" not in visitor.wait(visitor.start("acme/typos#999"), "404").text
    issue = team.issue(label=None)
    team.repo.close(issue)
    visitor.wait(visitor.start(f"acme/typos#{issue.number}"), "It is closed or merged")


def test_no_route_starts_or_cancels_a_task(running):
    for method in ("message/send", "task.create", "coder-merge-pr", "tasks/cancel", "SendMessage"):
        reply = running.visitor.post("/", json={"jsonrpc": "2.0", "id": 1, "method": method})
        assert reply.json()["error"]["code"] == -32601
    for path in ("/a2a/task", "/mcp", "/message:send"):
        assert running.visitor.post(path, json={}).status_code == 404


@pytest.mark.slow
def test_work_is_stopped_and_retried_and_findings_are_beside_their_code(running):
    team = Team(running.github, running.model, "acme/strict", 'rounds = 0\nmerge = "never"')
    visitor, team.review = running.visitor, proposing(OBJECTION)
    team.may_reply.clear()
    page = visitor.wait(item_page(team, team.issue()), "Fix (running)")
    assert "Wrong total" in visitor.open().between("Running", "History")
    visitor.press(visitor.open(page.link("Fix (running)")), "stop")
    page = visitor.wait(page, "Retry")
    team.may_reply.set()
    page = visitor.wait(visitor.press(page, "retry"), "Needs a person")
    assert "2 return price * count Blocking" in page.text
    assert "merge" not in page.actions
    reviews = len(team.asked["review"])
    visitor.press(page, "review")
    until(lambda: len(team.asked["review"]) > reviews)


@pytest.mark.slow
def test_tasks_on_agents_behind_urls_are_read_through_them(github, model, tmp_path):
    team, policy = Team(github, model), tmp_path / "policy.toml"
    policy.write_text('[workspaces."*"]\nrepositories = ["*"]\nskills = ["reviewer-*"]\n')
    with ExitStack() as stack:
        issuer = stack.enter_context(Issuer())
        coder, reviewer = (
            stack.enter_context(server_process(name, {"AUTH_TOKEN": TOKEN}))
            for name in ("coder", "reviewer")
        )
        auth = {name.upper(): value for name, value in issuer.settings.items()}
        auth |= {"CLOUD_AGENTS_AUTH_TOKEN": TOKEN, "ACCESS_POLICY_FILE": str(policy)}
        urls = [f"--coder={coder.url}", f"--reviewer={reviewer.url}"]
        command = [COMMAND, "serve", "autopilot", *urls]
        server = server_process("autopilot", autopilot_env(tmp_path, **auth), command=command)
        visitor = stack.enter_context(Visitor(stack.enter_context(server).url))
        assert visitor.get("/metrics").status_code == 401
        assert "workspace default" in visitor.sign_in(issuer.token(ws="beta")).text
        visitor.cookies.clear()
        visitor.sign_in(issuer.token(ws="default"))

        page = visitor.wait(item_page(team, team.issue()), "Waiting for approval")
        assert "does not give coder-merge-pr" in visitor.press(page, "merge").text
        task = visitor.open(page.link("Fix"))
        assert "return price * count" in task.text
        assert "edit_file" in visitor.open(task.link("Transcript")).text
        assert visitor.open(task.path.partition("?")[0]).status == 404
        assert "4 model calls" in visitor.open("/console/insights").text
        coder.process.terminate()
        coder.process.wait()
        assert (visitor.open(task.path).status, visitor.open(page.path).status) == (503, 200)


@pytest.mark.slow
def test_many_items_in_postgres_are_paged_searched_and_counted(github, model, tmp_path):
    def row(number):
        phase = "merged" if number % 2 else "needs_person"
        about = {"repo_name": "acme/old", "number": number, "phase": phase, "is_pull": number > 50}
        state = ItemState(**about, title=f"Bug {number}", note="a NUL: \0, and its escape: \\u0000")
        columns = {"key": f"acme/old#{number}", "repo": "acme/old", "revision": 0, "phase": phase}
        return columns | {"number": number, "state": state.model_dump(), "updated_at": changed_at}

    with Postgres() as postgres:
        url, changed_at = postgres.new_database(), now()
        env = autopilot_env(tmp_path, DATABASE_URL=url)
        with server_process("autopilot", env) as server, Visitor(server.url) as visitor:
            pool = connect(database_url(Settings(database_url=url)))
            with pool.begin() as connection:
                connection.execute(items.insert(), [*map(row, range(1, 61))])
            pool.dispose()
            first = visitor.open("/console/items")
            rows = first.rows + visitor.open(first.link("Older")).rows
            assert sorted(rows) == sorted(f"Bug {number}" for number in range(1, 61))
            assert visitor.open("/console/items?q=BUG+old%2360").rows == ["Bug 60"]
            overview = visitor.open().text
    assert "Needs you 20+" in overview
    assert "Issues merged 25 of 50 (50%)" in overview
