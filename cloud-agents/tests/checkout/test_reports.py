import json
from pathlib import Path
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from cloud_agents.checkout import reports
from cloud_agents.checkout.toolchains.node.results import read_process

OUTCOMES = st.sampled_from(["passed", "failed", "skipped"])
NAMES = st.text("ab 한😀<&\"'#-2\\", min_size=1, max_size=8).map(lambda text: f"t{text}t")
RESULTS = st.lists(st.tuples(NAMES, OUTCOMES), max_size=8)
TAP_PIECES = ["ok", "not ok", " 1", " - a", " # SKIP", "\n", "\n  ", "---", "...", "# Subtest"]


def pairs(results):
    return [(result.id, result.outcome) for result in results]


def junit_of(results):
    suite = ElementTree.Element("testsuite")
    for name, outcome in results:
        case = ElementTree.SubElement(suite, "testcase", name=name)
        tag = {"passed": "system-out", "failed": "failure", "skipped": "skipped"}[outcome]
        ElementTree.SubElement(case, tag)
    return ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True)


def tap_of(results, indent=""):
    for number, (name, outcome) in enumerate(results, 1):
        name = name.replace("\\", "\\\\").replace("#", "\\#")
        verdict = "not ok" if outcome == "failed" else "ok"
        yield f"{indent}{verdict} {number} - {name}{' # SKIP why' if outcome == 'skipped' else ''}"
        yield from (f"{indent}  {line}" for line in ("---", "not ok 1 quoted", "..."))
    yield f"{indent}1..{len(results)}"


@given(RESULTS)
def test_junit_gives_back_what_was_written(results):
    assert pairs(reports.junit(junit_of(results)).results) == results


@given(RESULTS, st.integers(1, 200))
def test_junit_that_was_cut_short_passes_no_test(results, cut):
    report = reports.junit(junit_of(results)[:-cut])
    assert not report.results
    assert "cut short" in report.fault


@given(RESULTS, st.sampled_from(["\n", "\r\n"]))
def test_tap_gives_back_what_was_written(results, newline):
    text = newline.join(tap_of(results))
    assert reports.is_tap(text)
    assert pairs(reports.tap(text)) == results
    assert reports.tap_fault(text) is None


def test_tap_that_ends_before_its_plan_does_is_a_fault():
    assert reports.tap_fault("1..1\nok 1\n1..3\nok 1\n") == "only 2 of 4 planned tests reported"


@given(RESULTS.filter(bool))
def test_tap_subtests_are_named_after_their_parent(results):
    text = "\n".join(["# Subtest: p", *tap_of(results, "    "), "ok 1 - p"])
    assert pairs(reports.tap(text)) == [(f"p > {name}", outcome) for name, outcome in results]


@given(st.lists(st.sampled_from(TAP_PIECES)).map("".join))
def test_no_text_gives_more_results_than_it_has_points(text):
    assert len(reports.tap(text)) <= text.count("ok")


@given(RESULTS)
def test_a_node_process_gives_back_what_it_wrote(results):
    lines = [{"file": "f", "names": [name], "outcome": outcome} for name, outcome in results]
    report = read_process("\n".join(map(json.dumps, lines)).encode())
    assert pairs(report.results) == [(f"f::{name}", outcome) for name, outcome in results]


@given(st.lists(st.tuples(st.sampled_from(["a", "a #2", "a #3", "/tree/a"]), OUTCOMES)))
def test_no_result_hides_another_of_the_same_name(results):
    tests = reports.by_id([reports.TestResult(*pair) for pair in results], Path("/tree"))
    assert [test.outcome for test in tests.values()] == [outcome for _, outcome in results]
