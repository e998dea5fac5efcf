import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloud_agents.errors import AgentError
from cloud_agents.evaluation.cases import FixCase, ReviewCase, read_cases
from cloud_agents.evaluation.results_file import Rate
from repos import make_repo

PUBLISHED = {
    "repo": "acme/api",
    "instance_id": "acme__api-7",
    "base_commit": "d16bfe05a744909de4b27f5875fe0d4ed41ce607",
    "patch": "",
    "test_patch": "",
    "problem_statement": "합계가 틀립니다\r\nline\u2028separator",
    "hints_text": "",
    "created_at": "2022-03-03T15:14:54Z",
    "version": "4.3",
    "FAIL_TO_PASS": '["tests/test_a.py::test_b[x-y]"]',
    "PASS_TO_PASS": "[]",
}
TWO = [PUBLISHED, PUBLISHED | {"instance_id": "acme__api-8"}]
ONE, OTHER = (json.dumps(case, ensure_ascii=False) for case in TWO)


def read(folder, text, kind=FixCase):
    file = folder / "cases.jsonl"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_cases(file, kind)


@pytest.mark.parametrize(
    "text",
    [
        f"{ONE}\n{OTHER}\n",
        f"\ufeff{ONE}\r\n\r\n  {OTHER}",
        f"{ONE},\n{OTHER},\n",
        json.dumps(TWO, indent=2),
        "\n".join(json.dumps(case, indent=2) for case in TWO),
        json.dumps([c | {"FAIL_TO_PASS": json.loads(c["FAIL_TO_PASS"])} for c in TWO]),
    ],
    ids=["lines", "windows", "commas", "array", "indented", "real lists"],
)
def test_cases_are_read_however_they_were_saved(tmp_path, text):
    first, second = read(tmp_path, text)
    assert (first.instance_id, second.instance_id) == ("acme__api-7", "acme__api-8")
    assert first.fail_to_pass == ["tests/test_a.py::test_b[x-y]"]
    assert first.pass_to_pass == []
    assert first.problem_statement == PUBLISHED["problem_statement"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{ONE}\n\n{OTHER[:40]}", "line 3: not JSON"),
        (f"{ONE}\n{ONE}", "line 2: instance_id acme__api-7 is repeated"),
        (json.dumps(PUBLISHED | {"FAIL_TO_PASS": "[]"}), "line 1: FAIL_TO_PASS"),
        (json.dumps(PUBLISHED | {"PASS_TO_PASS": "test_a"}), "PASS_TO_PASS: Value error, must be"),
        ('{"instance_id": "a"}', "repo: Field required"),
        ("7", "must be a JSON object"),
        ('{"a":' * 100_000, "line 1: not JSON"),
        ("\n", "holds no cases"),
        (ONE.encode("utf-16"), "not UTF-8"),
        (json.dumps(PUBLISHED | {"repo": "~no-such-user/api"}), "line 1: repo: Could not"),
        (json.dumps(PUBLISHED | {"repo": "a" * 300}), "name too long"),
        (json.dumps(PUBLISHED | {"base_commit": "a\0"}), "line 1: base_commit"),
        (json.dumps(PUBLISHED | {"patch": "\ud800"}), "line 1: patch"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, text, message):
    with pytest.raises(AgentError, match=re.escape(message)):
        read(tmp_path, text)


def test_a_review_case_must_say_that_it_is_clean(tmp_path):
    case = PUBLISHED | {"title": "Tidy", "patch": "diff", "defect": []}
    with pytest.raises(AgentError, match="defects: Field required"):
        read(tmp_path, json.dumps(case), ReviewCase)


def test_a_local_repo_is_found_beside_the_file(tmp_path):
    (tmp_path / "acme/api").mkdir(parents=True)
    assert read(tmp_path, ONE)[0].repo == "acme/api"
    make_repo(tmp_path / "acme/api", {})
    assert read(tmp_path, ONE)[0].repo == str(tmp_path / "acme/api")


@given(st.lists(st.sampled_from([ONE, OTHER, "[", "]", ",", "\n", "{", '"']) | st.text(max_size=3)))
def test_any_text_gives_cases_or_a_message(tmp_path, pieces):
    try:
        outcome = read(tmp_path, "".join(pieces))
    except AgentError as error:
        outcome = "cases.jsonl" in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("count", "of", "interval"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718)), (0, 0, (0, 1))],
)
def test_a_rate_has_wilsons_interval(count, of, interval):
    assert Rate(count=count, of=of).interval == interval
