"""Writes the commands that run a package's tests and nothing else, whole or narrowed."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from cloud_agents.checkout.recipe import is_inside, join
from cloud_agents.checkout.toolchains.node.results import BUILD_FOLDER
from cloud_agents.checkout.toolchains.node.steps import Step, unquoted

_NOTE_FAILURE, _EXIT = " || failed=1", "exit ${failed:-0}"
_ON_PATH = re.compile(r"node|npm|npx|pnpm|yarn|rm|mkdir|cp|mv|cat|touch|sh|bash|make|git|\(|.*/.*")
_UNWANTED_FLAG = re.compile(
    r"--(watch\w*|typecheck|100|check-coverage|collect-?[cC]overage|experimental-test-coverage"
    r"|coverage[\w.-]*|test-coverage-\w+|lines|branches|functions|statements)(=(?!false).*)?"
)
_LAB_CHECKS = re.compile(r" (-[LYc]|--(lint|types)|(-t|--threshold)[ =]?\d+)(?= |$)")
_TAKES_VALUE = re.compile(
    r"-[arRucgfOC]|--(require|import|(experimental-)?loader|(test-)?reporters?(-\w+)?|config|opts|env"
    r"|environment|env-file|project|dir|root|rootDir|file|extension|compilers|f?grep|ignore|exclude"
    r"|conditions|node-arg|before|after|outputFile|setupFiles\w*|test\w+Patterns?|package)"
)
_NARROWING_FLAGS = {
    "jest": ["--runTestsByPath"],
    **{name: [] for name in ("node", "mocha", "vitest", "ava", "tap", "tape", "borp", "jasmine")},
    "lab": [],
}
_TYPESCRIPT = (".ts", ".mts", ".cts", ".tsx")


def needed(steps: Sequence[Step]) -> list[Step]:
    """The runners that matter, and the steps that prepare for them. Empty if there is no runner."""
    runs = [step for step in steps if step.runner and not step.is_check]
    runs = [step for step in runs if not step.needs_more_than_node]
    # Beside a run of all of a runner's tests, others repeat some in another time zone or build.
    whole = {_runner(step): step for step in reversed(runs) if _runs_everything(step)}
    runs = [step for step in runs if whole.get(_runner(step), step) is step]
    if not runs:
        return []
    last = max(index for index, step in enumerate(steps) if step is runs[-1])
    preparing = [step for step in steps[:last] if not step.runner and not step.is_check]
    return [*preparing, *map(_only_testing, runs)]


def with_flags(step: Step, flags: Sequence[str]) -> Step:
    return replace(step, words=(*step.words, *(flag for flag in flags if flag not in step.words)))


def command_of(steps: Sequence[Step], manager: str) -> str:
    """A runner's failure does not keep the next from running."""
    preparing = [_text(step, manager) for step in steps if not step.runner]
    runs = list(dict.fromkeys(_text(step, manager) for step in steps if step.runner))
    if len(runs) < 2:
        return " && ".join([*preparing, *runs])
    return "; ".join([*preparing, *(run + _NOTE_FAILURE for run in runs), _EXIT])


def narrowed(steps: Sequence[Step], files: Sequence[str]) -> list[Step] | None:
    """None unless it is clear which runner takes each file, and that it takes it as it is."""
    steps = needed(steps)
    runs = [step for step in steps if step.runner]
    chosen: dict[Step, list[str]] = {}
    for file in dict.fromkeys(files):
        takers = [step for step in runs if covers(step, file)]
        if len(takers) != 1 or _runner(takers[0]) not in _NARROWING_FLAGS:
            return None
        compiled = len(runs) < len(steps) and _runner(takers[0]) not in ("jest", "vitest")
        if compiled and file.endswith(_TYPESCRIPT) and not _names_typescript(takers[0]):
            return None
        chosen.setdefault(takers[0], []).append(f"./{file}" if file.startswith("-") else file)
    preparing = [step for step in steps if not step.runner]
    return [*preparing, *(_on_files(step, own) for step, own in chosen.items())] if chosen else None


def covers(step: Step, path: str) -> bool:
    """Whether the runner's arguments leave the path in."""
    patterns = [join(unquoted(step.words[index])) for index in _path_indexes(step)]
    return not patterns or any(
        is_inside(path, pattern) or _matches(path, pattern) for pattern in patterns
    )


def names_paths(step: Step) -> bool:
    return any(_path_indexes(step))


def uses_build_folder(step: Step) -> list[str]:
    """The folders with a build's usual names that the runner's arguments lead into."""
    tops = (join(unquoted(step.words[index])).partition("/")[0] for index in _path_indexes(step))
    return [top for top in tops if re.fullmatch(BUILD_FOLDER, top)]


def _runner(step: Step) -> str:
    return step.runner[0] if step.runner else ""


def _runs_everything(step: Step) -> bool:
    choosing = re.compile(r"(-c|--config|--project|--dir|--selectProjects|--testPath\w+)(=.*)?")
    return not names_paths(step) and not any(map(choosing.fullmatch, step.words))


def _names_typescript(step: Step) -> bool:
    return any(unquoted(step.words[index]).endswith(_TYPESCRIPT) for index in _path_indexes(step))


def _path_indexes(step: Step) -> Iterator[int]:
    first = step.runner[1] + 1 if step.runner else len(step.words)
    for index in range(first, len(step.words)):
        word, previous = unquoted(step.words[index]), step.words[index - 1]
        is_path = re.search(r"[/*]|\.[cm]?[jt]sx?$|^(tests?|specs?|src|lib|__tests__)$", word)
        is_option = word.startswith("-") or ">" in word or ">" in previous
        if is_path and not is_option and not _TAKES_VALUE.fullmatch(previous):
            yield index


def _matches(path: str, glob: str) -> bool:
    """A choice, as in `{a,b}` or `@(a|b)`, is taken to match anything."""
    is_as_deep = "**" in glob or "{" in glob or path.count("/") == glob.count("/")
    return is_as_deep and fnmatchcase(path, re.sub(r"\*\*/|\{[^}]*\}|[@+?!]?\([^)]*\)", "*", glob))


def _on_files(step: Step, files: Sequence[str]) -> Step:
    paths = set(_path_indexes(step))
    words = [word for index, word in enumerate(step.words) if index not in paths]
    return replace(step, words=(*words, *_NARROWING_FLAGS[_runner(step)], *map(shlex.quote, files)))


def _only_testing(step: Step) -> Step:
    """Without coverage, type checks and watching."""
    name, index = step.runner or ("", 0)
    before, (program, *arguments) = list(step.words[:index]), step.words[index:]
    if before[:1] in (["nyc"], ["c8"], ["istanbul"]) and not {"--require", "-i"} & set(before):
        before = before[before.index("node") :] if "node" in before else []
    if name == "lab":
        arguments = _LAB_CHECKS.sub("", " ".join(["", *arguments])).split(" ")[1:]
    kept: list[str] = []
    for previous, word in zip(["", *arguments], arguments, strict=False):
        is_value = re.fullmatch(r"--(coverage[\w-]*|lines|branches|functions|statements)", previous)
        takes_text = previous.lower().endswith(("exclude", "include", "threshold", "reporters"))
        if not (_UNWANTED_FLAG.fullmatch(word) or (is_value and (word.isdigit() or takes_text))):
            kept.append(word)
    if name == "vitest" and kept[:1] in (["watch"], ["dev"]):
        kept[0] = "run"
    return replace(step, words=(*before, program, *kept))


def _text(step: Step, manager: str) -> str:
    """As a person would type it, without the package's programs on the PATH."""
    launcher = "pnpm exec" if manager == "pnpm" else "npx"
    words = step.words if _ON_PATH.fullmatch(step.words[0]) else (launcher, *step.words)
    return " ".join([*step.env, *words])


def without_exit(command: str) -> str:
    """Undoes what `command_of` adds to several runners."""
    return command.removesuffix(f"; {_EXIT}")
