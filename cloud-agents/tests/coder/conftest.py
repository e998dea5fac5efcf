import pytest

from forge.hosts import NAME


@pytest.fixture
def repo(github):
    return github.add_repo(NAME, {"app.py": "bug\n"})


@pytest.fixture
def issue(repo):
    return repo.add_issue("Bug")


@pytest.fixture
def pull(repo, issue):
    pull = repo.add_pull("fix", {"app.py": "fixed\n"}, title="Fix it", author="agent")
    pull.unknown_reads = 0
    return pull
