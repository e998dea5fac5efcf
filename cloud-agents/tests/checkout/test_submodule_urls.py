"""What the URL of a submodule is taken to mean."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloud_agents.checkout.submodules import resolve_url

BASE = "https://forge.invalid/acme/shop.git"
PIECES = [*"/:@[].-a \n", "../", "https://", "ssh://", "file"]


@pytest.mark.parametrize(
    ("url", "resolved"),
    [
        ("../data.git", "https://forge.invalid/acme/data.git"),
        ("../../other/data", "https://forge.invalid/other/data"),
        ("git@forge.invalid:acme/data.git", "https://forge.invalid/acme/data.git"),
        ("ssh://git@forge.invalid:22/acme/data", "https://forge.invalid/acme/data"),
        ("git://other.invalid/data/", "https://other.invalid/data"),
        ("https://forge.invalid:x@other.invalid/data", "https://other.invalid/data"),
        ("https://Forge.invalid/acme/../rival/data", "https://forge.invalid/rival/data"),
        ("/srv/data", None),
        ("file:///srv/data", None),
        ("ext::command", None),
        ("--upload-pack=command", None),
    ],
)
def test_a_url_is_made_absolute_or_refused(url, resolved):
    parts = resolve_url(BASE, url)
    assert (parts and parts.geturl()) == resolved


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_is_refused_or_is_a_web_address_without_credentials(url):
    if parts := resolve_url(BASE, url):
        assert parts.geturl().startswith("https://")
        assert "@" not in parts.netloc
