import re
import socket
from pathlib import Path

import pytest

from checkout.testbeds import opened, run_base
from cloud_agents.errors import AgentError

DOCS = Path(__file__).parents[3] / "docs"


async def test_a_file_that_cannot_be_collected_hides_no_other_test():
    files = {"tests/test_a.py": "def test_a(): pass", "tests/test_b.py": "import missing"}
    async with opened(files) as testbed:
        await testbed.shell("echo 'raise SystemExit' >conftest.py")
        run = await testbed.run()
    assert run.tests == {"tests/test_a.py::test_a": "passed"}
    assert "No module named 'missing'" in run.load_errors["tests/test_b.py"]
    assert run.summary() == "1 passed, 1 file not loaded"
    assert not (await testbed.model()).folder.exists()


async def test_a_configured_suite_runs_with_what_its_setup_made():
    config = (
        "\ufeff[tests]\r\nreport = 'r.xml'\r\ncommand = 'cp made r.xml'\r\n"
        "setup = '''echo '<a><testcase name=\"t\"/></a>' >made'''\r\n"
    )
    async with opened({".cloud-agents.toml": config}) as testbed:
        assert (await testbed.model()).setup_made == {"made"}
        assert (await testbed.run()).tests == {"t": "passed"}


async def test_the_documented_configuration_works_as_written(kind):
    example = re.search(r"```toml\n(.*?)```", (DOCS / "repositories.md").read_text(), re.DOTALL)
    files = {
        ".cloud-agents.toml": example[1],
        "build/junit/stale.xml": "<a><testcase name='stale'/></a>",
        "Makefile": "deps:\n\techo '<a><testcase name=\"t\"/></a>' >made\n"
        "check:\n\tcp made build/junit/one.xml\n",
    }
    run = await run_base(files, sandbox=kind)
    assert (run.command, run.tests) == ("make check", {"t": "passed"})


@pytest.mark.parametrize(
    ("recipe", "exit_code", "tests"),
    [
        ("@true", 0, None),
        (r"@printf '1..2\nok 1 a\nnot ok 2 b\n'; false", 2, {"a": "passed", "b": "failed"}),
    ],
)
async def test_make_test_is_found_and_its_tap_is_read(kind, recipe, exit_code, tests):
    run = await run_base({"Makefile": f".PHONY: test\ntest:\n\t{recipe}\n"}, sandbox=kind)
    assert (run.command, run.exit_code, run.tests) == ("make test", exit_code, tests)


async def test_a_run_that_a_limit_ends_shows_how_far_it_got():
    command = "echo so far; head -c 3M /dev/zero >big || sleep 100"
    files = {".cloud-agents.toml": f"[tests]\ncommand = '{command}'"}
    run = await run_base(files, workspace_max_mb=1)
    assert run.exit_code is None
    assert "so far" in run.output
    assert run.output.endswith("[Stopped by the disk limit of 1 MB]")


async def test_a_repository_over_the_size_limit_is_refused():
    with pytest.raises(AgentError, match="acme/api is larger than WORKSPACE_MAX_MB"):
        async with opened({"big": b"x" * 2_000_000}, workspace_max_mb=1):
            pass


async def test_a_full_workspace_takes_no_more_but_can_be_cleared(kind):
    async with opened({}, sandbox=kind, workspace_max_mb=1) as testbed:
        await testbed.shell("for name in a b c; do head -c 600000 /dev/zero >$name; done")
        assert (await testbed.shell("echo x >d")).limit == "disk limit of 1 MB"
        assert (await testbed.shell("rm b c")).exit_code == 0
        assert (await testbed.shell("echo x >d")).exit_code == 0


async def test_the_shell_reaches_neither_the_runs_nor_git_nor_another_task(kind):
    async with (
        opened({"secret": "theirs"}, sandbox=kind) as other,
        opened({}, sandbox=kind) as mine,
    ):
        (mine.clone.folder / "secret").write_text("theirs")
        runs = (await mine.model()).folder.parents[1] / "test"
        folders = [(await other.model()).folder, mine.clone.folder, runs / "env", runs / "repo"]
        for folder in folders:
            assert "theirs" not in (await mine.shell(f"cat {folder}/secret; >{folder}/new")).output
            assert folder.is_dir()
            assert not (folder / "new").exists()


async def test_files_that_setup_left_unreadable_or_special_do_not_stop_the_task(kind):
    setup = "mkdir -p a/b ~/c; echo x >a/b/f; mkfifo p $VIRTUAL_ENV/p; chmod 0 a/b/f a/b ~/c"
    files = {".cloud-agents.toml": f"[tests]\nsetup = '{setup}'\ncommand = 'cat a/b/f; chmod 0 a'"}
    async with opened(files, sandbox=kind) as testbed:
        assert (await testbed.run()).output == "x\n"
        task_folder = (await testbed.model()).folder.parents[1]
    assert not task_folder.exists()


async def test_in_bubblewrap_tests_have_a_loopback_of_their_own(kind):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        files = {
            "test_a.py": "import socket\ndef test_a():\n"
            f"  with socket.create_server({taken.getsockname()}) as server:\n"
            "    socket.create_connection(server.getsockname()).close()"
        }
        run = await run_base(files, sandbox=kind)
    assert run.tests == {"test_a.py::test_a": "passed" if kind == "bubblewrap" else "failed"}


@pytest.mark.slow
async def test_an_editable_install_imports_each_runs_own_tree(kind):
    base = {
        "pyproject.toml": "[build-system]\nrequires=['setuptools','setuptools-scm']\n"
        "[project]\nname='shop'\ndynamic=['version']\noptional-dependencies.test=['six']\n"
        "[tool.setuptools_scm]\nversion_file='src/shop/_version.py'",
        "src/shop/__init__.py": "from . import _version\nx = 1",
        "tests/test_a.py": "import shop, six\ndef test_x(): assert shop.x == 2",
    }
    async with opened(base, sandbox=kind) as testbed:
        assert testbed.setup_failure is None
        await (await testbed.model()).write("src/shop/__init__.py", b"x = 2")
        assert (await testbed.shell("pytest -q")).exit_code == 0
        assert (await testbed.run()).named("failed") == ["tests/test_a.py::test_x"]


@pytest.mark.slow
async def test_a_poetry_package_is_built_and_its_groups_are_installed():
    files = {
        "pyproject.toml": "[tool.poetry]\nname='shop'\nversion='1'\ndescription=''\nauthors=[]\n"
        "dependencies={python='^3.9', idna='^3'}\ngroup.dev.dependencies.six='^1.16'\n"
        "[build-system]\nrequires=['poetry-core']\nbuild-backend='poetry.core.masonry.api'",
        "src/shop/__init__.py": "import idna",
        "tests/test_a.py": "import shop, six\ndef test_a(): pass",
    }
    assert (await run_base(files)).tests == {"tests/test_a.py::test_a": "passed"}
