import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cloud_agents.agents.coder.edits import replace_text, rewrite, visible_text
from cloud_agents.llm.model import ToolError

BOM = b"\xef\xbb\xbf"
PIECES = st.lists(
    st.sampled_from([b"a", b" ", b"\n", b"\r\n", b"\xe9", "한".encode(), b"\t", b"\r"])
)


@given(st.sampled_from([b"", BOM]), PIECES.map(b"".join), PIECES.map(b"".join), st.booleans())
def test_an_edit_changes_only_the_bytes_that_it_names(bom, head, tail, quotes_everything):
    data = bom + head + b"OLD" + tail
    old = visible_text(data) if quotes_everything else "OLD"
    assume("\r\n" not in old)

    assert replace_text(data, old, old.replace("OLD", "new")) == bom + head + b"new" + tail


@pytest.mark.parametrize(
    ("data", "old", "new", "edited"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\ny", b"a\r\nx\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\nb", b"x\r\nb\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\nc\n", "b", "b\nx", b"a\r\nb\nx\nc\n"),
        (b"1 caf\xe9 2", "1 caf\ufffd 2", "3 caf\ufffd 4", b"3 caf\xe9 4"),
    ],
)
def test_new_text_follows_the_files_own_form(data, old, new, edited):
    assert replace_text(data, old, new) == edited


def test_a_rewritten_file_keeps_its_bom_and_line_endings():
    assert rewrite(BOM + b"a\r\nb\r\n", "x\ny\nz\n") == BOM + b"x\r\ny\r\nz\r\n"


def test_a_miss_shows_the_nearest_match():
    data = b"def a():\n    return total\n\ndef b():\n\treturn total\n"

    with pytest.raises(ToolError, match=r"line 4:\ndef b\(\):\n\treturn total$"):
        replace_text(data, "def b():\n    return total", "")


@pytest.mark.parametrize(
    ("data", "old", "new", "reason"),
    [
        (b"x\ny\nx\n", "x", "z", "lines 1 and 3"),
        (b"x", "", "z", "is empty"),
        (b"x", "something else", "z", "Nothing in it is close"),
        ("x".encode("utf-16"), "x", "z", "UTF-16"),
        (b"caf\xe9 x", "x", "é", "not UTF-8"),
    ],
)
def test_an_edit_that_would_be_a_guess_is_refused(data, old, new, reason):
    with pytest.raises(ToolError, match=reason):
        replace_text(data, old, new)
