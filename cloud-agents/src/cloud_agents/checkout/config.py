"""The `[tests]` table of a checkout's `.cloud-agents.toml`."""

from cloud_agents.repo_config import CONFIG_FILE, ConfigError, RepoConfig, TestsConfig
from cloud_agents.sandbox.files import FileMissing, Folder


def read_config(repository: Folder) -> TestsConfig:
    try:
        config = RepoConfig(repository.read(CONFIG_FILE))
    except FileMissing:
        return TestsConfig()
    if config.unknown_table:
        raise ConfigError(config.unknown_table)
    return config.tests
