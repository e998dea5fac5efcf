"""`cloud-agents doctor`: tries each dependency of the agents once, and changes nothing."""

import asyncio
import shutil
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import typer
from pydantic import TypeAdapter, ValidationError
from rich.text import Text

from cloud_agents.agents.coder.schemas import FIX_BRANCH_PREFIX
from cloud_agents.cli import UNFAVOURABLE, print_json, printable
from cloud_agents.cli.console import load_settings, out
from cloud_agents.cli.options import AsJson
from cloud_agents.conventions.datastore import open_datastore
from cloud_agents.errors import AgentError
from cloud_agents.factory import open_forge
from cloud_agents.forge.git import Git
from cloud_agents.forge.records import BranchRules
from cloud_agents.forge.references import RepoName
from cloud_agents.lazy import preload
from cloud_agents.llm.factory import open_model
from cloud_agents.llm.providers import Provider, provider_of
from cloud_agents.repo_config import CONFIG_FILE, RepoConfig
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import named

app = typer.Typer()

Health = Literal["ok", "off", "warn", "fail"]
Diagnosis = tuple[Health, str]

_TIMEOUT_SECONDS = 90
_STYLES = {"ok": "green", "off": "dim", "warn": "yellow", "fail": "red"}


@dataclass(frozen=True)
class HealthCheck:
    name: str
    state: Health
    message: str


@app.command()
def doctor(
    repo: Annotated[
        str | None, typer.Argument(help="owner/repo: also check what the token may do there.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    checks = asyncio.run(_check_all(load_settings(), repo))
    if as_json:
        print_json([asdict(check) for check in checks])
    else:
        for check in checks:
            state = (f"{check.state:<5}", _STYLES[check.state])
            out.print(Text.assemble(state, printable(f"{check.name:<11}{check.message}")))
    if any(check.state == "fail" for check in checks):
        raise typer.Exit(UNFAVOURABLE)


async def _check_all(settings: Settings, repo: str | None) -> list[HealthCheck]:
    async def outcome(name: str, check: Awaitable[Diagnosis]) -> HealthCheck:
        state: Health
        try:
            state, message = await asyncio.wait_for(check, _TIMEOUT_SECONDS)
        except AgentError as error:
            state, message = "fail", str(error)
        except TimeoutError:
            state, message = "fail", f"no answer in {_TIMEOUT_SECONDS} s: check the network"
        return HealthCheck(name, state, settings.redactor(message))

    checks = {
        "git": _git(),
        "model": _model(settings),
        "token": _token(settings, repo),
        "data store": _datastore(settings),
        "sandbox": _sandbox(settings),
        "database": _database(settings),
    }
    if repo:
        checks["merging"] = _merging(settings, repo)
    return await asyncio.gather(*map(outcome, checks, checks.values()))


async def _git() -> Diagnosis:
    if shutil.which("git") is None:
        return (
            "fail",
            "git is not on PATH: install it. Without it, only reviews on a hosted forge work",
        )
    return "ok", await Git(Path("/")).text("version")


async def _model(settings: Settings) -> Diagnosis:
    model = open_model(settings.model_copy(update={"model_retries": 0}))
    await model.check()
    if (provider := provider_of(settings)) is Provider.SCRIPT:
        return "warn", "MODEL_SCRIPT is replayed in place of a model: unset it for real work"
    context = TaskContext("doctor", "local")
    await model.chat("doctor", "Answer in one word.", context).say("Are you there?")
    if notice := context.detail.get("model_fallback"):
        return "warn", str(notice)
    return "ok", f"{context.usage.model} answers, through {provider}"


async def _token(settings: Settings, repo: str | None) -> Diagnosis:
    if repo is None and not (
        settings.forge_token or settings.github_app_id or settings.local_repos
    ):
        return "warn", (
            "none, so only local repositories and reviews of public ones work: set GITHUB_TOKEN "
            "to a token that may write Contents, Pull requests and Issues"
        )
    name = _repo_name(settings, repo) if repo else None
    permissions = await open_forge(settings).access(name)
    if permissions.problem:
        return "warn" if permissions.can_read else "fail", permissions.problem
    left = (
        "" if permissions.requests_left is None else f", {permissions.requests_left} requests left"
    )
    rights = f"may read and push to {name}" if name else "name a repository to check its rights"
    return "ok", f"{permissions.account}{left}; {rights}"


def _repo_name(settings: Settings, repo: str) -> str:
    try:
        return TypeAdapter[str](RepoName).validate_python(repo, context=open_forge(settings).site)
    except ValidationError as error:
        raise AgentError(f"{repo} {error.errors()[0]['ctx']['error']}") from None


async def _merging(settings: Settings, repo: str) -> Diagnosis:
    """An obstacle is only a warning, since fixes and reviews still work."""
    try:
        async with open_forge(settings).open(_repo_name(settings, repo)) as repository:
            branch = (await repository.remote()).default_branch
            rules = await repository.branch_rules(branch)
            fix_rules = await repository.branch_rules(f"{FIX_BRANCH_PREFIX}1")
            data = await repository.read_file(f"refs/heads/{branch}", CONFIG_FILE)
            await repository.checks(branch)
            denied = repository.denied_check_permissions
            if await repository.signs_commits():
                rules, fix_rules = (replace(r, signatures=False) for r in (rules, fix_rules))
    except AgentError as error:
        return "warn", f"the rules could not be read: {error}"
    config = RepoConfig(data or b"").merge
    if obstacles := list(_merge_obstacles(branch, rules, fix_rules, denied)):
        return "warn", ". ".join(obstacles)
    needs = [
        *(f"the check {name}" for name in rules.missing_checks(set())),
        *(["a proof"] if config.require_proof else []),
        *(["a posted approval"] if config.require_review else []),
    ]
    how = "the merge queue" if rules.queue else rules.methods[0]
    return "ok", f"into {branch} by {how}" + (f", with {named(needs)}" if needs else "")


def _merge_obstacles(
    branch: str, rules: BranchRules, fix_rules: BranchRules, denied: Sequence[str]
) -> Iterator[str]:
    if fix_rules.signatures:
        yield (
            f"{FIX_BRANCH_PREFIX}* branches require signed commits, so the Coder cannot push a "
            "fix: run it as a GitHub App, or exclude them from that rule"
        )
    if rules.signatures:
        yield (
            f"{branch} requires signed commits, and the Coder's are unsigned: run it as a GitHub "
            "App, whose commits GitHub signs"
        )
    if needs := replace(rules, signatures=False).requirements:
        yield f"{branch} requires {', '.join(needs)}: MERGE refuses until that is met"
    if rules.up_to_date and not rules.queue:
        yield f"{branch} takes only up-to-date branches: when it moves, update the pull request's"
    if not rules.methods and not rules.queue:
        yield f"the rules of {branch} and the repository's settings allow no merge method"
    if not rules.complete:
        yield (
            f"{branch} has protection that the token cannot read, and that may require reviews or "
            "signed commits: Administration: read shows it, or on Gitea an admin's token"
        )
    if set(denied) - {"Checks: read"}:  # which no fine-grained token has, and Actions replaces
        yield (
            f"The token lacks {', '.join(denied)}, so MERGE cannot see every check, or every job "
            "that has yet to start: give it Actions: read and Commit statuses: read"
        )


async def _datastore(settings: Settings) -> Diagnosis:
    if (store := open_datastore(settings, google=settings)) is None:
        return (
            "off",
            "reviews use the repository's and the bundled rules; REVIEWER_DATASTORE_ID adds yours",
        )
    try:
        rules = await store.search("rule test error input")
    except AgentError as error:
        return (
            "warn",
            f"{error}. Reviews continue without it; an empty REVIEWER_DATASTORE_ID turns it off",
        )
    if not rules:
        return "warn", (
            f"{store.name} answers, but a trial search found no rule of yours: "
            "`cloud-agents conventions sync PATH` loads a folder's"
        )
    return "ok", f"{store.name} answers"


async def _sandbox(settings: Settings) -> Diagnosis:
    kind = (await asyncio.to_thread(open_sandbox, settings)).kind
    if kind == "none":
        return (
            "warn",
            "none, so a repository's code runs with your rights: use Linux with bubblewrap",
        )
    return "ok", kind


async def _database(settings: Settings) -> Diagnosis:
    if settings.database_url is None:
        return "off", "tasks live in memory, and a restart loses them; DATABASE_URL keeps them"
    await preload("cloud_agents.tasks.database", extra="durable")
    from cloud_agents.tasks.database import check_database

    return "ok", await asyncio.to_thread(check_database, settings)
