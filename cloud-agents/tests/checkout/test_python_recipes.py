"""The ways to install and test a Python project that are read from its files."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkout.testbeds import detected
from cloud_agents.checkout.projects import affected
from cloud_agents.checkout.toolchains.python.commands import whole_invocation

PYTEST = "python3 -m pytest -q"
TESTS = {"tests/test_a.py": ""}
CI = ".github/workflows/ci.yml"
MANAGE = {"manage.py": "setdefault('DJANGO_SETTINGS_MODULE', 'site.settings')", "app/tests.py": ""}
TOX = """\
[tox]
envlist = lint, py3{8-20}-dj{4,main}
[testenv]
deps =
    dj4: django<5
    djmain: django-nightly
    lint: ruff
setenv =
    PYTHONWARNINGS = error::A,\\
        error::B
    DJANGO_SETTINGS_MODULE = {env:SETTINGS:tests.settings}
changedir = .tox
commands = coverage run -m django test -v2 {posargs:tests}
"""
NOX = """\
def run_them(session):
    session.install("alpha", ".[fast]")
    session.run("pytest", "-v", *(session.posargs or ["tests/"]), env={"MODE": "a b"})
def tests(session):
    run_them(session)
"""


def project(name, more=""):
    return f"[build-system]\nrequires = ['flit_core']\n[project]\nname = '{name}'\n{more}\n"


def workflow(*scripts):
    return "jobs:\n  test:\n    steps:\n" + "".join(f"    - run: {s}\n" for s in scripts)


def first(folder, files):
    recipe = detected(folder, files)[0].recipes[0]
    return recipe.command, recipe.installs[0].options


@pytest.mark.parametrize(
    ("files", "command", "packages"),
    [
        (
            {"tox.ini": TOX},
            "DJANGO_SETTINGS_MODULE=tests.settings python3 -m django test tests",
            ["django<5"],
        ),
        (
            {"tox.toml": "[env_run_base]\ndeps = ['alpha']\ncommands = [['pytest', '-n', '4']]"},
            PYTEST,
            ["alpha"],
        ),
        (
            {"tox.ini": "[testenv]\ndeps = alpha\ncommands = pytest", "requirements-dev.txt": "b"},
            PYTEST,
            ["alpha"],
        ),
        ({"noxfile.py": NOX}, f"MODE='a b' {PYTEST} tests", ["alpha"]),
        ({"hatch.toml": "[envs.hatch-test]\ndependencies = ['alpha']"}, PYTEST, ["alpha"]),
        (
            {
                CI: workflow("pip install -r ci.txt", "make check"),
                "ci.txt": "alpha\nsphinx",
                "Makefile": "check:\n\truff check\n\tpytest -m 'not online' --cov-fail-under 100",
            },
            f"{PYTEST} -m 'not online'",
            ["alpha"],
        ),
        (
            {
                CI: workflow("uv sync --group qa", "uv run poe all"),
                "pyproject.toml": "[dependency-groups]\nqa = ['alpha']\n[tool.poe.tasks]\n"
                "all = ['lint', 'unit']\nunit = {cmd = 'pytest --doctest-modules'}",
            },
            f"{PYTEST} --doctest-modules",
            ["alpha"],
        ),
        (
            {
                CI: workflow("just test"),
                "justfile": "test *ARGS:\r\n  @uv run --with alpha pytest tests {{ARGS}}\r\n",
            },
            f"{PYTEST} tests",
            ["alpha"],
        ),
        ({CI: workflow("python -m unittest tests.test_a.Version.test_it")}, PYTEST, []),
    ],
)
def test_the_projects_own_way_comes_first_with_only_its_tests(tmp_path, files, command, packages):
    found, options = first(tmp_path, TESTS | files)
    assert (found, options["packages"]) == (command, packages)


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (MANAGE, "python3 manage.py test"),
        (
            MANAGE | {"requirements.txt": "pytest-django"},
            f"{PYTEST} --ds=site.settings -o 'python_files=test*.py'",
        ),
        (
            MANAGE | {"site/settings.py": "whitenoise.CompressedManifestStaticFilesStorage"},
            "python3 manage.py collectstatic --noinput -v0 && python3 manage.py test",
        ),
        ({"benchmarks/test_speed.py": "", **TESTS}, f"{PYTEST} --ignore=benchmarks"),
        ({"runtests.py": "main()", **TESTS}, "python3 runtests.py"),
        ({"tests/shop_tests.py": ""}, f"{PYTEST} -o 'python_files=*_tests.py'"),
    ],
)
def test_without_a_script_the_layout_gives_the_command(tmp_path, files, command):
    assert first(tmp_path, files)[0] == command


@pytest.mark.parametrize(
    ("files", "marks"),
    [
        ({}, "not network"),
        ({"pytest.ini": "[pytest]\naddopts =\n  -v\n  -m 'a or b'"}, "(a or b) and not network"),
        ({"pytest.toml": "[pytest]\naddopts = ['-m', 'not a']"}, "(not a) and not network"),
        ({"tox.ini": "[testenv]\ncommands = pytest -m 'not a'"}, "(not a) and not network"),
    ],
)
def test_tests_marked_as_needing_the_network_are_left_out(tmp_path, files, marks):
    test = {"tests/test_a.py": "@pytest.mark.network\ndef test_a(): pass"}
    assert first(tmp_path, test | files)[0] == f"{PYTEST} -m '{marks}'"


def test_optional_dependencies_that_tests_import_are_installed_and_no_unknown_name(tmp_path):
    extras = "optional-dependencies = {a = ['PyYAML>5', 'unused'], b = ['torch', 'Pillow']}"
    test = "import torch, os\nimport unknown\nfrom PIL import Image\npytest.importorskip('yaml')\n"
    files = {
        "pyproject.toml": project("shop", extras),
        "tests/test_a.py": test + "def test_a(mocker): pass",
    }
    with_imports, without, *_ = detected(tmp_path, files)[0].recipes
    assert with_imports.installs[0].options["packages"] == ["PyYAML>5", "Pillow", "pytest-mock"]
    assert without.installs[0].options["packages"] == []


@pytest.mark.parametrize(
    "files",
    [
        {".python-version": "\ufeff3.8.18\r\n"},
        {".tool-versions": "nodejs 3.1\npython 3.8.2"},
        {"Pipfile": "[requires]\npython_version = '3.8'"},
        {"runtime.txt": "python-3.8.1"},
        {"Dockerfile": "FROM --platform=amd64 python:3.8-slim"},
    ],
)
def test_a_pinned_python_is_preferred(tmp_path, files):
    assert first(tmp_path, TESTS | files)[1]["python"]["preferred"] == 8


def test_a_change_in_a_monorepo_runs_its_project_and_those_that_use_it(tmp_path):
    files = {
        "pyproject.toml": "[tool.uv.workspace]\nmembers = ['libs/*', 'tests/kit']",
        "scripts/test_release.py": "",
        "libs/core/pyproject.toml": project("core"),
        "libs/api/pyproject.toml": project("api", "dependencies = ['Core>=1']"),
        "libs/cli/pyproject.toml": project("cli"),
        "libs/cli/test-requirements.txt": "-e tests/kit",
        "tests/kit/pyproject.toml": project("kit"),
        CI: workflow("pip install alpha", "pytest libs/core/tests"),
    } | {f"libs/{name}/tests/test_a.py": "" for name in ("core", "api", "cli")}
    projects = detected(tmp_path, files)

    def run_for(path):
        return sorted(found.path for found in affected(projects, [path]))

    assert run_for("libs/core/core.py") == ["libs/api", "libs/core"]
    assert run_for("libs/api/api.py") == ["libs/api"]
    assert run_for("tests/kit/kit.py") == ["libs/cli"]
    [core] = (found.recipes[0] for found in projects if found.path == "libs/core")
    assert (core.command, core.installs[0].options["packages"]) == (f"{PYTEST} tests", ["alpha"])


@pytest.mark.parametrize(
    ("command", "narrowed"),
    [
        ("make data && pytest -q tests", "make data && pytest -q tests/test_a.py"),
        (
            "cd tests && python -m unittest",
            "cd ./tests && python -m unittest discover -p test_a.py",
        ),
        ("pytest unit && pytest tests", None),
        ("make test && pytest tests", None),
        ("make data && cd tests && pytest", None),
        ("pytest $(cat list)", None),
    ],
)
def test_a_command_is_narrowed_only_where_it_is_understood(command, narrowed):
    found = whole_invocation(command)
    assert (found and str(found.narrowed(["tests/test_a.py"]))) == narrowed


PIECES = [
    "pytest", "pip install", "uv run", "-r", "-e", "cd", "just", "make", "python -m", "unittest",
    "test", "..", "tests", "{posargs}", "\n  ", "&&", "export", *"{}'\"$=:,[]\\/.#",
]  # fmt: skip


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("repository")


@settings(max_examples=40)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map(" ".join))
def test_any_script_leaves_a_recipe(scratch, text):
    files = TESTS | {"tox.ini": f"[testenv]\ndeps = {text}\ncommands = {text}"}
    assert detected(scratch, files | {"requirements.txt": text})[0].recipes
