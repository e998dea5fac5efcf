"""Checks our requests, and the stand-in's replies, against GitHub's published schemas."""

import json

import httpx
import pytest
from jsonschema import Draft7Validator

from cloud_agents.factory import open_forge
from cloud_agents.forge.github import app_manifest
from cloud_agents.forge.github.tracker import GitHubTrackers
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.records import Check, InlineComment, TreeEntry
from cloud_agents.settings import Settings
from forge.hosts import FILES, NAME, propose
from forge.octokit import from_npm
from standins.github.routes import ROUTES, route_for

pytestmark = pytest.mark.slow

# Any route can give these, so the schema lists them for few.
GENERAL_ERRORS = (401, 403, 404)


def as_json_schema(node):
    """OpenAPI 3.0's `nullable` is the one keyword that JSON Schema lacks."""
    return {"anyOf": [{"type": "null"}, node]} if node.get("nullable") is True else node


class OpenApi:
    def __init__(self, text):
        self.document = json.loads(text, object_hook=as_json_schema)

    def follow(self, node):
        if "$ref" not in node:
            return node
        _, _, kind, name = node["$ref"].split("/")
        return self.document["components"][kind][name]

    def faults(self, schema, value):
        validator = Draft7Validator({"allOf": [schema], "components": self.document["components"]})
        return [f"{e.json_path}: {e.message[-200:]}" for e in validator.iter_errors(value)]

    def check(self, request, template, status, body):
        operation = self.document["paths"][template][request.method.lower()]
        declared = {self.follow(each)["name"] for each in operation.get("parameters", [])}
        faults = [f"unknown parameter {name}" for name in request.query.keys() - declared]
        if request.body:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            schema = schema if "properties" in schema else schema["anyOf"][-1]  # if nullable
            faults += self.faults(schema | {"additionalProperties": False}, request.json)
        if str(status) in operation["responses"]:
            content = self.follow(operation["responses"][str(status)]).get("content", {})
            if "application/json" in content:
                faults += self.faults(content["application/json"]["schema"], body)
        elif status in GENERAL_ERRORS:
            faults += self.faults({"$ref": "#/components/schemas/basic-error"}, body)
        else:
            faults.append(f"undocumented status {status}")
        return [f"{request.method} {template} {status}: {fault}" for fault in faults]


@pytest.fixture(scope="module")
def openapi(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi")
    return OpenApi(from_npm("@octokit/openapi@24.0.0", "generated/api.github.com.json", folder))


async def use_branch_rules(repo, repository):
    repo.collaborators["agent"] = "admin"
    for classic in (True, False):
        rules = {"approvals": 1, "checks": ("run",), "signatures": True, "linear": True}
        repo.protect("develop", classic=classic, queue=True, **rules)
        await repository.branch_rules("develop")
    queued = await repository.pull_request(repo.add_pull("queued", {"queued.py": ""}).number)
    with pytest.raises(ForgeError):
        await repository.enqueue(queued)
    repo.protect("develop", queue=True)
    await repository.enqueue(queued, repo.head("develop"))


async def commit_through_the_api(repo, repository):
    parent, files = repo.head("develop"), {"a.txt": b"a", "b.bin": b"\0", "large": None}
    made = repo.commit("model", files)
    tree, binary = (repo.git.ask("rev-parse", f"{made}:{path}") for path in ("", "b.bin"))
    ids = {"a.txt": "1" * 40, "b.bin": binary, "large": None}
    entries = [TreeEntry(path, "100644", ids[path], data) for path, data in files.items()]
    commit = await repository.create_commit(
        message="Add", parents=[parent], entries=entries, tree=tree
    )
    for is_new in (True, False):
        await repository.advance_branch("signed/one", commit, is_new=is_new)


async def track(repo, trackers):
    pull = repo.add_pull(f"tracked-{len(repo.pulls)}", {"app.py": "tracked\n"})
    for act in (repo.label, repo.unlabel, repo.assign, repo.unassign):
        act(pull, "agent")
    repo.edit(pull, title="New", body="New", state="closed")
    repo.reopen(pull)
    repo.dismiss(pull, repo.add_review(pull, "approved", "Good"))
    repo.add_review_comment(pull, "Here", "app.py", 1)
    for number in range(101):
        repo.add_comment(pull, "Me too", f"stranger-{number}")
    await trackers.repositories()
    async with trackers.open(NAME) as tracker:
        await tracker.changed_items(None)
        await tracker.changed_items(pull.created_at)
        item = await tracker.item(pull.number)
        await tracker.events(item)
        await tracker.edited_by_stranger(item, 0)
        repo.commit(repo.default_branch, {f"moved-{pull.number}.txt": ""})
        await tracker.update_branch(pull.number)
        for state in ("pending", "success"):
            await tracker.put_comment(pull.number, state, key="status")
            await tracker.set_status(await tracker.branch_head(), "ours", state, "", item.url)


@pytest.fixture
async def traffic(github):
    """The requests and responses of every forge operation, errors included."""
    repo = github.add_repo(NAME, FILES | {"large": bytes(2**20 + 1)}, default_branch="develop")
    issue = repo.add_issue("Bug")
    repo.add_comment(issue, "Hello")
    large = repo.add_pull("large", {f"f{n}": f"{n}\n" for n in range(301)}, fork=True)
    moved = {"docs/guide.md": None, "guide.md": FILES["docs/guide.md"], "logo": b"\0"}
    links = {"link": ("120000", "../outside"), "module": ("160000", "1" * 40)}
    sha = repo.commit("fix/issue-1", {"app.py": "1\n2\n"} | moved | links)
    for conclusion in ("failure", None):
        repo.add_check(sha, "run", conclusion)
        repo.add_check(sha, f"status {conclusion}", conclusion, status=True)
    repo.add_check(sha, "job", workflow=repo.add_workflow_run(sha, "CI"))
    failed = repo.add_check(sha, "lint", "failure")
    failed.log, failed.annotations = "Too long", [("app.py", 1, "Too long")]
    github.manifests["a-code"] = app_manifest.manifest(Settings(), "App", github.url), "acme"
    created = await app_manifest.convert(Settings(), "a-code")
    app = {"github_app_id": created.id, "github_app_private_key": created.private_key}
    await open_forge(Settings(**app)).access(NAME)
    async with open_forge(Settings(**app)).open(NAME) as repository:
        await commit_through_the_api(repo, repository)
    for credentials in (app, {}):
        await track(repo, GitHubTrackers(Settings(**credentials)))

    async with open_forge(Settings()).open(NAME) as repository:
        repo.has_drafts = False
        await propose(repository, draft=True)
        repo.has_drafts = True
        await propose(repository, draft=True)
        pull = await propose(repository)
        inline = [InlineComment("app.py", 2, "Here", start_line=1)]
        await repository.post_review(pull, approve=False, body="No", comments=inline)
        [thread] = await repository.review_threads(pull.number)
        await repository.reply_once(pull.number, thread.id, "Done", key="k")
        await repository.resolve_thread(pull.number, thread.id)
        await repository.review_threads(pull.number)
        await repository.open_issue_once("List", "Of things", label="list")
        await repository.labelled_issues("list")
        await repository.failure_log(Check("run", "failed", id=failed.id))
        await repository.images(await repository.issue(repo.add_issue("Look", "![](x)").number))
        await repository.checks(sha)
        await repository.changes(pull)
        await repository.changes(await repository.pull_request(large.number))
        await repository.listing(sha)
        await repository.snapshot(sha, max_bytes=100)
        await repository.read_file(pull.base_sha, "docs")
        for path in ("app.py", "large", "missing", "link", "module"):
            await repository.read_file(sha, path)
        repo.commit("fix/issue-1", {"late.py": ""})
        with pytest.raises(ForgeError):
            await repository.merge(pull)
        for _ in range(2):
            await repository.merge(await repository.pull_request(pull.number))
        await use_branch_rules(repo, repository)
        await repository.find_merged_pull_request("fix/issue-1")
        await repository.comments(issue.number)
        await repository.comment_once(issue.number, "Done", key="k")
        await repository.delete_comment(issue.number, key="k")
        await repository.close_issue((await repository.issue(issue.number)).number)
    fine_grained = Settings(github_token=github.add_token("agent", lacks={"checks:read"}))
    async with open_forge(fine_grained).open(NAME) as repository:
        await repository.checks(sha)
    workflow = Settings(github_token=github.add_token("github-actions[bot]"))
    await open_forge(workflow).access()
    diff = {"Accept": "application/vnd.github.diff"}
    httpx.get(f"{github.url}/repos/{NAME}/pulls/{large.number}", headers=diff)
    return [
        request
        for request in github.requests
        if not request.path.startswith((f"/{NAME}", "/logs/"))
    ]


def test_every_route_agrees_with_the_rest_schema(openapi, traffic):
    faults, seen = [], set()
    for request in traffic:
        route, _ = route_for(request.method, request.path)
        seen.add(route)
        if request.path != "/graphql":
            reply = request.response
            faults += openapi.check(request, route[1], reply.status, reply.body)

    permissions = openapi.document["components"]["schemas"]["app-permissions"]
    faults += openapi.faults(
        permissions | {"additionalProperties": False}, app_manifest.PERMISSIONS
    )

    assert faults == []
    assert seen == set(ROUTES)
    assert {request.response.status for request in traffic} >= {302, 403, 404, 405, 406, 409, 422}


def test_a_reply_that_drifts_is_caught(openapi, traffic):
    request = next(request for request in traffic if request.path == f"/repos/{NAME}")
    drifted = request.response.body | {"default_branch": None}
    assert openapi.check(request, "/repos/{owner}/{repo}", 200, drifted)


def test_our_graphql_is_valid_for_githubs_schema(traffic, tmp_path):
    from graphql import build_schema, parse, validate

    text = from_npm("@octokit/graphql-schema@15", "schema.graphql", tmp_path)
    schema = build_schema(text, assume_valid=True)
    queries = {request.json["query"] for request in traffic if request.path == "/graphql"}
    assert [validate(schema, parse(query)) for query in queries] == [[]] * 8
