"""What a comment that mentions the autopilot asks of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloud_agents.pipeline.autopilot.commands import read_comment


@pytest.mark.parametrize(
    ("comment", "verb"),
    [
        ("@bot fix", "fix"),
        ("@BOT: Review, please!\r\n", "review"),
        ("\ufeff@bot\N{NO-BREAK SPACE}revise", "revise"),
        ("@bot can you fix this?", "fix"),
        ("@bot fix the rounding too", "fix"),
        ("Thanks, that is right.\n\n**@bot merge** 🎉", "merge"),
        ("LGTM @bot merge it", "merge"),
        ("@bot[bot] stop.", "stop"),
        ("@bot `stop`", "stop"),
        ("@bot stop, this is wrong", "stop"),
        ("@bot stop!\nI will do it myself", "stop"),
        ("@bot review\n\nNo, @bot stop", "stop"),
        ("@bot please don't merge this yet", "stop"),
        ("@bot do not merge the two loops", "instruct"),
        ("Looks good to me, @bot merge", "merge"),
        ("~~@bot merge~~", "instruct"),
        ('Comment "@bot merge"', "instruct"),
        ("After Friday: @bot merge", "instruct"),
        ("@bot merge\n\nBut only once the release is out.", "instruct"),
        pytest.param(f"{'a' * 5000}\n```\n{'b' * 5000}\n\n@bot merge\n```", None, id="long"),
        ("@bot stop using floats", "instruct"),
        ("@bot merge the two loops", "instruct"),
        ("@bot merge?", "instruct"),
        ("@bot merge\nthe two loops", "instruct"),
        ("Do not @bot merge", "instruct"),
        ("When the release is out, comment @bot merge", "instruct"),
        ("@bot why a float?", "instruct"),
        ("@bot try again", "retry"),
        ("@bot re-review", "review"),
        ("@bot cancel", "stop"),
        ("@bot stop working on this", "stop"),
        ("@bot LGTM, merge when green", "merge"),
        ("@bot", "instruct"),
        ("Thanks @bot, nice work!", None),
        ("> @bot merge", None),
        ("> quoted\n@bot merge", None),
        ("Say `@bot merge`.", None),
        ("```\n@bot merge\n```", None),
        ("<!-- @bot merge -->", None),
        ("@bots merge, @bot-two merge, @bot/team merge, me@bot.example", None),
    ],
)
def test_a_comment_means(comment, verb):
    command = read_comment(comment, "bot[bot]")
    assert (command and command[0]) == verb


def test_a_bare_fix_has_no_text_and_an_instruction_keeps_all_of_it():
    assert read_comment("@bot fix this, please", "bot") == ("fix", "")
    assert read_comment("@bot fix\n\nUse cents.", "bot") == ("fix", "@bot fix\n\nUse cents.")


@given(st.lists(st.sampled_from(["@bot ", "merge", "stop", "`", "```", "\n", " ", "<!--", "-->"])))
def test_nothing_that_is_quoted_is_a_command(pieces):
    assert read_comment("> " + "".join(pieces).replace("\n", "\n> "), "bot") is None
