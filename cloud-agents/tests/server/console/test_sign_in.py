"""Who may use the console, and the audit of what they do."""

import time

import pytest
from starlette.testclient import TestClient

from cloud_agents.server.app import create_app
from cloud_agents.settings import Settings
from server.console.pages import TOKEN, Visitor, console_server
from server.sample import in_memory, sample_agent
from servers import until

SESSION = "cloud_agents_sample"


@pytest.fixture
def visitor():
    with console_server(auth_token=TOKEN) as url, Visitor(url) as visitor:
        yield visitor


def test_signing_in_leads_to_the_page_that_was_asked_for(visitor):
    refused = visitor.sign_in("wrong é", "/console/tasks?state=failed")
    assert (refused.status, "not this server's AUTH_TOKEN" in refused.text) == (401, True)
    page = visitor.press(refused, token=TOKEN)
    assert page.path == "/console/tasks?state=failed"
    cookie = page.reply.history[0].headers["set-cookie"]
    assert all(part in cookie for part in ("HttpOnly", "SameSite=lax", "Path=/console"))
    assert TOKEN not in cookie

    [(path, fields)] = [form for form in page.forms if form[0].endswith("sign-out")]
    visitor.post(path, data=fields)
    assert visitor.open().path.startswith("/console/sign-in")


@pytest.mark.parametrize(
    "target",
    ["//other.example", "https://other.example", "/../x", "\\x", "/a/../../x", "/a/%2E./.%2e/x"],
)
def test_signing_in_leads_nowhere_else(visitor, target):
    assert visitor.press(visitor.open(), token=TOKEN, next=target).path == "/console"


def test_a_session_holds_on_another_instance_until_it_ends_or_the_token_changes(
    visitor, monkeypatch
):
    form = visitor.sign_in(path="/console/new")
    session = visitor.cookies[SESSION]
    with console_server(auth_token=TOKEN) as url, Visitor(url, cookies=visitor.cookies) as other:
        assert other.press(form, action="fix", target="acme/api#1").status == 200
    with console_server(auth_token="x" * 40) as url, Visitor(url, cookies=visitor.cookies) as other:
        assert "Sign in" in other.open().text
    prolonged = {"Cookie": f"{SESSION}={session.replace('until-', 'until-9')}"}
    assert "Sign in" in visitor.open(headers=prolonged).text
    assert visitor.get("/a2a/tasks", headers={"Cookie": f"{SESSION}={session}"}).status_code == 401

    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    kept = {"Cookie": f"{SESSION}={session}", "X-Refresh": "any"}
    assert visitor.open(headers=kept).status == 401


def test_a_form_needs_its_token_and_our_origin(visitor):
    form, job = visitor.sign_in(path="/console/new"), {"action": "fix", "target": "acme/api#1"}
    refused = [
        visitor.press(form, **job, form_token=""),
        visitor.press(form, **job, form_token="é" * 43),
        visitor.press(form, **job, headers={"Sec-Fetch-Site": "same-site"}),
        visitor.press(form, **job, headers={"Origin": "http://127.0.0.1:1"}),
        visitor.press(form, **job, headers={"Origin": "null"}),
    ]
    assert [page.status for page in refused] == [403] * 5
    assert visitor.post("/console/sign-in", data={"token": TOKEN}).status_code == 403
    assert visitor.press(form, **job, text="x" * 2**20).status == 413
    assert visitor.open("/console/tasks").rows == []


def test_a_jwt_gives_its_workspace_with_its_policy_and_limits(issuer, tmp_path, audit):
    policy = tmp_path / "policy.toml"
    grant = 'repositories = ["acme/*"]\nskills = ["sample-fix"]\n'
    policy.write_text(f"[workspaces.acme]\n{grant}[workspaces.beta]\n{grant}")
    settings = {**issuer.settings, "access_policy_file": policy, "model_tasks_per_day": 1}
    with console_server(**settings) as url, Visitor(url) as ann, Visitor(url) as bob:
        assert bob.sign_in(issuer.token(ws="unlisted")).status == 403
        assert bob.sign_in(issuer.token(ws="beta", exp=1)).status == 401
        assert "too long" in bob.sign_in(issuer.token(ws="beta", roles="x" * 4000)).text
        bob.sign_in(issuer.token(sub="bob", ws="beta"))
        ann.sign_in(issuer.token(sub="ann", ws="acme"))
        assert "does not give other/api" in ann.start("other/api#1").text
        task = ann.wait(ann.start("acme/api#1"), "The suite passes")
        assert "does not give sample-merge" in ann.press(task, "merge").text
        limited = ann.press(task, "retry")
        assert (limited.status, "retry-after" in limited.reply.headers) == (429, True)
        assert (bob.open(task.path).status, bob.open().rows) == (404, [])
        assert "acme/api" not in bob.open("/console/insights").text

    posts = [r for r in audit() if r["method"].startswith("POST") and r.get("caller") == "ann"]
    assert [(r.get("skill"), "denial" in r) for r in posts] == [
        (None, False),
        ("sample-fix", True),
        ("sample-fix", False),
        ("sample-merge", True),
        ("sample-fix", True),
    ]
    assert task.path.endswith(posts[2]["task_id"])


def test_guesses_at_the_token_are_limited_and_audited(audit):
    with console_server(auth_token=TOKEN, discovery_per_minute=3) as url, Visitor(url) as visitor:
        form = visitor.open()
        assert [visitor.press(form, token="a guess").status for _ in range(3)] == [401, 401, 429]
        until(lambda: len([r for r in audit() if "denial" in r and "POST" in r["method"]]) == 3)
    assert "a guess" not in str(audit())


def test_behind_a_proxy_links_have_the_public_path_and_cookies_are_secure():
    proxy = {"Host": "ci.example", "Authorization": f"Bearer {TOKEN}"}
    settings = {"auth_token": TOKEN, "public_base_url": "https://ci.example/coder"}
    with console_server(**settings) as url, Visitor(url, headers=proxy) as visitor:
        page = visitor.open()
    assert page.link("Search all") == "/coder/console/tasks"
    assert "Secure" in page.reply.headers["set-cookie"]


@pytest.mark.parametrize("waiver", [{}, {"allow_unauthenticated": True}, {"k_service": "coder"}])
def test_with_no_auth_only_this_machine_is_served(waiver):
    with console_server(public_base_url="https://ci.example", **waiver) as url, Visitor(url) as me:
        assert me.open(headers={"Host": "localhost:1"}).status == 200
        for name, value in [
            ("Host", "ci.example"),
            ("X-Forwarded-For", "127.0.0.1"),
            ("Forwarded", "for=192.0.2.1"),
            ("X-Real-IP", "192.0.2.1"),
            ("CF-Connecting-IP", "192.0.2.1"),
        ]:
            page = me.open(headers={name: value})
            assert (page.status, "set AUTH_TOKEN" in page.text) == (403, True), name


@pytest.mark.parametrize(("peer", "status"), [("::1", 200), ("192.0.2.1", 403)])
def test_with_no_auth_another_machine_cannot_pass_by_naming_localhost(peer, status):
    """In the process, with no socket: the peer is only what the server is told."""
    app = create_app(sample_agent(), Settings(allow_unauthenticated=True), in_memory)
    with TestClient(app, base_url="http://localhost", client=(peer, 1)) as client:
        assert client.get("/console").status_code == status
