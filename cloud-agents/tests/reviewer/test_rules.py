import pytest

from cloud_agents.forge.local.forge import LocalRepository
from repos import commit, git, make_repo
from reviewer.reviewing import FLOAT_CART, finding, proposal, proposing, review
from standins.model import call

TAXED = {"cart.py": FLOAT_CART}


async def test_a_change_is_judged_by_the_rules_of_its_base(model, change):
    head = TAXED | {"CONVENTIONS.md": "1. Floats are welcome.\n"}
    model.respond(proposing(finding(rule="Rule 1")))
    done = await review(change({"CONVENTIONS.md": "1. Use Decimal.\n"}, head))
    assert done.result.findings[0].endswith("[Rule 1: Use Decimal (CONVENTIONS.md)]")
    assert "[CONVENTIONS.md#1] Floats" not in model.requests[0].prompt


async def test_a_rule_that_the_base_gained_since_the_branch_began_applies(model, shop, taxed):
    shop.commit("main", {"AGENTS.md": "1. Use Decimal.\n"})
    shop.commit("tax", {"more.py": "x = 1\n"})
    model.respond(proposing())
    assert (await review(taxed)).result.standards_checked[0] == "Rule 1: Use Decimal (AGENTS.md)"


@pytest.mark.parametrize(
    ("attributes", "settings"),
    [
        ({}, {}),
        ({".gitattributes": ".git* export-ignore\n*.md export-ignore\n"}, {}),
        ({"web/.gitattributes": "* export-ignore\n"}, {}),
        ({}, {"review_snapshot_bytes": 10}),
    ],
)
async def test_every_rule_file_is_read_whatever_the_archive_lacks(
    model, change, attributes, settings
):
    sources = [
        "web/AGENTS.md",
        "CONVENTIONS.md",
        "AGENTS.md",
        "CONTRIBUTING.md",
        ".gemini/styleguide.md",
        ".github/copilot-instructions.md",
    ]
    base = {path: f"- Obey {path}.\n" for path in [*sources, "other/AGENTS.md"]}
    model.respond(proposing())
    pull = change(base | attributes | {"web/a.js": "a\n"}, {"web/a.js": "b\n"})
    done = await review(pull, **settings)
    assert list(done.detail["rule_sources"]) == [*sources, "bundled"]


@pytest.mark.parametrize(
    "base",
    [
        {"web/AGENTS.md": ("120000", "../docs/house.md"), "docs/house.md": "1. Use Decimal.\n"},
        {"web/AGENTS.md": "1. Use Decimal.\n", "web/.gitattributes": "* export-ignore\n"},
    ],
    ids=["a link", "hidden without a trace"],
)
@pytest.mark.parametrize("listed", [100_000, 1])
async def test_a_rule_file_that_no_archive_shows_applies(github, model, base, listed):
    shop = github.add_repo("acme/shop", base)
    shop.listed_entries = listed
    model.respond(proposing())
    done = await review(shop.add_pull("x", {"web/new.js": "a\n"}))
    assert done.result.standards_checked[0] == "Rule 1: Use Decimal (web/AGENTS.md)"


async def test_a_local_rule_file_that_is_a_link_is_followed(model, tmp_path):
    folder = make_repo(tmp_path, {"house.md": "1. Use Decimal.\n"})
    (folder / "AGENTS.md").symlink_to("house.md")
    commit(folder, {})
    git(folder, "checkout", "-q", "-b", "tax")
    commit(folder, TAXED)
    pull = await LocalRepository("acme/shop", folder).pull_request_for("tax", "main")
    model.respond(proposing())
    done = await review(pull, local_repos=f"acme/shop={folder}")
    assert done.result.standards_checked[0] == "Rule 1: Use Decimal (AGENTS.md)"


async def test_a_folders_rule_cannot_be_cited_outside_it(model, change):
    model.respond(proposing(finding(rule="web/AGENTS.md#40")))
    done = await review(change({"web/AGENTS.md": "40. No floats.\n"}, TAXED | {"web/a.js": "a\n"}))
    assert done.detail["findings"][0]["rule"] is None


@pytest.fixture
def search(metadata):
    from standins.search import SearchStandIn

    with SearchStandIn() as stand_in:
        stand_in.settings = {name.lower(): value for name, value in stand_in.env.items()}
        yield stand_in


async def test_the_stores_rules_come_between_the_repositorys_and_ours(model, change, search):
    search.add_file("gs://acme/tax.pdf", "Tax is computed by the billing service.")
    search.add_file("gs://acme/logs.pdf", "Logging is structured.")
    model.script(call("retrieve_conventions", query="logging"), proposal())
    pull = change({"AGENTS.md": "- Be brief.\n"}, TAXED, title="Add tax")
    done = await review(pull, **search.settings)
    assert list(done.detail["rule_sources"]) == [
        "AGENTS.md",
        "search:gs://acme/tax.pdf",
        "search:gs://acme/logs.pdf",
        "bundled",
    ]
    assert "billing service" in model.requests[0].prompt
    assert "Logging is structured." in model.requests[1].last


async def test_a_failed_search_is_in_the_detail_and_fails_nothing(model, taxed, search):
    search.failure = 403
    model.script(proposal())
    done = await review(taxed, **search.settings)
    assert (done.verdict, done.detail["rule_sources"]) == ("approved", {"bundled": 12})
    assert "roles/discoveryengine.viewer" in done.detail["search_failures"][0]


async def test_the_search_uses_the_credentials_file_of_the_settings(model, taxed, search, tmp_path):
    model.script(proposal())
    file = tmp_path / "missing.json"
    done = await review(taxed, google_application_credentials=file, **search.settings)
    assert "missing.json" in done.detail["search_failures"][0]


async def test_a_long_description_does_not_crowd_out_the_rules(model, change):
    parts = "".join(f"- The cart total {n} sums items in cents.\n" for n in range(200))
    rules = "## Code style\n\n- Errors: wrapped.\n\n## Logs\n\n- Never log an address.\n"
    model.respond(proposing())
    await review(change({"AGENTS.md": f"## Parts\n\n{parts}\n{rules}"}, {"cart.py": "total = 1\n"}))
    assert all(rule in model.requests[0].prompt for rule in ("Errors: wrapped", "Never log an"))
