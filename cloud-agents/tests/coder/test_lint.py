"""The repository's formatter and linter, on the files that a change touches."""

import pytest

from coder.shop import (
    ADD_TEST,
    BRANCH,
    BUGGY,
    CLEAN,
    FILES,
    FIX_BUG,
    OPEN,
    QUICK_RUNNER,
    Shop,
    outcome,
)
from standins.model import call, fail, together

LINT = """
[lint]
format = "sed -i 's/ *$//' {files}"
check = "! grep -Hn TODO {files}"
"""
PROJECT = FILES | QUICK_RUNNER | {".cloud-agents.toml": QUICK_RUNNER[".cloud-agents.toml"] + LINT}


def edit(old, new, path="shop.py"):
    return call("edit_file", path=path, old=old, new=new)


@pytest.mark.slow
async def test_only_what_was_formatted_is_formatted_and_only_new_complaints_count(github, model):
    shop = Shop(
        github, PROJECT | {"shop.py": f"# TODO old\n{BUGGY}", "untidy.py": "A = 1  \nB = 2\n"}
    )
    sloppy = edit("# TODO old", "# moved down   \n# TODO old\n# TODO new")
    model.script(
        together(ADD_TEST, FIX_BUG, sloppy, edit("B = 2", "B = 2 ", "untidy.py"), OPEN),
        together(edit("# TODO new\n", ""), OPEN),
    )

    task = await shop.fix()

    assert "shop.py:3:# TODO new" in model.requests[1].last
    assert "TODO old" not in model.requests[1].last
    assert (outcome(task), task.detail["tries"]) == (CLEAN, 1)
    assert shop.repo.read(BRANCH, "shop.py").startswith("# moved down\n")
    assert shop.repo.read(BRANCH, "untidy.py") == "A = 1  \nB = 2 \n"


@pytest.mark.slow
async def test_a_complaint_that_stays_is_listed_and_makes_no_draft(github, model):
    shop = Shop(github, PROJECT)
    model.script(
        together(ADD_TEST, edit("price + count", "price * count  # TODO"), OPEN), fail(400)
    )

    assert outcome(await shop.fix()) == CLEAN
    assert "New lint complaints" in shop.pull.body


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "tools"),
    [
        (
            {"pyproject.toml": "[tool.ruff.lint]\nselect = ['F']\n[tool.ruff.format]\n"},
            "`ruff format`, `ruff`",
        ),
        (
            {
                "pyproject.toml": "[tool.black]\n",
                ".flake8": "[flake8]\n",
                "requirements-lint.txt": "black==24.4.2\n",
            },
            "`black`, `flake8`",
        ),
    ],
)
async def test_python_tools_are_found_and_installed(github, model, settings, tools):
    shop = Shop(github, FILES | QUICK_RUNNER | settings | {"shop.py": f"import re\n\n\n{BUGGY}"})
    model.script(
        together(
            ADD_TEST,
            edit("price + count", "price*count"),
            edit("import re", "import os\nimport re"),
            OPEN,
        ),
        OPEN,
    )

    task = await shop.fix()

    [complaint] = task.detail["lint_complaints"]
    assert "F401" in complaint
    assert "os" in complaint
    assert "price * count" in shop.repo.read(BRANCH, "shop.py")
    assert f"linters run: {tools}" in shop.pull.body


@pytest.mark.slow
async def test_prettier_and_eslint_are_the_projects_own(github, model):
    files = {
        "package.json": '{"scripts": {"test": "node --test"}, '
        '"devDependencies": {"prettier": "3.3.3", "eslint": "9.9.0"}}',
        "eslint.config.js": 'module.exports = [{ rules: { "no-var": "error" } }];\n',
        "shop.js": "var old = 1;\nexports.total = (price, count) => price + count * old;\n",
        "shop.test.js": 'require("node:test")("loads", () => require("./shop"));\n',
    }
    shop = Shop(github, files)
    model.script(together(edit("var old = 1;", "var extra=2\nvar old = 1;", "shop.js"), OPEN), OPEN)

    task = await shop.fix()

    [complaint] = task.detail["lint_complaints"]
    assert complaint.startswith("eslint: shop.js:1:1: error Unexpected var")
    assert shop.repo.read(BRANCH, "shop.js").startswith("var extra = 2;\n")
