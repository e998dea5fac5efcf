import pytest

from cloud_agents.agents.coder.pull_request_text import as_title


@pytest.mark.parametrize(
    ("said", "title"),
    [
        ("Fix #42", "Fix #42"),
        ("Fixes #420, resolves:#7", "Fixes issue #420, resolves:issue #7"),
        ("closed acme/api#42", "closed issue acme/api#42"),
        ("Fix https://example.test/a/b/issues/9", "Fix issue https://example.test/a/b/issues/9"),
        ("Add fixtures/a#1", "Add fixtures/a#1"),
        ("[Draft] Two\r\nlines\0 [CI skip]", "Two lines (CI skip)"),
    ],
)
def test_a_title_closes_only_its_own_issue_and_leaves_the_checks_on(said, title):
    assert as_title(said, own_issue=42) == title
