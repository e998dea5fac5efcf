import os
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings
from cloud_agents.settings.loading import read_settings


@pytest.fixture
def load(tmp_path):
    """Reads the bytes as the user's settings file, and leaves the environment as it was."""
    file = tmp_path / "cloud-agents" / "settings.env"
    file.parent.mkdir()

    def read(content, **environment):
        file.write_bytes(content)
        with mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(tmp_path), **environment):
            return read_settings()

    return read


def test_the_defaults_are_those_that_callers_rely_on():
    settings = Settings()
    assert (settings.task_timeout_seconds, settings.queue_timeout_seconds) == (1500, 1500)
    assert (settings.max_tasks, settings.port, settings.database_url) == (100, 8080, None)


@pytest.mark.parametrize(
    "content",
    [
        b"MAX_TASKS=7\n",
        b"\xef\xbb\xbfMAX_TASKS=7\r\n",
        b"# tasks\n\nexport MAX_TASKS = '7'  # few\n",
        b'max_tasks="7"',
    ],
)
def test_the_file_is_read_as_people_save_it(load, content):
    assert load(content).max_tasks == 7


def test_a_log_level_is_read_in_any_case(load):
    assert load(b"LOG_LEVEL=debug").log_level == "DEBUG"


@pytest.mark.parametrize(
    "password", ["s3c/ret-word", "s3c#ret?word", "s3c[ret-word", "s3c@ret-word"]
)
def test_a_database_password_is_masked_though_it_is_not_escaped(password):
    redact = Settings(database_url=f"postgresql://app:{password}@db/tasks").redactor
    assert redact(f"refused {password}") == "refused [REDACTED]"


def test_the_environment_wins_over_the_file(load):
    assert load(b"MAX_TASKS=7", MAX_TASKS="9").max_tasks == 9


def test_a_blank_value_is_unset_unless_blank_has_a_meaning(load):
    settings = load(b"DATABASE_URL=\nPORT=\nREVIEWER_DATASTORE_ID=\n", GITHUB_TOKEN="token\n")
    assert (settings.database_url, settings.port) == (None, 8080)
    assert settings.reviewer_datastore_id == ""
    assert settings.github_token.get_secret_value() == "token"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"MAX_TASKS=many", "MAX_TASKS: Input should be a valid integer"),
        (b"\n\nMAX_TASK=7", "line 3: there is no setting MAX_TASK: did you mean MAX_TASKS"),
        (b"TASK_RETENTION_DAYS=9999999", "TASK_RETENTION_DAYS: .* less than or equal to 36500"),
        (b"QUEUE_TIMEOUT_SECONDS=inf", "QUEUE_TIMEOUT_SECONDS: Input should be less than"),
        (b"GITHUB_API_URL=http://127.0.0.1:376030", "GITHUB_API_URL: Port out of range"),
        (b"PUBLIC_BASE_URL=https://127.0.0.1:8o80", "PUBLIC_BASE_URL: Port could not be"),
        (b"LOG_LEVEL=loud", "LOG_LEVEL: Input should be 'DEBUG'"),
        (b"PORT=1\nMAX_TASKS: 7", "line 2: expected NAME=value"),
        ("MAX_TASKS=7".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_setting_is_named(load, content, cause):
    with pytest.raises(AgentError, match=cause):
        load(content)


def test_a_wrong_secret_is_not_shown(load):
    with pytest.raises(AgentError, match="GITHUB_TOKEN") as refusal:
        load(b'GITHUB_TOKEN="hunter2 hunter2"')
    assert "hunter2" not in str(refusal.value)


def test_the_current_folder_configures_nothing(tmp_path, monkeypatch):
    for name in (".env", "settings.env", "cloud-agents/settings.env"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("MAX_TASKS=7")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert read_settings().max_tasks == 100


def test_a_default_file_that_cannot_be_reached_is_named(tmp_path, monkeypatch):
    # A link to itself, since no mode keeps root out.
    (tmp_path / "cloud-agents").symlink_to("cloud-agents")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(AgentError, match=r"cannot read the settings in .*settings\.env"):
        read_settings()


@given(st.from_regex(r"[\w$%&*(){}#=:/.+-]+", fullmatch=True))
def test_a_quoted_value_arrives_unchanged(load, value):
    assert load(f"MODEL_NAME='{value}'".encode()).model_name == value


def test_variables_in_the_file_are_expanded_and_a_password_keeps_its_dollar(load, tmp_path):
    content = b"WORKSPACE_DIR=$HOME/work\nAUTH_TOKEN=pa$SS_word\nMODEL_NAME='${HOME}'\n"
    settings = load(content, HOME=str(tmp_path))
    assert settings.workspace_dir == str(tmp_path / "work")
    assert (settings.auth_token.get_secret_value(), settings.model_name) == (
        "pa$SS_word",
        "${HOME}",
    )


def test_a_variable_that_is_not_set_is_refused_by_name(load):
    with pytest.raises(AgentError, match="line 1: WORKSPACE_DIR names a variable that is not set"):
        load(b"WORKSPACE_DIR=${NOWHERE}/work\n")


@pytest.mark.parametrize(
    ("more", "problem"),
    [
        ({"gitea_token": ""}, "set both GITEA_URL and GITEA_TOKEN"),
        ({"github_token": "x"}, "GITEA_URL and GITHUB_TOKEN name two forges"),
        ({"local_repos": "a/b=c"}, "GITEA_URL and LOCAL_REPOS name two forges"),
        ({"gitea_url": "https://me:secret@git.example"}, "with no credentials"),
    ],
)
def test_gitea_is_named_whole_and_alone(more, problem):
    with pytest.raises(ValueError, match=problem):
        Settings(**{"gitea_url": "https://git.example", "gitea_token": "x"} | more)
