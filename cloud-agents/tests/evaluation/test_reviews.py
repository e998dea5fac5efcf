import json
import signal
import subprocess
import threading

import pytest

from cloud_agents.errors import AgentError
from cloud_agents.factory import build_agent
from cloud_agents.settings import Settings
from servers import COMMAND, serving, until
from standins.model import answer, fail

APPROVAL = {"findings": [], "summary": "Fine."}


def finding(path, line, quote, severity="blocking"):
    said = {"path": path, "line": line, "quote": quote, "message": "Wrong.", "severity": severity}
    return {"findings": [said], "summary": "Hm."}


ON_TARGET = ("sums.py", 2, "return sum(numbers[1:])")


def by_title(replies):
    def reply(request):
        if "refute" in request.instruction:
            return answer({"reason": "It stands.", "code_is": "faulty"})
        found = next(value for title, value in replies.items() if title in request.prompt)
        return answer(found) if found else fail(400)

    return reply


def test_only_a_blocking_finding_at_the_defect_is_a_catch(evaluate, sums, model):
    replies = {
        "is-caught": finding(*ON_TARGET),
        "is-nit": finding(*ON_TARGET, severity="nit"),
        "is-elsewhere": finding(*ON_TARGET),
        "is-down": None,
        "is-clean": APPROVAL,
        "is-alarm": finding("sums.py", 2, "return sum(numbers)"),
    }
    model.respond(by_title(replies))
    cases = [sums.review_case(title, defective=n < 4) for n, title in enumerate(replies)]
    cases[2]["defects"] = [{"path": "sums.py", "start_line": 6, "end_line": 9}]
    result = evaluate("review", cases)

    assert [result.records[title]["outcome"] for title in replies] == [
        *("caught", "false_approval", "wrong_reason", "failed", "approved", "false_alarm")
    ]
    rates = ("precision", "recall", "false_approvals", "false_alarms")
    shares = [(result.report[name]["count"], result.report[name]["of"]) for name in rates]
    assert shares == [(1, 3), (1, 4), (1, 3), (1, 2)]


def test_a_defect_outside_the_change_costs_no_model_call(evaluate, sums, model):
    case = sums.review_case("a", defective=True)
    case["defects"] = [{"path": "notes.txt", "start_line": 1, "end_line": 1}]
    assert "does not change" in evaluate("review", [case]).records["a"]["note"]
    assert not model.requests


def test_a_run_stops_at_its_cap_and_resumes_where_it_stopped(evaluate, sums, model):
    model.respond(lambda request: answer(APPROVAL))
    cases = [sums.review_case(name, defective=False) for name in "abc"]

    capped = evaluate("review", cases, "--jobs", "1", "--max-tokens", "1")
    assert (capped.exit_code, capped.report["not_run"], len(model.requests)) == (3, 2, 1)
    assert evaluate("review", cases, "--max-tokens", "1").report["not_run"] == 2

    resumed = evaluate("review", cases)
    assert (resumed.exit_code, resumed.report["model_calls"], len(model.requests)) == (0, 3, 3)

    cases[0]["title"] = "Another title"
    assert evaluate("review", cases).report["outcomes"] == {"approved": 3}
    assert len(model.requests) == 4


def test_a_failed_task_stays_failed_until_a_retry_is_asked_for(evaluate, sums, model):
    model.script(fail(400), answer(APPROVAL))
    cases = [sums.review_case("a", defective=False)]
    for options, outcome in [((), "failed"), ((), "failed"), (("--retry-failed",), "approved")]:
        assert evaluate("review", cases, *options).report["outcomes"] == {outcome: 1}


def test_a_retry_that_the_cap_holds_back_is_reported(evaluate, sums, model):
    model.script(answer(APPROVAL), fail(400))
    cases = [sums.review_case(name, defective=False) for name in "ab"]
    evaluate("review", cases, "--jobs", "1")
    result = evaluate("review", cases, "--retry-failed", "--max-tokens", "1")
    assert (result.exit_code, len(model.requests)) == (3, 2)
    assert "--max-tokens was reached" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_repeats_only_the_case_in_progress(
    evaluate, sums, model, tmp_path, stop, code
):
    cases = [sums.review_case(name, defective=False) for name in "abc"]
    file, over = tmp_path / "cases.jsonl", threading.Event()
    file.write_text(json.dumps(cases))
    model.script(answer(APPROVAL), lambda request: (over.wait(120), answer(APPROVAL))[1])
    model.respond(lambda request: answer(APPROVAL))
    command = [COMMAND, "eval", "review", file, "--out", tmp_path / "out", "--jobs", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: len(model.requests) == 2, timeout=120)
        process.send_signal(stop)
        said = process.stderr.read()
    over.set()

    assert process.returncode == code
    if stop != signal.SIGKILL:
        assert "again to resume" in said
        assert json.loads((tmp_path / "out/report.json").read_text())["not_run"] == 2
    assert evaluate("review", cases).report["outcomes"] == {"approved": 3}
    assert len(model.requests) == 4


def test_cases_run_concurrently(evaluate, sums, model):
    all_here = threading.Barrier(3, timeout=120)
    model.respond(lambda request: (all_here.wait(), answer(APPROVAL))[1])
    cases = [sums.review_case(name, defective=False) for name in "abc"]
    assert evaluate("review", cases, "--jobs", "3").report["outcomes"] == {"approved": 3}


def test_results_of_two_models_are_never_mixed(evaluate, sums, model, monkeypatch):
    model.script(answer(APPROVAL))
    cases = [sums.review_case("a", defective=False)]
    evaluate("review", cases)
    monkeypatch.setenv("MODEL_NAME", "gemini-3.5-flash")
    with pytest.raises(AgentError, match="choose another --out"):
        evaluate("review", cases)


def test_without_a_model_nothing_is_recorded(evaluate, sums, tmp_path):
    with pytest.raises(AgentError, match="GOOGLE_API_KEY"):
        evaluate("review", [sums.review_case("a", defective=False)])
    assert not (tmp_path / "out").exists()


def test_a_running_server_can_be_evaluated(evaluate, sums, model):
    model.respond(by_title({"is-caught": finding(*ON_TARGET), "is-down": None}))
    cases = [sums.review_case(title, defective=True) for title in ("is-caught", "is-down")]
    settings = Settings(local_repos=evaluate("review", cases, "--print-repos").stdout.strip())
    with serving(build_agent("reviewer", settings), settings) as url:
        with pytest.raises(AgentError, match="has no coder's skills"):
            evaluate("fix", [sums.fix_case("a")], "--url", url)
        result = evaluate("review", cases, "--url", url)
    assert result.report["outcomes"] == {"caught": 1, "failed": 1}
    assert "400" in result.records["is-down"]["note"]
    assert result.report["input_tokens"] > 0
