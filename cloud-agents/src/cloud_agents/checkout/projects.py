"""Finds a repository's projects, and which of them a change affects."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from cloud_agents.checkout.recipe import ROOT, Install, Project, Recipe, RepoFiles, is_inside
from cloud_agents.checkout.scripts import MAKEFILES
from cloud_agents.checkout.test_files import is_manifest, looks_like_test
from cloud_agents.checkout.toolchains import FALLBACK, TOOLCHAINS
from cloud_agents.checkout.toolchains.native.cmake import CMake
from cloud_agents.repo_config import CONFIG_FILE, ConfigError, RecipeConfig, RepoConfig, TestsConfig
from cloud_agents.sandbox.files import FileMissing, Folder

CONFIGURED = "configured"
UNKNOWN = "unknown"
"""The toolchain of test files that nothing here knows how to run."""

# What a repository says about itself, at its top.
_NOTES = re.compile(
    r"(readme|change(s|log)|history|news|release[-_]?notes|authors|contributors|thanks)"
    r"(\.(md|rst|adoc|txt))?|docs?/.*\.(mdx?|rst|adoc)"
    r"|(\.changeset|change(s|log)(\.d)?|news(fragments)?)/[^/]+\.(md|rst|txt)",
    re.IGNORECASE,
)


def read_config(repository: Folder) -> TestsConfig:
    try:
        config = RepoConfig(repository.read(CONFIG_FILE))
    except FileMissing:
        return TestsConfig()
    if config.unknown_table:
        raise ConfigError(config.unknown_table)
    return config.tests


def find_projects(files: RepoFiles, config: TestsConfig) -> list[Project]:
    """The shallowest first. A command in `[tests]` stands for the whole repository."""
    detected = _detect(files)
    listed = {table.path for table in config.projects}
    if config.command is not None:
        projects = [_configured(files, ROOT, config, detected)]
    else:
        projects = [p for p in detected if p.path not in listed]
        projects = [_adjusted(files, p, config) if p.path == ROOT else p for p in projects]
    for table in config.projects:
        project = _configured(files, table.path, table, detected)
        projects.append(replace(project, depends_on=(*project.depends_on, *table.depends_on)))
    known = any(project.recipes or project.toolchain == CONFIGURED for project in projects)
    if not known and any(map(looks_like_test, files.paths)):
        return [Project(path=ROOT, toolchain=UNKNOWN, recipes=())]
    return sorted(projects, key=lambda project: (project.path != ROOT, project.path.count("/")))


def has_tests(project: Project) -> bool:
    return bool(project.recipes) or project.toolchain == UNKNOWN


def custom_recipe(files: RepoFiles, path: str, source: str, written: RecipeConfig) -> Recipe:
    """Commands that a person or the model wrote, with the installs that they appear to need."""
    script = f"{written.setup or ''}\n{written.command or ''}"
    if re.search(r"\bmake\b", script):
        script += "".join(f"\n{files.text(path, name)}" for name in MAKEFILES)
    installs = (toolchain.install_for(files, path, script) for toolchain in TOOLCHAINS.values())
    own_setup = {"runtime_only": written.setup is not None}
    return Recipe(
        path=path,
        source=source,
        installs=tuple(install.model_copy(update=own_setup) for install in installs if install),
        setup=written.setup or "",
        command=written.command or "",
        report=written.report,
    )


def affected(projects: Sequence[Project], changed: Iterable[str]) -> list[Project]:
    """Those with tests that hold a changed file, or depend on one that does."""
    hit: set[Project] = set()
    for path in changed:
        users = [p for p in projects if any(is_inside(path, folder) for folder in p.depends_on)]
        owners = _owners(projects, path)
        if _NOTES.fullmatch(path):  # a changelog's entry adds nothing to the change it describes
            hit.update(users, (owner for owner in owners if owner.path != ROOT))
        else:
            hit.update(users, owners or (() if users else projects))
    waiting = list(hit)
    for project in waiting:
        dependents = [p for p in projects if p not in hit and _depends(p, project)]
        hit.update(dependents)
        waiting += dependents
    with_tests = list(filter(has_tests, projects))
    # A change that no suite covers must not pass for a repository without tests.
    return [project for project in with_tests if project in hit] or with_tests


def _detect(files: RepoFiles) -> list[Project]:
    projects = [
        project
        for toolchain in TOOLCHAINS.values()
        if toolchain is not FALLBACK
        for project in toolchain.detect(files)
    ]
    for fallback in FALLBACK.detect(files):
        recipes = tuple(
            custom_recipe(files, r.path, r.source, RecipeConfig(command=r.command))
            for r in fallback.recipes
        )
        tested = [project for project in projects if project.recipes]
        compiles = any(install.toolchain == FALLBACK.name for install in recipes[0].installs)
        if compiles and not any(is_manifest(path) for path in files.paths if "/" not in path):
            # The tests of its scripts or its bindings do not build a C project.
            tested = [p for p in tested if (p.toolchain, p.path) == (CMake.name, ROOT)]
        if first := next((project for project in tested if project.path == fallback.path), None):
            projects[projects.index(first)] = replace(first, recipes=first.recipes + recipes)
        elif not tested:
            projects.append(replace(fallback, recipes=recipes))
    return projects


def _configured(
    files: RepoFiles, path: str, table: RecipeConfig, detected: Collection[Project]
) -> Project:
    """Without `setup`, each detected way of installing is a candidate for the command.

    A command that was detected too, as `init` writes it, first gets just what it had then.
    """
    here = [project for project in detected if project.path == path]
    custom = custom_recipe(files, path, CONFIG_FILE, table)
    recipes = [custom] if table.command else []
    if table.command and table.setup is None:
        others = [recipe for project in here for recipe in project.recipes]
        same = (recipe.installs for recipe in others if recipe.command == custom.command)
        found = [
            *(custom.model_copy(update={"installs": installs}) for installs in same),
            *(_installing_as(custom, recipe.installs) for recipe in others),
            custom,
        ]
        recipes = [recipe for n, recipe in enumerate(found) if recipe not in found[:n]]
    depends_on = tuple(folder for project in here for folder in project.depends_on)
    return Project(path=path, toolchain=CONFIGURED, recipes=tuple(recipes), depends_on=depends_on)


def _installing_as(recipe: Recipe, installs: Sequence[Install]) -> Recipe:
    given = {install.toolchain: install for install in installs}
    merged = {install.toolchain: install for install in recipe.installs} | given
    return recipe.model_copy(update={"installs": tuple(merged.values())})


def _adjusted(files: RepoFiles, project: Project, config: TestsConfig) -> Project:
    """With the `setup` or `report` of a `[tests]` table that has no command."""
    recipes: list[Recipe] = []
    for recipe in project.recipes:
        if config.setup is not None:
            table = config.model_copy(update={"command": recipe.command})
            recipe = custom_recipe(files, ROOT, CONFIG_FILE, table)
        recipe = recipe.model_copy(update={"report": config.report or recipe.report})
        if recipe not in recipes:
            recipes.append(recipe)
    return replace(project, recipes=tuple(recipes))


def _owners(projects: Sequence[Project], path: str) -> list[Project]:
    """The nearest projects around a file: those of its language, if there are any."""
    around = [project for project in projects if is_inside(path, project.path)]
    of_language = [
        project
        for project in around
        if project.toolchain not in TOOLCHAINS
        or path.endswith(TOOLCHAINS[project.toolchain].suffixes)
    ]
    candidates = of_language if any(map(has_tests, of_language)) else around
    nearest = max((len(p.path) for p in candidates if p.path != ROOT), default=None)
    return [p for p in candidates if nearest is None or (len(p.path) == nearest and p.path != ROOT)]


def _depends(project: Project, other: Project) -> bool:
    """A project may use any of its own language that lies inside it."""
    encloses = project.toolchain == other.toolchain and is_inside(other.path, project.path)
    return encloses or any(is_inside(other.path, folder) for folder in project.depends_on)
