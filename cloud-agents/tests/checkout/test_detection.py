"""What is read from a repository's files, before anything runs."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkout.testbeds import detected
from cloud_agents.checkout.projects import affected, read_config
from cloud_agents.checkout.test_files import changes_test_config
from cloud_agents.checkout.toolchains.python.poetry import poetry_lines
from cloud_agents.errors import AgentError
from cloud_agents.sandbox.files import Folder
from repos import write_files

CONFIG = ".cloud-agents.toml"
NPM = {"package.json": '{"scripts": {"test": "jest"}}'}
KEYS = st.sampled_from(
    ["project", "dependency-groups", "test", "dependencies", "version", "extras", "python"]
)
MANIFESTS = st.dictionaries(
    KEYS,
    st.recursive(
        st.text("^~1.0*<>=|, a") | st.integers() | st.booleans(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
        max_leaves=5,
    ),
    max_size=4,
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return Folder(tmp_path_factory.mktemp("repository"))


@pytest.mark.parametrize(
    ("files", "runner"),
    [
        ({"tests/unit/test_a.py": ""}, "python"),
        ({"setup.py": "setup()", "src/shop/tests/test_a.py": ""}, "python"),
        ({"go.mod": "module shop", "tools/test_a.py": ""}, None),
        ({"setup.cfg": "[tool:pytest]", "Makefile": "test:"}, "python"),
        (NPM | {"Makefile": "test:", "vendor/gyp/test_a.py": ""}, "node"),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None),
        ({"package.json": '{"scripts": {"test": "eslint . && tsc --noEmit"}}'}, None),
        ({"package.json": '{"scripts": {"test": "karma start"}}', "a.spec.js": ""}, "node"),
        ({"GNUmakefile": "all:\r\ncheck test: all\r\n"}, "make"),
        ({"Makefile": ".PHONY: test\ntest := 1\ntest-data:\n# test:"}, None),
        (NPM | {CONFIG: "[tests]\ncommand = ''"}, None),
        (NPM | {CONFIG: "[tests]\ncommand = ['a', 'b']"}, "configured"),
    ],
)
def test_the_suite_is_detected(tmp_path, files, runner):
    found = [project.toolchain for project in detected(tmp_path, files) if project.recipes]
    assert found == ([runner] if runner else [])


@pytest.mark.parametrize(
    "files",
    [
        NPM | {"requirements.txt": "mkdocs"},
        {"tests/test_shop.py": "", "package.json": '{"devDependencies": {"sass": "1"}}'},
        NPM | {"tests/test_shop.py": ""},
    ],
)
def test_writing_a_detected_command_down_installs_nothing_more(tmp_path, files):
    for recipe in [project.recipes[0] for project in detected(tmp_path, files)]:
        config = {CONFIG: f"[tests]\ncommand = {json.dumps(recipe.command)}"}
        (configured,) = detected(tmp_path, files | config)
        assert configured.recipes[0].installs == recipe.installs


@pytest.mark.parametrize(
    ("setting", "plugins"),
    [("addopts = --ruff", ["pytest-ruff"]), ("addopts = --mypy-ini-file=a", [])],
)
def test_a_linters_plugin_is_installed_if_pytest_needs_it(tmp_path, setting, plugins):
    (project,) = detected(tmp_path, {"pytest.ini": f"[pytest]\n{setting}", "test_a.py": ""})
    assert project.recipes[0].installs[0].options["tools"] == ["pytest", *plugins]


@pytest.mark.parametrize(
    ("changed", "runners"),
    [
        (["shop.py", "CHANGES.rst", "README.md", "docs/use.md"], ["python"]),
        (["shop.js", ".changeset/red-fox.md"], ["node"]),
        (["shop.py", "prices.json"], ["node", "python"]),
        (["CHANGES.rst"], ["node", "python"]),
    ],
)
def test_a_changelog_runs_no_more_projects_than_its_change(tmp_path, changed, runners):
    projects = detected(tmp_path, NPM | {"tests/test_shop.py": ""})
    assert sorted(project.toolchain for project in affected(projects, changed)) == runners


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tests]\ncomand = 'x'", "tests.comand: not a known key"),
        ("[test]\ncommand = 'x'", "`test` at its top"),
        ("[tests.projects]\npath = 'a'", "with double brackets"),
        ("[tests]\ncommand = ['pytest', '-q']", "whole commands, not the words of one"),
        ("[[tests]]", "must be one table"),
        ("[tests]\ncommand = make", "not valid TOML.*line 2"),
        ("[tests]\ncommand = 1", "must be text"),
        ("[tests]\nreport = '../r.xml'", "inside the repository"),
        ('[tests]\nreport = "a\\u0000/r.xml"', "inside the repository"),
        ("[tests]".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_in_the_configuration_is_named(tmp_path, text, message):
    write_files(tmp_path, {CONFIG: text})
    with pytest.raises(AgentError, match=message):
        read_config(Folder(tmp_path))


@given(st.lists(st.text(), max_size=3), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_a_command_arrives_as_written(scratch, lines, newline, marked):
    value = json.dumps([f"echo {line};" for line in lines], ensure_ascii=False)
    text = f"[tests]{newline}command = {value}{newline}".replace("\x7f", "\\u007f")
    scratch.write(CONFIG, text.encode("utf-8-sig" if marked else "utf-8"))
    assert read_config(scratch).command == "\n".join(f"echo {line};" for line in lines)


@given(st.lists(st.sampled_from(["[tests]\n", "\nreport", "\nsetup", *"='[]{}*/.\\1"])))
def test_any_configuration_is_read_or_refused_with_a_reason(scratch, pieces):
    scratch.write(CONFIG, "".join(pieces).encode())
    with suppress(AgentError):
        report = read_config(scratch).report
        assert all(path.is_relative_to(scratch.root) for path in scratch.root.glob(report or "*"))


@given(MANIFESTS)
def test_poetrys_dependencies_of_any_shape_give_lines_of_text(manifest):
    assert all(isinstance(line, str) for line in poetry_lines(manifest))


@pytest.mark.parametrize(
    ("spec", "lines"),
    [
        ("^1.2.3", ["a>=1.2.3,<2"]),
        ("^0.3.1", ["a>=0.3.1,<0.4"]),
        ("^0.0", ["a>=0.0,<0.1"]),
        ("~1.2.3", ["a>=1.2.3,<1.3"]),
        ("~1", ["a>=1,<2"]),
        ("~=1.2", ["a~=1.2"]),
        (">= 1.2, < 3", ["a>=1.2,<3"]),
        ("1.2.*", ["a==1.2.*"]),
        ("*", ["a"]),
        ("^1 || ^2", ["a"]),
        ({"version": "1.0", "extras": ["b"]}, ["a[b]==1.0"]),
        ({"version": "*", "platform": "win32"}, ["a; (sys_platform == 'win32')"]),
        ({"version": "*", "markers": "os_name == 'nt'"}, ["a; (os_name == 'nt')"]),
        (
            [{"version": "1", "python": "<3.8"}, {"version": "2", "python": ">=3.8"}],
            ["a==1; (python_full_version < '3.8')", "a==2; (python_full_version >= '3.8')"],
        ),
        ({"version": "1", "optional": True}, []),
    ],
)
def test_poetrys_constraints_keep_their_meaning(spec, lines):
    assert list(poetry_lines({"a": spec})) == lines


@pytest.mark.parametrize(
    ("path", "before", "after", "changes"),
    [
        ("pyproject.toml", b"[project]\nversion='1'", b"[project]\nversion='2'", False),
        ("pyproject.toml", b"", b"[tool.pytest.ini_options]\naddopts='-k a'", True),
        ("package.json", b'{"version":"1"}', b'{"version":"2"}', False),
        ("package.json", b'{"scripts":{"test":"jest"}}', b'{"scripts":{"test":":"}}', True),
        ("tests/conftest.py", None, b"", True),
        ("pytest.py", None, b"", True),
        ("shop.py", None, b"", False),
        ("Makefile", b"a", b"b", False),
    ],
)
def test_only_what_steers_the_tests_is_test_configuration(path, before, after, changes):
    assert changes_test_config(path, before, after, ()) is changes
