"""The server: authentication, permissions, rate limits and injected faults."""

import base64
import inspect
import itertools
import math
import re
import secrets
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from standins.github import manifests
from standins.github.calls import Account, Call, Refusal, found
from standins.github.codeload import Codeload
from standins.github.hosted import Repo
from standins.github.lfs import BATCH, LfsStorage
from standins.github.routes import route_for
from standins.loopback import Response, StandIn

APP_ID = "1"
GIT_PATH = re.compile(r"/([^/]+/[^/]+)\.git(/.+)")
NEW_APP = re.compile(r"(?:/organizations/([^/]+))?/settings/apps/new")
BY_ID = re.compile(r"/repositories/(\d+)")


@dataclass
class Hook:
    method: str
    path: str
    answer: object
    after_effect: bool
    times: float


class GitHubStandIn(StandIn):
    def __init__(self, folder):
        self.folder = Path(folder)
        self.repos, self.accounts = {}, {}
        self.requests = []
        """All of them: to the API, to git and for archives. Each gets its `.response`."""
        self.login = "agent"
        self.token = self.add_token(self.login)
        self.codeload, self.lfs = Codeload(self), LfsStorage()
        self.app_installed_on, self.app_token_seconds, self._app_key = [], 3600, None
        self.manifests, self.app_lacks, self.webhook_secret = {}, set(), None
        self._ids, self._lock = itertools.count(1), threading.Lock()
        self._attachments = {}
        self._hooks, self._used = [], {}
        self._allowance = self._reset_at = None

    def __enter__(self):
        self.codeload.__enter__()
        self.lfs.__enter__()
        return super().__enter__()

    def __exit__(self, *exception):
        self.codeload.__exit__()
        self.lfs.__exit__()
        super().__exit__()

    @property
    def env(self):
        """Also shortens the pauses that only the real GitHub needs."""
        return {
            "GITHUB_API_URL": self.url,
            "GITHUB_TOKEN": self.token,
            "GITHUB_RETRY_SECONDS": "0.01",
            "MERGE_CHECKS_GRACE_SECONDS": "0",
        }

    def add_repo(self, name, files, default_branch="main", private=False):
        repo = Repo(name, self.folder / f"{name}.git", default_branch, private, self._ids)
        repo.collaborators[self.login] = "write"
        repo.commit(default_branch, files, "Start")
        self.repos[name.lower()] = repo
        return repo

    def rename(self, repo, name):
        """The old name keeps redirecting."""
        self.repos[name.lower()], repo.name = repo, name

    def repo_by_id(self, number):
        return next((repo for repo in list(self.repos.values()) if repo.id == int(number)), None)

    def add_token(self, login, lacks=(), **limits):
        """Matches no GitHub token pattern, so it is redacted only if its value is known."""
        token = f"stand-in-{secrets.token_hex(16)}"
        self.accounts[token] = Account(login, set(lacks), **limits)
        return token

    def install_app(self, *repos):
        """The variables by which the App signs in."""
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import rsa

        key = rsa.generate_private_key(65537, 2048)
        self._app_key, self.app_installed_on = key.public_key(), repos
        pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        return {"GITHUB_APP_ID": APP_ID, "GITHUB_APP_PRIVATE_KEY": pem.decode()}

    def attach(self, content, media_type="image/png"):
        """The URL of a file that someone dropped into an issue."""
        path = f"/user-attachments/assets/{secrets.token_hex(8)}"
        self._attachments[path] = Response(content, headers={"Content-Type": media_type})
        return self.url + path

    def limit_rate(self, remaining, reset_in=3600):
        """Without this call, requests are counted but never refused."""
        self._used, self._allowance = {}, remaining
        self._reset_at = math.ceil(time.time() + reset_in)

    def on(self, method, path_regex, callback, after_effect=False, times=math.inf):
        """Call `callback(request)`, or `callback()`, under no lock. It may give the `Response`."""
        parameters = inspect.signature(callback).parameters.values()
        takes_request = any(each.default is each.empty for each in parameters)
        answer = callback if takes_request else lambda request: callback()
        self._hooks.append(Hook(method, path_regex, answer, after_effect, times))

    def fail(
        self, method, path_regex, status, after_effect=False, times=1, message=None, headers=None
    ):
        def failure():
            return Refusal(status, message or "Server Error", headers=headers).response

        self.on(method, path_regex, failure, after_effect, times)

    def handle(self, request):
        return self.intercept(request, self._answer)

    def intercept(self, request, answer):
        self.requests.append(request)
        response = self._hooked(request, after_effect=False)
        if not response:
            response = answer(request)
            response = self._hooked(request, after_effect=True) or response
        request.response = response
        return response

    def _hooked(self, request, after_effect):
        for hook in list(self._hooks):
            if (hook.method, hook.after_effect) != (request.method, after_effect):
                continue
            with self._lock:
                due = hook.times > 0 and bool(re.search(hook.path, request.path))
                hook.times -= due
            if due and isinstance(response := hook.answer(request), Response):
                return response
        return None

    def _answer(self, request):
        if request.path in self._attachments:
            return self._attachments[request.path]
        if match := GIT_PATH.fullmatch(request.path):
            return self._git(request, *match.groups())
        if match := NEW_APP.fullmatch(request.path):
            return manifests.submit(self, request, match[1])
        account = None
        try:
            route, values = route_for(request.method, BY_ID.sub(self._named, request.path, count=1))
            account = self._sign_in(request, route[2])
            self._count(request, account)
            response = self._call(Call(self, request, account), route, values)
        except Refusal as refusal:
            response = refusal.response
        rate = {f"X-RateLimit-{key.title()}": value for key, value in self.rate(account).items()}
        response.headers = rate | {"X-RateLimit-Resource": "core"} | response.headers
        return response

    def _named(self, match):
        return f"/repos/{found(self.repo_by_id(match[1])).name}"

    def _call(self, call, route, values):
        method, template, permission, handler = route
        if not template.startswith("/repos/"):
            return handler(call, *values)
        name = "/".join(values[:2])
        call.repo = repo = found(self.repos.get(name.lower()))
        if permission != "app" and not can_read(call.account, repo):
            raise Refusal(404, "Not Found")
        if name.lower() != repo.name.lower():
            rest = call.request.path.removeprefix(f"/repos/{name}")
            location = {"Location": f"{self.url}/repositories/{repo.id}{rest}"}
            raise Refusal(301 if method == "GET" else 307, "Moved Permanently", headers=location)
        if call.account and permission in call.account.lacks:
            raise Refusal(403, "Resource not accessible by personal access token")
        with repo.lock:
            return handler(call, *values[2:])

    def _sign_in(self, request, permission):
        token = request.headers.get("Authorization", "").partition(" ")[2]
        if permission == "app":
            import jwt

            try:
                jwt.decode(token, self._app_key or "", ["RS256"], issuer=APP_ID)
            except jwt.PyJWTError:
                raise Refusal(401, "A JSON web token could not be decoded") from None
            return Account("app")
        if token and not self._account(token):
            raise Refusal(401, "Bad credentials")
        if not token and not permission.endswith(":read"):
            raise Refusal(401, "Requires authentication")
        return self._account(token)

    def _account(self, token):
        account = self.accounts.get(token)
        return account if account and account.expires_at > time.time() else None

    def rate(self, account):
        if self._reset_at and time.time() >= self._reset_at:
            self._used, self._allowance, self._reset_at = {}, None, None
        limit, used = 5000 if account else 60, self._used.get(account and account.login, 0)
        left = max(1, limit - used) if self._allowance is None else max(0, self._allowance - used)
        reset = self._reset_at or int(time.time()) + 3600
        return {"limit": limit, "remaining": left, "used": limit - left, "reset": reset}

    def _count(self, request, account):
        if request.path == "/rate_limit":
            return
        with self._lock:
            if not self.rate(account)["remaining"]:
                raise Refusal(403, "API rate limit exceeded for 127.0.0.1.")
            key = account and account.login
            self._used[key] = self._used.get(key, 0) + 1

    def _git(self, request, name, path):
        repo = self.repos.get(name.lower())
        basic = request.headers.get("Authorization", "").partition(" ")[2]
        account = self._account(base64.b64decode(basic).decode().partition(":")[2])
        pushing = "git-receive-pack" in (path[1:], request.query.get("service"))
        pushing |= path == BATCH and request.json["operation"] == "upload"
        if not account and (basic or pushing or not repo or repo.private):
            challenge = {"WWW-Authenticate": 'Basic realm="GitHub"', "Content-Type": "text/plain"}
            return Response(b"Invalid username or token.", 401, challenge)
        if not repo or not can_read(account, repo):
            return Response(b"Repository not found.", 404, {"Content-Type": "text/plain"})
        if pushing and not can_push(account, repo):
            denial = f"Permission to {name}.git denied to {account.login}."
            return Response(denial.encode(), 403, {"Content-Type": "text/plain"})
        if path == BATCH:
            return self.lfs.batch(request)
        status, headers, body = repo.git.serve(request, path)
        if pushing and request.method == "POST":
            repo.follow_branches()
        return Response(body, status, headers)


def can_read(account, repo):
    return not repo.private or bool(
        account and (account.only == repo.name or account.login in repo.collaborators)
    )


def can_push(account, repo):
    role = "write" if account.only == repo.name else repo.collaborators.get(account.login)
    return role in ("admin", "write") and "contents:write" not in account.lacks
