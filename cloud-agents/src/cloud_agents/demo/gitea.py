"""A real Gitea on loopback, and a client that plays its users.

with start_gitea() as gitea:
    ann, bot = gitea.add_user("ann"), gitea.add_user("bot")
    repo = ann.add_repo("acme/api", {"app.py": "..."})
    repo.add_collaborator(bot)
    repo.add_issue("It breaks", labels=["agent"])
    repo.by(bot).comment(1, "On it")
"""

import base64
import configparser
import os
import pwd
import secrets
import shlex
import shutil
import socket
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

import httpx

from cloud_agents.errors import AgentError

Files = Mapping[str, str | bytes | None]
"""By path. None deletes."""
Config = Mapping[str, Mapping[str, str]]
"""Sections of `app.ini`."""

_ADMIN = "boss"
_START_SECONDS = 120
_STOP_SECONDS = 10
_SCOPES = ("write:repository", "write:issue", "write:organization", "write:user")
_CONFIG: Config = {
    "server": {
        "HTTP_ADDR": "127.0.0.1",
        "OFFLINE_MODE": "true",
        "DISABLE_SSH": "true",
        "GRACEFUL_HAMMER_TIME": "0s",
    },
    "database": {"DB_TYPE": "sqlite3", "SQLITE_JOURNAL_MODE": "WAL", "SQLITE_TIMEOUT": "30000"},
    "security": {"INSTALL_LOCK": "true", "SUCCESSFUL_TOKENS_CACHE_SIZE": "200"},
    "service": {"DISABLE_REGISTRATION": "true"},
    "picture": {"DISABLE_GRAVATAR": "true", "ENABLE_FEDERATED_AVATAR": "false"},
    "cron.update_checker": {"ENABLED": "false"},
    "actions": {"ENABLED": "false"},
    "oauth2": {"ENABLED": "false"},  # saves making an RSA key
    "webhook": {"ALLOWED_HOST_LIST": "loopback"},
    "queue": {"TYPE": "channel", "LENGTH": "10000"},  # the one on disk is polled, with pauses
    "indexer": {"ISSUE_INDEXER_TYPE": "db"},
    # After a merge, look for conflicts in the pull requests that are read, and not in all.
    "repository.pull-request": {"DELAY_CHECK_FOR_INACTIVE_DAYS": "0"},
    "log": {"MODE": "console", "LEVEL": "Info"},
}


@dataclass(frozen=True)
class User:
    name: str
    password: str = field(repr=False)
    token: str = field(repr=False)
    http: httpx.Client = field(repr=False)

    def api(self, method: str, path: str, body: object = None, **query: str | int) -> Any:
        """Any call under `/api/v1`."""
        headers = {"Authorization": f"token {self.token}"}
        return _json(self.http.request(method, path, json=body, params=query, headers=headers))

    def add_repo(
        self, name: str, files: Files, *, branch: str = "main", private: bool = False
    ) -> "Repo":
        """An owner other than this user is an organisation, which is created if need be."""
        owner, _, short = name.partition("/")
        if owner != self.name and self.http.get(f"/orgs/{owner}").is_error:
            self.api("POST", "/orgs", {"username": owner})
        path = "/user/repos" if owner == self.name else f"/orgs/{owner}/repos"
        self.api("POST", path, {"name": short, "default_branch": branch, "private": private})
        repo = Repo(name, branch, self)
        if files:
            changes = [_change(path, content, None) for path, content in files.items()]
            repo.api("POST", "/contents", {"branch": branch, "files": changes, "message": "Start"})
        return repo


@dataclass(frozen=True)
class Repo:
    """A repository, as one user acts on it."""

    name: str
    default_branch: str
    user: User

    def by(self, user: User) -> Self:
        return replace(self, user=user)

    def api(self, method: str, path: str = "", body: object = None, **query: str | int) -> Any:
        """Any call under `/api/v1/repos/OWNER/NAME`."""
        return self.user.api(method, f"/repos/{self.name}{path}", body, **query)

    def add_collaborator(
        self, user: User, may: Literal["read", "write", "admin"] = "write"
    ) -> None:
        self.api("PUT", f"/collaborators/{user.name}", {"permission": may})

    def commit(self, branch: str, files: Files, message: str = "Change files") -> str:
        """A new branch starts from the default one."""
        start = branch if self._find(f"/branches/{branch}") else self.default_branch
        changes = [
            _change(path, content, self._find(f"/contents/{quote(path)}", ref=start))
            for path, content in files.items()
        ]
        fields = {"branch": start, "new_branch": branch, "files": changes, "message": message}
        return str(self.api("POST", "/contents", fields)["commit"]["sha"])

    def add_issue(self, title: str, body: str = "", *, labels: Sequence[str] = ()) -> int:
        fields = {"title": title, "body": body, "labels": list(map(self.add_label, labels))}
        return int(self.api("POST", "/issues", fields)["number"])

    def add_pull(self, branch: str, title: str, body: str = "") -> int:
        fields = {"head": branch, "base": self.default_branch, "title": title, "body": body}
        return int(self.api("POST", "/pulls", fields)["number"])

    def edit(self, number: int, **fields: object) -> None:
        """Such as `title`, `body`, `state` or `assignees`."""
        self.api("PATCH", f"/issues/{number}", fields)

    def add_label(self, name: str) -> int:
        """The id of the repository's label, which is created if need be."""
        labels = {label["name"]: label for label in self.api("GET", "/labels", limit=50)}
        label = labels.get(name) or self.api("POST", "/labels", {"name": name, "color": "#cccccc"})
        return int(label["id"])

    def label(self, number: int, name: str) -> None:
        self.api("POST", f"/issues/{number}/labels", {"labels": [self.add_label(name)]})

    def unlabel(self, number: int, name: str) -> None:
        self.api("DELETE", f"/issues/{number}/labels/{self.add_label(name)}")

    def comment(self, number: int, body: str) -> int:
        return int(self.api("POST", f"/issues/{number}/comments", {"body": body})["id"])

    def comments(self, number: int) -> list[str]:
        return [post["body"] for post in self.api("GET", f"/issues/{number}/comments")]

    def review(
        self,
        number: int,
        verdict: Literal["APPROVED", "REQUEST_CHANGES", "COMMENT"],
        body: str = "",
        inline: Sequence[tuple[str, int, str]] = (),
    ) -> int:
        """Of the head. Each inline comment is a path, a line and a text."""
        comments = [{"path": path, "new_position": n, "body": text} for path, n, text in inline]
        fields = {"event": verdict, "body": body, "comments": comments}
        return int(self.api("POST", f"/pulls/{number}/reviews", fields)["id"])

    def set_status(self, sha: str, name: str, state: str, description: str = "") -> None:
        fields = {"context": name, "state": state, "description": description}
        self.api("POST", f"/statuses/{sha}", fields)

    def add_hook(
        self, url: str, secret: str, events: Sequence[str] = ("issues", "pull_request", "status")
    ) -> None:
        config = {"url": url, "content_type": "json", "secret": secret}
        fields = {"type": "gitea", "active": True, "events": list(events), "config": config}
        self.api("POST", "/hooks", fields)

    def _find(self, path: str, **query: str) -> Any:
        try:
            return self.api("GET", path, None, **query)
        except _NotFound:
            return None


@dataclass(frozen=True)
class Gitea:
    url: str
    admin: User
    folder: Path

    @property
    def log(self) -> Path:
        """It has a line for each request."""
        return self.folder / "log"

    def add_user(self, name: str) -> User:
        password = secrets.token_urlsafe()
        account = {"username": name, "email": f"{name}@example.invalid", "password": password}
        self.admin.api("POST", "/admin/users", account | {"must_change_password": False})
        return _sign_in(self.admin.http, name, password, _SCOPES)

    def env(self, user: User) -> dict[str, str]:
        """The settings that make the agents work here, as that user."""
        return {"GITEA_URL": self.url, "GITEA_TOKEN": user.token}

    def git_dir(self, repo_name: str) -> Path:
        """The server's own bare repository, for reading. Git needs it named with `--git-dir`."""
        return self.folder / "data" / "gitea-repositories" / f"{repo_name.lower()}.git"


@contextmanager
def start_gitea(config: Config | None = None) -> Iterator[Gitea]:
    """Runs the `gitea` on PATH, and deletes its data afterwards. Blocks for a few seconds."""
    with tempfile.TemporaryDirectory(prefix="gitea-", ignore_cleanup_errors=True) as temporary:
        folder, password = Path(temporary), secrets.token_urlsafe()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        url = f"http://127.0.0.1:{port}"
        program = _Program(folder)
        address = {"server": {"HTTP_PORT": str(port), "ROOT_URL": f"{url}/"}}
        program.configure(_CONFIG, address, config or {})
        program.run("migrate")
        program.run(
            *("admin", "user", "create", "--admin", "--must-change-password=false"),
            *(f"--username={_ADMIN}", f"--email={_ADMIN}@example.invalid"),
            f"--password={password}",
        )
        with (
            program.start("web") as server,
            httpx.Client(base_url=f"{url}/api/v1", trust_env=False, timeout=120) as http,
        ):
            if not _wait_until_up(http, server):
                raise program.failure()
            yield Gitea(url, _sign_in(http, _ADMIN, password, ["all"]), folder)


class _Program:
    """Gitea refuses to run as root, so root runs it as `nobody`."""

    def __init__(self, folder: Path) -> None:
        if not (found := shutil.which("gitea")):
            raise AgentError("gitea is not on PATH: install it, for example from conda-forge")
        self._folder, self._binary = folder, Path(found).resolve()
        self._as_root = os.geteuid() == 0
        self._account = pwd.getpwnam("nobody") if self._as_root else pwd.getpwuid(os.geteuid())
        if self._as_root and not all(p.stat().st_mode & stat.S_IXOTH for p in self._binary.parents):
            self._binary = Path(shutil.copy(self._binary, folder))

    def configure(self, *layers: Config) -> None:
        parser = configparser.ConfigParser(interpolation=None)
        parser.optionxform = str  # type: ignore[method-assign,assignment]
        for layer in (*layers, {"git.config": {"core.hooksPath": str(self._write_hooks())}}):
            parser.read_dict(layer)
        with (self._folder / "app.ini").open("w") as file:
            file.write(f"RUN_USER = {self._account.pw_name}\n")
            parser.write(file)
        if self._as_root:
            for path in (self._folder, self._folder / "app.ini"):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)

    def _write_hooks(self) -> Path:
        """Gitea's own start the whole program three times a push, even to do nothing."""
        hooks = self._folder / "hooks"
        hooks.mkdir()
        hooks.chmod(0o755)
        for name in ("pre-receive", "post-receive", "proc-receive"):
            command = [str(self._binary), "hook", f"--config={self._folder}/app.ini", name]
            script = f'#!/bin/sh\n[ "$GITEA_INTERNAL_PUSH" = true ] || exec {shlex.join(command)}\n'
            (hooks / name).write_text(script)
            (hooks / name).chmod(0o755)
        return hooks

    def run(self, *args: str) -> None:
        with self.start(*args) as process:
            if process.wait():
                raise self.failure()

    @contextmanager
    def start(self, *args: str) -> Iterator[subprocess.Popen[bytes]]:
        folder, account = self._folder, self._account
        drop: dict[str, Any] = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        path = f"{self._binary.parent}:{os.environ.get('PATH', os.defpath)}"
        with (folder / "log").open("ab") as log:
            process = subprocess.Popen(
                [self._binary, f"--work-path={folder}", f"--config={folder}/app.ini", *args],
                cwd=folder,
                env={"HOME": str(folder), "USER": account.pw_name, "PATH": path},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **(drop if self._as_root else {}),
            )
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            process.kill()
            process.wait()

    def failure(self) -> AgentError:
        end = (self._folder / "log").read_text("utf-8", "replace")[-2000:]
        return AgentError(f"Gitea did not start:\n{end}")


class _NotFound(AgentError):
    pass


def _wait_until_up(http: httpx.Client, server: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            return not http.get("/version").is_server_error
        time.sleep(0.05)
    return False


def _sign_in(http: httpx.Client, name: str, password: str, scopes: Sequence[str]) -> User:
    fields = {"name": "cloud-agents", "scopes": list(scopes)}
    token = _json(http.post(f"/users/{name}/tokens", json=fields, auth=(name, password)))
    return User(name, password, token["sha1"], http)


def _json(response: httpx.Response) -> Any:
    if response.is_error:
        request, kind = response.request, _NotFound if response.status_code == 404 else AgentError
        raise kind(
            f"Gitea answered {response.status_code} to {request.method} {request.url.path}: "
            f"{response.text[:500]}"
        )
    return response.json() if response.content else None


def _change(path: str, content: str | bytes | None, old: Any) -> dict[str, str]:
    change = {"path": path, "operation": "create"}
    if old:
        change |= {"operation": "delete" if content is None else "update", "sha": old["sha"]}
    data = content.encode() if isinstance(content, str) else content or b""
    return change | {"content": base64.b64encode(data).decode()}
