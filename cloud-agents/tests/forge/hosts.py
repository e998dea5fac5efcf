"""One test interface for every forge, so that the same suite runs against each."""

from contextlib import asynccontextmanager

from cloud_agents.factory import open_forge
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.settings import Settings
from repos import commit, git, make_repo

NAME = "acme/api"
FILES = {"app.py": "one\ntwo\nthree\n", "docs/guide.md": "Guide\n"}


class Host:
    def git(self, *args):
        return git(self.path, *args)


class GitHubHost(Host):
    def __init__(self, github):
        self.repo = github.add_repo(NAME, FILES, default_branch="develop")
        self.path = self.repo.path

    def settings(self, **overrides):
        return Settings(**overrides)

    def commit(self, branch, files):
        return self.repo.commit(branch, files)

    async def add_issue(self, title, body):
        return self.repo.add_issue(title, body).number


class GiteaHost(Host):
    def __init__(self, gitea):
        self.gitea = gitea
        self.repo = gitea.ann.add_repo(NAME, FILES, branch="develop")
        self.repo.add_collaborator(gitea.bot)
        self.path = gitea.server.git_dir(NAME)

    def git(self, *args):
        return git(self.path, "--git-dir=.", *args)

    def settings(self, **overrides):
        return Settings(**overrides)

    def commit(self, branch, files):
        return self.repo.commit(branch, files)

    async def add_issue(self, title, body):
        return self.repo.add_issue(title, body)


class LocalHost(Host):
    def __init__(self, folder):
        self.path = make_repo(folder, FILES, branch="develop")

    def settings(self, **overrides):
        return Settings(local_repos=f"{NAME}={self.path}", **overrides)

    def commit(self, branch, files):
        exists = git(self.path, "branch", "--list", branch)
        git(self.path, "switch", "--quiet", *([] if exists else ["--create"]), branch)
        sha = commit(self.path, files)
        git(self.path, "switch", "--quiet", "develop")
        return sha

    async def add_issue(self, title, body):
        return (await LocalRepository(NAME, self.path).open_issue(title, body)).number


@asynccontextmanager
async def opened(name=NAME, **overrides):
    async with open_forge(Settings(**overrides)).open(name) as repository:
        yield repository


async def propose(repository, branch="fix/issue-1", base="develop", **fields):
    fields = {"title": "Fix it", "body": "Body", "draft": False} | fields
    return await repository.propose(branch=branch, base=base, **fields)
