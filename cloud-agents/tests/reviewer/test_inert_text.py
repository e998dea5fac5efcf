import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cloud_agents.text import inert

PIECES = [
    *("@octocat", "&#64;octocat", "#12", "![x](http://h/i.png)", "![x]", "[x]: http://h/i.png"),
    *("<img src=x>", "<!-- mark -->", "`", "``", "```", "~~~", "\\", "\n", "\n\n", "\r", " "),
    *("    ", "- ", "> ", "|", "\n-|-\n", "*", "_", "(", "a", "```suggestion\n"),
]


def rendered(markdown):
    return MarkdownIt("commonmark").enable("table").render(markdown)


@pytest.mark.slow
@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from(["", "- "]))
def test_no_text_pings_embeds_hides_or_swallows_what_follows(text, before):
    safe = inert(text)
    html = rendered(f"{before}{safe}\n\n# End")
    prose = re.sub(r"<code.*?</code>", "", html, flags=re.DOTALL)
    assert not re.search(r"(?<![a-z0-9])@octocat|#12|<img|<a ", prose)
    assert "<!--" not in safe
    assert "language-suggestion" not in html
    assert html.endswith("<h1>End</h1>\n")


def test_ordinary_markdown_and_code_stay_as_they_are():
    text = "**Fix** `@cache` on `List<T>`, by me@example.invalid:\n- a & b"
    assert inert(text) == text
    assert inert("```py\n@cache\ndef f(): ...\n```").strip() == "```py\n@cache\ndef f(): ...\n```"


def test_a_closing_keyword_closes_nothing():
    safe = inert("Fixes #3, closes GH-4 and resolves https://github.com/acme/api/issues/5")
    assert not re.search(r"#3|GH-4|resolves https", safe)
