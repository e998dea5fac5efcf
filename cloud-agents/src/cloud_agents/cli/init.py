"""`cloud-agents init`: finds how to run a repository's tests, and offers to write that down."""

import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import typer

from cloud_agents.agents.coder.recipe_proposal import RecipeProposer
from cloud_agents.checkout.cache import Cache
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.contents import ContentFetcher
from cloud_agents.checkout.mirror import fetch_branches, list_refs, open_clone
from cloud_agents.checkout.search import Suite
from cloud_agents.checkout.submodules import Source
from cloud_agents.checkout.testbed import open_testbed
from cloud_agents.checkout.timings import Timings
from cloud_agents.cli import UNFAVOURABLE, print_json, printable
from cloud_agents.cli.console import StepProgress, err, out, until_interrupted
from cloud_agents.cli.options import AsJson
from cloud_agents.cli.work import local_repository
from cloud_agents.errors import AgentError
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.records import Remote
from cloud_agents.llm.factory import open_model
from cloud_agents.llm.model import ModelError
from cloud_agents.repo_config import CONFIG_FILE, RepoConfig
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.sandbox.files import FileRefused, Folder
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import named

app = typer.Typer()


@dataclass(frozen=True, kw_only=True)
class FoundProject:
    path: str
    toolchain: str
    source: str | None
    setup: str | None
    command: str | None
    versions: dict[str, str]
    summary: str | None
    passed: int | None
    failed: int | None
    skipped: int | None
    failing: list[str]
    not_loaded: dict[str, str]
    problem: str | None


@app.command()
def init(
    path: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="A local repository's folder.")
    ] = Path(),
    write: Annotated[
        bool | None, typer.Option(help=f"Write {CONFIG_FILE}. Default: ask, at a terminal.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    settings, repository = local_repository(str(path))
    remote, found = until_interrupted(
        _search(repository, settings), "Stopped the search. No file was written."
    )
    projects = [_describe(suite, versions) for suite, versions in found]
    config = "\n\n".join(suite.config_lines(only_project=len(found) == 1) for suite, _ in found)
    usable = bool(projects) and not any(project.problem for project in projects)
    if not as_json:
        _show(projects)
    file = Path(remote.url, CONFIG_FILE)
    written = bool(config) and _offer(file, config, usable, write, quiet=as_json)
    if as_json:
        print_json({"projects": list(map(asdict, projects)), "config": config, "written": written})
    if not usable:
        raise typer.Exit(UNFAVOURABLE)


async def _search(
    repository: LocalRepository, settings: Settings
) -> tuple[Remote, list[tuple[Suite, dict[str, str]]]]:
    """As a fix would search, so that the first fix finds the results in the cache."""
    sandbox, model, remote = open_sandbox(settings), open_model(settings), await repository.remote()
    with StepProgress() as progress:
        progress.begin(f"Looking for the tests of {remote.default_branch}")
        context = TaskContext("init", "local", progress=progress.line)
        try:
            await model.check()
            propose = RecipeProposer(model, context, Timings())
        except ModelError:
            propose = None
        async with temporary_folder(settings.workspace_root) as folder, AsyncExitStack() as held:
            refs, cache = await list_refs(remote), Cache.of(settings)
            clone = await open_clone(folder / "git", remote, refs, cache, context.owner, held)
            (base,) = await fetch_branches(clone, remote, refs, remote.default_branch)
            contents = ContentFetcher(cache, context.owner, held, settings.workspace_max_mb << 20)
            await contents.fetch(clone, Source(remote), [base])
            for line in clone.not_fetched:
                progress.line(line)
            if (edited := await _with_saved_config(clone, base, Path(remote.url))) != base:
                progress.line(f"Trying {CONFIG_FILE} as it is saved. A fix needs it committed")
            async with open_testbed(
                sandbox, clone, edited, repository.name, context, propose=propose
            ) as testbed:
                suites = [await testbed.suite(project) for project in testbed.projects]
                return remote, [(suite, testbed.versions(suite)) for suite in suites]


async def _with_saved_config(clone: Clone, base: str, folder: Path) -> str:
    """The commit to test. People edit the file and run `init` again, before they commit it."""
    with suppress(FileRefused):
        saved = Folder(folder).read(CONFIG_FILE)
        (committed,) = await clone.read([(await clone.files(base)).get(CONFIG_FILE)])
        if saved.splitlines() != (committed or b"").splitlines():
            tree = await clone.with_files(base, {CONFIG_FILE: saved})
            return await clone.commit(tree, [base], f"Add {CONFIG_FILE}")
    return base


def _describe(suite: Suite, versions: dict[str, str]) -> FoundProject:
    recipe, run = suite.recipe, suite.base
    counted = run if run and run.tests is not None else None
    return FoundProject(
        path=suite.project.path,
        toolchain=suite.project.toolchain,
        source=recipe.source if recipe else None,
        setup=(recipe.setup or None) if recipe else None,
        command=recipe.command if recipe else None,
        versions=versions,
        summary=run.summary() if run else None,
        passed=len(counted.named("passed")) if counted else None,
        failed=len(counted.named("failed")) if counted else None,
        skipped=len(counted.named("skipped")) if counted else None,
        failing=run.named("failed") if run else [],
        not_loaded=dict(run.load_errors) if run else {},
        problem=suite.problem,
    )


def _show(projects: list[FoundProject]) -> None:
    if not projects:
        out.print(f"\nNo tests were found. If there are some, set [tests] in {CONFIG_FILE}.")
    for project in projects:
        out.print(printable(f"\n{project.path} ({project.toolchain})"), style="bold")
        rows = {
            "Found in": project.source,
            "Set-up": project.setup,
            "Command": project.command,
            "Versions": ", ".join(map(" ".join, project.versions.items())),
            "Tests": project.summary,
            "Failing": named(project.failing, 5),
            "Not loaded": named(list(project.not_loaded), 5),
        }
        for label, text in rows.items():
            if text:
                out.print(printable(f"  {label:<12}{text}"))
        if project.problem:
            out.print(printable(f"  The tests cannot start. {project.problem}"), style="red")


def _offer(file: Path, config: str, usable: bool, write: bool | None, *, quiet: bool) -> bool:
    """Add the tables to the file if that is wanted, and keep all that it holds."""
    try:
        existing = file.read_bytes() if file.exists() else b""
        if RepoConfig(existing).tests.model_fields_set:
            err.print(f"\n{CONFIG_FILE} has [tests] already, and is left as it is.")
            return False
        if not quiet:
            lead = "These lines keep it so" if usable else "Complete these lines"
            out.print(printable(f"\n{lead}, in {CONFIG_FILE}:\n\n{config}\n"))
        if write is None and usable and not quiet and sys.stdin.isatty():
            write = typer.confirm(f"Write them to {CONFIG_FILE}?")
        if not (write and usable):
            return False
        text = f"\n\n{config}\n" if existing.strip() else f"{config}\n"
        newline = "\r\n" if b"\r\n" in existing else "\n"
        content = existing.rstrip() + text.replace("\n", newline).encode()
        RepoConfig(content)  # raises if the file has an empty [tests] table
        if file.is_symlink():
            raise AgentError(f"{file} is a link: add the lines by hand")
        file.write_bytes(content)
    except OSError as error:
        raise AgentError(f"{file} cannot be written: {error.strerror}") from None
    err.print(printable(f"Wrote {file}. It takes effect once it is committed."))
    return True
