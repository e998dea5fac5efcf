import json

import pytest
from typer.testing import CliRunner

from cloud_agents.cli.conventions import app
from cloud_agents.conventions.datastore import open_datastore
from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings
from repos import write_files

RULES = {
    "CONVENTIONS.md": "1. Invoices are immutable.\n2. Be brief.\n",
    "web/AGENTS.md": "- No jQuery.",
}


def run(*args):
    return CliRunner().invoke(app, ["conventions", *map(str, args)], catch_exceptions=False).stdout


def ids(*args):
    return [rule["id"] for rule in json.loads(run("show", "--json", *args))]


@pytest.fixture
def shop(tmp_path):
    write_files(tmp_path / "shop", RULES)
    return tmp_path / "shop"


@pytest.fixture
def search(metadata, monkeypatch):
    from standins.search import SearchStandIn

    with SearchStandIn() as stand_in:
        for name, value in stand_in.env.items():
            monkeypatch.setenv(name, value)
        yield stand_in


def test_show_lists_the_nearest_rules_first_and_the_bundled_last(shop):
    assert ids(shop)[0].startswith("web/AGENTS.md#")
    assert ids(shop, "--for", "api/a.py")[:3] == [
        "CONVENTIONS.md#1",
        "CONVENTIONS.md#2",
        "bundled#1",
    ]
    assert "CONVENTIONS.md#1\n    Invoices are immutable.\n" in run("show", shop)


def test_show_finds_a_files_rules_from_any_folder_and_by_any_path(shop, monkeypatch):
    (shop / ".git").mkdir()
    expected = ids(shop, "--for", "web/app.js")
    assert expected[0].startswith("web/AGENTS.md#")
    monkeypatch.chdir(shop / "web")
    for path in ("app.js", "../web/app.js", shop / "web/app.js"):
        assert ids("--for", path) == expected
    with pytest.raises(AgentError, match="is not in"):
        ids("--for", shop.parent / "app.js")


def test_show_says_why_a_passage_is_not_a_rule(shop):
    write_files(shop, {"CONTRIBUTING.md": "Thanks for coming!"})
    assert "(greeting)\n    Thanks for coming!" in run("show", shop, "--left-out")


def test_sync_creates_the_store_and_then_writes_only_what_changed(shop, search):
    search.store = None
    assert "14 added, 0 updated, 0 removed, 0 unchanged" in run("sync", shop)
    search.requests.clear()
    assert "0 added, 0 updated, 0 removed, 14 unchanged" in run("sync", shop)
    assert {request.method for request in search.requests} == {"GET"}

    search.add_file("gs://acme/a.pdf", "Not ours to remove.")
    assert "2 added" in run("sync", shop, "--name", "another")
    write_files(shop, {"CONVENTIONS.md": "1. Invoices never change.\n"})
    assert "0 added, 1 updated, 1 removed, 12 unchanged" in run("sync", shop)
    assert len(search.documents) == 12 + 1 + 2 + 1


def test_a_synced_rule_keeps_its_number_and_source_and_is_not_listed_twice(shop, search):
    search.store.content_config = "NO_CONTENT"
    run("sync", shop)
    assert (
        ids(shop.parent, "--for", "a", "--query", "invoices")[0] == "search:shop/CONVENTIONS.md#1"
    )
    assert ids(shop, "--query", "invoices money") == ids(shop)


def test_a_store_of_the_standard_tier_gives_snippets(tmp_path, search):
    search.enterprise = False
    search.add_file("gs://acme/tax.pdf", "Tax is computed by billing.")
    first = json.loads(run("show", tmp_path, "--json", "--query", "tax"))[0]
    assert first["source"] == "search:gs://acme/tax.pdf"
    assert first["text"] == "Tax is computed by billing."


def test_sync_names_the_role_that_it_lacks(shop, search):
    search.failure = 403
    with pytest.raises(AgentError, match=r"roles/discoveryengine\.editor"):
        run("sync", shop)


def test_sync_without_a_store_says_what_to_set(shop):
    with pytest.raises(AgentError, match="REVIEWER_DATASTORE_ID"):
        run("sync", shop)


def test_the_store_is_the_projects_unless_it_is_turned_off():
    google = Settings(google_cloud_project="p")
    assert open_datastore(Settings(), google=google).name == (
        "projects/p/locations/us/collections/default_collection/dataStores/reviewer-conventions"
    )
    assert open_datastore(Settings(reviewer_datastore_id=""), google=google) is None
