"""CMake with CTest: the options that turn tests on, and a build folder that each run updates."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cloud_agents.checkout.environment import Installer
from cloud_agents.checkout.recipe import Install, Project, Recipe, RepoFiles, is_inside, join
from cloud_agents.checkout.reports import Report
from cloud_agents.checkout.scripts import ci_jobs
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.checkout.toolchains.native.compiler import HEADERS, SOURCES, find_tools
from cloud_agents.checkout.toolchains.native.results import compiler_errors, read_ctest
from cloud_agents.threads import in_thread

_LISTS = "CMakeLists.txt"
_MAX_JOBS = 4
_COMMENT = re.compile(r"#.*")
_HAS_TESTS = re.compile(r"\b(add_test|\w+_discover_tests|gtest_add_tests)\s*\(", re.IGNORECASE)
_CHECK_TARGET = re.compile(r"\badd_custom_target\s*\(\s*check\s", re.IGNORECASE)
_OPTION = re.compile(r"option\s*\(\s*(\w+)|\bset\s*\(\s*(\w+)\s+\S+\s+CACHE\s+BOOL", re.IGNORECASE)
_TURNS_TESTS_ON = re.compile(r"(^|_|build|unit|enable)test(s|ing|_?suite)?$", re.IGNORECASE)
_NOT_FOR_TESTS = re.compile(
    r"bench|fuzz|valgrind|memcheck|cover|sanit|[amt]san|ubsan|cuda|tidy|lint|werror|pedantic"
    r"|install|system|external|download|online|network|long|slow|stress|perf|disable|skip|without"
    r"|(^|_)(no|docs?|documentation|module|m32)(_|$)",
    re.IGNORECASE,
)
_OPTIONAL_PART = re.compile(
    r"(^|_)(bench(marks?)?|examples?|samples?|docs?|documentation|werror)$", re.IGNORECASE
)
_NEGATES = re.compile(r"(^|_)(disable|skip|without|no)_", re.IGNORECASE)
_TEST_COMMAND = re.compile(
    r"\b(add_test|enable_testing|set_tests_properties|\w+_discover_tests)\s*\(([^)]*)", re.I
)
_NO_ASSERTS = re.compile(rb"NDEBUG|CMAKE_BUILD_TYPE\W+\w+")
_UNITY_MAIN = re.compile(r"^int\b.*\bmain\s*\((?s:.*?)^\s*RUN_TEST\(\w+\);", re.MULTILINE)
# Not `latest.c` or `shortest.c`.
_TEST_FILE = re.compile(
    r"(^|/)(tests?/[^/]+|test[-_][^/]+|[^/]*(?<!la)(?<!con)(?<!shor)(?<!fas)(?<!grea)tests?)\.\w+$",
    re.IGNORECASE,
)


class CMake(Toolchain):
    name = "cmake"
    suffixes = (*SOURCES, *HEADERS, ".cmake", _LISTS)

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        folders = files.project_folders(_LISTS)
        for path in folders:
            if not any(other != path and is_inside(path, other) for other in folders):
                texts = (files.text(file) for file in sorted(files.under(path)) if _is_cmake(file))
                code = _COMMENT.sub("", "\n".join(texts))
                recipes = self._recipes(files, path, code) if _HAS_TESTS.search(code) else ()
                yield Project(path=path, toolchain=self.name, recipes=tuple(recipes))

    def _recipes(self, files: RepoFiles, path: str, code: str) -> Iterator[Recipe]:
        top = _COMMENT.sub("", files.text(path, _LISTS))
        declared = _options(top if any(map(_TURNS_TESTS_ON.search, _options(top))) else code)
        wanted = [name for name in declared if not _NOT_FOR_TESTS.search(name)]
        tests = [f"-D{name}=ON" for name in wanted if _TURNS_TESTS_ON.search(name)]
        if "FetchContent" in code:
            tests.append("-DFETCHCONTENT_UPDATES_DISCONNECTED=ON")
        scripts = "\n".join(step.script for job in ci_jobs(files) for step in job.steps)
        turned_on = re.findall(r"-D ?(\w+)(?::BOOL)?=(?i:ON|TRUE|1)\b", scripts)
        in_ci = [f"-D{name}=ON" for name in wanted if name in turned_on]
        # For what cannot be downloaded, and for a newer compiler's warnings.
        lenient = [
            f"-D{name}={'ON' if _NEGATES.search(name) else 'OFF'}"
            for name in declared
            if _OPTIONAL_PART.search(name)
        ]
        lenient += ["-DCMAKE_C_FLAGS=-w", "-DCMAKE_CXX_FLAGS=-w"]
        lenient += ["-DFETCHCONTENT_TRY_FIND_PACKAGE_MODE=ALWAYS"] * ("FetchContent" in code)
        folder = "cmake-build-tests" if any(files.under(join(path, "build"))) else "build"
        build = f"cmake --build {folder}"
        ctest = f"{build} && ctest --test-dir {folder} --output-on-failure"
        candidates = [(tests + in_ci, ctest), (tests, ctest)]
        if _CHECK_TARGET.search(code):  # the tests may be left out of the default build
            candidates.append((tests, f"{build} --target check"))
        basic = [option for option in tests if not _is_for_one_feature(option, top)]
        recipes: dict[str, Recipe] = {}
        for options, run in [*candidates, (basic + lenient, ctest)]:
            configure = " ".join(["cmake -S . -B", folder, *dict.fromkeys(options)])
            install = Install(
                toolchain=self.name, path=path, options={"configure": configure, "folder": folder}
            )
            command = f"{configure} && {run}"
            recipes[command] = Recipe(
                path=path, source=join(path, _LISTS), installs=(install,), command=command
            )
        yield from recipes.values()

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        return Install(toolchain=self.name, path=path) if uses_cmake(files, path, script) else None

    async def install(self, install: Install, installer: Installer) -> None:
        await find_tools(installer, {"cmake": "cmake", "make": "make", "cc": "build-essential"})
        installer.environment.variables |= {
            "CMAKE_BUILD_PARALLEL_LEVEL": str(min(os.cpu_count() or 1, _MAX_JOBS)),
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 refuses projects that ask for less
        }
        if "configure" not in install.options:
            return
        # make, not Ninja, whose log of times and paths does not survive a copy.
        folder = str(install.options["folder"])
        installer.files.write(join(install.path, folder, ".gitignore"), b"*\n")
        await installer.run("Configuring", str(install.options["configure"]), path=install.path)
        script = f"cmake --build {folder} -- -k || true"
        await installer.run("Compiling", script, path=install.path)

    async def build(self, install: Install, installer: Installer, changed: Sequence[str]) -> None:
        """Removes what CMake would not renew: its cached options, and its copies of data files."""
        if "folder" not in install.options:
            return
        stale = {path.rpartition("/")[2] for path in changed if not _is_cmake(path)} - {"Makefile"}
        if any(_OPTION.search(installer.files.text(p)) for p in changed if _is_cmake(p)):
            stale.add("CMakeCache.txt")
        folder = join(install.path, str(install.options["folder"]))
        await in_thread(_remove_named, installer.dirs.tree, folder, stale)

    def read_results(self, run: RunContext, output: str) -> Report | None:
        if report := read_ctest(run, output):
            return report
        errors = compiler_errors(run, output)
        return Report(load_errors=errors) if errors or "configure" in run.install.options else None

    def is_test_file(self, path: str) -> bool:
        return path.endswith(SOURCES) and bool(_TEST_FILE.search(path))

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        """To add a test is no such change."""
        if not _is_cmake(path):
            return path.endswith(("CTestCustom.cmake.in", "CMakePresets.json"))
        if _NO_ASSERTS.findall(before or b"") != _NO_ASSERTS.findall(after or b""):
            return True
        old, new = _test_commands(before), _test_commands(after)
        return bool(old - new) or any(name == "set_tests_properties" for name, _ in new - old)

    def failing_test(self, name: str, beside: str, source: str) -> tuple[str, str] | None:
        if "gtest" in source and re.search(r"^TEST(_[FP])?\(", source, re.MULTILINE):
            return beside, f"{source}\nTEST({name}, Fails) {{ FAIL(); }}\n"
        if re.search(r"^TEST_CASE\(", source, re.MULTILINE):
            return beside, f'{source}\nTEST_CASE("{name}") {{ REQUIRE(false); }}\n'
        if unity := _UNITY_MAIN.search(source):
            test = f"static void {name}(void) {{ TEST_FAIL(); }}\n"
            start, end = unity.span()
            return beside, f"{source[:start]}{test}{unity[0]} RUN_TEST({name});{source[end:]}"
        return None


def uses_cmake(files: RepoFiles, path: str, script: str) -> bool:
    """A Makefile that builds by itself may still have a target for a CMake build elsewhere."""
    is_main_build = join(path, _LISTS) in files or not re.search(r"\bmake\b", script)
    called = r"\b(cmake|ctest)\b" if is_main_build else r"\bctest\b"
    return bool(files.named(_LISTS) and re.search(called, script))


def _is_for_one_feature(option: str, code: str) -> bool:
    """As ENABLE_SSL_TESTS is, and ENABLE_ACME_TESTS in the project acme is not."""
    found = re.search(r"(?:BUILD|ENABLE|WITH)_(\w+)_TEST", option, re.IGNORECASE)
    names = " ".join(["unit", *re.findall(r"(?i)\bproject\s*\(\s*(\S+)", code)]).lower()
    return bool(found and not all(word in names for word in found[1].lower().split("_")))


def _is_cmake(path: str) -> bool:
    return path.endswith((_LISTS, ".cmake"))


def _options(code: str) -> list[str]:
    return list(dict.fromkeys(option or variable for option, variable in _OPTION.findall(code)))


def _test_commands(data: bytes | None) -> set[tuple[str, str]]:
    code = _COMMENT.sub("", (data or b"").decode(errors="replace"))
    return {(name.lower(), " ".join(words.split())) for name, words in _TEST_COMMAND.findall(code)}


def _remove_named(tree: Path, folder: str, names: set[str]) -> None:
    """A change may have put a link in the folder's place. Downloaded sources are in `_deps`."""
    if not (tree / folder).resolve().is_relative_to(tree.resolve()):
        return
    for at, folders, files in os.walk(tree / folder):
        folders[:] = [name for name in folders if name not in ("_deps", "CMakeFiles")]
        for name in names.intersection(files) - {".gitignore"}:
            Path(at, name).unlink()
