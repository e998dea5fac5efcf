"""Real installs with uv, from private indexes on loopback."""

import base64
import os
from urllib.parse import quote

import pytest

from checkout.package_index import PackageIndex
from checkout.testbeds import opened

SHOW = "python -c 'import alpha; print(alpha.VERSION)'"
ALPHA = {"requirements.txt": "alpha"}
POETRY = "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = '^3.9'\n"
LOCK = "[[package]]\nname = 'alpha'\nversion = '1.0'\n"


@pytest.fixture
def index(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) and name != "UV_PYTHON_DOWNLOADS":
            monkeypatch.delenv(name)
    with PackageIndex("0.3.1", "0.4", "1.0", "1.5", "2.0") as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.address)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index.address)
        monkeypatch.setenv("CACHE_DIR", str(tmp_path / "cache"))
        yield index


async def installed(files, **overrides):
    async with opened(files, **overrides) as testbed:
        assert testbed.setup_failure is None, testbed.setup_failure
        return (await testbed.shell(SHOW)).output.strip()


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"requirements.txt": "\ufeff# ours\r\nalpha \\\r\n  <2  # why\r\n"}, "1.5"),
        (
            {
                "requirements/test.txt": "-r base.in\n-c ../pins.txt",
                "requirements/base.in": "alpha",
                "pins.txt": "alpha==1.0",
            },
            "1.0",
        ),
        ({"pyproject.toml": POETRY + "alpha = '^1.0'", "poetry.lock": LOCK}, "1.0"),
        ({"pyproject.toml": POETRY + "alpha = '^1.0'"}, "1.5"),
        (
            {
                "pyproject.toml": "[dependency-groups]\ntest = [{include-group = 'a'}]\n"
                "a = ['alpha']\ndev = ['alpha==9']",
                "uv.lock": LOCK + "source = {registry = 'x'}",
            },
            "1.0",
        ),
        ({"tox.ini": "[testenv]\ndeps =\n  alpha<1\n  old: alpha==9"}, "0.4"),
    ],
)
async def test_dependencies_come_at_the_versions_asked_for(index, files, version):
    assert await installed(files) == version


async def test_a_version_that_pips_extra_index_lacks_comes_from_the_other(index, monkeypatch):
    with PackageIndex("2.0") as extra:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.address)
        assert await installed({"requirements.txt": "alpha==1.0"}) == "1.0"


async def test_a_failed_install_says_why_and_is_not_cached(index, tmp_path):
    async with opened({"requirements.txt": "alpha==9", "Makefile": "test:"}) as testbed:
        assert "alpha==9" in testbed.setup_failure
        assert index.password not in testbed.setup_failure
    assert not list(tmp_path.glob("cache/dependencies/*/"))


async def test_no_later_command_finds_the_index_password(index, kind):
    # Reversed, so that redaction cannot hide what a command did see.
    search = "{ env; grep -rah s3cret . $HOME $TMPDIR $VIRTUAL_ENV/ $(dirname $ALPHA); } | rev"
    search = f"ALPHA=$(python -c 'import alpha; print(alpha.__file__)'); {search}"
    files = ALPHA | {".cloud-agents.toml": "[tests]\ncommand = 'env | rev'"}
    async with opened(files, sandbox=kind, sandbox_network=True) as testbed:
        for seen in (await testbed.shell(search), await testbed.run()):
            assert f"PIP_INDEX_URL={index.url}/simple"[::-1] in seen.output
            assert "s3cret"[::-1] not in seen.output


async def test_setup_gets_the_index_password_and_cannot_print_it(index):
    files = {".cloud-agents.toml": "[tests]\nsetup = 'echo $PIP_INDEX_URL; false'\ncommand = ':'"}
    async with opened(files) as testbed:
        assert "//reader:[REDACTED]@127.0.0.1" in testbed.setup_failure


async def test_a_task_cannot_change_what_the_next_one_imports(index, kind):
    change = 'python -c \'import alpha; open(alpha.__file__, "a").write("VERSION = 0")\''
    files = ALPHA | {"change.sh": change, "Makefile": "test:\n\tsh change.sh"}
    async with opened(files, sandbox=kind) as testbed:
        assert "Error: [Errno" in (await testbed.shell(change)).output
        assert "Error: [Errno" in (await testbed.run()).output
    downloads = len(index.downloads)
    assert await installed(ALPHA, sandbox=kind) == "2.0"
    assert len(index.downloads) == downloads


@pytest.mark.parametrize("asked", [False, True])
async def test_the_token_is_in_the_shell_only_when_asked_for_and_never_in_a_run(kind, asked):
    token = "a-token-of-ours/1+2"
    show = "echo ${GITHUB_TOKEN:-none} | rev"
    files = {".cloud-agents.toml": f"[tests]\nsetup = '{show} >seen'\ncommand = '{show}'"}
    async with opened(files, sandbox=kind, github_token=token, shell_github_token=asked) as testbed:
        expected = (token if asked else "none")[::-1] + "\n"
        assert (await testbed.shell(show)).output == expected
        assert await (await testbed.model()).read("seen") == expected.encode()
        assert (await testbed.run()).output == "enon\n"


@pytest.mark.parametrize(
    ("name", "site"),
    [
        ("github_token", {"github_api_url": "https://git.example.invalid/api/v3"}),
        ("gitea_token", {"gitea_url": "https://git.example.invalid"}),
    ],
)
async def test_git_is_given_the_token_for_the_forge_alone_and_no_form_of_it_is_shown(
    kind, name, site
):
    token = "a-token-of-ours/1+2"
    settings = {name: token, **site}
    async with opened({}, sandbox=kind, shell_github_token=True, **settings) as testbed:
        ask = "printf 'protocol=https\\nhost={}\\n' | git credential fill".format
        assert "password=[REDACTED]" in (await testbed.shell(ask("git.example.invalid"))).output
        assert "password=" not in (await testbed.shell(ask("other.example.invalid"))).output
        for form in (quote(token, safe=""), base64.b64encode(token.encode()).decode()):
            assert (await testbed.shell(f"echo {form}")).output == "[REDACTED]\n"
        header = await testbed.shell(f"printf x-access-token:${name.upper()} | base64")
        assert "[REDACTED]" in header.output
