"""A lock file as its comments, its settings, and one sorted line for each package.

Whatever is not a package's entry is a setting and is shown whole, so nothing is left out.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cloud_agents.agents.reviewer.digests import readers
from cloud_agents.agents.reviewer.digests.packages import package_line
from cloud_agents.agents.reviewer.digests.values import as_json, word

_Keys = tuple[str, ...]
_ITEM = "[]"
_SHORT_SETTING = 120
_COMMENT = re.compile(r"^[ \t]*+(#.*)", re.MULTILINE)
_PYLOCK = re.compile(r"pylock\.[^.]+\.toml")
_OTHER_NAMES = re.compile(r"(\.lock|\.lockfile|-lock\.(json|ya?ml)|\.lock\.(json|hcl))$")


class _Format(NamedTuple):
    read: Callable[[str], Any]
    entries: str
    """Matches the keys that lead to a package's entry, joined by spaces. `[]` is a list's item."""


_NPM = _Format(
    readers.read_json,
    r"packages (\S*/)?node_modules/\S+|dependencies \S+( dependencies \S+)*",
)
_TOML = _Format(readers.read_toml, r"(packages?|distribution) \[]|metadata (files|hashes) .+")
_GO = _Format(readers.read_go_sum, r".+")
_FORMATS = {
    "package-lock.json": _NPM,
    "npm-shrinkwrap.json": _NPM,
    "yarn.lock": _Format(readers.read_yarn, r"(?!__metadata).+"),
    "pnpm-lock.yaml": _Format(readers.read_yaml, r"(packages|snapshots) .+"),
    "bun.lock": _Format(readers.read_json_with_last_commas, r"packages \S+"),
    "deno.lock": _Format(readers.read_json, r"(packages )?(jsr|npm)( packages)? \S+@\S+"),
    "uv.lock": _TOML,
    "poetry.lock": _TOML,
    "pdm.lock": _TOML,
    "pylock.toml": _TOML,
    "Cargo.lock": _TOML,
    "Pipfile.lock": _Format(readers.read_json, r"(?!_meta )\S+ \S+"),
    "go.sum": _GO,
    "go.work.sum": _GO,
    "composer.lock": _Format(readers.read_json, r"packages(-dev)? \[]"),
    "packages.lock.json": _Format(readers.read_json, r"dependencies \S+ \S+"),
    "Package.resolved": _Format(readers.read_json, r"(object )?pins \[]"),
    "flake.lock": _Format(readers.read_json, r"nodes (?!root$)\S+"),
    "pubspec.lock": _Format(readers.read_yaml, r"packages \S+"),
    "pixi.lock": _Format(readers.read_yaml, r"packages \[]"),
    "conda-lock.yml": _Format(readers.read_yaml, r"package \[]"),
}


def is_lock_file(name: str) -> bool:
    return bool(_format_of(name) or _OTHER_NAMES.search(name))


def lock_file_lines(name: str, text: str) -> Iterator[str]:
    if not (form := _format_of(name)) or not isinstance(document := form.read(text), dict):
        raise ValueError("not a known lock file")
    for comment in _COMMENT.findall(text):
        yield comment.rstrip() if comment.rstrip().isprintable() else f"# {as_json(comment)}"
    packages = []
    for keys, value, is_entry in _parts(document, (), re.compile(form.entries), form is _NPM):
        if is_entry:
            packages.append(package_line(keys, value))
        else:
            yield f"setting {' '.join(map(word, keys))} = {as_json(value)}"
    if not packages:
        raise ValueError("no package")
    yield from sorted(packages)


def _format_of(name: str) -> _Format | None:
    return _TOML if _PYLOCK.fullmatch(name) else _FORMATS.get(name)


def _parts(
    value: Any, keys: _Keys, entries: re.Pattern[str], nests: bool
) -> Iterator[tuple[_Keys, Any, bool]]:
    """Each entry and each setting: its keys, its value, and whether it is an entry."""
    if len(place := " ".join(keys)) > 2_000:
        raise ValueError("a key is too long")
    if isinstance(value, dict | list) and entries.fullmatch(place):
        inner = value.get("dependencies") if isinstance(value, dict) else None
        if nests and keys[0] == "dependencies" and isinstance(value, dict) and inner:
            yield from _parts(inner, (*keys, "dependencies"), entries, nests)
            value = {key: field for key, field in value.items() if key != "dependencies"}
        yield keys, value, True
    elif not value or keys[-1:] == (_ITEM,) or _is_short(value):
        yield keys, value, False
    elif isinstance(value, list):
        for item in value:
            yield from _parts(item, (*keys, _ITEM), entries, nests)
    elif _ITEM in value:
        raise ValueError("a key that reads as a list's item")
    else:
        for key in sorted(value):
            yield from _parts(value[key], (*keys, key), entries, nests)


def _is_short(value: Any) -> bool:
    """A single value, or a few of them such as a range and the version that was chosen for it."""
    if not isinstance(value, dict | list):
        return True
    fields = value.values() if isinstance(value, dict) else value
    is_flat = not any(isinstance(field, dict | list) for field in fields)
    return is_flat and len(fields) <= 2 and len(as_json(value)) <= _SHORT_SETTING
