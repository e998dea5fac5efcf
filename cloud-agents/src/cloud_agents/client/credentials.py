"""What a call carries to be let in: an application token, and Cloud Run's identity token."""

import asyncio
import os
import shutil
import subprocess
import time
from dataclasses import dataclass

import httpx

from cloud_agents.errors import AgentError
from cloud_agents.redact import Redactor

# Identity tokens last an hour, and a run may last longer.
_FRESH_SECONDS = 45 * 60
_METADATA_SECONDS = 2
_IDENTITY_PATH = "/computeMetadata/v1/instance/service-accounts/default/identity"


@dataclass(frozen=True, kw_only=True, repr=False)
class ClientAuth:
    auth_token: str | None = None
    cloud_run_auth: bool = False
    cloud_run_token: str | None = None
    """Used as it is, in place of minting one."""
    cloud_run_audience: str | None = None
    """Unset: the agent's origin."""
    gcloud_configuration: str | None = None
    cloud_run_timeout: float = 20
    jwks_url: str | None = None
    """The card must be signed by one of these keys. Unset: by the agent's own, if it is signed."""

    @property
    def sends_identity(self) -> bool:
        implied = self.cloud_run_token or self.cloud_run_audience or self.gcloud_configuration
        return self.cloud_run_auth or bool(implied)

    @property
    def has_credentials(self) -> bool:
        return self.sends_identity or bool(self.auth_token)


class CredentialHeaders:
    """The headers for one origin, with an identity token that is minted again as it ages."""

    def __init__(self, access: ClientAuth, origin: str) -> None:
        self._access = access
        self._origin = origin
        self._identity = ""
        self._stale_at = float("-inf")
        self.redact = Redactor()
        """Masks the tokens that were sent."""

    async def current(self) -> dict[str, str]:
        headers = {}
        if token := self._access.auth_token:
            headers["Authorization"] = self._bearer(token)
        if (auth := self._access).sends_identity:
            if time.monotonic() > self._stale_at:
                audience = auth.cloud_run_audience or self._origin
                self._identity = auth.cloud_run_token or await _mint(auth, audience)
                self._stale_at = time.monotonic() + _FRESH_SECONDS
            headers["X-Serverless-Authorization"] = self._bearer(self._identity)
        return headers

    def _bearer(self, token: str) -> str:
        token = token.strip().removeprefix("Bearer ")
        if not (token and token.isascii() and token.isprintable()):
            raise AgentError("a token is blank, or has a character that no token has")
        self.redact.learn(token)
        return f"Bearer {token}"


async def _mint(auth: ClientAuth, audience: str) -> str:
    # Whoever names a gcloud configuration means that account, not the machine's.
    if not auth.gcloud_configuration and (token := await _from_metadata(auth, audience)):
        return token
    return await asyncio.to_thread(_from_gcloud, auth, audience)


async def _from_metadata(auth: ClientAuth, audience: str) -> str | None:
    if os.environ.get("NO_GCE_CHECK") == "true":
        return None
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    timeout = httpx.Timeout(auth.cloud_run_timeout, connect=_METADATA_SECONDS)
    async with httpx.AsyncClient(trust_env=False, timeout=timeout) as http:
        try:
            response = await http.get(
                f"http://{host}{_IDENTITY_PATH}",
                params={"audience": audience, "format": "full"},
                headers={"Metadata-Flavor": "Google"},
            )
        except httpx.TransportError:
            return None
    from_google = response.headers.get("Metadata-Flavor") == "Google"
    return response.text if response.is_success and from_google else None


def _from_gcloud(auth: ClientAuth, audience: str) -> str:
    gcloud = shutil.which("gcloud")
    if gcloud is None:
        raise AgentError(
            "no identity token: there is no metadata server, and gcloud is not on PATH. "
            "Install gcloud and run `gcloud auth login`, or pass --cloud-run-token"
        )
    command = [gcloud, "auth", "print-identity-token"]
    if auth.gcloud_configuration:
        command.append(f"--configuration={auth.gcloud_configuration}")
    done = _run([*command, f"--audiences={audience}"], auth.cloud_run_timeout)
    if done.returncode and "--audiences" in done.stderr:
        # Only service accounts may choose an audience. Cloud Run takes a user's token without.
        done = _run(command, auth.cloud_run_timeout)
    if done.returncode or not done.stdout.strip():
        raise AgentError(f"gcloud gave no identity token: {done.stderr.strip()}")
    return done.stdout


def _run(command: list[str], timeout: float) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise AgentError(f"gcloud gave no identity token within {timeout:g} s") from None
