"""What tox, nox and hatch would do to run the tests, as shell scripts.

They are not run themselves, since they install while they test, and tests have no network.
"""

import ast
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from cloud_agents.checkout.manifests import ini, items, strings, table, toml
from cloud_agents.checkout.toolchains.python.literals import (
    UNKNOWN,
    Literals,
    called,
    in_order,
    parse,
)
from cloud_agents.checkout.toolchains.python.package import PythonPackage
from cloud_agents.checkout.toolchains.python.requirements import TEST_NAMES

Script = tuple[str, str]
"""Where it was found, and its text."""

_MAX_ENVIRONMENTS = 500
_MAX_CHARS = 20_000
_NAMES = (*TEST_NAMES, "pytest", "unit", "unittest", "unittests")
_BRACES = re.compile(r"\{([^{}]*)\}")
_CONDITION = re.compile(r"([\w{}.,!-]+(?:, +[\w{}.,!-]+)*) *:(?: +(.*)|$)")
_UNUSUAL = re.compile(r"main|master|dev|nightly|pre|min|low|old|pypy|mypy|lint|doc|typ")
_TASK_TABLES = {"poe": ("poe", "tasks"), "task": ("taskipy", "tasks"), "pdm": ("pdm", "scripts")}
_PLACEHOLDERS = {
    **dict.fromkeys(["toxinidir", "tox_root", "root"], "."),
    **dict.fromkeys(["envpython", "env_python"], "python"),
    **dict.fromkeys(["envbindir", "env_bin_dir"], "bin"),
    "/": "/",
    ":": ":",
}


def task_scripts(package: PythonPackage, minor: int) -> Iterator[Script]:
    """The likeliest first, for this version of Python 3."""
    yield from _tox_toml(package)
    yield from _tox_ini(package, minor)
    yield from _nox(package)
    yield from _hatch(package)


def task(package: PythonPackage, program: str, name: str) -> str:
    """The commands of a task that is started as `just test`, `poe test` or the like."""
    if program == "just":
        text = package.text("justfile") or package.text("Justfile")
        recipe = re.search(rf"^@?{re.escape(name)}(?: .*)?:.*\n((?:[ \t].*\n?)*)", text, re.M)
        body = re.sub(r"\{\{.*?\}\}", UNKNOWN, recipe[1]) if recipe else ""
        return "\n".join(line.strip().lstrip("@-") for line in body.splitlines())
    if program not in _TASK_TABLES:
        return ""
    value = package.tool(*_TASK_TABLES[program]).get(name)
    steps = items(value) or items(table(value).get("sequence") or table(value).get("composite"))
    lines = []
    for step in steps or [value]:
        command = table(step).get("cmd") or table(step).get("shell") or step
        if isinstance(command, str):  # in a sequence, one word names another task
            lines.append(f"{program} {command}" if steps and " " not in command else command)
    return _substituted("\n".join(lines), {})


def _tox_toml(package: PythonPackage) -> Iterator[Script]:
    own_file = toml(package.text("tox.toml"))
    config = own_file or package.tool("tox")
    named = (table(config, "env", name) for name in _NAMES)
    for environment in [{}, *filter(None, named)] if config else ():
        values = table(config, "env_run_base") | environment
        commands = [shlex.join(_toml_words(command)) for command in items(values.get("commands"))]
        script = _script(
            strings(values.get("deps")),
            strings(values.get("extras")),
            strings(values.get("dependency_groups")),
            table(values, "set_env"),
            commands,
        )
        yield "tox.toml" if own_file else "tox's settings", _substituted(script, {})


def _toml_words(command: object) -> Iterator[str]:
    for word in items(command):
        yield from [word] if isinstance(word, str) else strings(table(word).get("default"))


def _tox_ini(package: PythonPackage, minor: int) -> Iterator[Script]:
    own_file = ini(package.text("tox.ini"))
    config = own_file or ini(str(package.tool("tox").get("legacy_tox_ini", "")))
    config = config or ini(package.text("setup.cfg"))
    sections = {
        name: values
        for section, values in config.items()
        if section.startswith("testenv:")
        for name in _expanded(section.removeprefix("testenv:"))
    }
    for name in _tox_environments(config, minor):
        if values := table(config, "testenv") | sections.get(name, {}):
            lines = {
                key.replace("_", ""): _tox_lines(value, name, config)
                for key, value in values.items()
            }
            pairs = (line.partition("=") for line in lines.get("setenv", ()))
            folders = (folder for folder in lines.get("changedir", ()) if ".tox" not in folder)
            moves = [f"cd {shlex.quote(folder)}" for folder in folders]
            script = _script(
                lines.get("deps", ()),
                re.findall(r"[\w.-]+", " ".join(lines.get("extras", ()))),
                re.findall(r"[\w.-]+", " ".join(lines.get("dependencygroups", ()))),
                {key.strip(): value.strip() for key, _, value in pairs},
                [*lines.get("commandspre", ()), *moves, *lines.get("commands", ())],
            )
            yield "tox.ini" if own_file else "tox's settings", script


def _tox_environments(config: dict[str, dict[str, str]], minor: int) -> list[str]:
    core = table(config, "tox") | table(config, "tox:tox")
    text = re.sub("#.*", "", core.get("envlist") or core.get("env_list") or "")
    listed = [name for name in _expanded(text) if not _UNUSUAL.search(name)]
    ours = [name for name in listed if re.search(rf"(^|py)3\.?{minor}(-|$)", name)]
    # Where the list ends before this version, the other factors still choose the dependencies.
    others = [name for name in listed if re.match(r"py\d", name)]
    return list(dict.fromkeys([*ours[:3], *others[-1:], f"py3{minor}", "py", *_NAMES]))


def _expanded(text: str) -> list[str]:
    """The names in a list such as `py3{9-11}-{a,b}, docs`."""
    waiting = re.findall(r"(?:\{[^{}]*\}|[^\s,{}])+", text[:_MAX_CHARS])[::-1]
    names: list[str] = []
    while waiting and len(names) < _MAX_ENVIRONMENTS:
        name = waiting.pop()
        if not (braces := _BRACES.search(name)):
            names.append(name)
            continue
        choices: list[object] = []
        for choice in map(str.strip, braces[1].split(",")):
            span = re.fullmatch(r"(\d{1,3})-(\d{1,3})", choice)
            choices += range(int(span[1]), int(span[2]) + 1) if span else [choice]
        waiting += [name.replace(braces[0], str(choice), 1) for choice in reversed(choices)]
    return names


def _tox_lines(value: str, name: str, config: dict[str, dict[str, str]]) -> list[str]:
    """Those that apply to an environment."""
    factors, lines = set(name.split("-")), []
    for whole in _substituted(value, config).replace("\\\n", " ").splitlines():
        line = re.split(r"(?:^|\s)#", whole)[0].strip()
        if condition := _CONDITION.fullmatch(line):
            applies = any(
                all((f.lstrip("!") in factors) != f.startswith("!") for f in choice.split("-"))
                for choice in _expanded(condition[1])
            )
            line = (condition[2] or "") if applies else ""
        lines += [line.removeprefix("- ")] if line else []
    return lines


def _substituted(text: str, config: dict[str, dict[str, str]]) -> str:
    def value(found: re.Match[str]) -> str:
        kind, colon, default = found[1].partition(":")
        if reference := re.fullmatch(r"\[(.+)\](\w+)", found[1]):
            return str(table(config, reference[1]).get(reference[2], ""))
        if kind in ("posargs", "args"):
            return default
        if kind == "env":
            return default.partition(":")[2]
        is_factors = colon or re.search("[,.-]", kind)
        return _PLACEHOLDERS.get(found[1], found[0] if is_factors else UNKNOWN)

    for _ in range(4):
        text = _BRACES.sub(value, text[:_MAX_CHARS])
    return text


def _nox(package: PythonPackage) -> Iterator[Script]:
    module = parse(package.text("noxfile.py"))
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    outside = [node for node in module.body if not isinstance(node, ast.FunctionDef)]
    for function in filter(None, map(functions.get, _NAMES)):
        helpers = filter(None, (functions.get(called(node)) for node in in_order(function)))
        scopes = list(dict.fromkeys([*helpers, function]))
        literals, lines = Literals(*outside, *scopes), []
        for call in (n for scope in scopes for n in in_order(scope) if isinstance(n, ast.Call)):
            words = literals.words(*call.args)
            if called(call) == "install":
                lines.append(shlex.join(["pip", "install", *words]))
            elif called(call) == "dependency_groups":
                lines.insert(0, _script((), (), words[1:], {}, ()))
            elif called(call) in ("run", "run_install", "run_always"):
                given = (literals.value(word.value) for word in call.keywords if word.arg == "env")
                lines += [_script((), (), (), table(next(given, None)), [shlex.join(words)])]
        yield "noxfile.py", "\n".join(lines)


def _hatch(package: PythonPackage) -> Iterator[Script]:
    environments = table(toml(package.text("hatch.toml")), "envs") or package.tool("hatch", "envs")
    for name in (name for name in ("hatch-test", *_NAMES, "default") if name in environments):
        own = table(environments, name)
        values = own if name == "hatch-test" else table(environments, "default") | own
        scripts = table(environments, "default", "scripts") | table(own, "scripts")
        commands = [
            line
            for key in (*_NAMES, "run", "cov")
            for line in strings(items(scripts.get(key)) or [scripts.get(key)])
        ]
        packages = strings(values.get("dependencies")) + strings(values.get("extra-dependencies"))
        if name == "hatch-test":
            packages += ["pytest-mock"] * ("dependencies" not in values)  # one of hatch's defaults
            commands.append(shlex.join(["pytest", *strings(values.get("default-args"))]))
        script = _script(
            packages,
            strings(values.get("features")),
            strings(values.get("dependency-groups")),
            table(values, "env-vars"),
            commands,
        )
        yield "hatch's settings", _substituted(script, {})


def _script(
    packages: Iterable[str],
    extras: Iterable[str],
    groups: Iterable[str],
    variables: dict[str, Any],
    commands: Iterable[str],
) -> str:
    words = [word for line in packages for word in (line.split() if line[:1] == "-" else [line])]
    words += [f"--group={group}" for group in groups]
    words += [f".[{names}]"] if (names := ",".join(extras)) else []
    exports = [f"{n}={v}" for n, v in variables.items() if isinstance(v, str) and n.isidentifier()]
    install = [shlex.join(["pip", "install", *words])] if words else []
    return "\n".join([*install, shlex.join(["export", *exports]), *commands])
