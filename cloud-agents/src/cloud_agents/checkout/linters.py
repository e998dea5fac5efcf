"""Which formatters and linters a repository uses, from the base commit's configuration."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Literal

from cloud_agents.checkout.recipe import ROOT, RepoFiles, join
from cloud_agents.repo_config import CONFIG_FILE, LintConfig


@dataclass(frozen=True)
class Linter:
    """A formatter, which rewrites files, or a checker, which complains about them."""

    name: str
    kind: Literal["format", "check"]
    command: str
    """`{files}` and `{folders}` stand for what changed."""
    suffixes: tuple[str, ...] = ("",)
    toolchain: str = ""
    folder: str = ROOT
    package: str | None = None
    """What to install from the Python index if the project's environment lacks the program."""


_PYTHON = (".py", ".pyi")
_SCRIPTS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".vue")
_WEB = (*_SCRIPTS, ".json", ".css", ".scss", ".md", ".yml", ".yaml")
_C = (".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".hh")


def _runs(program: str) -> str:
    """Matches a hook, a command or a dependency of that name, and not a word in a sentence."""
    return rf"""(?:(?m:^)[ \t]*(?:- )?|(?:id:|run:?|-m|=|&&|exec) +|["']){program}(?![\w-])"""


# Each tool with the pattern that shows, in a file's name or in the settings, that it is used.
_KNOWN = (
    (
        Linter(
            "isort", "format", "isort --filter-files {files}", _PYTHON, "python", package="isort"
        ),
        r"\[(tool[.:])?isort\]|\.isort\.cfg|id: isort",
    ),
    (
        Linter("black", "format", "black --quiet {files}", _PYTHON, "python", package="black"),
        rf"\[tool\.black\]|psf/black|{_runs('black')}",
    ),
    (
        Linter(
            "ruff format",
            "format",
            "ruff format --force-exclude {files}",
            _PYTHON,
            "python",
            package="ruff",
        ),
        r"ruff[ .-]format\b|(?m:^\[format\])",
    ),
    (
        Linter(
            "ruff",
            "check",
            "ruff check --force-exclude --no-fix --output-format concise {files}",
            _PYTHON,
            "python",
            package="ruff",
        ),
        r"\[tool\.ruff(?!\.format)|ruff\.toml|ruff check|id: ruff(-check)?\s",
    ),
    (
        Linter("flake8", "check", "flake8 {files}", _PYTHON, "python", package="flake8"),
        rf"\[flake8\]|{_runs('flake8')}",
    ),
    (Linter("prettier", "format", "prettier --write {files}", _WEB, "node"), r'"prettier" *:'),
    (
        Linter(
            "biome format",
            "format",
            "biome format --write --no-errors-on-unmatched {files}",
            _WEB,
            "node",
        ),
        r"biome\.jsonc?",
    ),
    (
        Linter(
            "biome",
            "check",
            "biome lint --reporter=github --no-errors-on-unmatched {files}",
            _SCRIPTS,
            "node",
        ),
        r"biome\.jsonc?",
    ),
    (
        Linter("eslint", "check", "eslint --quiet {files}", _SCRIPTS, "node"),
        r'\.eslintrc|eslint\.config\.|"eslintConfig"',
    ),
    (
        Linter("standard", "check", "standard {files}", _SCRIPTS[:4], "node"),
        r'"standard" *: *"[\^~\d*]',
    ),
    (Linter("xo", "check", "xo {files}", _SCRIPTS, "node"), r'"xo" *: *"[\^~\d*]'),
    (Linter("gofmt", "format", "gofmt -w {files}", (".go",), "go"), r"go\.mod"),
    (Linter("go vet", "check", "go vet {folders}", (".go",), "go"), r"go vet|golangci"),
    (Linter("rustfmt", "format", "cargo fmt --all", (".rs",), "cargo"), r"rustfmt|cargo fmt"),
    (
        Linter(
            "clippy",
            "check",
            "cargo clippy --all-targets --message-format short -- -D warnings",
            (".rs",),
            "cargo",
        ),
        r"cargo clippy",
    ),
    (Linter("clang-format", "format", "clang-format -i {files}", _C), r"\.clang-format"),
)
_SETTINGS = (
    "pyproject.toml", "setup.cfg", "tox.ini", "noxfile.py", ".flake8", "ruff.toml", ".ruff.toml",
    "package.json", "Makefile", ".pre-commit-config.yaml",
)  # fmt: skip
_PINS = (".pre-commit-config.yaml", "uv.lock", "poetry.lock", "pyproject.toml", "tox.ini")
_MAX_WORKFLOWS = 30


def find_linters(files: RepoFiles, folders: Iterable[str], config: LintConfig) -> list[Linter]:
    """Formatters first. A project's folder has the tools that it or a folder above it names."""
    folders = {ROOT, *folders}
    around = {str(up) for folder in folders for up in PurePosixPath(folder).parents} | folders
    names: dict[str, list[str]] = {folder: [] for folder in around}
    workflows = []
    for path in files.paths:
        folder, _, name = path.rpartition("/")
        if folder in (".github/workflows", ".gitea/workflows"):
            workflows.append(path)
        elif (folder or ROOT) in names:
            names[folder or ROOT].append(name)
    settings = {
        folder: "\n".join([*names[folder], *(files.text(folder, name) for name in _SETTINGS)])
        for folder in around
    }
    settings[ROOT] += "\n".join(["", *map(files.text, workflows[:_MAX_WORKFLOWS])])
    configured = (
        Linter(f"[lint] format in {CONFIG_FILE}", "format", config.format or ""),
        Linter(f"[lint] check in {CONFIG_FILE}", "check", config.check or ""),
    )
    found = [linter for linter in configured if linter.command]
    for folder in sorted(folders):
        above = [folder, *map(str, PurePosixPath(folder).parents)]
        text = "\n".join(settings[up] for up in above)
        found += [
            replace(linter, folder=folder, package=_pinned(linter.package, files, above, names))
            for linter in _named_in(text)
            if getattr(config, linter.kind) is None
        ]
    return sorted(found, key=lambda linter: linter.kind == "check")


def _named_in(settings: str) -> Iterator[Linter]:
    settings = re.sub(r"(?m)(^|[ \t])#.*", "", settings)
    named = {linter.name: linter for linter, sign in _KNOWN if re.search(sign, settings)}
    if "ruff format" in named:  # black's settings are often left behind
        named.pop("black", None)
    yield from named.values()


def _pinned(
    package: str | None, files: RepoFiles, folders: list[str], names: dict[str, list[str]]
) -> str | None:
    """At the project's version, since each release formats and complains differently."""
    if package is None:
        return None
    version = r"v?(\d+(?:\.\d+)+)"
    pin = re.compile(
        rf"""/(?:mirrors-)?{package}(?:-pre-commit[\w-]*)?(?:\.git)?["']?"""
        rf"""\s+rev: *["']?(?:\w+ +# frozen: )?{version}"""
        rf'|\bname = "{package}"\s+version = "{version}|(?<![\w-]){package} *== *{version}'
    )
    for folder in folders:
        listed = [name for name in names[folder] if "requirements" in name]
        for name in (*_PINS, *listed):
            if found := pin.search(files.text(join(folder, name))):
                return f"{package}=={found[found.lastindex or 0]}"
    return package
