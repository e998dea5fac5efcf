"""Go: modules and workspaces, a build cache that tasks share, and the events of `go test -json`."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cloud_agents.checkout.environment import NOT_DOWNLOADED, Installer, SetupFailed
from cloud_agents.checkout.manifests import json_object, strings
from cloud_agents.checkout.recipe import (
    ROOT,
    Install,
    Project,
    Recipe,
    RepoFiles,
    is_inside,
    join,
    parent,
    relative,
)
from cloud_agents.checkout.reports import (
    Report,
    TestOutcome,
    TestResult,
    error_excerpt,
    read_reports,
    without_tree,
)
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.sandbox.files import Folder

_MANIFESTS = ("go.mod", "go.sum", "go.work", "go.work.sum")
_HOW_TO_GET = "install it from https://go.dev/dl, and put `go` on the server's PATH"
_OUTCOMES: dict[str, TestOutcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_STATES = ("start", "run", "pause", "cont", *_OUTCOMES)
_TEST_FUNCTION = re.compile(r"^func\s+(\([^)\n]*\)\s*)?((?:Test|Example|Fuzz)\w*)\s*\(", re.M)
_POINTER = re.compile(r"0x[0-9a-f]{10,12}\b")
_PROGRESS = re.compile(r"\s*(=== (RUN|PAUSE|CONT|NAME)|PASS$)")
# Shared by all repositories. Nearly every test needs the first, and many need the second.
_COMMON_PACKAGES = (
    "testing testing/internal/testdeps encoding/json log",
    "net/http net/http/httptest",
)

# A Go that was built for another C compiler, such as conda's, names one that is not here.
_PROBE = """
command -v go >/dev/null || exit 0
echo "go=$(command -v go)"; echo "version=$(cd / && go env GOVERSION)"
if [ ! -x "$(command -v "$(cd / && go env CC | cut -d' ' -f1)")" ]; then
  if command -v cc >/dev/null; then printf '%s\\n' CC=cc CXX=c++ CGO_ENABLED=1
  else echo CGO_ENABLED=0; fi
fi
"""
# Not GOFLAGS=-json, which would also change what `go list` prints for Makefiles and tests.
_WRAPPER = """#!/bin/bash
go={go}
[[ $1 == test && $GO_TEST_REPORTS ]] || exec "$go" "$@"
report=$(mktemp "$GO_TEST_REPORTS/go-$(date +%s%N)-XXXX")
unset GO_TEST_REPORTS
shift
if [[ $1 == -C ]]; then cd "$2" && shift 2 || exit; fi
"$go" list -m -f '{{{{.Path}}}} {{{{.Dir}}}}' >"$report.modules" 2>/dev/null
"$go" list -e -find -f '{{{{range .IgnoredGoFiles}}}}{{{{$.Dir}}}}/{{{{println .}}}}{{{{end}}}}' \\
  ./... >"$report.ignored" 2>/dev/null
set -o pipefail
"$go" test -json -count=1 "$@" 2> >(tee "$report.errors" >&2) | tee "$report.json"
"""


class Go(Toolchain):
    name = "go"
    suffixes = (".go", ".s", "go.mod", "go.sum", "go.work")

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        modules = {parent(path) for path in files.named("go.mod")}
        tested = {_module_of(path, modules) for path in files.paths if self.is_test_file(path)}
        for path in files.project_folders("go.mod"):
            installs = (self._install(files, path),)
            # A newer Go's vet can reject a package whose tests pass.
            recipes = tuple(
                Recipe(path=path, source=join(path, "go.mod"), installs=installs, command=command)
                for command in ("go test ./...", "go test -vet=off ./...")
            )
            yield Project(
                path=path,
                toolchain=self.name,
                recipes=recipes if path in tested else (),
                depends_on=_local_dependencies(files, path),
            )

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        modules = {parent(manifest) for manifest in files.named("go.mod", "go.work")}
        if module := _module_of(join(path, "file"), modules):
            return self._install(files, module)
        if re.search(r"\b(go|GO[)}]) +(test|build|run|vet)\b|\bgotestsum\b", script):
            return self._install(files, next(iter(files.project_folders("go.mod")), path))
        return None

    def _install(self, files: RepoFiles, path: str) -> Install:
        workspace, members = _workspace(files, path)
        folders = {path, workspace or path, *members}
        folders.update(*(_replacements(files, folder) for folder in list(folders)))
        manifests = [join(folder, name) for folder in sorted(folders) for name in _MANIFESTS]
        return Install(toolchain=self.name, path=path, options={"manifests": [*manifests]})

    async def install(self, install: Install, installer: Installer) -> None:
        environment, folder = installer.environment, installer.dirs.env / "go"
        environment.variables["GOTOOLCHAIN"] = "local"
        probed = await installer.run("Looking for Go", _PROBE, offline=True)
        found = dict(re.findall(r"^(\w+)=(.*)", probed, re.MULTILINE))
        if "go" not in found:
            raise SetupFailed(f"Go is not installed: {_HOW_TO_GET}")
        go, version = found.pop("go"), found.pop("version").removeprefix("go")
        environment.versions["go"] = version
        for wanted, *_ in _directives(installer.files.text(join(install.path, "go.mod")), "go"):
            if _numbers(wanted) > _numbers(version) > []:
                raise SetupFailed(f"go.mod needs Go {wanted}, and this is {version}: {_HOW_TO_GET}")
        environment.variables |= found | {"GOCACHE": str(folder / "cache")}
        Folder(installer.dirs.env).write("go/bin/go", _WRAPPER.format(go=shlex.quote(go)).encode())
        await installer.run("Setting up Go", f"chmod +x {_quoted(folder / 'bin/go')}", offline=True)
        environment.path += [folder / "bin", installer.dirs.home / "go/bin"]
        if not install.runtime_only:
            try:
                await _download(install, installer)
            except SetupFailed as failure:
                await _do_without_some(install, installer, failure)
            # The download has checked the sums, so `go mod tidy` can do without the network.
            environment.variables |= {"GOPROXY": "off", "GOSUMDB": "off"}
        await _fill_build_cache(install, installer, found)

    async def add_dependencies(
        self, install: Install, installer: Installer, before: Mapping[str, str]
    ) -> Sequence[str]:
        added = [
            module
            for path in strings(install.options["manifests"])
            if path in before
            for module in sorted(_required(installer.files.text(path)) - _required(before[path]))
        ]
        if added and not install.runtime_only:
            partly = NOT_DOWNLOADED in installer.environment.versions
            await _download(install, installer, added, partly=partly)
        return added

    def instrument(self, run: RunContext) -> Mapping[str, str]:
        return {} if run.recipe.report else {"GO_TEST_REPORTS": str(run.reports)}

    def select(self, run: RunContext, files: Sequence[str]) -> str | None:
        command = re.fullmatch(r"(go test(?: -[\w=,.-]+)*) \./\.\.\.", run.recipe.command)
        if not (command and all(path.endswith("_test.go") for path in files)):
            return None
        found = [_TEST_FUNCTION.findall(run.files.text(path)) for path in files]
        names = sorted({name for functions in found for _, name in functions})
        # The tests that use a file's helpers, or run its suite's methods, are in other files.
        by_name = all(found) and not any(receiver for some in found for receiver, _ in some)
        only = ["-run", f"^({'|'.join(names)})$"] if by_name and "TestMain" not in names else []
        packages = sorted({f"./{relative(parent(path), run.recipe.path)}" for path in files})
        return f"{command[1]} {shlex.join([*only, *(p.removesuffix('/.') for p in packages)])}"

    def read_results(self, run: RunContext, output: str) -> Report | None:
        names = sorted(path.stem for path in run.reports.glob("go-*.modules"))
        if not names:
            return None
        reports = [_read_events(run, name) for name in names]
        return Report.joined([*reports, Report(output=_readable(output))])

    def is_test_file(self, path: str) -> bool:
        ignored = r"(^|/)([._]|(testdata|vendor)/)"
        return path.endswith("_test.go") and not re.search(ignored, path)

    def is_manifest(self, path: str) -> bool:
        return path.rpartition("/")[2] in _MANIFESTS

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        if path.endswith("_test.go"):
            return _test_main(before) != _test_main(after)
        # `./...` leaves out a folder that becomes a module.
        return path.endswith(("/go.mod", "go.work")) and (before is None) != (after is None)

    def failing_test(self, name: str, beside: str, source: str) -> tuple[str, str] | None:
        code = re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)
        package = re.search(r"^package\s+\w+", code, re.MULTILINE)
        if not (package and beside.endswith("_test.go")):
            return None
        constraints = re.findall(r"^//go:build .*\n", code[: package.start()], re.MULTILINE)
        test = f'import "testing"\n\nfunc Test_{name}(t *testing.T) {{ t.Fail() }}\n'
        text = f"{''.join(constraints)}\n{package[0]}\n\n{test}"
        return join(parent(beside), f"{name}_test.go"), text


def _directives(text: str, verb: str) -> Iterator[list[str]]:
    """The words of each such line of a go.mod or go.work, in a block or not."""
    block = None
    for line in text.splitlines():
        found = re.findall(r'"[^"]*"|[()]|[^\s()]+', line.partition("//")[0])
        words = [word.strip('"') for word in found]
        if words[1:] == ["("]:
            block = words[0]
        elif words == [")"]:
            block = None
        elif len(words := [block, *words] if block else words) > 1 and words[0] == verb:
            yield words[1:]


def _required(text: str) -> set[str]:
    return {"@".join(words) for words in _directives(text, "require")}


def _module_of(path: str, modules: set[str]) -> str | None:
    """The nearest of these folders around a file."""
    while (path := parent(path)) not in modules:
        if path == ROOT:
            return None
    return path


def _folders(base: str, paths: Sequence[str]) -> list[str]:
    """Those that are inside the repository."""
    joined = (join(base, path) for path in paths)
    return [path for path in joined if path.partition("/")[0] not in ("", "..")]


def _workspace(files: RepoFiles, path: str) -> tuple[str | None, list[str]]:
    root = _module_of(join(path, "file"), set(map(parent, files.named("go.work"))))
    if root is None:
        return None, []
    return root, _folders(root, [w[0] for w in _directives(files.text(root, "go.work"), "use")])


def _replacements(files: RepoFiles, path: str) -> list[str]:
    text = f"{files.text(path, 'go.mod')}\n{files.text(path, 'go.work')}"
    targets = [words[-1] for words in _directives(text, "replace")]
    return _folders(path, [target for target in targets if target.startswith(".")])


def _local_dependencies(files: RepoFiles, path: str) -> tuple[str, ...]:
    """In a workspace, a module can import any other without requiring it."""
    folders = {*_replacements(files, path), *_workspace(files, path)[1]}
    return tuple(sorted(folders - {path}))


def _numbers(version: str) -> list[int]:
    return [int(n) for n in re.findall(r"\d{1,9}", re.split(r"[^\d.]", version)[0])]


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


def _test_main(data: bytes | None) -> bytes | None:
    found = re.search(rb"^func TestMain\((.*\}\s*$|(?s:.*?)^\})", data or b"", re.MULTILINE)
    return found and b"".join(found[0].split())


def _manifests(install: Install, installer: Installer) -> dict[str, str]:
    texts = {path: installer.files.text(path) for path in strings(install.options["manifests"])}
    return {path: text for path, text in texts.items() if text}


async def _download(
    install: Install, installer: Installer, added: Sequence[str] = (), *, partly: bool = False
) -> None:
    """Fetching a module runs none of its code."""
    manifests, variables = _manifests(install, installer), installer.environment.variables
    vendored = (join(parent(path), "vendor/modules.txt") for path in manifests)
    if not any(map(_required, manifests.values())) or any(map(installer.files.text, vendored)):
        return
    script = [
        f"set -e; cd {shlex.quote(f'./{install.path}')}",
        'export GOTOOLCHAIN=local GOFLAGS=-modcacherw GOMODCACHE="$ENTRY"',
    ]
    if added:
        script += [
            # A change must not choose which host is asked.
            """export GOPROXY="$(go env GOPROXY | sed -E 's/[,|]direct//')" """,
            # This finds the modules that the new ones import, which go.mod may not list yet.
            f"go get -- {shlex.join(added)} || true",
            f"go mod download -- {shlex.join(added)}" if partly else "",
        ]
    script.append("go mod download || true" if partly else "go mod download")
    entry = await installer.cached("Downloading Go modules", "\n".join(script), manifests)
    variables["GOMODCACHE"] = str(entry)


async def _do_without_some(install: Install, installer: Installer, failure: SetupFailed) -> None:
    """Raises the download's failure if no package's tests can do with what there is."""
    await _download(install, installer, partly=True)
    whole = "{{if and .ForTest (not .Incomplete)}}loads={{.ForTest}}{{end}}"
    lacking = "{{if and .Error (not .Dir)}}lacks={{.ImportPath}}{{end}}"
    script = f"GOPROXY=off go list -e -deps -test -f '{whole}{lacking}' ./... 2>/dev/null | sort -u"
    listed = await installer.run("Listing Go packages", script, path=install.path, offline=True)
    if "loads=" not in listed:
        raise failure
    missing = " ".join(re.findall(r"^lacks=(\S+)", listed, re.MULTILINE))
    installer.environment.versions[NOT_DOWNLOADED] = missing or "modules that no test imports"


async def _fill_build_cache(
    install: Install, installer: Installer, compiler: Mapping[str, str]
) -> None:
    """Packages from outside the repository are compiled into shared entries, and only linked to."""
    environment, dirs = installer.environment, installer.dirs
    listing = "go list -e -deps -test -f '{{if .Dir}}{{.ImportPath}} {{.Dir}}{{end}}' ./..."
    script = f'{listing} >"$TMPDIR/packages" || true'
    await installer.run("Listing Go packages", script, path=install.path, offline=True)
    rows = (line.partition(" ") for line in Folder(dirs.tmp).text("packages").splitlines())
    outside = {name: at for name, _, at in rows if at[:1] == "/" and str(dirs.root) not in at}
    modules = environment.variables.get("GOMODCACHE")
    layers: list[tuple[str, dict[str, str]]] = [(_COMMON_PACKAGES[0], {})]
    if "net/http" in outside:
        layers.append((_COMMON_PACKAGES[1], {}))
    if modules:
        layers.append((shlex.join(sorted(outside)), _manifests(install, installer)))
    entries: list[Path] = []
    for packages, manifests in layers:
        variables = {**compiler, "GOTOOLCHAIN": "local", "GOPROXY": "off"}
        variables |= {"GOMODCACHE": modules} if modules and manifests else {}
        script = f"""# Go {environment.versions["go"]}
            export GOCACHE="$ENTRY" {shlex.join(f"{k}={v}" for k, v in variables.items())}
            {_link(entries)}
            cd {shlex.quote(f"./{install.path}" if manifests else ".")}
            [ -f go.mod ] || go mod init cache
            go list -e -export {packages} >/dev/null
            # `go test` vets too, which needs facts about each package that a test imports.
            mkdir cloud_agents_cache && cd cloud_agents_cache
            for name in $(go list -e -f '{{{{if not .Error}}}}{{{{.ImportPath}}}}{{{{end}}}}' \\
                {packages} | grep -Ev '(^|/)(internal|vendor)(/|$)')
            do echo "import _ \\"$name\\""; done | sed '1i package cache' >cache_test.go
            go test -exec true . >/dev/null
            find "$ENTRY" -type l -delete
            # Go drops what it has not used for five days, and cannot mark these as used.
            find "$ENTRY" -type f -exec touch -d '+8 days' {{}} +"""
        tools = [*entries, *([Path(modules)] if modules and manifests else [])]
        entry = await installer.cached("Compiling Go", script, manifests, tools=tools, offline=True)
        entries.append(entry)
    script = f"{_link(entries)}\ngo list -e -export -test ./... >/dev/null || true"
    await installer.run("Compiling Go", script, path=install.path, offline=True)


def _link(entries: Sequence[Path]) -> str:
    copies = (f'cp -Rsn {_quoted(entry)}/?? "$GOCACHE"' for entry in entries)
    return "; ".join(['mkdir -p "$GOCACHE"', *copies])


@dataclass
class _Package:
    """What the events say of one."""

    states: dict[str, str] = field(default_factory=dict)
    """Each test's last action. The package's own is under the empty name."""
    output: list[str] = field(default_factory=list)
    failed_build: str = ""
    """The package, itself or one that it imports, which did not compile."""


def _packages(events: bytes) -> dict[str, _Package]:
    packages: dict[str, _Package] = defaultdict(_Package)
    for event in map(json_object, events.decode(errors="replace").split("\n")):
        package = packages[str(event.get("Package", event.get("ImportPath")))]
        action, test = str(event.get("Action")), str(event.get("Test", ""))
        if "Output" in event:
            package.output.append(str(event["Output"]))
        # With -count, one failure decides.
        elif action in _STATES and package.states.get(test) != "fail":
            package.states[test] = action
            package.failed_build = str(event.get("FailedBuild", ""))
    return packages


def _read_events(run: RunContext, call: str) -> Report:
    """The results of one call of `go test`."""

    def noted(kind: str) -> str:
        return without_tree(Folder(run.reports).text(f"{call}.{kind}"), run.dirs.tree)

    contents, fault = read_reports(run.reports, f"{call}.json")
    packages = _packages(b"".join(contents))
    modules = dict(line.partition(" ")[::2] for line in noted("modules").splitlines())
    ignored = set(noted("ignored").splitlines())
    results, load_errors = [], {}
    for name, package in sorted(item for item in packages.items() if item[1].states):
        module = max((module for module in modules if is_inside(name, module)), default="")
        folder = join(modules[module], relative(name, module)) if module else run.recipe.path
        files, end = _test_functions(run, folder, ignored), package.states.pop("", "start")
        states = set(package.states.values())
        if end == "start" or (end == "pass" and states - set(_OUTCOMES)):
            fault = fault or f"the tests of {name} ended before they had all run"
        # A test that was still running ended the process. One that was waiting never ran.
        for test, state in package.states.items():
            function, *subtests = _POINTER.sub("0x", test).split("/")
            file = files.get(f".{''.join(subtests[:1])}") or files.get(function)
            test_id = "::".join([file or name, function, *subtests])
            if state != "pause":
                results.append(TestResult(test_id, _OUTCOMES.get(state, "failed"), file))
        if end == "fail" and states.isdisjoint(["run", "cont", "fail"]):
            # Before Go 1.24, the compiler's messages are not events.
            why = packages[package.failed_build].output or [noted("errors")]
            load_errors[folder] = error_excerpt("".join([*why, *package.output]))
    return Report(results, load_errors, fault)


def _test_functions(run: RunContext, folder: str, ignored: set[str]) -> dict[str, str]:
    """The file of each, preferring those built for this system. A suite's method is `.Name`."""
    found = (run.dirs.tree / folder).glob("*_test.go") if _folders(ROOT, [folder]) else ()
    paths = sorted((join(folder, path.name) for path in found), key=lambda p: (p not in ignored, p))
    return {
        "." * bool(receiver) + function: path
        for path in paths
        for receiver, function in _TEST_FUNCTION.findall(run.files.text(path))
    }


def _readable(output: str) -> str:
    """As without -json or -v: a test's output is shown only if it does not pass."""
    shown: list[str] = []
    held: dict[tuple[str, str], list[str]] = defaultdict(list)
    for line in output.split("\n"):
        event: dict[str, Any] = json_object(line) if line.startswith("{") else {}
        key, text = (str(event.get("Package")), str(event.get("Test"))), event.get("Output")
        if "Action" not in event:
            shown.append(f"{line}\n")
        elif text is not None and not _PROGRESS.match(str(text)):
            (held[key] if "Test" in event else shown).append(str(text))
        elif event["Action"] in ("pass", "skip"):
            held.pop(key, None)
        elif event["Action"] == "fail":
            shown += held.pop(key, [])
    return "".join([*shown, *(text for texts in held.values() for text in texts)]).rstrip() + "\n"
