"""The docs say what the code does. `make format` rewrites the page that is generated."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from cloud_agents.cli import build_app
from cloud_agents.settings import Settings
from settings_page import PAGE, render

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_the_settings_page_is_current():
    assert PAGE.read_text() == render()
    assert all(f"`{name.upper()}`" in render() for name in Settings.model_fields)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs


@each_page
def test_the_commands_shown_exist_with_their_options(page):
    root = typer.main.get_command(build_app())
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^|[`/]|\$ )cloud-agents ([a-z][^`\n]*)", text, re.MULTILINE):
        command, words = root, shlex.split(re.sub(r"""(["']).*""", "", line), comments=True)
        while hasattr(command, "commands") and words and words[0].isalpha():
            command = command.get_command(None, words.pop(0))
            assert command, line
        known = {
            name
            for option in (*command.params, *root.params)
            for name in (*option.opts, *option.secondary_opts)
        }
        used = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert used <= known | {"--help"}, line
