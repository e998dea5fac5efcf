"""What is particular to Gitea, on a real one."""

import asyncio
import tomllib
from importlib.resources import files

import httpx
import pytest

from cli.command import cloud_agents
from cloud_agents.factory import open_forge
from cloud_agents.forge.protocol import BaseMoved
from cloud_agents.forge.records import InlineComment
from cloud_agents.settings import Settings
from forge.hosts import NAME, GiteaHost, opened, propose
from programs import needs
from standins.loopback import Response, StandIn

pytestmark = [pytest.mark.slow, needs("gitea")]


class LossyProxy(StandIn):
    """Passes on every request, and answers each write with 502 the first time."""

    def __init__(self, url):
        self._http, self._seen = httpx.Client(base_url=url, trust_env=False, timeout=60), set()

    def handle(self, request):
        headers = {
            name: request.headers.get(name, "") for name in ("Authorization", "Content-Type")
        }
        answer = self._http.request(
            request.method,
            request.path,
            params=request.query,
            headers=headers,
            content=request.body,
        )
        if request.method != "GET" and (key := (request.path, request.body)) not in self._seen:
            self._seen.add(key)
            return Response(status=502)
        kept = {name: value for name, value in answer.headers.items() if name.startswith("x-")}
        return Response(answer.content, answer.status_code, kept)


@pytest.fixture
def host(gitea):
    return GiteaHost(gitea)


@pytest.mark.adk
def test_run_takes_an_issues_link_to_a_merge(gitea):
    demo = files("cloud_agents.demo")
    shop = tomllib.loads((demo / "shop.toml").read_text())
    repo = gitea.ann.add_repo(NAME, shop["files"], private=True)
    repo.add_collaborator(gitea.bot)
    link = f"{gitea.server.url}/{NAME}/issues/{repo.add_issue(**shop['issue'])}"

    ran = cloud_agents("run", link, "--merge", "--json", env={"MODEL_SCRIPT": demo / "script.json"})

    assert (ran.json["ending"], ran.json["revisions"]) == ("merged", 1), ran.json
    assert repo.api("GET", "/issues/1")["state"] == "closed"
    assert "Cloud-Agents-Task: " in repo.api("GET", "/branches/main")["commit"]["message"]


async def test_no_write_is_done_twice_when_its_answer_is_lost(gitea, host):
    host.commit("fix/issue-1", {"app.py": "one\n2\nthree\n"})
    with LossyProxy(gitea.server.url) as proxy:
        async with opened(gitea_url=proxy.url) as repository:
            pull = await propose(repository)
            await repository.comment_once(pull.number, "Note", key="a")
            inline = [InlineComment("app.py", 2, "First")]
            await repository.post_review(pull, approve=False, body="No", comments=inline)
            host.repo.review(pull.number, "COMMENT", inline=[("app.py", 2, "Other")])
            for thread in await repository.review_threads(pull.number):
                await repository.reply_once(pull.number, thread.id, f"Re {thread.id}", key="b")
            await repository.merge(pull, base_sha=pull.base_sha)
            threads = await repository.review_threads(pull.number)

    assert (len(host.repo.api("GET", "/pulls", state="all")), len(host.repo.comments(1))) == (1, 1)
    assert [[c.body.partition("\n")[0] for c in thread.comments] for thread in threads] == [
        [text, f"Re {thread.id}"] for text, thread in zip(("First", "Other"), threads, strict=True)
    ]
    assert host.git("rev-parse", "develop^") == pull.base_sha


async def test_one_of_two_merges_into_a_base_wins_and_the_other_has_no_conflict(host):
    host.commit("a", {"app.py": "1\ntwo\nthree\n"})
    host.commit("b", {"app.py": "one\ntwo\n3\n"})
    async with opened() as one, opened() as other:
        pulls = await asyncio.gather(propose(one, "a"), propose(other, "b"))
        merges = [r.merge(p, base_sha=p.base_sha) for r, p in zip((one, other), pulls, strict=True)]
        outcomes = await asyncio.gather(*merges, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {type(None), BaseMoved}
        loser, winner = pulls if outcomes[0] else reversed(pulls)

        # Gitea calls a draft unmergeable for good, as it does any while it checks.
        await propose(one, loser.head_branch, draft=True)
        assert (await one.pull_request(loser.number)).mergeable is True
        host.commit(winner.head_branch, {"later.py": ""})
        assert (await one.find_merged_pull_request(winner.head_branch)).head_sha == winner.head_sha


async def test_a_branch_rule_and_a_failure_past_the_first_page_of_statuses_are_seen(host):
    head = host.commit("fix/issue-1", {"app.py": "new\n"})
    rule = {"rule_name": "develop", "required_approvals": 1, "enable_status_check": True}
    host.repo.api("POST", "/branch_protections", rule | {"status_check_contexts": ["ci", "x/*"]})
    for number in range(51):
        host.repo.set_status(head, f"x/{number}", "success" if number else "failure")
    async with opened() as repository:
        number = (await propose(repository)).number
        assert (await repository.pull_request(number)).merge_state == "blocked"
        host.repo.review(number, "APPROVED")
        assert (await repository.pull_request(number)).merge_state == "clean"
        rules = await repository.branch_rules("develop")
        assert rules.missing_checks({"ci"}) == ["x/*"]
        assert rules.missing_checks({"x/1"}) == ["ci"]
        states = [check.state for check in await repository.checks(head)]
    assert (len(states), states.count("failed")) == (51, 1)


async def test_a_request_for_changes_is_dismissed_by_a_person_and_not_by_the_next_one(host):
    host.commit("topic", {"app.py": "new\n"})
    number = host.repo.add_pull("topic", "Change")
    async with opened() as repository:
        pull = await repository.pull_request(number)
        for body in ("First", "Second"):
            await repository.post_review(pull, approve=False, body=body, comments=[])
        second = host.repo.api("GET", f"/pulls/{number}/reviews")[-1]["id"]
        host.repo.api("POST", f"/pulls/{number}/reviews/{second}/dismissals", {"message": "No"})
        await repository.post_review(pull, approve=False, body="Third", comments=[])
        states = [review.state for review in await repository.reviews(number)]
    assert states == ["changes_requested", "dismissed", "changes_requested"]


async def test_an_account_that_only_reads_is_told_that_it_cannot_push(gitea, host):
    assert (await open_forge(Settings()).access(NAME)).can_push
    host.repo.add_collaborator(gitea.bot, "read")
    assert "cannot push" in (await open_forge(Settings()).access(NAME)).problem


async def test_a_member_of_a_team_that_only_reads_is_not_trusted(gitea):
    repo = gitea.ann.add_repo("teams/api", {})
    repo.add_collaborator(gitea.bot)
    units = {"repo.code": "read", "repo.pulls": "read", "repo.issues": "read"}
    fields = {"name": "readers", "includes_all_repositories": True, "units_map": units}
    members = f"/teams/{gitea.ann.api('POST', '/orgs/teams/teams', fields)['id']}/members"
    gitea.ann.api("PUT", f"{members}/eve")
    number = repo.add_issue("Bug")
    repo.by(gitea.eve).comment(number, "Reader")
    repo.comment(number, "Owner")

    async def trusted():
        async with opened(repo.name) as repository:
            return [
                comment.body for comment in await repository.comments(number) if comment.trusted
            ]

    assert await trusted() == []
    assert "members of readers" in (await open_forge(Settings()).access(repo.name)).problem
    gitea.ann.api("PUT", f"{members}/bot")
    assert await trusted() == ["Owner"]
