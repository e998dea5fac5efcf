"""Interpreters, native code, and dependencies that fail to build or that a change adds."""

import io
import os
import sys
import tarfile

import pytest

from checkout.package_index import PackageIndex
from checkout.testbeds import opened
from cloud_agents.checkout.environment import NOT_DOWNLOADED
from standins.loopback import Response

TEST = "import unittest\nclass A(unittest.TestCase):\n  def test_it(self): {}\n".format
UNITTEST = {".cloud-agents.toml": "[tests]\ncommand = 'python -m unittest'"}
PROJECT = UNITTEST | {"requirements.txt": "alpha<2", "test_a.py": TEST("import alpha")}
EXTENSION = """\
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast", NULL, -1};
PyMODINIT_FUNC PyInit_fast(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "LIMIT", 1);
    return module;
}
"""


class WithSource(PackageIndex):
    """`source` has no wheel, and its build fails with a word of its own."""

    def serve(self, request):
        if "source" not in request.path:
            return super().serve(request)
        if request.path.startswith("/simple"):
            link = b'<a href="/files/source-1.0.tar.gz">source-1.0.tar.gz</a>'
            return Response(link, headers={"Content-Type": "text/html"})
        files = {
            "pyproject.toml": b"[build-system]\nrequires=[]\nbuild-backend='b'\nbackend-path=['.']",
            "b.py": b"raise SystemExit('backend-ran')",
        }
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            for name, text in files.items():
                member = tarfile.TarInfo(f"source-1.0/{name}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))
        return Response(data.getvalue())


@pytest.fixture
def index(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) and name != "UV_PYTHON_DOWNLOADS":
            monkeypatch.delenv(name)
    with WithSource("1.0", "2.0") as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.address)
        monkeypatch.setenv("CACHE_DIR", str(tmp_path / "cache"))
        yield index


@pytest.mark.slow
async def test_a_test_dependency_that_cannot_be_had_is_left_out_and_named(index):
    lines = f"source\n{index.url}/private/tool-1.0.tar.gz"
    async with opened(PROJECT | {"requirements-test.txt": lines}) as opening:
        assert opening.suite.base.green
        missing = opening.testbed.versions(opening.suite)[NOT_DOWNLOADED]
    assert {name.rpartition("/")[2] for name in missing.split()} == {"source", "tool-1.0.tar.gz"}


async def test_a_dependency_of_the_project_itself_is_never_left_out(index):
    async with opened(PROJECT | {"requirements.txt": "alpha\nsource"}) as opening:
        assert "backend-ran" in opening.setup_failure


async def test_a_change_adds_and_moves_dependencies_but_only_as_wheels(index):
    test = TEST("import alpha, beta; assert alpha.VERSION == '2.0'")
    async with opened(PROJECT) as opening:
        change = {"requirements.txt": b"alpha>=2\nbeta<2", "test_a.py": test.encode()}
        assert (await opening.run(change)).green
        tree = await opening.clone.with_files(opening.base, change)
        assert opening.testbed.added_dependencies(tree) == ["alpha 2.0", "beta 1.0"]
        assert not (await opening.run({"test_a.py": test})).green

        refused = await opening.run({"requirements.txt": "alpha<2\nsource"})
        assert "Wheels are required for `source`" in " ".join(refused.output.split())
        assert "backend-ran" not in refused.output


async def test_a_python_that_is_not_installed_is_named_with_how_to_get_it(monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    manifest = "[project]\nname = 'shop'\nrequires-python = '>=3.28'"
    async with opened({"pyproject.toml": manifest, "test_a.py": ""}) as opening:
        assert "needs Python >=3.28" in opening.setup_failure
        assert "uv python install" in opening.setup_failure


@pytest.mark.slow
async def test_the_tests_run_on_another_python_if_the_project_asks_for_one(monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    minor = sys.version_info.minor
    files = {
        "pyproject.toml": f"[project]\nname = 'shop'\nrequires-python = '>=3.8,!=3.{minor}.*'",
        "test_a.py": TEST(f"import sys; assert sys.version_info.minor != {minor}"),
    }
    async with opened(files | UNITTEST) as opening:
        if "no such version is installed" in (opening.setup_failure or ""):
            pytest.skip("this machine has only one Python")
        assert opening.suite.base.named("passed") == ["test_a.py::A::test_it"]


@pytest.mark.slow
async def test_native_code_is_rebuilt_and_never_left_stale():
    setup = "from setuptools import *\nfast = Extension('fast', ['fast.c'], optional=True)\n"
    files = {
        "setup.py": setup + "setup(name='shop', py_modules=[], ext_modules=[fast])",
        "fast.c": EXTENSION,
        "test_a.py": TEST("import fast; assert fast.LIMIT == 1"),
    }
    async with opened(files | UNITTEST) as opening:
        assert opening.suite.base.green
        assert (await opening.run({"fast.c": EXTENSION.replace(", 1)", ", 2)")})).named("failed")
        assert not (await opening.run({"fast.c": "not C"})).green
        assert (await opening.run()).green


@pytest.mark.slow
async def test_a_module_that_the_backend_copies_is_never_left_stale():
    manifest = "[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n"
    manifest += "[project]\nname = 'shop'\nversion = '1'\n"
    manifest += "[tool.hatch.build.targets.wheel.force-include]\n'lib/shop.py' = 'shop.py'"
    files = {
        "pyproject.toml": manifest,
        "lib/shop.py": "LIMIT = 1",
        "test_a.py": TEST("import shop; assert shop.LIMIT == 1"),
    }
    async with opened(files | UNITTEST) as opening:
        assert opening.suite.base.green
        assert (await opening.run({"lib/shop.py": "LIMIT = 2"})).named("failed")


async def test_a_linters_plugin_is_not_installed_unasked(index):
    has = "import alpha, importlib.metadata as m; assert not [*m.distributions(name='pytest-ruff')]"
    files = PROJECT | {"requirements.txt": "alpha\npytest-ruff", "test_a.py": TEST(has)}
    async with opened(files) as testbed:
        assert testbed.suite.base.tests == {"test_a.py::A::test_it": "passed"}
