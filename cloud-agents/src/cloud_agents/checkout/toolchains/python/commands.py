"""Recognises the commands that start a test runner, and rewrites their arguments."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, Self

from cloud_agents.checkout.manifests import strings
from cloud_agents.checkout.recipe import ROOT, join, relative
from cloud_agents.checkout.scripts import simple_commands, split_assignments

Runner = Literal["pytest", "unittest", "django", "script"]

_LAUNCHER = re.compile(r"(python|pypy|coverage)[\d.]*|uv|poetry|pdm|pipenv|rye|env|xvfb-run|time")
_NOT_RUNNING = {"install", "add", "pip", "sync", "-c"}
_SCRIPT = re.compile(r"(run[_-]?)?tests?\.py")
_SHELL_SYNTAX = re.compile(r"[;&|<>$`*?(){}~#\n]")
_MOVE = re.compile(r"\s*cd +((?:\./)?\w[\w/-]*) *&&")
_MAY_TEST_OR_MOVE = {"cd", "pushd", "test", "check"}
_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
# Those that decide which tests are found, or whether they can run.
_KEPT_FLAGS = re.compile(r"--doctest-modules|--pyargs|--no-?migrations|--benchmark-(skip|disable)")
_KEPT_OPTIONS = re.compile(
    r"-[mkcpo]|--(ignore|ignore-glob|deselect|ds|dc|import-mode|rootdir|asyncio-mode|doctest-glob"
    r"|override-ini|config-file|settings|pythonpath|pattern|exclude-tag)"
)
_OTHER_OPTIONS = re.compile(
    r"-[nrW]|--(cov|cov-(report|config|fail-under|context)|junit-?xml|basetemp|durations|tb|color"
    r"|maxfail|timeout|dist|numprocesses|log-level|confcutdir|html|reruns|verbosity|parallel|tag)"
)
_DISCOVERY_OPTIONS = re.compile(r"-[st]|--(start|top-level)-directory")


@dataclass(frozen=True)
class RunnerCall:
    runner: Runner
    launcher: Sequence[str]
    """The words up to the runner's own arguments."""
    arguments: Sequence[str] = ()
    variables: Sequence[str] = ()
    """As `NAME=value`."""
    folder: str = ROOT
    """Where it runs, relative to the project."""
    preparation: str = ""
    """Commands that come before it, joined by `&&`."""

    def __str__(self) -> str:
        pairs = (variable.split("=", 1) for variable in self.variables)
        assigned = [f"{name}={shlex.quote(value)}" for name, value in pairs]
        move = [] if self.folder == ROOT else [f"cd {shlex.quote(f'./{self.folder}')} &&"]
        move += [f"{self.preparation} &&"] * bool(self.preparation)
        return " ".join([*move, *assigned, shlex.join([*self.launcher, *self.arguments])])

    @property
    def targets(self) -> list[str]:
        """The files, folders or modules that it names."""
        return [words[0] for words in self._grouped() if _is_target(words)]

    def without_targets(self) -> Self:
        kept = [word for words in self._grouped() if not _is_target(words) for word in words]
        return replace(self, arguments=kept)

    def adding(self, *words: str) -> Self:
        return replace(self, arguments=[*self.arguments, *words])

    def excluding(self, marks: Sequence[str], addopts: object) -> Self:
        """Without pytest's tests that have these marks. Only its last `-m` counts."""
        preset = addopts if isinstance(addopts, str) else shlex.join(strings(addopts))
        words = [*next(simple_commands(preset.replace("\n", " ")), []), *self.arguments]
        earlier = [f"({value})" for option, value in pairwise(words) if option == "-m"][-1:]
        kept = [word for words in self._grouped() if words[0] != "-m" for word in words]
        chosen = " and ".join([*earlier, *(f"not {mark}" for mark in marks)])
        return replace(self, arguments=[*kept, "-m", chosen])

    def tests_only(self, exists: Callable[[str], bool]) -> "RunnerCall":
        """Started plainly, and without coverage, reports, workers or values that are not known."""
        if self.runner == "pytest":
            launcher = PYTEST.launcher
        elif self.runner == "unittest":
            launcher = UNITTEST.launcher
        else:
            program = self.launcher[-2 if self.runner == "django" else -1]
            start = [posixpath.normpath(program)] if program.endswith(".py") else ["-m", "django"]
            launcher = ["python3", *start, *["test"] * (self.runner == "django")]
        takes_modules = self.runner != "pytest" or "--pyargs" in self.arguments
        kept: list[str] = []
        for words in self._grouped():
            name = words[0].partition("=")[0]
            if any("$" in word or "{" in word for word in words):
                continue
            if name in ("-m", "-k") and not words[-1].startswith("not "):
                continue  # it would leave a new test out
            if not _is_target(words):
                kept += words if self._keeps(name) or words == ["discover"] else ()
            elif exists(words[0]) or (takes_modules and re.fullmatch(r"[A-Za-z_][\w.]*", name)):
                kept.append(posixpath.normpath(words[0]))
        return RunnerCall(self.runner, launcher, kept, self.variables, self.folder)

    def narrowed(self, files: Sequence[str]) -> Self | None:
        files = [relative(file, self.folder) for file in files]
        if self.runner == "pytest":
            paths = (f"./{file}" if file.startswith(("-", "@")) else file for file in files)
            # A part of the tests cannot reach the whole suite's threshold.
            no_cov = ["--no-cov"] * any(word.startswith("--cov") for word in self.arguments)
            return self.without_targets().adding(*no_cov, *paths)
        names = {posixpath.basename(file) for file in files}
        discovers = self.runner == "django" or "discover" in self.arguments or not self.targets
        if self.runner == "script" or not discovers:
            return None
        modules = [file.removesuffix(".py").replace("/", ".") for file in files]
        importable = all(part.isidentifier() for module in modules for part in module.split("."))
        if len(names) == 1 and importable and len(self.targets) < 2:
            start = [] if self.runner == "django" or "discover" in self.arguments else ["discover"]
            return replace(self, arguments=[*start, *self.arguments, "-p", *names])
        # From another folder, the modules would be imported under other names.
        elsewhere = "/" in self.launcher[-2] or any(map(_DISCOVERY_OPTIONS.match, self.arguments))
        if elsewhere or self.targets or not importable or "-p" in self.arguments:
            return None
        return replace(self, arguments=[w for w in self.arguments if w != "discover"] + modules)

    def _keeps(self, option: str) -> bool:
        if self.runner == "unittest":
            return option in ("-p", "--pattern") or bool(_DISCOVERY_OPTIONS.fullmatch(option))
        return bool(_KEPT_FLAGS.fullmatch(option) or _KEPT_OPTIONS.fullmatch(option))

    def _grouped(self) -> Iterator[list[str]]:
        """Each option with its value."""
        waiting = list(reversed(self.arguments))
        while waiting:
            word = waiting.pop()
            has_value = (
                _KEPT_OPTIONS.fullmatch(word)
                or _OTHER_OPTIONS.fullmatch(word)
                or (self.runner == "unittest" and _DISCOVERY_OPTIONS.fullmatch(word))
                or (self.runner == "django" and word == "-v")
            )
            follows = has_value and waiting and not waiting[-1].startswith("-")
            yield [word, waiting.pop()] if follows else [word]


PYTEST = RunnerCall("pytest", ("python3", "-m", "pytest", "-q"))
DJANGO = RunnerCall("django", ("python3", "-m", "django", "test"))
UNITTEST = RunnerCall("unittest", ("python3", "-m", "unittest"))


def invocation(command: list[str]) -> RunnerCall | None:
    """None unless the words of this simple command start a runner."""
    variables, words = split_assignments(command)
    names = list(map(posixpath.basename, words))
    for at, name in enumerate(names):
        before, after = names[at - 1] if at else "", names[at + 1 : at + 2]
        if name in _NOT_RUNNING:
            break
        if name in ("pytest", "py.test") and before not in ("--with", "--group", "--extra"):
            return RunnerCall("pytest", words[: at + 1], words[at + 1 :], variables)
        if (before, name) == ("-m", "unittest"):
            return RunnerCall("unittest", words[: at + 1], words[at + 1 :], variables)
        if name in ("manage.py", "django-admin", "django") and after == ["test"]:
            return RunnerCall("django", words[: at + 2], words[at + 2 :], variables)
        if _SCRIPT.fullmatch(name) and (not at or before == "run" or _LAUNCHER.fullmatch(before)):
            return RunnerCall("script", words[: at + 1], words[at + 1 :], variables)
        if not _LAUNCHER.fullmatch(names[0]):
            break
    return None


def whole_invocation(script: str) -> RunnerCall | None:
    """None unless the script ends with its only runner, and needs no shell to work out a word."""
    move = _MOVE.match(script)
    script = script[move.end() :] if move else script
    *earlier, last = parts = [part.strip() for part in script.split(" && ")]
    if any(_SHELL_SYNTAX.search(_QUOTED.sub("", part)) for part in parts):
        return None
    try:
        found, commands = invocation(shlex.split(last)), list(map(shlex.split, earlier))
    except ValueError:
        return None
    if not found or any(invocation(words) or _MAY_TEST_OR_MOVE & {*words} for words in commands):
        return None
    return replace(found, folder=join(move[1]) if move else ROOT, preparation=" && ".join(earlier))


def _is_target(words: list[str]) -> bool:
    return not words[0].startswith("-") and words[0] != "discover"
