"""Takes a package's scripts apart into the commands that they run, and finds the test runners."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice

from cloud_agents.checkout.scripts import split_assignments

_TOKEN = re.compile(r"""\d?>&\d|&&|\|\||[;|&\n]|(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s;&|])+""")
_SHELL_SYNTAX = re.compile(r"(if|for|while|case|cd|export|source|\.|\{|\(.*)")
_MAX_STEPS, _MAX_SCRIPTS, _MAX_CHARS = 100, 300, 10_000

_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_QUIET = ("-s", "--silent", "-q", "--quiet", "--if-present", "--ignore-scripts")
_SEVERAL = ("run-s", "run-p", "npm-run-all", "npm-run-all2", "concurrently", "conc")
_RUNNER = re.compile(
    r"(?:.*node_modules/.*/)?(?:_|ts-)?(mocha|jest|vitest|ava|tape|tap|uvu|jasmine|borp|bnt|qunit|lab)"
    r"(?:\.m?js)?"
)
_RUNNER_FILE = re.compile(r".*node_modules/(vitest|uvu)/.*\.m?js")
_COVERAGE = ("nyc", "c8", "istanbul")
_NODE = ("node", "tsx", "ts-node", "babel-node")
_TEST_SCRIPT = re.compile(r"(\./)?(.*/)?(tests?|specs?)([/.-].*)?")
_BUILD = re.compile(r"(pre|post)?(build|compile|bundle|transpile|generate|codegen)\b.*")
_CHECK_NAME = re.compile(
    r"lint|format|fmt|prettier|style|types?\b|typings|typecheck|typescript|tsd|flow|size|audit|spell"
    r"|\bdocs?\b|readme|bench|perf|(^|[:-])check|dts|licen[sc]e|knip|attw|report"
)
_CHECK_PROGRAM = re.compile(
    r".*lint.*|xo|standard|semistandard|ts-standard|neostandard|snazzy|prettier|biome|oxfmt|dprint"
    r"|tsd|tstyche|flow|attw|knip|size-limit|bundlesize|jshint|jscs|gts|cspell|codecov|coveralls"
    r"|nyc|c8|istanbul|karma|playwright|cypress|wdio|testem|web-test-runner|wtr|airtap|zuul|aud"
    r"|audit|remark|vue-tsc|svelte-check|depcheck|installed-check|type-coverage|echo|date"
)
_NEEDS_REGISTRY = re.compile(r"(.* )?audit( |$)|(npm|pnpm|yarn) (install|ci|i)( --[\w-]+)*$")
_NEEDS_MORE = re.compile(
    r"browser|karma|e2e|cypress|playwright|sauce|deno|\bbun\b|smoke|exports|examples?\b|watch"
)


@dataclass(frozen=True)
class Step:
    """One command. Its words are as written, with their quotes."""

    words: tuple[str, ...]
    env: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()
    """The names of those that led to it."""

    @property
    def runner(self) -> tuple[str, int] | None:
        """Its name, and the index of its word. A file that Node runs by itself is a `script`."""
        words = list(map(unquoted, self.words))
        if _SHELL_SYNTAX.fullmatch(words[0]) or (self._is_check_program and not self._is_coverage):
            return None
        for index, word in enumerate(words):
            if word in _NODE and "--test" in words[index:]:
                return "node", index
            if found := _RUNNER.fullmatch(word) or _RUNNER_FILE.fullmatch(word):
                return found[1], index
            if word in ("react-scripts", "craco") and words[index + 1 : index + 2] == ["test"]:
                return "jest", index + 1
        for index, word in enumerate(words):
            if word in _NODE and _TEST_SCRIPT.fullmatch(words[-1]) and "/check" not in words[-1]:
                return "script", index
        return None

    @property
    def is_check(self) -> bool:
        """Whether it lints, checks types, measures, installs, or drives a browser."""
        if self.runner and self.runner[0] != "script":
            return "--typecheck.only" in self.words
        if self.runner and any("integration" in name for name in self.scripts):
            return True  # such a script nearly always needs the network
        named = any(_CHECK_NAME.search(name) or _NEEDS_MORE.search(name) for name in self.scripts)
        return named or (not self.runner and (self._is_check_program or "--noEmit" in self.words))

    @property
    def needs_more_than_node(self) -> bool:
        return any(map(_NEEDS_MORE.search, self.scripts)) or "--browser" in self.words

    @property
    def _is_check_program(self) -> bool:
        tools = (word for word in self.words if word not in _MANAGERS and word[0] != "-")
        text = " ".join(self.words)
        return bool(_CHECK_PROGRAM.fullmatch(next(tools, ""))) or bool(_NEEDS_REGISTRY.match(text))

    @property
    def _is_coverage(self) -> bool:
        return self.words[0] in _COVERAGE


def steps_of(command: str, scripts: Mapping[str, str], manager: str) -> list[Step]:
    """What a command runs, in order. A script that builds stays one step."""
    return list(islice(_Expansion(scripts, manager).command(command, Step(())), _MAX_STEPS))


def unquoted(word: str) -> str:
    try:
        return "".join(shlex.split(word))
    except ValueError:
        return word


class _Expansion:
    def __init__(self, scripts: Mapping[str, str], manager: str) -> None:
        self._scripts, self._manager = scripts, manager
        self._left = _MAX_SCRIPTS

    def command(self, text: str, outer: Step) -> Iterator[Step]:
        commands = list(_split(text[:_MAX_CHARS]))
        if any(_SHELL_SYNTAX.fullmatch(words[0]) for words in commands):
            # The commands depend on one another, so only the package manager can run them.
            last = outer.scripts[-1:]
            whole = (self._manager, "run", shlex.quote(last[0])) if last else ("(", text, ")")
            yield replace(outer, words=whole)
            return
        for words in commands:
            env, words = _without_launchers(words)
            if not words:
                continue
            if words[0] in _COVERAGE and (managers := set(words) & set(_MANAGERS)):
                inner = min(map(words.index, managers))
                yield replace(outer, words=tuple(words[:inner]))
                words = words[inner:]
            step = Step(tuple(words), (*outer.env, *env), outer.scripts)
            names, arguments = self._called(words)
            if not names:
                yield step
            for name in names:
                yield from self._script(name, arguments, step)

    def _script(self, name: str, arguments: Sequence[str], caller: Step) -> Iterator[Step]:
        if name in caller.scripts or self._left <= 0:
            return
        self._left -= 1
        if _BUILD.fullmatch(name):
            passed = ("--", *arguments) if arguments and self._manager == "npm" else arguments
            yield replace(caller, words=(self._manager, "run", shlex.quote(name), *passed))
            return
        for each in (f"pre{name}", name, f"post{name}"):
            if text := self._scripts.get(each):
                text = " ".join([text, *arguments]) if each == name else text
                yield from self.command(text, replace(caller, scripts=(*caller.scripts, each)))

    def _called(self, words: Sequence[str]) -> tuple[list[str], list[str]]:
        """The scripts that a command runs, and the arguments that it passes on."""
        program, *rest = (word for word in words if word not in _QUIET or word == words[0])
        if program in _SEVERAL:
            patterns = [re.sub(r"^\w+:(?=.)|^\w+ (run )?", "", unquoted(word)) for word in rest]
            patterns = patterns if program.startswith("conc") else list(map(unquoted, rest))
            return [n for p in patterns for n in self._scripts if fnmatchcase(n, p)], []
        if program not in _MANAGERS and (program, *rest[:1]) != ("node", "--run"):
            return [], []
        rest = rest[1:] if rest[:1] in (["run"], ["run-script"], ["--run"]) else rest
        name, arguments = unquoted(rest[0]) if rest else "", rest[1:]
        if re.fullmatch(r"/\^?[\w:.*-]+/", name):  # pnpm's pattern, which is nearly always a prefix
            return [n for n in self._scripts if n.startswith(name.strip("/^.*"))], []
        if program == "npm" and arguments and arguments[0] != "--":
            if any(re.match(r"-w|--workspace|--prefix", word) for word in arguments):
                return [], []
            arguments = arguments[arguments.index("--") :] if "--" in arguments else []
        name = "test" if name == "t" else name
        return [name] if name in self._scripts else [], [a for a in arguments if a != "--"]


def _split(text: str) -> Iterator[list[str]]:
    """Without what follows `|`, which formats the output, and `||`, which hides a failure."""
    words: list[str] = []
    skipping = False
    for token in [*_TOKEN.findall(text.replace("\\\n", " ")), ";"]:
        if token in ("&&", ";", "&", "\n"):
            if words:
                yield words
            words, skipping = [], False
        elif token in ("|", "||") or token.startswith("#"):
            skipping = True
        elif not skipping:
            words.append(token)


def _without_launchers(words: list[str]) -> tuple[list[str], list[str]]:
    """The variables that a command sets, and its words from the real program on."""
    env: list[str] = []
    while True:
        assigned, words = split_assignments(words)
        env += assigned
        if words[:1] in (["cross-env"], ["env"], ["npx"]) and words[1:] and words[1][0] != "-":
            words = words[1:]
        elif words[1:2] == ["exec"] and words[0] in _MANAGERS:
            words = [word for word in words[2:] if word != "--"]
        elif words[1:] and words[0] in ("yarn", "pnpm") and words[1] in _COVERAGE:
            words = words[1:]
        else:
            return env, words
