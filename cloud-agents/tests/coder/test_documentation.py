import pytest

from cloud_agents.agents.coder.documentation import documentation_only
from cloud_agents.checkout.clone import Clone
from repos import commit, git, make_repo

PACKAGE = {
    "README.md": "Adds.\n\n>>> add(1, 2)\n3\n\nThe end.\n",
    "docs/usage.rst": "Use it.\n\n.. testoutput::\n\n   3\n\nThe end.\n",
    "setup.py": 'setup(long_description=open("README.md").read())\n',
    "pyproject.toml": 'readme = "README.md"\n',
    "add.py": '# See "README.md".\nHELP = "https://example.invalid/latest/README.md"\n',
}


async def is_documentation(folder, change, base=None):
    start = git(make_repo(folder, PACKAGE | (base or {})), "rev-parse", "HEAD")
    if callable(change):
        change = change() or {}
    return await documentation_only(Clone(folder / ".git"), start, commit(folder, change))


async def test_prose_and_pictures_are_documentation(tmp_path):
    change = {
        name: PACKAGE[name].replace("end", "rest") for name in ("README.md", "docs/usage.rst")
    }
    change |= {"CHANGES": "New", "docs/a page.md": "Text", "docs/img/flow.png": b"\x89PNG\0"}
    assert await is_documentation(tmp_path, change)


@pytest.mark.parametrize(
    "path",
    [
        "add.py",
        "requirements.txt",
        "CMakeLists.txt",
        "docs/conf.py",
        "docs/requirements.txt",
        "docs/expected/report.md",
        "tests/README.md",
        "app/prompts/system.md",
        "app/help.md",
        "AGENTS.md",
        "LICENSE",
    ],
)
async def test_one_file_that_a_program_or_a_rule_may_use_is_enough(tmp_path, path):
    assert not await is_documentation(tmp_path, {"CHANGES": "New", path: "# text\n"})


@pytest.mark.parametrize("path", ["README.md", "docs/usage.rst"])
async def test_a_changed_doctest_is_not_documentation(tmp_path, path):
    assert not await is_documentation(tmp_path, {path: PACKAGE[path].replace("3", "4")})


@pytest.mark.parametrize(
    ("reader", "line"),
    [
        ("tests/test_help.py", 'assert render() == (DOCS / "page.md").read_text()'),
        ("tests/test_examples.py", 'for page in ROOT.rglob("*.md"):'),
        ("test/pages.js", "for (const page of readdirSync('docs')) {"),
        ("tox.ini", "commands = pytest --doctest-glob=*.md"),
        ("check.sh", "./report | diff - docs/page.md"),
        ("help.go", "//go:embed docs/page.md"),
        ("src/lib.rs", '#![doc = include_str!("../docs/page.md")]'),
    ],
)
async def test_a_page_that_code_reads_is_not_documentation(tmp_path, reader, line):
    base = {"docs/page.md": "Old\n", reader: f"{line}\n"}
    assert not await is_documentation(tmp_path, {"docs/page.md": "New\n"}, base)


async def test_a_link_is_not_documentation(tmp_path):
    assert not await is_documentation(tmp_path, lambda: (tmp_path / "NEWS").symlink_to("add.py"))


async def test_code_that_is_renamed_to_a_page_is_not_documentation(tmp_path):
    assert not await is_documentation(tmp_path, {"add.py": None, "docs/add.md": PACKAGE["add.py"]})
