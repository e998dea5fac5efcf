"""Which JavaScript files are tests or steer them, and how to write a test that fails."""

import re

from cloud_agents.checkout.manifests import json_object
from cloud_agents.checkout.toolchains.node.packages import MANIFEST, TEST_SCRIPTS, scripts_of

SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")

_TEST_NAME = re.compile(r"tests?([-_].*)?(?<!-d)\.[cm]?[jt]sx?|.*[._-](test|spec)\.[cm]?[jt]sx?")
_TEST_FOLDERS = {"test", "tests", "__tests__", "spec"}
_SUPPORT = re.compile(
    r"_(?!_tests__).*|.*(fixture|helper|mock|setup|support|snapshot|bench).*|node_modules|vendor"
    r"|(utils?|common|assets?|data|types?|typescript|typings|static|before|env)(\.[cm]?[jt]sx?)?"
    r"|.*[.-]d\.[cm]?ts|.*\.config\..*|\..*"
)
_CONFIG_FILE = re.compile(
    r"\.npmrc|\.taprc|\.mocharc(\..*)?|mocha\.opts|\.nycrc(\..*)?|\.c8rc(\..*)?|node\.config\.json"
    r"|(jest|vitest|vite|ava|karma)\.(config|conf|setup|workspace)\..*|jasmine\.(json|m?js)"
    r"|\.borp\.ya?ml|\.yarnrc(\.yml)?|\.pnpmfile\.[cm]js"
)
_RUNNER_KEYS = ("jest", "mocha", "ava", "tap", "vitest", "nyc", "c8", "config")
_DECLARATION = re.compile(
    r"^[ \t]*(?:await )?((?:t|tap|QUnit)\.test|test|it|tape)[.(]", re.MULTILINE
)
_IMPORTED = re.compile(r"""\bfrom ['"](node:test|ava|tape?|uvu)['"]""")
_REQUIRED = re.compile(r"""require\(['"](node:test|ava|tape?|uvu|qunit[\w-]*)['"]\)""")


def is_test_file(path: str) -> bool:
    *folders, name = path.split("/")
    if _TEST_NAME.fullmatch(name):
        return True
    # Mocha, AVA, tap and `node --test` take any name in a folder of tests.
    top = next((n for n, folder in enumerate(folders) if folder in _TEST_FOLDERS), None)
    if top is None or not name.endswith(SUFFIXES):
        return False
    return not any(map(_SUPPORT.fullmatch, [*folders[top:], name]))


def changes_test_config(path: str, before: bytes | None, after: bytes | None) -> bool:
    *folders, name = path.split("/")
    if name == MANIFEST:
        return _test_settings(before) != _test_settings(after)
    return bool(_CONFIG_FILE.fullmatch(name)) or "node_modules" in folders


def with_failing_test(name: str, source: str) -> str | None:
    """A file of its own would be missed by the many scripts that list their test files."""
    before = after = ""
    if found := _IMPORTED.search(source):
        exported = "default" if found[1] in ("ava", "tape") else "test"
        before, declare = f"import {{ {exported} as {name} }} from '{found[1]}'; ", name
    elif found := _REQUIRED.search(source):
        declare = found[0] + ("" if found[1] in ("node:test", "ava", "tape") else ".test")
    elif found := _DECLARATION.search(source):
        declare = found[1]
    elif re.search(r"\bdescribe[.(]", source):
        declare = "it"
    else:
        return None
    if re.search(r"""['"]uvu['"]""", source):
        after = f" {declare}.run();"
    test = f"{declare}('{name}', function () {{ throw new Error('{name}'); }});"
    return f"{source}\n;{before}{test}{after}\n"


def _test_settings(data: bytes | None) -> object:
    package = json_object((data or b"").decode("utf-8-sig", "replace"))
    scripts = scripts_of(package)
    reached = ["test", *(name for name in TEST_SCRIPTS[1:] if name in scripts)]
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
