import json
import weakref

from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_agents.server.truncate import short_scalars, truncate
from cloud_agents.tasks.task import ParsedRequest, State, Task

URL = "https://github.com/" + "a" * 200 + "/pull/57"
TEXT = st.builds(str.__mul__, st.text('a"\\\n\0한🙂', max_size=6), st.integers(0, 2000))
TEXTS = st.builds(lambda texts, n: texts * n, st.lists(TEXT, max_size=2), st.integers(0, 40))


@given(TEXT, TEXTS, TEXTS, TEXTS)
@settings(max_examples=60)
def test_any_result_fits_keeps_its_scalars_and_reports_each_cut(summary, findings, read, unread):
    scalars = {"pr_url": URL, "pr_number": 57, "draft": False}
    coverage = {"read": read, "unread": unread}
    text = truncate({"summary": summary, "findings": findings, "coverage": coverage, **scalars})
    short = json.loads(text)

    assert len(text) < 6000
    assert scalars.items() <= short.items()
    assert all(isinstance(finding, str) for finding in short["findings"])
    for path, whole, kept in [
        ("summary", summary, short["summary"]),
        ("findings", findings, short["findings"]),
        ("coverage.read", read, short["coverage"]["read"]),
    ]:
        assert (kept != whole) == (path in short.get("left_out", {}))


def test_a_long_list_of_files_does_not_push_out_the_findings():
    findings = [f"Finding {number}: " + "x" * 200 for number in range(10)]
    files = [f"src/module_{number}.py" for number in range(3000)]

    short = json.loads(truncate({"findings": findings, "coverage": {"read": files}}))

    assert short["findings"] == findings
    assert short["left_out"] == {
        "coverage.read": f"{3000 - len(short['coverage']['read'])} of 3000 items"
    }


def test_only_what_needs_no_escaping_counts_as_a_short_scalar():
    result = {"url": URL, "n": 0, "branch": 'a"b', "summary": "Two words", "list": [], "no": None}
    assert short_scalars(result) == {"url": URL, "n": 0}


def test_a_view_is_computed_once_per_snapshot_and_freed_with_it():
    class View:
        def __init__(self, task):
            self.state = task.state

    task = Task(owner="me", request=ParsedRequest(fingerprint="f"))
    view = weakref.ref(task.viewed(View))

    assert task.viewed(View) is view()
    assert task.changed(state=State.FAILED).viewed(View).state is State.FAILED
    assert task == Task(**task.model_dump())
    del task
    assert view() is None
