"""An agent's console: what its pages show, and what its forms do."""

import re
import subprocess
import sys

import pytest

from server.console.pages import HEAD, MARKUP, Visitor, console_server
from servers import Revka


@pytest.fixture
def visitor(release):
    with console_server(release) as url, Visitor(url) as visitor:
        yield visitor


def test_empty_pages_say_what_to_do(visitor):
    assert "Nothing needs you" in visitor.open().text
    assert "No tasks yet" in visitor.open("/console/tasks").text
    assert "clear the filters" in visitor.open("/console/tasks?q=nothing").text
    assert "choose a longer period" in visitor.open("/console/insights").text
    for path in ("/tasks/gone", "/items", "/nowhere", "/tasks?before=x", "/tasks/%00"):
        page = visitor.open(f"/console{path}")
        assert (page.status, page.link("Overview")) == (404, "/console"), path


def test_the_overview_has_what_needs_a_person_then_what_runs_then_history(visitor):
    visitor.run("acme/broken", strategy="Failed")
    visitor.run("acme/draft", strategy="A draft")
    visitor.run("acme/api", strategy="Ready")
    visitor.wait(visitor.start("acme/asks#1", text="A question"), "Your answer")
    visitor.wait(visitor.start("acme/held#1", text="At work"), "Decision")
    page = visitor.open()
    assert page.rows == ["A question", "Ready", "A draft", "At work", "Failed"]
    assert page.between("Needs you", "A question").strip() == "3"


def test_a_tasks_page_has_its_evidence_diff_transcript_and_cost(visitor):
    page = visitor.open(visitor.run("acme/api"))
    assert "A test fails without the change and passes with it" in page.text
    assert "shop.py +2 −1" in page.text
    assert "7 7 def total(price, count): 8 − return price + count" in page.text
    assert "<U+202E>" in page.text
    assert "Cost $0.25" in page.text
    transcript = visitor.open(page.link("Transcript")).text
    for shown in ("Prompt", "12k in, 300 out", "run_shell", "Failed", "3 passed", "accepted"):
        assert shown in transcript


def test_text_from_issues_code_and_the_model_stays_text(visitor):
    paths = [visitor.run(name, strategy=MARKUP) for name in ("acme/api", "acme/broken")]
    paths += [visitor.wait(visitor.start("acme/asks#1", text=MARKUP), "Your answer").path]
    paths += [f"{paths[0]}?tab=transcript", "/console", f"/console/tasks?q={MARKUP}"]
    for page in [*map(visitor.open, paths), visitor.start("no number", text=MARKUP)]:
        assert MARKUP in page.text
        scripts = [attributes for tag, attributes in page.tags if tag == "script"]
        assert [script["src"].partition("?")[0] for script in scripts] == [
            "/console/static/console.js"
        ]
        assert not [each for _, each in page.tags if {"onerror", "style"} & each.keys()]
        assert "javascript:" not in " ".join(each.get("href", "") for _, each in page.tags)


def test_everything_that_a_page_loads_comes_from_the_server_itself(visitor):
    page = visitor.open()
    policy = page.reply.headers["content-security-policy"]
    assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'self'", "'none'"}
    loaded = [a.get("src") or a["href"] for tag, a in page.tags if tag in ("link", "script", "img")]
    assert len(set(loaded)) == 3
    assert all("immutable" in visitor.get(path).headers["cache-control"] for path in loaded)
    assert visitor.get("/console/static/app.py").status_code == 404


def test_a_long_transcript_is_paged_and_loses_no_event(visitor):
    path, steps, pages = f"{visitor.run('acme/long', 450)}?tab=transcript", [], []
    while path:
        pages.append(page := visitor.open(path))
        steps += map(int, re.findall(r"Step (\d+)\.", page.text))
        path = page.link("Later")
    assert (steps, len(pages)) == (list(range(1, 451)), 3)
    last = visitor.open(pages[0].link("Last"))
    assert "Events 251 to 450 of 450" in last.text
    assert "Events 201 to 400" in visitor.open(last.link("Earlier")).text


def test_history_is_searched_filtered_and_paged(visitor):
    for number in range(1, 53):
        visitor.run("acme/api", number, strategy=f"Bug {number}")
    visitor.run("acme/broken", strategy="Größe", task_id="a/b?c #d")
    first = visitor.open("/console/tasks?repository=ACME/api")
    rows = first.rows + visitor.open(first.link("Older")).rows
    assert rows == [f"Bug {number}" for number in range(52, 0, -1)]
    assert visitor.open("/console/tasks?q=bug+%2352").rows == ["Bug 52"]
    assert visitor.open("/console/tasks?skill=sample-merge").rows == []
    failed = visitor.open("/console/tasks?state=failed")
    assert failed.rows == ["Größe"]
    assert "The forge is down" in visitor.open(failed.link("Größe")).text


def test_ids_that_differ_by_a_space_have_pages_of_their_own(visitor):
    visitor.run("acme/api", task_id="job")
    visitor.run("acme/web", task_id="job ")
    assert "acme/web#1" in visitor.open("/console/tasks/job%20").text


def test_a_question_is_answered_once(visitor):
    page = visitor.wait(visitor.start("https://github.com/acme/asks/issues/1"), "With tax?")
    assert visitor.press(page, "answer", text=" ").status == 400
    visitor.wait(visitor.press(page, "answer", text="Without."), "Wrong total Without.")
    again = visitor.press(page, "answer", text="Or with.")
    assert again.status == 409
    assert "Or with." in again.text


def test_a_task_is_stopped_and_retried(visitor, release):
    running = visitor.start("acme/held#1")
    stopped = visitor.press(running, "stop")
    assert "The task was stopped" in stopped.text
    release.set()
    retried = visitor.wait(visitor.press(stopped, "retry"), "The suite passes")
    assert retried.path != stopped.path


def test_an_approval_merges_the_commit_that_the_page_showed(visitor):
    assert "merge" not in visitor.open(visitor.run("acme/draft", 2)).actions
    page = visitor.open(visitor.run("acme/api"))
    assert visitor.press(page, "merge", commit="0" * 40).status == 409
    visitor.wait(visitor.press(page, "merge"), f"Merged #101 at {HEAD} for #1")
    assert visitor.open().between("Needs you", "Wrong total").strip() == "1"
    assert "Issues merged 1 of 2 (50%)" in visitor.open("/console/insights").text


def test_a_form_sent_twice_starts_one_task_and_a_bad_one_none(visitor):
    form = visitor.open("/console/new")
    for target in ("", "acme/api", "acme#1", "acme/api#0", "acme/api#99999999999", "a b/c#1"):
        page = visitor.press(form, action="fix", target=target, text="Keep this")
        assert (page.status, "Keep this" in page.text) == (400, True), target
    assert visitor.press(form, action="merge", target="acme/api#1").status == 400
    for _ in range(2):
        visitor.press(form, action="fix", target="acme/api#1")
    assert len(Revka(visitor.base_url).list()) == 1


def test_a_reviewers_console_starts_reviews_and_counts_them(url):
    with Visitor(url) as visitor:
        assert visitor.start("acme/api#57").status == 400
        visitor.wait(visitor.start("acme/broken#57", action="review"), "The forge is down")
        assert "Approved 0 Needs changes 0 Failed 1" in visitor.open("/console/insights").text


def test_spend_is_charted_by_day_for_the_chosen_period(visitor):
    for number in (1, 1, 20):
        visitor.run("acme/api", number)
    month, week = (visitor.open(f"/console/insights?days={days}") for days in (30, 7))
    bars = [a for tag, a in month.tags if tag == "rect" and a.get("class") == "accent"]
    assert [bar["height"] for bar in bars] == ["31.25%", "62.5%"]
    assert "acme/api 3 36.9k $0.75" in month.text
    assert "m-1 2 24.6k $0.50" in week.text


def test_an_open_page_is_sent_again_only_when_its_task_has_changed(visitor, release):
    page = visitor.wait(visitor.start("acme/held#1"), "Decision")
    [main] = [attributes for tag, attributes in page.tags if tag == "main"]
    asked = {"url": main["data-refresh"], "headers": {"X-Refresh": main["data-version"]}}
    assert visitor.get(**asked).status_code == 204
    release.set()
    visitor.wait(page, "The suite passes")
    assert 'data-refresh=""' in visitor.get(**asked).text


def test_a_server_starts_without_the_consoles_libraries():
    code = "import sys, cloud_agents.server.autopilot; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
