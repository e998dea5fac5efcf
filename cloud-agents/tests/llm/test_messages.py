import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from cloud_agents.llm.messages import UnreadableAnswer, read_answer
from llm.chats import Verdict

GOOD = '{"summary": "Fine.", "faults": [1]}'


@pytest.mark.parametrize(
    "reply",
    [
        GOOD,
        f"```json\r\n{GOOD}\r\n```",
        f"Here is my review:\n\n{GOOD}\n\nHope that helps {{:",
        f'The code returns {{"id": 1}} or {{}}, in f"{{name}}".\n```\n{GOOD}\n```',
        f'<think>Perhaps {{"summary": "Draft."}}</think>{GOOD}',
        f"{GOOD}\n{GOOD}",
    ],
)
def test_an_answer_is_read_from_fences_and_prose(reply):
    assert read_answer(reply, Verdict) == Verdict(summary="Fine.", faults=[1])


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Looks good.", "no JSON object"),
        (GOOD[:-1], "broken"),
        (f'{{"summary": "Cut", "faults": [{GOOD}', "broken"),
        (f'The diff says {GOOD}. Mine: {{"summary": "Bad."}}', "several different answers"),
        (GOOD.replace("}", ', "faults": []}'), "gives faults twice"),
        ('{"faults": []}', "summary: Field required"),
        ('{"summary":' * 5000, "broken"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ambiguous_or_broken_reply_is_refused_with_the_reason(reply, reason):
    with pytest.raises(UnreadableAnswer, match=reason):
        read_answer(reply, Verdict)


def test_a_stray_object_is_no_answer_even_where_every_field_has_a_default():
    class Findings(BaseModel):
        findings: list[str] = []

    with pytest.raises(UnreadableAnswer):
        read_answer('It returns {} or {"id": 1}.', Findings)


PROSE = st.text(st.characters(exclude_characters="{"))


@given(PROSE, st.text(), PROSE)
def test_any_answer_survives_any_prose(before, summary, after):
    reply = before + json.dumps({"summary": summary}) + after
    assert read_answer(reply, Verdict).summary == summary
