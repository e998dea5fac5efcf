import pytest

from cli.command import cloud_agents
from standins.model import fail, say
from standins.search import SearchStandIn


def test_help_imports_no_heavy_library():
    shown = cloud_agents("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in shown.err.splitlines()
    }
    assert "typer" in imported
    assert not imported & {"pydantic", "fastapi", "google", "a2a", "github", "httpx", "mcp"}
    assert "cloud_agents.cli." not in shown.err


def test_a_misspelt_command_gets_a_suggestion():
    refused = cloud_agents("reveiw")
    assert (refused.code, "Did you mean 'review'" in refused.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("position", [0, 2])
def test_a_wrong_setting_in_the_named_file_stops_the_start(tmp_path, position):
    (tmp_path / "my.env").write_text("MAX_TASKS=0")
    args = ["serve", "coder"]
    args[position:position] = ["--env-file", tmp_path / "my.env"]
    refused = cloud_agents(*args)
    assert refused.code == 2
    assert "MAX_TASKS" in refused.err


def test_a_setting_that_the_locale_cannot_encode_is_named(tmp_path):
    (tmp_path / "my.env").write_text("MODEL_NAME=café", encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    refused = cloud_agents("doctor", "--env-file", tmp_path / "my.env", env=ascii_only)
    assert (refused.code, "cannot hold MODEL_NAME" in refused.err) == (2, True)


def checks(*args, **env):
    done = cloud_agents("doctor", "--json", *args, env=env)
    return done.code, {check["name"]: (check["state"], check["message"]) for check in done.json}


def test_the_doctor_says_what_to_set_on_a_fresh_machine():
    code, found = checks()
    assert code == 1
    assert found["model"][0] == "fail"
    for name, setting in [
        ("model", "GOOGLE_API_KEY"),
        ("token", "GITHUB_TOKEN"),
        ("data store", "REVIEWER_DATASTORE_ID"),
        ("database", "DATABASE_URL"),
    ]:
        assert setting in found[name][1]


def test_the_doctor_looks_at_each_local_repository(tmp_path):
    _, found = checks(LOCAL_REPOS=f"local/shop={tmp_path}/gone")
    assert found["token"][0] == "fail"
    assert "gone is not a git repository (No such file or directory)" in found["token"][1]


@pytest.mark.slow
def test_the_doctor_tries_each_service(model, github, metadata, tmp_path):
    github.add_repo("acme/api", {"README.md": "API"})
    model.script(say("Yes"))
    with SearchStandIn() as search:
        search.add_file("gs://rules/style.md", "1. Every fix has a test.")
        code, found = checks("acme/api", DATABASE_URL=f"sqlite:///{tmp_path}/db", **search.env)
    assert code == 0
    assert {found[name][0] for name in found if name != "sandbox"} == {"ok"}, found
    assert "may read and push to acme/api" in found["token"][1]
    assert len(model.requests) == 1


@pytest.mark.slow
def test_the_doctor_names_what_each_service_refuses(model, github):
    model.script(fail(403))
    code, found = checks("acme/api", GITHUB_TOKEN="not-the-token", DATABASE_URL="mysql://db/x")
    assert code == 1
    assert {found[name][0] for name in ("model", "token", "database")} == {"fail"}, found
    assert "GITHUB_TOKEN" in found["token"][1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "lacks", "state", "words"),
    [
        ({"signatures": True, "approvals": 1}, (), "warn", ["signed commits", "1 approving"]),
        ({"classic": True, "signatures": True}, ("actions:read",), "warn", ["signed", "Actions"]),
        ({"queue": True, "checks": ("ci",)}, ("checks:read",), "ok", ["queue", "ci", "a proof"]),
    ],
)
def test_the_doctor_finds_what_stands_before_a_merge(github, rules, lacks, state, words):
    repo = github.add_repo("acme/api", {".cloud-agents.toml": "[merge]\nrequire_proof = true\n"})
    repo.protect("main", **rules)
    found, message = checks("acme/api", GITHUB_TOKEN=github.add_token("agent", lacks))[1]["merging"]
    assert (found, [word for word in words if word not in message]) == (state, [])


@pytest.mark.slow
def test_the_doctor_finds_a_rule_that_would_refuse_the_coders_push(github):
    github.add_repo("acme/api", {"app.py": ""}).protect("fix/issue-1", signatures=True)
    state, message = checks("acme/api")[1]["merging"]
    assert (state, "the Coder cannot push" in message) == ("warn", True)
