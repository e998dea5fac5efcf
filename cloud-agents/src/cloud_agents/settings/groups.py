"""The settings, in groups. Each part of the product takes only the group that it uses."""

import os
import re
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from cloud_agents.redact import Redactor

# Not `urlsplit`: people leave the / # ? or [ of a password unescaped, and SQLAlchemy takes that.
_PASSWORD = re.compile(r"://[^:/]*:(.+)@")
# What people set where a client wants a key and the server does not. It is no secret, and to mask
# it would hide the word in source code.
_DUMMY_KEY = re.compile(
    r"((placeholder|dummy|fake|none|null|empty|unused|not?|needed|required|used|key|api|token|sk"
    r"|your|my|here|test|testing|example|sample|change|replace|me|any|anything|whatever|ignored"
    r"|default|value|string|local|localhost|lm|studio|ollama|llama|cpp|vllm|openai|x)"
    r"[-_. ]?){1,12}",
    re.IGNORECASE,
)


class Group(BaseSettings):
    """Each field is read from the variable of its name in upper case; its docstring is its doc."""

    model_config = SettingsConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, hide_input_in_errors=True
    )

    @cached_property
    def redactor(self) -> Redactor:
        """Knows the value of every `SecretStr` setting."""
        return Redactor(self._secrets())

    def _secrets(self) -> Iterator[str]:
        for name in type(self).model_fields:
            if not isinstance(value := getattr(self, name), SecretStr):
                continue
            secret = value.get_secret_value()
            if name.endswith(("_api_key", "github_token")) and _DUMMY_KEY.fullmatch(secret):
                continue
            if not name.endswith("_url"):
                yield secret
            elif found := _PASSWORD.search(secret):
                password = found[1]
                # A password such as `postgres` is also a word: mask it only where it is one.
                yield f":{password}@"
                if not password.isalpha():
                    yield unquote(password)


def _split(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def _http_url(value: str) -> str:
    url = urlsplit(value)
    if not (url.scheme in ("http", "https") and url.hostname and url.port != 0):
        raise ValueError("must be a URL that starts with http:// or https://")
    return value


_HttpUrl = Annotated[str, AfterValidator(_http_url)]
CommaSeparated = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]

# A century at most, so that a span from now is still a date.
Days = Annotated[float, Field(gt=0, le=36_500)]
Seconds = Annotated[float, Field(gt=0, le=36_500 * 86_400)]


_FilePath = Annotated[Path, AfterValidator(Path.expanduser)]


def _budgets(value: object) -> object:
    if isinstance(value, int | float):
        return [("*", value)]
    if not isinstance(value, str):
        return value
    entries = [entry.rpartition("=") for entry in value.split(",") if entry.strip()]
    budgets = [(glob.strip().lower() or "*", amount.strip()) for glob, _, amount in entries]
    for glob, _ in budgets:
        if glob != "*" and glob.count("/") != 1:
            raise ValueError(f"{glob} matches no repository: write owner/name=50 or owner/*=50")
    return budgets


def _two_or_three(prices: tuple[float, ...]) -> tuple[float, ...]:
    if len(prices) not in (0, 2, 3):
        raise ValueError("must be INPUT,OUTPUT or INPUT,OUTPUT,CACHED, such as 1.25,10,0.125")
    return prices


_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Budgets = Annotated[tuple[tuple[str, _Dollars], ...], NoDecode, BeforeValidator(_budgets)]
_Price = Annotated[
    tuple[_Dollars, ...], NoDecode, BeforeValidator(_split), AfterValidator(_two_or_three)
]


class ModelSettings(Group):
    """Model"""

    model_name: str | None = None
    """The model. Unset: `gemini-2.5-pro`, or the fallback where that cannot be used."""
    fallback_model_name: str = "gemini-3.5-flash"
    """Used when `MODEL_NAME` is unset and the project can no longer use the default."""
    google_cloud_project: str | None = None
    """The project of Vertex AI and of the default data store."""
    google_cloud_location: str | None = None
    """The region of Vertex AI. Unset: `global`."""
    model_location: str | None = None
    """Where Vertex AI runs the model, if not in that region or its geography."""
    google_genai_use_vertexai: bool = False
    """Use Vertex AI with Application Default Credentials."""
    google_genai_use_enterprise: bool | None = None
    """The newer name of `GOOGLE_GENAI_USE_VERTEXAI`. It wins where both are set."""
    google_application_credentials: _FilePath | None = None
    """A Google credentials file. Unset: gcloud's, or the attached service account."""
    google_api_key: SecretStr | None = None
    """A Gemini API key, in place of Vertex AI."""
    gemini_api_key: SecretStr | None = None
    """Another name for `GOOGLE_API_KEY`, which wins where both are set."""
    google_gemini_base_url: _HttpUrl | None = None
    """A gateway in front of the Gemini API."""
    google_vertex_base_url: _HttpUrl | None = None
    """A gateway in front of Vertex AI."""
    openai_base_url: _HttpUrl | None = None
    """An OpenAI-compatible server, in place of Gemini. It needs `MODEL_NAME`."""
    openai_api_key: SecretStr | None = None
    """That server's key, if it wants one."""
    model_tools: bool = True
    """`false` for a model that cannot call tools."""
    model_images: bool | None = None
    """Whether the model is shown an issue's images. Unset: Gemini is, and no other model."""
    model_script: _FilePath | None = None
    """A file of replies to replay in place of a model, as the demo does."""
    max_model_calls: PositiveInt = 120
    """Model calls that one task may make."""
    max_model_tokens: PositiveInt = 4_000_000
    """Tokens, in and out, that one task may use. Those read from a cache do not count."""
    task_budget_usd: _Dollars | None = None
    """US dollars that one task may spend on the model, over all its attempts. Unset: no limit."""
    monthly_budget_usd: _Budgets = ()
    """US dollars for each repository in a month: `50`, or `acme/api=200,50`. Unset: no limit."""
    model_price: _Price = ()
    """US dollars for a million tokens, as `INPUT,OUTPUT[,CACHED]`. Unset: the list price."""
    model_max_output_tokens: PositiveInt | None = None
    """Tokens in one reply. Unset: Gemini's own limit, or 8192 on an OpenAI-compatible server."""
    model_history_tokens: PositiveInt = 100_000
    """A conversation that grows past this many tokens is compacted."""
    model_timeout_seconds: Seconds = 600
    """How long one request to the model may take."""
    model_retries: NonNegativeInt = 5
    """Retries of a request that hit a rate limit, a server error or a broken connection."""
    model_retry_seconds: Seconds = 2
    """The wait before the first retry. It doubles each time, up to a minute."""
    otel_exporter_otlp_endpoint: _HttpUrl | None = None
    """An OpenTelemetry collector that takes traces by OTLP over HTTP, at `/v1/traces`."""
    otel_exporter_otlp_traces_endpoint: _HttpUrl | None = None
    """The whole URL for traces, in place of that."""
    otel_exporter_otlp_headers: SecretStr | None = None
    """Headers for the collector, as `name=value,name=value`."""
    otel_service_name: str | None = None
    """The service's name in traces. Unset: `cloud-agents`."""

    def monthly_budget(self, repository: str | None) -> float | None:
        """That of the first entry which matches."""
        budgets = self.monthly_budget_usd if repository else ()
        return next((usd for glob, usd in budgets if fnmatchcase(repository or "", glob)), None)


class ForgeSettings(Group):
    """GitHub, Gitea and the local forge"""

    github_token: SecretStr | None = None
    """Not needed to review a public repository."""
    github_app_id: str | None = None
    """A GitHub App's id or client id. With its key, it is used in place of `GITHUB_TOKEN`."""
    github_app_private_key: SecretStr | None = None
    """The text of that App's `.pem` file."""
    github_api_url: _HttpUrl = "https://api.github.com"
    """For GitHub Enterprise Server: `https://HOST/api/v3`."""
    github_retry_seconds: NonNegativeFloat = 1
    """The pause after GitHub fails a request. It doubles with each of three further tries."""
    github_rate_limit_wait_seconds: NonNegativeFloat = 90
    """How long one task may wait, in all, for GitHub's rate limits to lift."""
    gitea_url: _HttpUrl | None = None
    """Work on this Gitea, such as `https://git.example.com`, and not on GitHub."""
    gitea_token: SecretStr | None = None
    """Its access token, with the scopes `write:repository`, `write:issue` and `read:user`."""
    gitea_retry_seconds: NonNegativeFloat = 1
    """The pause after Gitea fails a request. It doubles with each of three further tries."""
    trusted_accounts: CommaSeparated = ()
    """Accounts trusted as if they had write access, such as the Reviewer's own `name[bot]`."""
    allowed_repos: CommaSeparated = ()
    """Globs such as `acme/*`, comma-separated. Unset: every repository."""
    local_repos: CommaSeparated = ()
    """`owner/name=PATH` pairs, comma-separated: work on these git repositories, not on GitHub."""

    @property
    def forge_token(self) -> tuple[str, str, SecretStr] | None:
        """Its setting's name, the site that git may send it to, and its value."""
        if self.gitea_url and self.gitea_token:
            return "GITEA_TOKEN", self.gitea_url, self.gitea_token
        site = self.github_api_url.removesuffix("/api/v3").replace("://api.", "://")
        return ("GITHUB_TOKEN", site, self.github_token) if self.github_token else None

    @field_validator("github_token", "gitea_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not all("!" <= character <= "~" for character in token.get_secret_value()):
            raise ValueError("must be the token alone, with no space or line break inside")
        return token

    @field_validator("github_api_url")
    @classmethod
    def _is_an_api_root(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.username:
            raise ValueError("must be a URL with no credentials, such as https://HOST/api/v3")
        return parts.geturl().rstrip("/")

    @field_validator("gitea_url")
    @classmethod
    def _is_a_site(cls, url: str | None) -> str | None:
        if url and "@" in urlsplit(url).netloc:
            raise ValueError("must be a URL with no credentials: the token goes in GITEA_TOKEN")
        return url and url.rstrip("/").removesuffix("/api/v1")

    @field_validator("allowed_repos")
    @classmethod
    def _can_match(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        for glob in globs:
            if glob != "*" and glob.count("/") != 1:
                raise ValueError(f"{glob} matches no repository: write owner/name or owner/*")
        return globs

    @field_validator("local_repos")
    @classmethod
    def _are_pairs(cls, pairs: tuple[str, ...]) -> tuple[str, ...]:
        for pair in pairs:
            name, _, path = pair.partition("=")
            if name.count("/") != 1 or not path.strip():
                raise ValueError(f"{pair} is not of the form owner/name=PATH")
        return pairs

    @model_validator(mode="after")
    def _app_id_and_key_go_together(self) -> Self:
        if bool(self.github_app_id) != bool(self.github_app_private_key):
            raise ValueError("set both GITHUB_APP_ID and GITHUB_APP_PRIVATE_KEY, or neither")
        return self

    @model_validator(mode="after")
    def _name_one_forge(self) -> Self:
        others = [n for n in ("github_token", "github_app_id", "local_repos") if getattr(self, n)]
        if self.gitea_url and others:
            raise ValueError(f"GITEA_URL and {others[0].upper()} name two forges: unset one")
        # Beside another forge's settings, a GITEA_TOKEN is some other program's.
        if bool(self.gitea_url) != bool(self.gitea_token) and not others:
            raise ValueError("set both GITEA_URL and GITEA_TOKEN, or neither")
        return self


class TaskSettings(Group):
    """Tasks"""

    task_timeout_seconds: Seconds = 1500
    """How long a task may work, from the start of work."""
    queue_timeout_seconds: Seconds = 1500
    """A task that has waited this long fails, unstarted."""
    input_timeout_seconds: Seconds = 900
    """A task that has been `input-required` this long fails."""
    max_tasks: PositiveInt = 100
    """Size of each workspace's in-memory ring buffer."""
    max_concurrent_tasks: PositiveInt | None = None
    """Tasks that work at once on an instance. Unset: 2 for the Coder, 16 for the Reviewer."""
    transcript_max_chars: NonNegativeInt = 2_000_000
    """Characters that one run of a task may record. Past that, each text is cut to 300."""


class CoderSettings(Group):
    """Coder"""

    max_gate_tries: PositiveInt = 3
    """Times that a task's change is tested. What still fails the last time becomes a draft."""
    max_attempts: PositiveInt = 8
    """The attempts that a caller may ask for. Each adds a task's calls and tokens to its budget."""
    allow_workflow_changes: bool = False
    """Let the Coder change the forge's CI workflows. On GitHub that needs Workflows: write."""
    text_mode_code_chars: int = Field(default=4000, ge=500)
    """With `MODEL_TOOLS=false`: characters of code in a prompt. Raise it for a larger model."""


def _ports(value: object) -> object:
    if not isinstance(value, str):
        return value
    ports: list[int] = []
    for item in filter(str.strip, value.split(",")):
        ends = [end.strip() for end in item.split("-", 1)]
        if not all(map(str.isdecimal, ends)) or not 0 < int(ends[0]) <= int(ends[-1]) < 65536:
            raise ValueError(f"{item.strip()!r} is neither a port nor a range such as 9000-9100")
        ports += range(int(ends[0]), int(ends[-1]) + 1)
    return ports


def _folder(value: str) -> str:
    return value and str(Path(value).expanduser().resolve())


_Folder = Annotated[str, BeforeValidator(os.fspath), AfterValidator(_folder)]


class SandboxSettings(Group):
    """Sandbox"""

    sandbox: Literal["auto", "required", "bubblewrap", "landlock", "none"] = "auto"
    """`auto` takes the best that works and warns if none does; `required` refuses to start then."""
    sandbox_network: bool = False
    """Give commands the network after set-up too."""
    sandbox_ports: Annotated[tuple[int, ...], NoDecode, BeforeValidator(_ports)] = ()
    """More TCP ports or ranges that networked commands may reach, such as `5432,9000-9100`."""
    sandbox_readable: CommaSeparated = ()
    """More paths that commands may read, comma-separated. A folder's `bin` is added to `PATH`."""
    sandbox_allow_metadata: bool = False
    """On Cloud Run, start even where a repository's code could reach the metadata server."""
    shell_github_token: bool = False
    """Put `GITHUB_TOKEN`, or on Gitea `GITEA_TOKEN`, in the shell, for private dependencies."""
    command_timeout_seconds: Seconds = 300
    """The longest that one of the model's commands may run."""
    setup_timeout_seconds: Seconds = 600
    """The longest that one step of a repository's set-up may run."""
    test_timeout_seconds: Seconds = 600
    """The longest that one run of a repository's tests may take."""
    command_memory_mb: PositiveInt = 2048
    """The memory that a command and its children may use together."""
    workspace_dir: _Folder = ""
    """Where task folders are created. Unset: the system's temporary folder."""
    workspace_max_mb: PositiveInt = 4096
    """How much the folders that a command can write may hold."""
    cache_dir: _Folder = ""
    """Where clones and installs are kept between tasks. Unset: `~/.cache/cloud-agents`."""
    cache_max_mb: PositiveInt = 4096
    """Past this size, the entries that were used least recently are evicted from the cache."""

    @property
    def shell_token_env(self) -> dict[str, str]:
        """What `SHELL_GITHUB_TOKEN` adds to a command's variables. `Settings` supplies it."""
        return {}

    @property
    def server_ports(self) -> tuple[int, ...]:
        """This process's own ports, which commands may never reach. `Settings` supplies them."""
        return ()

    @property
    def on_cloud_run(self) -> bool:
        """`Settings` supplies it."""
        return False

    @property
    def workspace_root(self) -> Path:
        return Path(self.workspace_dir or tempfile.gettempdir()).resolve()

    @property
    def cache_root(self) -> Path:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return Path(self.cache_dir or caches / "cloud-agents").resolve()


class MergeSettings(Group):
    """Merging"""

    merge_wait_seconds: NonNegativeFloat = 240
    """How long a merge waits for checks, for the forge to look for conflicts, and for its queue."""
    merge_checks_grace_seconds: NonNegativeFloat = 10
    """How long after a push, or after the last pending check, another check has to register."""


class ReviewerSettings(Group):
    """Reviewer"""

    reviewer_datastore_id: str | None = None
    """The Vertex AI Search store of rules. Unset: the project's `reviewer-conventions`. Empty: none."""  # noqa: E501
    reviewer_datastore_endpoint: _HttpUrl | None = None
    """The URL of Vertex AI Search, where it is not the public one of the store's location."""
    review_page_chars: int = Field(default=60_000, ge=2_000, le=60_000)
    """Characters of diff in one prompt. Use 8000 for a model with an 8K context."""
    review_concurrency: PositiveInt = 16
    """Model conversations that one review holds at once."""
    review_max_chars: PositiveInt = 3_000_000
    """A longer diff, skipped files apart, is refused."""
    review_snapshot_bytes: NonNegativeInt = 25_000_000
    """How much of a commit's text is held in memory. Files past that are fetched one at a time."""
    review_skip: CommaSeparated = ()
    """More files to skip in every repository: `.gitignore` patterns, comma-separated."""
    review_run_tests: bool | None = None
    """Whether a review may run tests of its own in the sandbox. Unset: each repository decides."""


class AutopilotSettings(Group):
    """Autopilot"""

    webhook_secret: SecretStr | None = None
    """What the forge signs its deliveries with. Not needed with `--poll`."""
    sweep_seconds: Seconds = 60
    """How often each repository is asked what has changed, to find what webhooks missed."""
    review_delay_seconds: NonNegativeFloat = 20
    """How long a pull request must go without a push before it is reviewed."""


class ServerSettings(Group):
    """Server"""

    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    """The port to listen on."""
    public_base_url: _HttpUrl | None = None
    """The URL that the card names. Unset: the one that the request came in on."""
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"] = "INFO"
    """The least severe log records that are written."""
    k_service: str | None = None
    """Set by Cloud Run, where IAM, TLS and one proxy are in front of the server."""
    allow_unauthenticated: bool = False
    """Listen beyond loopback with no auth set, so that anyone who reaches the port may call."""
    auth_token: SecretStr | None = None
    """A fixed bearer token. Its callers share the workspace `default`."""
    auth_jwks_url: _HttpUrl | None = None
    """Accept JWTs that are signed by the keys at this URL."""
    auth_issuer: CommaSeparated = ()
    """The `iss` that a JWT must have, or several with commas."""
    auth_audience: CommaSeparated = ()
    """The `aud` that a JWT must have, or several with commas."""
    auth_group_prefix: str = "/"
    """With no `ws` claim, the workspace is the rest of the group path that starts with this."""
    access_policy_file: Path | None = None
    """A TOML file of each workspace's repositories and skills. Unset: all may use all."""
    discovery_per_minute: NonNegativeInt = 100
    """Requests for the card, keys and API docs from one address. 0: no limit."""
    skill_calls_per_minute: NonNegativeInt = 100
    """New tasks from one authenticated caller. 0: no limit."""
    model_tasks_per_day: NonNegativeInt = 50
    """New tasks that use the model, from one authenticated caller. 0: no limit."""
    rate_limit_url: SecretStr | None = None
    """`redis://…` or `rediss://…`, where replicas count together. Unset: in memory."""
    trusted_proxy_hops: NonNegativeInt | None = None
    """Proxies in front that each add to X-Forwarded-For. Unset: 1 on Cloud Run, else 0."""
    card_signing_key: SecretStr | None = None
    """The private key that signs the card, as PEM text. `cloud-agents keygen` makes one."""
    card_retired_keys: SecretStr | None = None
    """Earlier keys, as PEM text one after another, whose public halves stay published."""

    @field_validator("log_level", mode="before")
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.upper() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _jwt_settings_go_together(self) -> Self:
        given = (self.auth_jwks_url, self.auth_issuer, self.auth_audience)
        if any(given) and not all(given):
            raise ValueError("set all of AUTH_JWKS_URL, AUTH_ISSUER and AUTH_AUDIENCE, or none")
        return self

    @property
    def auth_required(self) -> bool:
        return self.auth_token is not None or self.auth_jwks_url is not None

    @property
    def loopback_only(self) -> bool:
        """No auth is set or waived, so the server may listen only on loopback."""
        return not (self.auth_required or self.k_service or self.allow_unauthenticated)


class DatabaseSettings(Group):
    """Durable tasks"""

    database_url: SecretStr | None = None
    """`sqlite:///…` or `postgresql://…`. Unset: tasks live in memory."""
    max_waiting_tasks: PositiveInt = 1000
    """Tasks that one workspace may have waiting to start in the database."""
    max_task_tries: PositiveInt = 4
    """A task fails once this many instances have died while working on it."""
    takeover_seconds: Seconds = 15
    """An instance with no heartbeat for this long counts as dead, and others take its tasks."""
    database_poll_seconds: Seconds = 0.25
    """How often an instance looks for the tasks, progress and cancels of other instances."""
    task_retention_days: Days = 7
    """How long a finished task stays in the database."""
    audit_retention_days: Days = 90
    """How long a call stays in the database's call log."""
