"""Maven, with the results of Surefire and Failsafe."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from xml.etree import ElementTree

from pydantic import BaseModel

from cloud_agents.checkout.environment import Installer, SetupFailed
from cloud_agents.checkout.recipe import ROOT, Install, Project, Recipe, RepoFiles, is_inside, join
from cloud_agents.checkout.reports import MAX_REPORT_BYTES, Report, without_tree
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.checkout.toolchains.jvm import runtime, sources
from cloud_agents.checkout.toolchains.jvm.gradle import Gradle
from cloud_agents.sandbox.files import FileRefused, Folder
from cloud_agents.threads import in_thread

_PROGRAMS = ("mvn", "mvnw")
_WRAPPER = ".mvn/wrapper/maven-wrapper.properties"
_LEVEL = re.compile(
    r"<(?:(?:maven\.compiler\.)?(?:release|source)|(?:java|jdk)\.?[vV]ersion)>\s*([\d.]+)\s*<"
)
_REPORT = re.compile(r"(.*/)?target/(.*/)?(surefire|failsafe)-reports/TEST-[^/]*\.xml")
_FAILED_GOAL = re.compile(r"Failed to execute goal (?:\S+?:(\S+?):\S+ \S+ )?on project ([^\s:]+)")
_UNFINISHED = re.compile(r"forked VM terminated|(error|timeout)[\w ]* in the fork|Crashed tests:")
_HAS_FAILURES = re.compile(r"(?:Please refer to|See) (/.+?) for the individual test results")
_UNRESOLVED = re.compile(
    r"could not be resolved|Could not (resolve|transfer|find artifact)|Non-resolvable|offline mode"
    r"|Error resolving version"
)
_COORDINATES = re.compile(r"(?<![\w.:-])(?:\w[\w.-]*:){2}(?:jar|pom)(?::\w[\w.+-]*){1,2}(?<!\.)")
_MISSING = re.compile(
    r"(?:the artifact|The POM for|artifacts could not be resolved:) ((?:\S+(?: \(absent\))?, )*\S+)"
)
_TEST_PLUGINS = re.compile(r"surefire|failsafe")
_TEST_PROPERTY = re.compile(
    r"skip(Tests|ITs)?|maven\.test\..*|(surefire|failsafe)\.(?!.*version).*|test|(excludedG|g)roups"
    r"|testFailureIgnore|test(Source|Output)Directory|module"
)
_ANY_MATCH = "-DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false"
# They would reject a planted test. The whole suite's run still has them.
_STYLE_CHECKS = {
    "checkstyle": "checkstyle.skip",
    "spotless": "spotless.check.skip",
    "apache": "rat.skip",
    "license-maven": "license.skip",
    "pmd": "pmd.skip",
    "fmt-maven": "fmt.skip",
    "formatter-maven": "formatter.skip",
    "impsort": "impsort.skip",
    "spring-javaformat": "spring-javaformat.skip",
    "ktlint": "ktlint.skip",
}
# Surefire fetches its provider only once it has found test classes. This runs none of their tests.
_DRY_RUN = (
    f"--fail-at-end '-Dtest=*Test*#noSuchTest,*Spec#noSuchTest' {_ANY_MATCH} "
    "-Dmaven.test.failure.ignore -Dmaven.compiler.failOnError=false"
)
# Every version of `mvn` reads this file, and so does the older `mvnw`.
_MAVENRC = """\
case $0 in *mvnw) exec mvn "$@" ;; esac
set -- --batch-mode -Dstyle.color=never -Dmaven.repo.local="$HOME/.m2/repository" \\
  -Daether.offline.protocols=file -Dorg.slf4j.simpleLogger.log.org.apache.maven.cli.transfer=warn \\
  -gs "${MAVEN_GLOBAL_SETTINGS:-$HOME/.m2/empty.xml}" -gt "$HOME/.m2/toolchains.xml" \\
  ${MAVEN_SETTINGS:+-s "$MAVEN_SETTINGS"} ${MAVEN_OFFLINE:+--offline} \\
  ${MAVEN_SETTINGS_SECURITY:+-Dsettings.security="$MAVEN_SETTINGS_SECURITY"} \\
  ${MAVEN_KEEP_GOING:+--fail-at-end -Dsurefire.skipAfterFailureCount=0} \\
  ${MAVEN_IGNORE_FAILURES:+-Dmaven.test.failure.ignore} "$@"
"""
# Maven would look again for what came from a mirror that later runs are not told of.
_FORGET_ORIGINS = """\
mkdir -p ~/.m2/repository && cd ~/.m2/repository || exit
find . \\( -name _remote.repositories -o -name '*.lastUpdated' -o -name '*.sha1' \\
  -o -name resolver-status.properties \\) -delete
find . -name 'maven-metadata-*.xml' ! -name '*-local.xml' | while read -r file; do
  mv "$file" "${file%/*}/maven-metadata-local.xml"
done
"""
# Maven tells stale classes by their times alone, so every run compiles afresh.
_REMOVE_OUTPUT = (
    r"find . -name src -prune -o -type d \( -path '*/target/*classes' "
    r"-o -path '*/target/maven-status' "
    r"-o -path '*/target/generated-*sources/*annotations' \) -prune -exec rm -rf {} +"
)
_HINT = "Maven could not fetch what the build needs. Name a mirror in ~/.m2/settings.xml."


class _MavenOptions(BaseModel):
    goal: str = "test"
    arguments: list[str] = []
    """The profiles and modules that the command names."""
    source: int | None = None
    preferred: int | None = None
    url: str = ""
    sha256: str = ""


class Maven(Toolchain):
    name = "maven"
    suffixes = (*sources.SUFFIXES, "pom.xml")

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        """A build and its modules are one project."""
        builds = {path: _modules(files, path) for path in files.project_folders("pom.xml")}
        in_gradle = {p.path: p.recipes for p in Gradle().builds(files)} if builds else {}
        for path, modules in builds.items():
            if any(path in others and other not in modules for other, others in builds.items()):
                continue
            # A module that needs another's archive cannot be built by `test`.
            goals = ["test", "package"] if len(modules) > 1 else ["test"]
            recipes = [
                Recipe(
                    path=path,
                    source=join(path, "pom.xml"),
                    installs=(self._install(files, path, goal=goal),),
                    command=f"mvn {goal}",
                )
                for goal in goals
            ]
            tested = path == ROOT or any(
                sources.is_test_file(file) for module in modules for file in files.under(module)
            )
            yield Project(
                path=path,
                toolchain=self.name,
                recipes=(*recipes, *in_gradle.get(path, ())) if tested else (),
                depends_on=tuple(module for module in modules if not is_inside(module, path)),
            )

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        if not (call := re.search(r"\bmvnw?\b(.*)", script)):
            return None
        folders = [path, *(f for f in files.project_folders("pom.xml") if f in script.split())]
        folder = next((f for f in folders if join(f, "pom.xml") in files), None)
        if folder is None:
            return Install(toolchain=self.name, path=path, runtime_only=True)
        goal = re.search(r"\s(package|verify|install)\b", call[1])
        profiles = re.findall(r"\s-P\s*([\w,!-]+)", call[1])
        arguments = [f"-P{names}" for names in profiles]
        return self._install(files, folder, goal=goal[1] if goal else "test", arguments=arguments)

    async def install(self, install: Install, installer: Installer) -> None:
        options, operator = _options(install), installer.sandbox.registries.setup.env
        await runtime.use_jdk(installer, source=options.source, preferred=options.preferred)
        url = options.url
        if mirror := operator.get("MVNW_REPOURL"):
            url = re.sub(r".*(?=/org/apache/maven/)", lambda _: mirror.rstrip("/"), url)
        offline = "MAVEN_OFFLINE" in operator
        home = await runtime.use_tool(
            installer, "Maven", "mvn", url, options.sha256, offline=offline
        )
        installer.environment.variables["MAVEN_OPTS"] = runtime.QUICK_START
        for name, text in (await in_thread(_home_files, installer)).items():
            Folder(installer.dirs.home).write(name, text.encode())
        if options.url:
            link = f'"$HOME"/.m2/wrapper/dists/{shlex.quote(_wrapper_folder(options.url))}'
            script = f'mkdir -p "$(dirname {link})" && ln -sfn {shlex.quote(str(home))} {link}'
            await installer.run("Preparing mvnw", script, offline=True)
        if not install.runtime_only:
            await _fetch_for_base(install, installer)
            installer.environment.variables["MAVEN_OFFLINE"] = "true"

    async def add_dependencies(
        self, install: Install, installer: Installer, before: Mapping[str, str]
    ) -> Sequence[str]:
        async def find() -> set[str]:
            script = (
                f'{_dry_run(install)} --offline >"$TMPDIR/log" 2>&1\n{_REMOVE_OUTPUT}\n'
                "grep -E 'offline mode|is missing, no dependency' \"$TMPDIR/log\" | sort -u"
            )
            output = await installer.run("Maven", script, path=install.path)
            return set(_COORDINATES.findall(" ".join(_MISSING.findall(output))))

        async def fetch(artifacts: list[str]) -> None:
            files = await in_thread(_home_files, installer)
            files["pom.xml"] = _pom_needing(
                artifacts, before.get(join(install.path, "pom.xml"), "")
            )
            # With no sources, no annotation processor runs.
            script = (
                f"mv .m2 .mavenrc ~ && mvn --quiet compiler:testCompile || exit\n{_FORGET_ORIGINS}"
                'mv ./* "$ENTRY"'
            )
            tools = runtime.runtimes(installer, "mvn")
            entry = await installer.cached("Fetching the new artifacts", script, files, tools=tools)
            copy = f"cp -R {shlex.quote(str(entry))}/. ~/.m2/repository && chmod -R u+w ~/.m2"
            await installer.run("Copying the new artifacts", copy)

        parts = (artifact.split(":") for artifact in await runtime.fetch_missing(find, fetch))
        return list(dict.fromkeys(f"{part[0]}:{part[1]} {part[-1]}" for part in parts))

    def instrument(self, run: RunContext) -> Mapping[str, str]:
        for path in filter(_REPORT.fullmatch, list(sources.walk(run.files, ROOT))):
            with suppress(OSError):
                (run.dirs.tree / path).unlink()
        variables = {"MAVEN_KEEP_GOING": "true"}
        # A failed test would keep the modules that depend on its own from being tested.
        if "<module" in run.files.text(join(run.install.path, "pom.xml")) and not run.recipe.report:
            variables["MAVEN_IGNORE_FAILURES"] = "true"
        return variables

    def select(self, run: RunContext, files: Sequence[str]) -> str | None:
        command = run.recipe.command.strip()
        names = sources.selected_classes(run.files, files)
        if not (names and runtime.only_command(command, _PROGRAMS)) or "-Dtest=" in command:
            return None
        if any(name.endswith("IT") for name in names):  # Failsafe's, which Surefire must not run
            return None
        pom = run.files.text(join(run.install.path, "pom.xml"))
        # A parent from elsewhere may bring any of them.
        skipped = [skip for word, skip in _STYLE_CHECKS.items() if word in pom or "<parent" in pom]
        tests = shlex.quote(f"-Dtest={','.join(f'{name},{name}$*' for name in names)}")
        return " ".join([command, tests, _ANY_MATCH, *(f"-D{skip}" for skip in skipped)])

    def read_results(self, run: RunContext, output: str) -> Report | None:
        paths = list(sources.walk(run.files, ROOT))
        reports, room = {}, MAX_REPORT_BYTES
        for path in filter(_REPORT.fullmatch, paths):
            try:
                reports[path] = Folder(run.dirs.tree, room).read(path)
            except FileRefused:
                return Report(fault=f"{path} is unreadable, or the reports are too large")
            room -= len(reports[path])
        if not (reports or "Scanning for projects" in output or "[ERROR]" in output):
            return None
        report = sources.junit_results(run.files, paths, reports)
        broken = "ompilation" in output and _FAILED_GOAL.search(output)
        load_errors = sources.compile_errors(run.files, output) if broken else {}
        fault = report.fault or _fault(run, output, reports, explained=bool(load_errors))
        return replace(report, load_errors=load_errors, fault=fault)

    def is_test_file(self, path: str) -> bool:
        return sources.is_test_file(path)

    def is_manifest(self, path: str) -> bool:
        return posixpath.basename(path) == "pom.xml"

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        if self.is_manifest(path):
            old, new = _test_settings(before), _test_settings(after)
            # A module that is added only brings more tests.
            return bool(old - new) or any(not item.startswith("<module>") for item in new - old)
        name = posixpath.basename(path)
        return "/.mvn/" in f"/{path}" or name in ("mvnw", "junit-platform.properties", "testng.xml")

    def failing_test(self, name: str, beside: str, source: str) -> tuple[str, str] | None:
        return sources.failing_test(name, beside, source)

    def _install(
        self, files: RepoFiles, path: str, *, goal: str, arguments: Sequence[str] = ()
    ) -> Install:
        wrapper = runtime.properties(files.text(path, _WRAPPER) or files.text(_WRAPPER))
        # A profile's level applies only on a JDK that has it.
        pom = re.sub(r"(?s)<profiles>.*</profiles>|<!--.*?-->", "", files.text(path, "pom.xml"))
        options = _MavenOptions(
            goal=goal,
            arguments=list(arguments),
            source=min(filter(None, map(runtime.major, _LEVEL.findall(pom))), default=None),
            preferred=runtime.preferred_java(files, path),
            url=wrapper.get("distributionUrl", ""),
            sha256=wrapper.get("distributionSha256Sum", ""),
        )
        return Install(toolchain=self.name, path=path, options=options.model_dump())


def _options(install: Install) -> _MavenOptions:
    return _MavenOptions.model_validate(install.options)


def _dry_run(install: Install) -> str:
    options = _options(install)
    return f"mvn {shlex.join([options.goal, *options.arguments])} {_DRY_RUN} -DskipITs"


async def _fetch_for_base(install: Install, installer: Installer) -> None:
    """Any other failure is left for the suite's run to show, as the issue may be about it."""
    script = (
        f'{_dry_run(install)} >"$TMPDIR/log" 2>&1 || grep -E "^\\[(ERROR|FATAL)" "$TMPDIR/log" '
        f"| head -n 6\n{_REMOVE_OUTPUT}\n{_FORGET_ORIGINS}"
    )
    output = await installer.run("Maven's set-up", script, path=install.path)
    if errors := list(filter(_UNRESOLVED.search, output.splitlines())):
        raise SetupFailed("\n".join([_HINT, *errors]))


def _home_files(installer: Installer) -> dict[str, str]:
    toolchains = "".join(
        f"<toolchain><type>jdk</type><provides><version>{version}</version></provides>"
        f"<configuration><jdkHome>{home}</jdkHome></configuration></toolchain>"
        for major, home in runtime.installed_jdks(installer).items()
        for version in (major, f"1.{major}")[: 2 if major <= 8 else 1]
    )
    return {
        ".mavenrc": _MAVENRC,
        ".m2/empty.xml": "<settings/>",
        ".m2/toolchains.xml": f"<toolchains>{toolchains}</toolchains>",
    }


def _wrapper_folder(url: str) -> str:
    """Where `mvnw` looks before it downloads: it is named by Java's hash of the URL."""
    digest = 0
    for character in url:
        digest = (digest * 31 + ord(character)) % 2**32
    return f"{posixpath.basename(url).removesuffix('.zip').removesuffix('-bin')}/{digest:x}"


def _parse(pom: str | bytes) -> ElementTree.Element:
    """Without namespaces. Empty if it is malformed, which Maven will report."""
    try:
        root = ElementTree.fromstring(pom.strip())
    except (ElementTree.ParseError, LookupError, ValueError):
        return ElementTree.Element("project")
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _xml(element: ElementTree.Element) -> str:
    return re.sub(r"\s*([<>])\s*", r"\1", ElementTree.tostring(element, encoding="unicode"))


def _modules(files: RepoFiles, path: str) -> list[str]:
    """The build's own folder, and those of its modules at any depth."""
    found = [path]
    for folder in found:
        for element in _parse(files.text(folder, "pom.xml")).iterfind(".//modules/module"):
            module = join(folder, (element.text or "").strip().removesuffix("pom.xml"))
            if module not in found and join(module, "pom.xml") in files:
                found.append(module)
    return found


def _pom_needing(artifacts: Sequence[str], base: str) -> str:
    """A build of nothing, with the base's repositories. A parent or a BOM is of type `pom`."""
    dependencies = ""
    for group, name, kind, *classifier, version in (artifact.split(":") for artifact in artifacts):
        dependencies += (
            f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
            f"<version>{version}</version><type>{kind}</type>"
            f"<classifier>{''.join(classifier)}</classifier></dependency>"
        )
    pom = _parse(base)
    version = pom.findtext(".//plugin[artifactId='maven-compiler-plugin']/version", "").strip()
    pinned = f"<version>{version}</version>" if re.fullmatch(r"[\d.]+", version) else ""
    return (
        "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId>"
        "<artifactId>added</artifactId><version>1</version>"
        f"{''.join(map(_xml, pom.findall('repositories')))}"
        f"<dependencies>{dependencies}</dependencies><build><plugins><plugin>"
        f"<artifactId>maven-compiler-plugin</artifactId>{pinned}</plugin></plugins></build></project>"
    )


def _test_settings(pom: bytes | None) -> set[str]:
    root = _parse(pom or b"")
    settings = [element for element in root.iter() if _TEST_PROPERTY.fullmatch(element.tag)]
    for plugin in root.iter("plugin"):
        if _TEST_PLUGINS.search(plugin.findtext("artifactId", "")):
            settings += [part for part in plugin if part.tag in ("configuration", "executions")]
    return set(map(_xml, settings + root.findall(".//testExcludes")))


def _fault(
    run: RunContext, output: str, reports: Mapping[str, bytes], *, explained: bool
) -> str | None:
    """What the exit code cannot be relied on for, since failed tests may be ignored."""
    errors = "\n".join(line for line in output.splitlines() if line.startswith("[ERROR]"))
    if _UNFINISHED.search(errors):
        return "a JVM ended before its tests had finished"
    for folder in _HAS_FAILURES.findall(output):
        inside = without_tree(folder, run.dirs.tree)
        found = (data for path, data in reports.items() if is_inside(path, inside))
        if not any(b"<failure" in data or b"<error" in data for data in found):
            return f"tests failed, but no report in {inside} says which"
    for plugin, module in _FAILED_GOAL.findall(errors):
        if not (explained or _TEST_PLUGINS.search(plugin)):
            return f"{plugin or 'resolving dependencies'} failed in {module}"
    return None
