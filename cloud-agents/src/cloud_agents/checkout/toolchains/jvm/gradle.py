"""Gradle. `init.gradle` adapts each build from the inside."""

import hashlib
import json
import posixpath
import re
import shlex
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel

from cloud_agents.checkout.environment import Installer, SetupFailed
from cloud_agents.checkout.manifests import json_object, strings
from cloud_agents.checkout.recipe import ROOT, Install, Project, Recipe, RepoFiles, is_inside, join
from cloud_agents.checkout.reports import Report, read_reports
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.checkout.toolchains.jvm import runtime, sources
from cloud_agents.sandbox.files import Folder
from cloud_agents.threads import in_thread

_PROGRAMS = ("gradle", "gradlew")
_SETTINGS = ("settings.gradle", "settings.gradle.kts")
_BUILDS = ("build.gradle", "build.gradle.kts")
_WRAPPER = "gradle/wrapper/gradle-wrapper.properties"
_LEVEL = re.compile(
    r"(?:JavaLanguageVersion\.of|jvmToolchain|sourceCompatibility)[\s=('\"]*"
    r"(?:JavaVersion\.VERSION_)?(\d[\d._]*)"
)
# The first Gradle that runs on each JDK.
_FIRST_GRADLE = {11: (5, 0), 17: (7, 3), 21: (8, 5), 25: (9, 1)}
_FAILED_TASK = re.compile(r"Execution failed for task '(\S+)'.*\n(.*)")
_UNFINISHED = re.compile(r"Could not complete execution for Gradle Test|Test process encountered")
_UNRESOLVED = re.compile(
    r"Could not (resolve|download|GET|HEAD)|No cached version|Plugin \[.* not found"
)
_MISSING = re.compile(
    r"(?:No cached version of |Could not find |Could not download \S+ \()"
    r"(\w[\w.-]*:\w[\w.-]*:\w[\w.+-]*(?<!\.))"
)
_TEST_SETTING = re.compile(
    r"useJUnit|useTestNG|ignoreFailures|onlyIf|\benabled\b|[sS]ourceSets|srcDir|testClassesDirs"
    r"|\b(ex|in)clude(Tests?\w*|Tags|Engines|Categories|Groups)\b|excludedTaskNames|dryRun"
    r"|\b(ex|in)clude\W+[^'\"]*[*/]"
)
_INIT_SCRIPT = resources.files(__package__).joinpath("init.gradle").read_text("utf-8")
# The operator's files, and Gradle's compiled copies of them, stay in a folder that is not cached.
# They are linked into the usual home, since before 6.2 Gradle finds downloads by their full paths.
_WITH_OPERATORS_FILES = """\
scratch=$(mktemp -d) && mkdir "$scratch"/{caches,own} &&
  mv "$GRADLE_USER_HOME"/{init.d,gradle.properties} "$scratch/own" &&
  cp -R "$scratch/own/init.d" "$scratch" &&
  ln -s "$scratch"/{init.d,gradle.properties,caches} "$GRADLE_USER_HOME" || exit
trap 'cd "$GRADLE_USER_HOME" && rm init.d gradle.properties caches && mv "$scratch"/own/* . &&
  mkdir -p caches "$scratch/caches/modules-2" && mv "$scratch/caches/modules-2" caches' EXIT
while read -r file; do
  case $file in
    */gradle.properties) cat "$file" && echo ;;
    ?*) cp "$file" "$scratch/init.d" ;;
  esac
done <<<"$GRADLE_CONFIG_FILES" |
  cat - "$scratch/own/gradle.properties" >"$scratch/gradle.properties"
"""
_FETCH_BUILD = """\
apply plugin: 'java'
def wanted = new groovy.json.JsonSlurper().parse(file('wanted.json'))
// A second entry for the operator's mirror would lack its password.
def known = repositories.findAll { it.hasProperty('url') }.collect { it.url.toString() - ~'/$' }
wanted.repositories.findAll { !known.contains(it - ~'/$') }.each { address ->
    repositories.maven { repository ->
        repository.url = address
        if (repository.hasProperty('allowInsecureProtocol')) repository.allowInsecureProtocol = true
    }
}
wanted.modules.eachWithIndex { module, n ->
    dependencies.add(sourceSets.create("added$n").implementationConfigurationName, module)
}
def classpaths = sourceSets.collect { it.compileClasspath + it.runtimeClasspath }
task('fetch').doLast { classpaths*.files }
"""
# Two of Gradle's caches cannot be merged, so the downloads are laid out as a Maven repository.
_AS_REPOSITORY = """\
cd "$GRADLE_USER_HOME"/caches/modules-2/files-2.1 || exit 0
for file in */*/*/*/*; do
  group=${file%%/*} rest=${file#*/}
  folder=$ENTRY/${group//.//}/${rest%/*/*}
  mkdir -p "$folder" && cp "$file" "$folder" || exit
done
"""
_HINT = "Gradle could not fetch what the build needs. Name a mirror in ~/.gradle/init.gradle."


class _GradleOptions(BaseModel):
    source: int | None = None
    preferred: int | None = None
    url: str = ""
    sha256: str = ""


class Gradle(Toolchain):
    name = "gradle"
    suffixes = (*sources.SUFFIXES, ".gradle", ".kts")

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        """A build beside a `pom.xml` is only another way to run Maven's project."""
        return (p for p in self.builds(files) if join(p.path, "pom.xml") not in files)

    def builds(self, files: RepoFiles) -> Iterator[Project]:
        """A build, with all the builds inside it, is one project."""
        folders = files.project_folders(*_SETTINGS, *_BUILDS)
        for path in folders:
            if any(other != path and is_inside(path, other) for other in folders):
                continue
            scripts = _scripts(files, path)
            if "com.android" in scripts and path != ROOT:  # part of an app in another language
                continue
            tasks = ["jvmTest", "test"] if "multiplatform" in scripts.lower() else ["test"]
            source = next(join(path, n) for n in (*_BUILDS, *_SETTINGS) if join(path, n) in files)
            installs = (self._install(files, path),)
            recipes = [
                Recipe(path=path, source=source, installs=installs, command=f"gradle {task}")
                for task in tasks
            ]
            tested = path == ROOT or any(map(sources.is_test_file, files.under(path)))
            included = re.findall(r"includeBuild\W+?(\.\./[\w./-]+)", scripts)
            yield Project(
                path=path,
                toolchain=self.name,
                recipes=tuple(recipes) if tested else (),
                depends_on=tuple(join(path, folder) for folder in included),
            )

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        if not re.search(r"(?<![\w.])gradlew?(?![\w./-])", script):
            return None
        builds = [project.path for project in self.builds(files)]
        used = (b for b in builds if is_inside(path, b) or b in script.split())
        return self._install(files, next(used, path))

    async def install(self, install: Install, installer: Installer) -> None:
        options, variables = (
            _GradleOptions.model_validate(install.options),
            installer.environment.variables,
        )
        offline = "GRADLE_OFFLINE" in installer.sandbox.registries.setup.env
        tool = await runtime.use_tool(
            installer, "Gradle", "gradle", options.url, options.sha256, offline=offline
        )
        version = tuple(map(int, re.findall(r"\d+", runtime.tool_version(tool))))
        too_new = [jdk for jdk, first in _FIRST_GRADLE.items() if version < first]
        await runtime.use_jdk(
            installer,
            source=max(options.source or 0, 17) if version >= (9,) else options.source,
            preferred=options.preferred,
            newest=min(too_new, default=runtime.ANY_JAVA) - 1,
        )
        home = f"gradle-{hashlib.sha256(install.path.encode()).hexdigest()[:8]}"
        for name, text in (await in_thread(_home_files, installer)).items():
            Folder(installer.dirs.env).write(f"{home}/{name}", text.encode())
        variables["GRADLE_USER_HOME"] = str(installer.dirs.env / home)
        variables["GRADLE_OPTS"] = _jvm_arguments(installer)
        if options.url:
            await installer.run("Preparing gradlew", _link_wrapper(options.url, tool), offline=True)
        if not install.runtime_only:
            await _fetch_for_base(install, installer)
            variables["GRADLE_OFFLINE"] = "true"

    async def add_dependencies(
        self, install: Install, installer: Installer, before: Mapping[str, str]
    ) -> Sequence[str]:
        variables = installer.environment.variables

        async def find() -> set[str]:
            script = "GRADLE_RESOLVE=true gradle --offline --quiet resolveForTests 2>&1 | sort -u"
            return set(_MISSING.findall(await installer.run("Gradle", script, path=install.path)))

        async def fetch(modules: list[str]) -> None:
            known = json_object(variables.get("GRADLE_REPOSITORIES", ""))
            keys = [key for key in known if key.startswith(("project", "shared"))]
            urls = list(dict.fromkeys(url for key in keys for url in strings(known[key])))
            home = await in_thread(_home_files, installer)
            files = {f"home/{name}": text for name, text in home.items()} | {
                "settings.gradle": "",
                "build.gradle": _FETCH_BUILD,
                "wanted.json": json.dumps({"repositories": urls, "modules": modules}),
            }
            arguments = shlex.quote(_jvm_arguments(installer))
            script = (
                f"export GRADLE_USER_HOME=$PWD/home GRADLE_OPTS={arguments}\n"
                f"{_WITH_OPERATORS_FILES}gradle --quiet fetch || exit\n{_AS_REPOSITORY}"
            )
            tools = runtime.runtimes(installer, "gradle")
            entry = await installer.cached("Fetching the new modules", script, files, tools=tools)
            variables["GRADLE_ADDED_REPOSITORY"] = entry.as_uri()

        return [" ".join(name.rsplit(":", 1)) for name in await runtime.fetch_missing(find, fetch)]

    def instrument(self, run: RunContext) -> Mapping[str, str]:
        variables = {"GRADLE_TEST_REPORTS": str(run.reports / "gradle")}
        return variables | ({"GRADLE_KEEP_REPORTS": "true"} if run.recipe.report else {})

    def select(self, run: RunContext, files: Sequence[str]) -> str | None:
        """`--tests` belongs to the task before it, which must be one that runs tests."""
        words = runtime.only_command(run.recipe.command, _PROGRAMS) or []
        tasks = [word for word in words[1:] if not word.startswith("-")]
        names = sources.selected_classes(run.files, files)
        if not (names and len(tasks) == 1 and tasks[0].lower().endswith("test")):
            return None
        filters = (word for name in names for p in (name, f"{name}$*") for word in ("--tests", p))
        return f"{run.recipe.command.strip()} {shlex.join(filters)}"

    def read_results(self, run: RunContext, output: str) -> Report | None:
        folder = run.reports / "gradle" / run.dirs.tree.relative_to("/")
        pattern = f"{folder.relative_to(run.reports)}/**/TEST-*.xml"
        places = [str(path.relative_to(folder)) for path in sorted(run.reports.glob(pattern))]
        contents, fault = read_reports(run.reports, pattern)
        if not (places or re.search(r"(?m)^BUILD (SUCCESSFUL|FAILED)", output)):
            return None
        paths = sources.walk(run.files, ROOT)
        report = sources.junit_results(run.files, paths, dict(zip(places, contents, strict=False)))
        failed = dict(_FAILED_TASK.findall(output))
        broken = any("compile" in task.lower() for task in failed)
        load_errors = sources.compile_errors(run.files, output) if broken else {}
        for task, cause in failed.items():
            if not ("failing tests" in cause or (load_errors and "compile" in task.lower())):
                fault = fault or f"the task {task} failed"
        if _UNFINISHED.search(output):
            fault = "a JVM ended before its tests had finished"
        return replace(report, load_errors=load_errors, fault=fault or report.fault)

    def is_test_file(self, path: str) -> bool:
        return sources.is_test_file(path)

    def is_manifest(self, path: str) -> bool:
        endings = (".gradle", ".gradle.kts", ".versions.toml", "gradle.lockfile")
        return path.endswith(endings) or posixpath.basename(path) == "gradle.properties"

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        if path.endswith((".gradle", ".gradle.kts")):
            return _test_settings(before) != _test_settings(after)
        return posixpath.basename(path) in ("gradlew", "gradle-wrapper.jar")

    def failing_test(self, name: str, beside: str, source: str) -> tuple[str, str] | None:
        return sources.failing_test(name, beside, source)

    def _install(self, files: RepoFiles, path: str) -> Install:
        wrapper = runtime.properties(files.text(path, _WRAPPER))
        levels = map(runtime.major, _LEVEL.findall(_scripts(files, path)))
        options = _GradleOptions(
            source=min(filter(None, levels), default=None),
            preferred=runtime.preferred_java(files, path),
            url=wrapper.get("distributionUrl", ""),
            sha256=wrapper.get("distributionSha256Sum", ""),
        )
        return Install(toolchain=self.name, path=path, options=options.model_dump())


def _scripts(files: RepoFiles, path: str) -> str:
    return "\n".join(files.text(path, name) for name in (*_SETTINGS, *_BUILDS))


def _test_settings(script: bytes | None) -> list[str]:
    lines = (script or b"").decode(errors="replace").splitlines()
    return ["".join(line.split()) for line in lines if _TEST_SETTING.search(line)]


def _jvm_arguments(installer: Installer) -> str:
    heap = installer.sandbox.settings.command_memory_mb * 2 // 5
    return f"{runtime.QUICK_START} -Xmx{heap}m"


def _home_files(installer: Installer) -> dict[str, str]:
    """These properties win over the project's.

    Gradle builds in its first process only if it is asked for no JVM arguments and no agent.
    Set-up could not reach a daemon, as it may connect to no port but the registries'.
    """
    jdks = ",".join(map(str, runtime.installed_jdks(installer).values()))
    settings = {
        "org.gradle.daemon": "false",
        "org.gradle.jvmargs": "",
        "org.gradle.internal.instrumentation.agent": "false",
        "org.gradle.console": "plain",
        "org.gradle.welcome": "never",
        "org.gradle.workers.max": "1",
        "org.gradle.vfs.watch": "false",
        "org.gradle.caching": "false",
        "org.gradle.configuration-cache": "false",
        "org.gradle.unsafe.configuration-cache": "false",
        "org.gradle.unsafe.isolated-projects": "false",
        "org.gradle.configureondemand": "false",
        "org.gradle.java.installations.auto-download": "false",
        "org.gradle.java.installations.paths": jdks,
        "kotlin.compiler.execution.strategy": "in-process",
    }
    text = "".join(f"{name}={value}\n" for name, value in settings.items())
    return {"gradle.properties": text, "init.d/cloud-agents.gradle": _INIT_SCRIPT}


def _link_wrapper(url: str, tool: Path) -> str:
    """Put the tool where `gradlew` looks before it downloads: under the URL's MD5, in base 36."""
    number, digest = int(hashlib.md5(url.encode(), usedforsecurity=False).hexdigest(), 16), ""
    while number:
        number, digit = divmod(number, 36)
        digest = (string.digits + string.ascii_lowercase)[digit] + digest
    archive = posixpath.basename(url)
    folder = shlex.quote(f"wrapper/dists/{archive.removesuffix('.zip')}/{digest}")
    return (
        f'cd "$GRADLE_USER_HOME" && mkdir -p {folder} && cd {folder} && '
        f"ln -sfn {shlex.quote(str(tool))} gradle && touch {shlex.quote(f'./{archive}.ok')}"
    )


async def _fetch_for_base(install: Install, installer: Installer) -> None:
    script = (
        f"{_WITH_OPERATORS_FILES}"
        'GRADLE_RESOLVE=true GRADLE_RECORD_REPOSITORIES="$TMPDIR/repositories" gradle --quiet '
        f'--project-cache-dir "$TMPDIR/project" resolveForTests'
    )
    try:
        output = await installer.run("Gradle's set-up", script, path=install.path)
    except SetupFailed as failure:
        if not _UNRESOLVED.search(str(failure)):
            raise
        raise SetupFailed(f"{_HINT}\n{failure}") from None
    if errors := list(dict.fromkeys(re.findall(r"(?m)^Unresolved: (.{1,600})", output))):
        raise SetupFailed("\n".join([_HINT, *errors[:5]]))
    used = {
        key: [re.sub(r"(?<=://)[^/]*@", "", url) for url in strings(urls)]
        for line in Folder(installer.dirs.tmp).text("repositories").splitlines()
        for key, urls in json_object(line).items()
    }
    installer.environment.variables["GRADLE_REPOSITORIES"] = json.dumps(used)
    # Gradle does not cache what is on disk already. Only the operator may make a folder readable.
    allowed = installer.sandbox.registries.setup.files
    on_disk = {Path(unquote(urlsplit(url).path)) for urls in used.values() for url in urls}
    installer.environment.readable += [
        path for path in allowed if path in on_disk and path.is_dir()
    ]
