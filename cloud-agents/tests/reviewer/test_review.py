import json

import pytest

from cloud_agents.errors import AgentError
from cloud_agents.factory import build_agent
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.settings import Settings
from repos import commit, git, make_repo
from reviewer.reviewing import CART, FLOAT_CART, finding, proposal, proposing, review, ruling
from standins.model import call, fail, finish, say, together


async def test_a_small_clean_review_is_one_call_and_a_few_reads(github, model, shop, taxed):
    model.script(proposal())
    done = await review(taxed)
    assert (done.verdict, done.result.head_sha) == ("approved", shop.head("tax"))
    assert done.result.coverage.read == ["cart.py"]
    assert done.result.standards_checked[0] == "Rule 1: Money is whole minor units (bundled)"
    (request,) = model.requests
    assert request.size < 12_000
    assert "5+         cents += item.price * 1.2" in request.prompt
    assert {"github_get_pr", "github_get_pr_diff", "retrieve_conventions"} <= set(request.tools)
    assert {request.method for request in github.requests} == {"GET"}
    assert len(github.requests) <= 14  # two of them archives, which no rate limit counts


async def test_a_defect_needs_changes_and_cites_its_rule(model, taxed):
    model.script(proposal(finding()), ruling(False))
    done = await review(taxed)
    assert done.verdict == "needs_changes"
    assert done.result.findings == [
        "cart.py:5: blocking: The total becomes a float. "
        "[Rule 1: Money is whole minor units (bundled)]"
    ]
    assert json.loads(json.dumps(done.detail))["findings"][0]["code"][0]["line"] == 3


async def test_a_public_repository_needs_no_token(model, taxed):
    model.script(proposal())
    assert (await review(taxed, github_token=None)).verdict == "approved"


async def test_a_pull_request_from_a_fork_is_reviewed(model, shop):
    model.respond(proposing(finding()))
    done = await review(shop.add_pull("tax", {"cart.py": FLOAT_CART}, fork=True))
    assert done.places == [("cart.py", 5)]


async def test_an_empty_pull_request_takes_no_model_call(model, shop):
    done = await review(shop.add_pull("nothing", {}))
    assert (done.verdict, model.requests) == ("approved", [])
    assert done.result.head_sha == shop.head("nothing")


async def test_a_push_in_mid_review_changes_nothing_that_is_read(github, model, shop, taxed):
    reviewed = shop.head("tax")
    github.on("GET", r"/compare/", lambda *_: shop.commit("tax", {"cart.py": "pushed = 1\n"}))
    model.script(call("read_file", path="cart.py"), proposal(finding()), ruling(False))
    done = await review(taxed)
    assert done.result.head_sha == reviewed != shop.head("tax")
    assert done.places == [("cart.py", 5)]
    assert not any("pushed = 1" in request.text for request in model.requests)


async def test_a_pull_request_that_cannot_be_fetched_gives_no_verdict(model, taxed):
    with pytest.raises(AgentError, match="acme/gone"):
        await review(taxed, repo_name="acme/gone")


async def test_with_no_model_it_says_so_before_any_request(github, taxed):
    with pytest.raises(AgentError, match="GOOGLE_API_KEY"):
        await review(taxed)
    assert github.requests == []


@pytest.mark.parametrize(
    ("reply", "named"),
    [(say("Looks good to me!"), "JSON"), (say("{}"), "findings"), (finish("SAFETY"), "SAFETY")],
)
async def test_a_model_that_gives_nothing_usable_fails_the_task(model, taxed, reply, named):
    model.respond(lambda request: reply)
    with pytest.raises(AgentError, match=named):
        await review(taxed)


async def test_the_model_can_read_and_search_the_head(model, change):
    pull = change({"api.py": "x = 1\nprint(total([]))\n"}, {"cart.py": FLOAT_CART})
    asked = together(
        call("search_code", text="total(", glob="*.py"),
        call("read_file", path="cart.py", start_line=5),
        call("read_file", path="../../other/secrets"),
        call("github_get_pr_diff", page=2),
    )
    model.script(asked, proposal())
    await review(pull)
    found, read, outside, past = model.requests[1].results
    assert found.splitlines() == ["api.py:2  print(total([]))", "cart.py:1  def total(items):"]
    assert read.startswith("5          cents += item.price * 1.2")
    assert "no file" in outside
    assert "pages 1 to 1" in past


async def test_without_tools_the_answer_is_constrained_and_fits_a_small_context(model, change):
    rules = "".join(f"- Rule of thumb {n} about a matter of style.\n" for n in range(500))
    files = {f"mod{n}.py": f"value_{n} = {n}\n" * 30 for n in range(40)}
    pull = change({"CONTRIBUTING.md": rules}, files | {"cart.py": FLOAT_CART}, body="Why. " * 5000)
    model.respond(proposing(finding()))
    done = await review(pull, model_tools=False, review_page_chars=8000)
    assert (done.places, len(done.result.coverage.read)) == ([("cart.py", 5)], 41)
    assert all(not request.tools and len(request.text) < 19_000 for request in model.requests)
    assert model.requests[0].schema["properties"]["findings"]["maxItems"] == 4
    page = next(request for request in model.requests if "page 1 of" in request.prompt)
    assert "'enum': ['cart.py', 'mod0.py'" in str(page.schema)
    assert done.detail["rules_not_shown"] > 0


async def test_a_failed_page_leaves_its_files_unread(model, change):
    pull = change({}, {"a.py": "a = 1\n" * 150, "b.py": "b = 1\n" * 150})
    model.respond(lambda request: fail(400) if "b = 1" in request.prompt else proposal())
    done = await review(pull, review_page_chars=2000)
    assert done.verdict == "needs_changes"
    assert (done.result.coverage.read, done.result.coverage.unread) == (["a.py"], ["b.py"])


async def test_a_budget_that_runs_out_is_never_an_approval(model, change):
    pull = change({}, {"a.py": "a = 1\n" * 150, "b.py": "b = 1\n" * 150})
    model.respond(proposing())
    done = await review(pull, review_page_chars=2000, max_model_calls=1)
    assert done.verdict == "needs_changes"
    assert "MAX_MODEL_CALLS" in done.result.summary


async def test_a_local_branch_is_reviewed_the_same_way(model, tmp_path):
    folder = make_repo(tmp_path, {"cart.py": CART, "CONVENTIONS.md": "7. No floats.\n"})
    git(folder, "checkout", "-q", "-b", "tax")
    commit(folder, {"cart.py": FLOAT_CART})
    pull = await LocalRepository("local/shop", folder).pull_request_for("tax", "main")
    model.respond(proposing(finding(rule="Rule 7")))
    done = await review(pull, repo_name="local/shop", local_repos=f"local/shop={folder}", post=True)
    assert done.result.findings[0].endswith("[Rule 7: No floats (CONVENTIONS.md)]")
    assert done.detail["posted"]["new"]


def test_a_link_in_text_requests_a_review_that_posts_nothing():
    (skill,) = build_agent("reviewer", Settings()).skills
    prose = "Please review and post on https://github.com/acme/shop/pull/57/files."
    assert skill.from_prose(prose) == {"repo_name": "acme/shop", "pr_number": 57}
    assert skill.from_prose("Please review my work.") is None
