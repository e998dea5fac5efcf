"""The commands that a project's CI workflows and Makefile run, read without running them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from cloud_agents.checkout.manifests import items, strings, table, yaml_table
from cloud_agents.checkout.recipe import ROOT, RepoFiles, join

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")

_WORKFLOW = re.compile(r"\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml")
_MAX_WORKFLOW_CHARS = 200_000
_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_MAKE_RULE = re.compile(r"([^\s#:=][^#:=]*)::?(?![:=])([^#;]*)")
_MAKE_VARIABLE = re.compile(r"(?:export\s+)?(\w+)\s*[:?]*=\s*([^#]*)")
_MAKE_REFERENCE = re.compile(r"\$[({](\w+)[)}]")


@dataclass(frozen=True)
class CiStep:
    script: str
    """An expression that cannot be worked out stays as `${{ … }}`."""
    folder: str
    env: Mapping[str, str]
    conditional: bool = False
    """It has an `if`."""


@dataclass(frozen=True)
class CiJob:
    source: str
    """The workflow's path."""
    steps: tuple[CiStep, ...]
    inputs: Mapping[str, str]
    """What its actions are given, such as `python-version`."""
    name: str = ""
    matrix: Mapping[str, list[str]] = field(default_factory=dict)
    """All the values of each variable."""


def ci_jobs(files: RepoFiles) -> list[CiJob]:
    """The jobs that can run on Linux, those named for tests first. A matrix gives its first row."""
    found = []
    for path in sorted(filter(_WORKFLOW.fullmatch, files.paths)):
        workflow = yaml_table(files.text(path)[:_MAX_WORKFLOW_CHARS])
        for name, job in table(workflow, "jobs").items():
            system = _scalar(table(job).get("runs-on"))
            if not re.search("windows|macos", system, re.IGNORECASE):
                found.append(("test" not in f"{path} {name}".lower(), _job(path, name, workflow)))
    return [job for _, job in sorted(found, key=lambda pair: pair[0])]


def make_target(files: RepoFiles, folder: str, target: str) -> list[str] | None:
    """The commands of a target and its prerequisites, or None if the Makefile lacks it."""
    text = next(filter(None, (files.text(folder, name) for name in MAKEFILES)), "")
    return make_commands(text, target)


def make_commands(text: str, target: str) -> list[str] | None:
    rules: dict[str, tuple[list[str], list[str]]] = {}
    variables: dict[str, str] = {}
    current: list[str] = []
    for line in re.sub(r"\\\r?\n\s*", " ", text).splitlines():
        if line.startswith("\t"):
            for name in current:
                rules[name][1].append(line.strip().lstrip("@-+"))
        elif variable := _MAKE_VARIABLE.match(line):
            variables.setdefault(variable[1], variable[2].strip())
        elif rule := _MAKE_RULE.match(line):
            current = rule[1].split()
            for name in current:
                rules.setdefault(name, ([], []))[0].extend(rule[2].split())
    if target not in rules:
        return None
    reached = [target]
    for name in reached:
        reached += dict.fromkeys(n for n in rules[name][0] if n in rules and n not in reached)
    return [
        _MAKE_REFERENCE.sub(lambda found: variables.get(found[1], found[0]), command)
        for name in reversed(reached)
        for command in rules[name][1]
    ]


def simple_commands(script: str) -> Iterator[list[str]]:
    """The words of each command, split at `&&`, `;`, pipes and line ends."""
    for line in re.sub(r"\\\r?\n", " ", script).splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        words: list[str] = []
        try:
            for word in [*lexer, ";"]:
                if word.strip(";&|") or not word:
                    words.append(word)
                elif words:
                    yield words
                    words = []
        except ValueError:  # a quote that spans lines
            continue


def split_assignments(words: list[str]) -> tuple[list[str], list[str]]:
    """A command's leading `NAME=value` words, and the rest."""
    count = next((n for n, word in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
    return words[:count], words[count:]


def _job(path: str, name: str, workflow: dict[str, Any]) -> CiJob:
    job = table(workflow, "jobs", name)
    matrix = table(job, "strategy", "matrix")
    if list(matrix) == ["include"]:
        matrix = table(next(iter(items(matrix["include"])), None))
    known = {f"matrix.{key}": _scalar((items(row) or [row])[0]) for key, row in matrix.items()}

    def resolved(value: object) -> str:
        return _EXPRESSION.sub(lambda found: known.get(found[1]) or found[0], _scalar(value))

    def texts(values: dict[str, Any]) -> dict[str, str]:
        return {str(name): resolved(value) for name, value in values.items()}

    shared = texts(table(workflow, "env") | table(job, "env"))
    known |= {f"env.{name}": value for name, value in shared.items()}
    defaults = table(workflow, "defaults", "run") | table(job, "defaults", "run")
    steps: list[CiStep] = []
    inputs: dict[str, str] = {}
    for step in map(table, items(job.get("steps"))):
        inputs |= texts(table(step, "with"))
        if script := resolved(step.get("run")):
            folder = join(resolved((defaults | step).get("working-directory")) or ROOT)
            steps.append(CiStep(script, folder, shared | texts(table(step, "env")), "if" in step))
    values = {key: strings(row) for key, row in matrix.items()}
    return CiJob(path, tuple(steps), inputs, name, values)


def _scalar(value: object) -> str:
    return value if isinstance(value, str) else ""
