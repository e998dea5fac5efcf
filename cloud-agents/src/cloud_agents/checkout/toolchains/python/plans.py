"""Reads a script for what it installs and how it starts the tests, without running it."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from cloud_agents.checkout.manifests import strings
from cloud_agents.checkout.recipe import RepoFiles, is_inside, join, relative
from cloud_agents.checkout.scripts import CiJob, make_target, simple_commands, split_assignments
from cloud_agents.checkout.toolchains.python.commands import PYTEST, RunnerCall, invocation
from cloud_agents.checkout.toolchains.python.package import PythonPackage
from cloud_agents.checkout.toolchains.python.requirements import ALL, Wanted, parsed
from cloud_agents.checkout.toolchains.python.task_runners import task

_MAX_FOLLOWED = 30
_KEYWORDS = ("then", "else", "do", "exec", "env")
_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_CALLS_MORE = re.compile("make|just|poe|task|(ba)?sh|.*/.*")
_FROM_CI = re.compile(r"DJANGO_\w+|PYTHONPATH|TZ")
_NOT_KEPT = re.compile(
    r"(COV|PIP|UV|TOX|VIRTUALENV|POETRY|PYTEST)_\w+|PYTHON(?!PATH)\w*|\w*(COLOR|COVERAGE)\w*"
    r"|PATH|HOME|PREFIX|TMPDIR|\w*(?i:proxy)"
)
_PIP_VALUE = re.compile(
    r"-[rcifp]|--(requirement|constraint|group|extra|(extra-)?index(-url)?|find-links|python"
    r"|(no|only)-binary|upgrade-strategy|resolution|target|cache-dir|progress-bar|timeout|retries)"
)


@dataclass
class Plan:
    source: str
    package: PythonPackage
    files: RepoFiles
    wanted: Wanted = field(default_factory=Wanted)
    """What is installed before the first runner starts."""
    runs: list[RunnerCall] = field(default_factory=list)
    """Those of the package, as if started in it."""
    _values: dict[str, str] = field(default_factory=dict)
    _exported: dict[str, str] = field(default_factory=dict)
    _followed: set[tuple[str, str]] = field(default_factory=set)

    def read_job(self, job: CiJob) -> None:
        for step in job.steps:
            self._values |= step.env
            self._exported = {n: v for n, v in step.env.items() if _FROM_CI.fullmatch(n)}
            before = self.wanted.copied()
            self.read(step.script, step.folder)
            if step.conditional and (before.packages or before.projects):
                self.wanted = before  # a variation for some rows of the matrix

    def read(self, script: str, folder: str) -> None:
        for command in simple_commands(_EXPRESSION.sub("$UNKNOWN", script)):
            command = [_VARIABLE.sub(self._value, word)[:1000] for word in command]
            while command and command[0] in _KEYWORDS:
                del command[0]
            exports = command[:1] == ["export"]
            assignments, words = split_assignments(command[exports:])
            assigned = dict(word.split("=", 1) for word in assignments)
            if exports or not words:
                self._values |= assigned
                self._exported |= assigned if exports else {}
            elif words[0] == "cd" and words[1:]:
                folder = folder if "$" in words[1] else join(folder, words[1])
            else:
                if re.fullmatch(r"\$\W?\w*PYTHON\w*\W?", words[0], re.IGNORECASE):
                    words[0] = "python"
                self._read_command(words, folder, self._exported | assigned)

    def _value(self, variable: re.Match[str]) -> str:
        return self._values.get(variable[1], variable[0])

    def _read_command(self, words: list[str], folder: str, variables: dict[str, str]) -> None:
        if not (self.runs or (words[:2] == ["uv", "run"] and "UV_NO_SYNC" in self._values)):
            _read_install(words, PythonPackage(self.package.read, folder), self.wanted)
        if not (run := invocation(words)):
            for name, script in self._called(words, folder):
                if (folder, name) not in self._followed and len(self._followed) < _MAX_FOLLOWED:
                    self._followed.add((folder, name))
                    outside = dict(self._exported)
                    self.read(script, folder)
                    self._exported = self._exported if words[0] in (".", "source") else outside
        elif is_inside(folder, self.package.path) and not is_inside(folder, ".."):
            kept = [
                f"{name}={value}"
                for name, value in variables.items()
                if value and not (re.search("[${]", value) or _NOT_KEPT.fullmatch(name))
            ]
            here = relative(folder, self.package.path)
            self.runs.append(replace(run, variables=kept, folder=here))
        elif run.runner == "pytest":  # started at a monorepo's root, for one of its parts
            paths, home = [join(folder, target) for target in run.targets], self.package.path
            if paths and all(is_inside(path, home) for path in paths):
                self.runs.append(PYTEST.adding(*(relative(path, home) for path in paths)))

    def _called(self, words: list[str], folder: str) -> Iterator[tuple[str, str]]:
        """The make targets, the task or the shell script that a command runs."""
        if words[1:2] == ["run"]:
            known = (n for n, word in enumerate(words) if _CALLS_MORE.fullmatch(word))
            words = words[next(known, 0) :]
        for name in words[1:]:
            if script := task(PythonPackage(self.package.read, folder), words[0], name):
                yield f"{words[0]} {name}", script
        if words[0] in ("make", "$(MAKE)"):
            for target in words[1:]:
                yield target, "\n".join(make_target(self.files, folder, target) or ())
        elif path := next((w for w in words if not re.fullmatch(r"(ba)?sh|source|\.|-.*", w)), ""):
            text = self.files.text(folder, path)
            if path.endswith(".sh") or re.match(r"#!.*\b(ba)?sh\b", text):
                yield path, text


def _read_install(words: list[str], package: PythonPackage, wanted: Wanted) -> None:
    program = posixpath.basename(words[0])
    arguments = [part for w in words for part in (w.split("=", 1) if w[:2] == "--" else [w])]

    def values(*options: str) -> list[str]:
        given = (value for name, value in pairwise(arguments) if name in options)
        return [name for value in given for name in re.split("[ ,]+", value.replace(":all", ALL))]

    for at, (first, second) in enumerate(pairwise(arguments)):
        if re.fullmatch(r"(.*/)?pip[\d.]*", first) and second in ("install", "sync"):
            _read_pip(arguments[at + 2 :], package, wanted)
            return
    extras = values("--extra", "--extras", "-E") + [ALL] * ("--all-extras" in words)
    if program == "uv" and {"sync", "run"} & {*words[1:2]} and "--no-sync" not in words:
        groups = values("--group", "--only-group") + [ALL] * ("--all-groups" in words)
        if not {"--no-dev", "--no-default-groups", "--only-group"} & {*arguments}:
            default = package.tool("uv").get("default-groups", ["dev"])
            groups += [ALL] if default == "all" else strings(default)
        wanted.add_lines(package, filter(parsed, values("--with")))
    elif program in ("poetry", "pdm", "pipenv", "rye") and {"install", "sync"} & {*words[1:2]}:
        named = values("--with", "-G", "-dG", "--group")
        extras += named if program == "pdm" else []
        groups = values("--only") or [*package.default_groups, *named]
        groups = [group for group in groups if group not in values("--without")]
    else:
        return
    wanted.add_project(package, extras)
    wanted.add_groups(package, groups)


def _read_pip(arguments: list[str], package: PythonPackage, wanted: Wanted) -> None:
    for option, word in pairwise(["", *arguments]):
        if word == "--all-extras" or option == "--extra":
            wanted.add_project(package, [word if option == "--extra" else ALL])
        elif "$" in word or "://" in word:
            continue
        elif option == "--group":
            wanted.add_groups(package, [word])
        elif option in ("-r", "-c", "--requirement", "--constraint"):
            wanted.add_lines(package, ["." if word == "pyproject.toml" else f"{option} {word}"])
        elif _PIP_VALUE.fullmatch(option):
            continue
        elif word.endswith(".txt"):
            wanted.add_lines(package, [word if word[0] == "-" else f"-r {word}"])
        elif _is_requirement(word, package):
            wanted.add_lines(package, [word])


def _is_requirement(word: str, package: PythonPackage) -> bool:
    """A path may also lead to what an earlier step builds."""
    if word.startswith((".", "-e.")) or "/" in word:
        folder = word.removeprefix("-e").partition("[")[0]
        return PythonPackage(package.read, join(package.path, folder)).is_named
    return bool(parsed(word)) and not word.endswith((".whl", ".gz"))
