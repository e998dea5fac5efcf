import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from cloud_agents.factory import open_forge
from cloud_agents.forge.records import Site
from cloud_agents.forge.references import Number, Reference, RepoName, find_link, parse_reference
from cloud_agents.settings import Settings

repo_name, number = TypeAdapter(RepoName).validate_python, TypeAdapter(Number).validate_python

SITE = Site(host="github.com")
SITES = ["github.com", "WWW.GitHub.com", "github.com.example", "acme.ghe.com", "git.example:8443"]
owners = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_-]{0,12}", fullmatch=True)
repos = st.from_regex(r"[A-Za-z0-9._-]{1,12}", fullmatch=True).filter(
    lambda name: name not in (".", "..") and not name.endswith(".git")
)
names = st.builds("{}/{}".format, owners, repos)
numbers = st.integers(1, 2**31 - 1)
spaces = st.text(" \t\r\n\u00a0", max_size=2)
FORMS = [
    *("{}", "{}.git", "github.com/{}", "https://github.com/{}/", "https://github.com/{}.git"),
    *("git@github.com:{}.git", "ssh://git@github.com/{}.git", "https://git.example:8443/{}"),
]


@given(names, st.sampled_from(FORMS), spaces, spaces)
def test_a_repository_is_the_same_however_it_is_written(name, form, before, after):
    assert repo_name(before + form.format(name) + after) == name


@given(st.lists(st.sampled_from(["a", "/", ".", "..", ".git", "-", "?", "%2e", "\n", "é", "#"])))
def test_an_accepted_name_is_two_plain_segments_of_a_url(pieces):
    try:
        name = repo_name("a" + "".join(pieces))
    except ValidationError:
        return
    assert re.fullmatch(r"[A-Za-z0-9_-]+/[A-Za-z0-9._-]+", name)
    assert name.split("/")[1] not in (".", "..")


@given(numbers, st.sampled_from(["{}", "#{}"]), spaces)
def test_a_number_may_be_text(value, form, space):
    assert number(space + form.format(value) + space) == number(float(value)) == value


@pytest.mark.parametrize("wrong", [0, -1, True, 1.5, "", "#", "5 7", "seven", 2**31])
def test_what_is_not_a_number_is_refused(wrong):
    with pytest.raises(ValidationError):
        number(wrong)


@given(names, numbers, st.sampled_from(["", "/files", "#issuecomment-1", "?w=1", ").", ", ok"]))
def test_a_link_and_the_short_form_name_the_same_thing(name, value, tail):
    reference, link = Reference(name, value), f"https://github.com/{name}/pull/{value}{tail}"
    assert (
        parse_reference(str(reference), "pull", SITE)
        == parse_reference(link, "pull", SITE)
        == reference
    )
    assert find_link(f"Review {link} (that is, {link}", "pull", SITE) == reference
    assert find_link(link, "issues", SITE) is None
    assert find_link(f"{link} https://github.com/{name}x/pull/{value}", "pull", SITE) is None


@pytest.mark.parametrize(
    ("api", "sites"),
    [
        ("https://api.github.com", ["github.com", "WWW.GitHub.com"]),
        ("https://api.acme.ghe.com", ["acme.ghe.com"]),
        ("https://Git.example:8443/api/v3/", ["git.example:8443"]),
        ("https://proxy.example", SITES),
    ],
)
def test_a_link_counts_only_on_the_configured_github(api, sites):
    site = open_forge(Settings(github_api_url=api)).site
    assert [s for s in SITES if find_link(f"https://{s}/a/b/pull/1", "pull", site)] == sites


def test_a_link_to_gitea_has_its_own_form_and_may_be_under_a_path():
    site = open_forge(Settings(gitea_url="https://x.example/git/api/v1/", gitea_token="t")).site
    assert find_link("See https://x.example/git/a/b/pulls/1.", "pull", site) == Reference("a/b", 1)
    assert repo_name("https://x.example/git/a/b.git", context=site) == "a/b"
    with pytest.raises(ValidationError, match=r"is not on x\.example.*GITEA_URL"):
        repo_name("https://github.com/a/b", context=site)
