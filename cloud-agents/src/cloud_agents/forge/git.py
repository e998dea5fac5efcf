"""Runs git outside the sandbox: no hooks, none of the user's configuration, no stored token."""

import asyncio
import base64
import os
import re
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cloud_agents.errors import AgentError
from cloud_agents.forge.records import Remote

_TIMEOUT_SECONDS = 600
_RETRIES = 3
_TRANSIENT = re.compile(
    r"(returned error:|HTTP) (5\d\d|429|408)|RPC failed; curl|Internal Server Error|early EOF"
    r"|Could not resolve|Failed to connect|Connection (reset|refused|timed out)|timed out after"
    r"|Empty reply from server|(Recv|Send) failure|transfer closed|TLS connection was non-properly"
)
_INHERITED = (
    "PATH", "TMPDIR", "GIT_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR",
    "HTTPS_PROXY", "https_proxy", "http_proxy", "NO_PROXY", "no_proxy",
)  # fmt: skip
_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    # Or else a push to a repository that has moved on since the fetch sends the whole history.
    "push.negotiate": "true",
    "user.name": "Revka Coder Agent",
    "user.email": "coder@cloud-agents.invalid",
}


class GitError(AgentError):
    def __init__(self, message: str, exit_code: int | None = None, stdout: bytes = b"") -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.stdout = stdout


@dataclass(frozen=True)
class Git:
    """Git, started in one folder. Cancelling a call ends git and its children."""

    folder: Path

    async def text(
        self,
        *args: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        remote: Remote | None = None,
    ) -> str:
        output = await self.run(*args, stdin=stdin, env=env, remote=remote)
        return output.decode(errors="replace").removesuffix("\n")

    async def run(
        self,
        *args: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        remote: Remote | None = None,
        config: Mapping[str, str] | None = None,
    ) -> bytes:
        """With `remote`, its token is passed in the environment and sent only to its URL.

        Such a call is retried while the server or the network fails, so it must be repeatable.
        """
        environment = {**_environment(remote, config or {}), **(env or {})}
        for failures in range(_RETRIES if remote else 0):
            try:
                return await self._run_once(args, stdin, environment)
            except GitError as error:
                if not (remote and _TRANSIENT.search(str(error))):
                    raise
                await asyncio.sleep(remote.retry_seconds * 2**failures)
        return await self._run_once(args, stdin, environment)

    async def _run_once(self, args: Sequence[str], stdin: bytes, env: Mapping[str, str]) -> bytes:
        process = await asyncio.create_subprocess_exec(
            "git",
            *args,
            cwd=self.folder,
            env=env,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            stdout, stderr = await asyncio.wait_for(process.communicate(stdin), _TIMEOUT_SECONDS)
        except TimeoutError:
            raise GitError(f"git {args[0]} took more than {_TIMEOUT_SECONDS} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            reason = stderr.decode(errors="replace").strip()[-2000:]
            if "dubious ownership" in reason:
                # Drop git's advice to set safe.directory: we disable the global configuration.
                reason = f"{reason.splitlines()[0]}: run as the repository's owner"
            raise GitError(f"git {args[0]} failed: {reason}", process.returncode, stdout)
        return stdout


def _environment(remote: Remote | None, more: Mapping[str, str]) -> dict[str, str]:
    config = {**_CONFIG, **more}
    if remote and remote.token:
        basic = base64.b64encode(f"{remote.username}:{remote.token}".encode()).decode()
        config[f"http.{remote.url}.extraHeader"] = f"Authorization: Basic {basic}"
        config["http.followRedirects"] = "false"
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "LC_ALL": "C",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_LITERAL_PATHSPECS": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_COUNT": str(len(config)),
    }
    for index, (key, value) in enumerate(config.items()):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env
