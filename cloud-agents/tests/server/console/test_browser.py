"""The console in Chromium: accessibility, the keyboard, a phone, and pages that update."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from browser import DESKTOP, PHONE, open_browser
from coder.shop import ADD_TEST, FIX_BUG, OPEN
from pipeline.team import Team, autopilot_env
from programs import needs
from reviewer.reviewing import finding, proposing
from server.console.pages import MARKUP, TOKEN, Visitor, console_server
from servers import server_process
from standins.model import call

pytestmark = [pytest.mark.slow, needs("chromium")]

LOOKS = [(DESKTOP, "light"), (PHONE, "dark"), (DESKTOP, "dark"), (PHONE, "light")]
expect.set_options(timeout=120_000)


@pytest.fixture
def new_page():
    """Fails the test on a script's error, a breach of the policy, or a request to another host."""
    problems = []

    def on_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            problems.append(message.text)

    def open_page(device=DESKTOP, **options):
        page = browser.new_page(**device, **options)
        page.set_default_timeout(60_000)
        page.on("console", on_message)
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or problems.append(r))
        return page

    with open_browser() as browser:
        yield open_page
    assert problems == []


def check_looks(page, looks=LOOKS[:2]):
    """With everything unfolded: axe finds nothing, and nothing is wider than the screen."""
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for device, scheme in looks:
        page.set_viewport_size(device["viewport"])
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        found = Axe().run(page)
        assert not found.violations_count, f"{page.url}, {scheme}:\n{found.generate_report()}"
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
    page.set_viewport_size(DESKTOP["viewport"])


def press(page, name):
    """Tabs to the control with this text, which must show its focus, and presses Enter."""
    for _ in range(40):
        page.keyboard.press("Tab")
        if (focused := page.locator(":focus")).count() and focused.inner_text().startswith(name):
            outlines = "e => [null, '::after'].map(p => getComputedStyle(e, p).outlineStyle)"
            assert "solid" in focused.evaluate(outlines)
            return page.keyboard.press("Enter")
    raise AssertionError(f"Tab does not reach {name} on {page.url}")


def test_an_agents_pages_are_accessible_in_light_and_dark_and_on_a_phone(new_page, release):
    with console_server(release) as url, Visitor(url) as visitor:
        page = new_page()
        page.goto(f"{url}/console")
        check_looks(page)
        done = visitor.run("acme/api", strategy=MARKUP + "x" * 200)
        paths = [done, f"{done}?tab=transcript", visitor.run("acme/broken", 9)]
        paths += [visitor.wait(visitor.start("acme/asks#3"), "Your answer").path]
        visitor.start("acme/held#1")
        paths += [f"/console{p}" for p in ("", "/tasks", "/insights?days=7", "/new", "/nowhere")]
        for path in paths:
            page.goto(url + path)
            check_looks(page, LOOKS if path in paths[:2] else LOOKS[:2])


def test_the_keyboard_alone_signs_in_starts_answers_and_merges(new_page):
    with console_server(auth_token=TOKEN) as url:
        page = new_page()
        page.goto(f"{url}/console")
        check_looks(page)
        page.keyboard.type(f"{TOKEN}\n")
        page.wait_for_url("**/console")
        press(page, "Skip to the content")
        press(page, "Start work")
        page.get_by_label("Issue", exact=True).press_sequentially("acme/asks#1\n")
        page.get_by_label("Your answer").press_sequentially("Without.")
        with page.expect_navigation():
            press(page, "Send answer")
        expect(page.get_by_role("button", name="Approve merge")).to_be_visible()
        press(page, "Approve merge")
        expect(page.get_by_role("button", name="Cancel")).to_be_focused()
        check_looks(page)
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_be_hidden()
        page.keyboard.press("Enter")
        press(page, "Merge this commit")
        expect(page.locator(".badge")).to_have_text("Merged")

        page.goto(f"{url}/console/tasks")
        page.keyboard.type("/#101\n")
        expect(page.locator(".row")).to_have_count(1)


def test_an_open_page_follows_its_task_and_keeps_what_the_reader_has_done(new_page, release):
    page = new_page(PHONE)
    with console_server(release) as url, Visitor(url) as visitor:
        page.goto(f"{url}/console")
        visitor.start("acme/held#1")
        page.get_by_role("link", name="Wrong total").tap()
        page.locator("summary", has_text="run_shell").tap()
        release.set()
        expect(page.locator(".badge")).to_have_text("Pushed")
        expect(page.locator("details[open]")).to_contain_text("run_shell")
        expect(page.get_by_text("New events appear here")).to_be_hidden()

        asking = visitor.wait(visitor.start("acme/asks#1"), "Your answer")
        page.goto(url + asking.path)
        page.get_by_label("Your answer").fill("Half an ans")
        visitor.press(asking, "stop")
        expect(page.locator(".badge")).to_have_text("Stopped")
        expect(page.get_by_label("Your answer")).to_have_value("Half an ans")
    expect(page.get_by_role("status")).to_contain_text("The server does not answer")


def test_the_chosen_theme_is_remembered(new_page):
    with console_server() as url:
        page = new_page(color_scheme="dark")
        page.goto(f"{url}/console")
        expect(page.locator("body")).to_have_css("background-color", "rgb(12, 13, 17)")
        page.get_by_role("button", name="Switch between light and dark").click()
        page.reload()
        expect(page.locator("body")).to_have_css("background-color", "rgb(248, 248, 250)")


def test_forms_work_without_the_script(new_page):
    with console_server() as url:
        page = new_page(java_script_enabled=False)
        page.goto(f"{url}/console/new")
        page.get_by_label("Issue", exact=True).fill("acme/held#1")
        page.get_by_role("button", name="Start").click()
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".badge")).to_have_text("Stopped")


@pytest.mark.adk
def test_on_the_autopilot_a_person_answers_reads_a_finding_and_sees_the_merge(
    new_page, github, model, tmp_path
):
    team, page = Team(github, model, config="rounds = 0"), new_page()
    team.fix = [call("ask", question="With tax?")]
    team.review = proposing(
        finding(path="shop.py", line=2, quote="return price * count", rule=None)
    )
    with server_process("autopilot", autopilot_env(tmp_path)) as server:
        page.goto(f"{server.url}/console")
        team.issue()
        expect(page.get_by_text("With tax?")).to_be_visible()
        check_looks(page)
        page.get_by_role("link", name="Wrong total").click()
        team.fix = [ADD_TEST, FIX_BUG, OPEN]
        page.get_by_label("Your answer").fill("No.")
        page.get_by_role("button", name="Send answer").click()
        expect(page.locator(".line.marked")).to_contain_text("return price * count")
        check_looks(page, LOOKS)
        expect(page.get_by_text("To overrule the Reviewer")).to_be_visible()
        expect(page.get_by_role("button", name="Approve merge")).to_be_hidden()
        team.repo.add_review(team.pull, "approved")
        expect(page.locator(".heading .badge")).to_have_text("Merged")
        page.get_by_role("link", name="Fix", exact=True).click()
        check_looks(page)
        for path in ("items", "new"):
            page.goto(f"{server.url}/console/{path}")
            check_looks(page)
    assert team.pull.merged
