import re

import pytest

from cloud_agents.evaluation.shipped import shipped_bugs
from published import download_release
from standins.model import answer

BUGS = len(shipped_bugs())


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """Puts the bugs' releases in the cache."""
    specs = {f"pypi:{b.project}=={at}" for b in shipped_bugs() for at in (b.broken, b.fixed)}
    for spec in sorted(specs):
        download_release(spec, tmp_path_factory.mktemp("release"))


def test_there_are_at_least_twenty_different_bugs():
    assert len({bug.id for bug in shipped_bugs()}) == BUGS >= 20


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("control", "outcome"), [("gold", "resolved"), ("no-change", "unresolved")]
)
def test_the_true_fixes_score_all_and_no_change_none(releases, evaluate, control, outcome):
    result = evaluate("fix", None, "--control", control)
    assert result.report["outcomes"] == {outcome: BUGS}, result.stderr


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_reviewer_that_blocks_every_change_has_full_recall_and_half_precision(
    releases, evaluate, model
):
    def block_the_first_changed_line(request):
        if "refute" in request.instruction:
            return answer({"reason": "It stands.", "code_is": "faulty"})
        diff = request.prompt.partition("## Diff")[2]
        path = re.search(r"[\w/]+\.py", diff)[0]
        line, quote = re.search(r"^ *(\d*) *[+-] ?(.*\w.*)", diff, re.MULTILINE).groups()
        finding = {"path": path, "line": line, "quote": quote, "message": "No.", "severity": "high"}
        return answer({"findings": [finding], "summary": "No."})

    model.respond(block_the_first_changed_line)
    result = evaluate("review", None)
    assert result.report["outcomes"] == {"caught": BUGS, "false_alarm": BUGS}, result.stderr
