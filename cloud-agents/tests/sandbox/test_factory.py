"""Choosing a sandbox at start, and reading the registry settings."""

import platform
import subprocess
import sys

import pytest

from cloud_agents.errors import AgentError
from cloud_agents.sandbox import landlock
from cloud_agents.sandbox.command import Command
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.sandbox.registries import read_registries
from cloud_agents.settings import Settings


@pytest.fixture
def unsupported_machine(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")


def test_required_refuses_where_nothing_works(unsupported_machine):
    with pytest.raises(AgentError, match=r"SANDBOX=required.*bubblewrap: .*landlock: "):
        open_sandbox(Settings(sandbox="required"))


async def test_auto_warns_where_nothing_works_and_still_hides_the_environment(
    unsupported_machine, caplog, monkeypatch, tmp_path
):
    monkeypatch.setenv("OURS", "hidden-value")
    sandbox = open_sandbox(Settings())
    assert sandbox.kind == "none"
    assert "No sandbox" in caplog.text
    result = await sandbox.run(Command(script="echo ${OURS:-unset}", folder=tmp_path, seconds=60))
    assert result.output == "unset\n"


def test_cloud_run_refuses_to_go_without_a_sandbox_unless_told_to(unsupported_machine):
    for sandbox in ("auto", "none"):
        with pytest.raises(AgentError, match=r"no sandbox.*gen2.*SANDBOX_ALLOW_METADATA=true"):
            open_sandbox(Settings(k_service="coder", sandbox=sandbox))
    assert open_sandbox(Settings(k_service="coder", sandbox_allow_metadata=True)).kind == "none"


def test_cloud_run_refuses_a_kernel_that_cannot_close_ports(kind, monkeypatch):
    if landlock.abi_version() >= landlock.TCP_PORTS:
        assert 80 not in open_sandbox(Settings(k_service="coder", sandbox=kind)).ports
    monkeypatch.setattr(landlock, "abi_version", lambda: landlock.TRUNCATION)
    with pytest.raises(AgentError, match=r"no Landlock rules for TCP.*SANDBOX_ALLOW_METADATA"):
        open_sandbox(Settings(k_service="coder", sandbox=kind))
    open_sandbox(Settings(k_service="coder", sandbox=kind, sandbox_allow_metadata=True))
    open_sandbox(Settings(sandbox=kind))


def test_a_bubblewrap_that_cannot_start_is_skipped(kind, monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no user namespaces; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    if kind == "landlock":
        assert open_sandbox(Settings(sandbox="required")).kind == "landlock"
    else:
        with pytest.raises(AgentError, match="bubblewrap: no user namespaces"):
            open_sandbox(Settings(sandbox=kind))


@pytest.mark.skipif(sys.platform != "linux", reason="prctl is Linux's")
def test_the_server_becomes_non_dumpable():
    program = """
import ctypes
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.settings import Settings
print(ctypes.CDLL(None).prctl(3))  # PR_GET_DUMPABLE
open_sandbox(Settings())
print(ctypes.CDLL(None).prctl(3))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"1", b"0"]


def test_task_folders_that_every_command_could_read_are_refused(kind, monkeypatch, tmp_path):
    settings = {"sandbox": kind, "workspace_dir": tmp_path / "work"}
    with pytest.raises(AgentError, match="set WORKSPACE_DIR"):
        open_sandbox(Settings(sandbox_readable=str(tmp_path), **settings))
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(AgentError, match="set WORKSPACE_DIR"):
        open_sandbox(Settings(**settings))


@pytest.mark.parametrize("password", ["plainword", "YWJjZGVm==", "one,two=three", "at@sign1"])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxys_port_is_opened_and_its_password_is_kept_from_later_commands(scheme, password):
    registries = read_registries({"https_proxy": f"{scheme}me:{password}@proxy.invalid:3128"})
    assert registries.public.env["https_proxy"] == "http://proxy.invalid:3128"
    assert password in registries.secrets
    assert 3128 in registries.ports


def test_names_beside_a_credential_are_not_treated_as_secrets(tmp_path):
    (tmp_path / "npmrc").write_text("email=maintainers@example.invalid\n//r/:_authToken=a-token")
    environ = {
        "NPM_CONFIG_USERCONFIG": str(tmp_path / "npmrc"),
        "UV_INDEX_OURS_USERNAME": "developer",
        "UV_INDEX_OURS_PASSWORD": "/a-password",
    }
    registries = read_registries(environ)
    assert {"a-token", "/a-password"} <= set(registries.secrets)
    assert not {"maintainers", "developer"} & set(registries.secrets)
    assert not environ.keys() & registries.public.env.keys()
