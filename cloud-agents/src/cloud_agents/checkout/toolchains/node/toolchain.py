"""JavaScript and TypeScript: finds a project's tests, and reads its runners' results."""

import re
from collections.abc import Iterator, Mapping

from cloud_agents.checkout.environment import Installer
from cloud_agents.checkout.manifests import items, json_object, table
from cloud_agents.checkout.recipe import ROOT, Install, Project, Recipe, RepoFiles
from cloud_agents.checkout.reports import Report, TestResult, read_reports
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.checkout.toolchains.node.install import install_node
from cloud_agents.checkout.toolchains.node.runners import node_test_env, wrap_runners

_TEST_FILE = re.compile(r"test([-_].*)?\.[cm]?[jt]sx?|.*[._-](test|spec)\.[cm]?[jt]sx?")
_CONFIG_FILE = re.compile(
    r"\.npmrc|\.taprc|\.mocharc(\..*)?|mocha\.opts|\.nycrc(\..*)?|\.c8rc(\..*)?|node\.config\.json"
    r"|(jest|vitest|vite|ava|karma)\.(config|conf|setup|workspace)\..*"
)
_RUNNER_KEYS = ("jest", "mocha", "ava", "tap", "vitest", "nyc", "c8", "config")


class Node(Toolchain):
    name = "node"
    suffixes = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".vue", ".svelte")

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        script = table(json_object(files.text("package.json")), "scripts").get("test")
        if script and "no test specified" not in str(script):
            installs = (Install(toolchain=self.name),)
            recipe = Recipe(source="package.json", installs=installs, command="npm test")
            yield Project(path=ROOT, toolchain=self.name, recipes=(recipe,))

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        needed = "package.json" in files or re.search(r"\bnode\b", script)
        return Install(toolchain=self.name) if needed else None

    async def install(self, install: Install, installer: Installer) -> None:
        installer.environment.path.append(installer.dirs.tree / "node_modules/.bin")
        installer.environment.variables |= {
            "NPM_CONFIG_UPDATE_NOTIFIER": "false",
            "NPM_CONFIG_AUDIT": "false",
            "NPM_CONFIG_FUND": "false",
            "NPM_CONFIG_CACHE": str(installer.dirs.tmp / "npm"),
        }
        if not install.runtime_only:
            await install_node(installer)

    def instrument(self, run: RunContext) -> Mapping[str, str]:
        if run.recipe.report:
            return {}
        wrap_runners(run.dirs.tree, run.reports)
        scripts = table(json_object(run.files.text("package.json")), "scripts")
        text = " ".join(map(str, [run.recipe.command, *scripts.values()]))
        own_runner = re.search(r"--test(?![\w-])", text) and "--test-reporter" not in text
        return node_test_env(run.reports) if own_runner else {}

    def read_results(self, run: RunContext, output: str) -> Report | None:
        contents, fault = read_reports(run.reports, "*.json")
        return Report.joined([*map(jest, contents), Report(fault=fault)]) if contents else None

    def is_test_file(self, path: str) -> bool:
        return bool(_TEST_FILE.fullmatch(path.rpartition("/")[2]))

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        *folders, name = path.split("/")
        if name == "package.json":
            return _test_settings(before) != _test_settings(after)
        return bool(_CONFIG_FILE.fullmatch(name)) or "node_modules" in folders


def jest(data: bytes) -> Report:
    """Vitest writes the same."""
    results, load_errors = [], {}
    for file in map(table, items(json_object(data.decode(errors="replace")).get("testResults"))):
        path, tests = str(file.get("name")), [table(t) for t in items(file.get("assertionResults"))]
        statuses = [test.get("status") for test in tests]
        for test, status in zip(tests, statuses, strict=True):
            name = f"{path}::{str(test.get('fullName')).strip()}"
            results.append(
                TestResult(name, status if status in ("passed", "failed") else "skipped", path)
            )
        if file.get("status") == "failed" and "failed" not in statuses:
            load_errors[path] = str(file.get("message"))
    return Report(results, load_errors)


def _test_settings(data: bytes | None) -> object:
    package = json_object((data or b"").decode("utf-8-sig", "replace"))
    scripts = {name: str(script) for name, script in table(package, "scripts").items()}
    reached = ["test"]
    for name in reached:
        words = re.findall(r"[\w:.*-]+", scripts.get(name, "").replace("npm:", ""))
        stems = tuple(word.partition("*")[0] for word in words if ":*" in word)
        reached += [
            other
            for other in scripts
            if other not in reached
            and (other in (f"pre{name}", f"post{name}", *words) or other.startswith(stems))
        ]
    return {name: scripts.get(name) for name in reached}, [package.get(key) for key in _RUNNER_KEYS]
