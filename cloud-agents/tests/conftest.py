"""Every test runs offline, with none of the developer's settings."""

import importlib.util
import logging
import os
import runpy
import signal
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from cloud_agents.settings import Settings
from standins.metadata import MetadataStandIn

OFFLINE = Path(__file__).parent / "offline"

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


def pytest_configure(config):
    # Before collection, since google-auth reads the metadata host when it is imported.
    for name in list(os.environ):
        if name.lower() in Settings.model_fields or name.startswith(
            ("GOOGLE_", "GEMINI_", "OPENAI_", "OTEL_", "K_SERVICE")
        ):
            del os.environ[name]
    home = tempfile.TemporaryDirectory(prefix="cloud-agents-tests-")
    config.add_cleanup(home.cleanup)
    config.metadata_server = MetadataStandIn().__enter__()
    os.environ.update(
        config.metadata_server.env,
        TESTS_REFUSED_HOSTS=f"{home.name}/refused-hosts",
        PYTHONPATH=str(OFFLINE),
        XDG_CONFIG_HOME=f"{home.name}/config",
        # Kept between runs, so that the tests install pytest for their repositories only once.
        CACHE_DIR=str(config.rootpath / ".cache" / "tests"),
        UV_PYTHON_DOWNLOADS="never",
        CLOUDSDK_CONFIG=f"{home.name}/gcloud",
        GOPROXY="off",
        MAVEN_ARGS="--offline",
        GRADLE_OFFLINE="true",
        CARGO_NET_OFFLINE="true",
    )
    runpy.run_path(str(OFFLINE / "sitecustomize.py"))
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("adk") and not importlib.util.find_spec("google.adk"):
        pytest.skip("google-adk is not installed")


@pytest.fixture(autouse=True)
def stays_on_loopback(request):
    """Fails a test that reached for another host, or for metadata without asking for `metadata`."""
    yield
    probes = request.config.metadata_server.requests
    paths = [probe.path for probe in probes]
    probes.clear()
    log = Path(os.environ["TESTS_REFUSED_HOSTS"])
    hosts = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    assert not hosts, f"tried to reach {hosts}"
    assert not paths or "metadata" in request.fixturenames, f"probed the metadata server: {paths}"


@pytest.fixture(autouse=True)
def restores_logging():
    """A command that runs in this process points the log at a stream that closes with the test."""
    handlers = list(logging.root.handlers)
    yield
    logging.root.handlers = handlers
    logging.getLogger("cloud_agents").setLevel(logging.NOTSET)
    logging.captureWarnings(False)


@pytest.fixture
def metadata(request):
    """The metadata server that Google's libraries find, here and in child processes."""
    return request.config.metadata_server


@pytest.fixture
def github(tmp_path_factory, monkeypatch):
    """A GitHub stand-in, which `Settings()` and child processes are pointed at."""
    from standins.github import GitHubStandIn

    with GitHubStandIn(tmp_path_factory.mktemp("github")) as stand_in:
        for name, value in stand_in.env.items():
            monkeypatch.setenv(name, value)
        yield stand_in


@pytest.fixture(scope="session")
def gitea_server():
    from cloud_agents.demo.gitea import start_gitea

    with start_gitea() as server:
        users = {name: server.add_user(name) for name in ("ann", "bot", "eve")}
        yield SimpleNamespace(server=server, **users)


@pytest.fixture
def gitea(gitea_server, monkeypatch):
    """A real Gitea with three users and no repository. `Settings()` and children work as `bot`."""
    server = gitea_server.server
    for name, value in (server.env(gitea_server.bot) | {"GITEA_RETRY_SECONDS": "0.02"}).items():
        monkeypatch.setenv(name, value)
    yield gitea_server
    for repo in server.admin.api("GET", "/repos/search", limit=50)["data"]:
        server.admin.api("DELETE", f"/repos/{repo['full_name']}")


@pytest.fixture
def model(monkeypatch):
    """A scripted Gemini stand-in, which `Settings()` and child processes are pointed at."""
    pytest.importorskip("google.adk")
    from standins.model import ModelStandIn

    with ModelStandIn() as stand_in:
        for name, value in stand_in.env.items():
            monkeypatch.setenv(name, value)
        yield stand_in
