"""Poetry's tables of dependencies, as lines of a requirements file. A Pipfile's are alike."""

import re
from collections.abc import Iterator
from typing import Any

from cloud_agents.checkout.manifests import items, strings, table

_CLAUSE = re.compile(r"([<>=!~^]*)\s*(\d[\w.*+!-]*)")
_RELEASE = re.compile(r"\d{1,9}(?:\.\d{1,9})*", re.ASCII)


def poetry_lines(dependencies: dict[str, Any], *, optional: bool = False) -> Iterator[str]:
    for name, choices in dependencies.items():
        for choice in items(choices) or [choices]:
            spec = table(choice) or {"version": choice}
            if name == "python" or (spec.get("optional") and not optional):
                continue
            extras = f"[{','.join(names)}]" if (names := strings(spec.get("extras"))) else ""
            if "path" in spec:
                yield f"./{spec['path']}{extras}"
            elif not {"git", "url"} & spec.keys():
                line = name + extras + _versions(spec.get("version"))
                yield f"{line}; {markers}" if (markers := " and ".join(_markers(spec))) else line


def python_versions(constraint: object) -> str:
    """As version specifiers, with `||` between alternatives."""
    choices = re.split(r"\|+", constraint) if isinstance(constraint, str) else []
    # For Python, a bare `3.11` is meant to include its patch releases.
    return "||".join(re.sub(r"^(==\d+\.\d+)$", r"\1.*", _versions(choice)) for choice in choices)


def _markers(spec: dict[str, Any]) -> Iterator[str]:
    if "markers" in spec:
        yield f"({spec['markers']})"
    if "platform" in spec:
        yield f"(sys_platform == '{spec['platform']}')"
    choices = [
        " and ".join(f"python_full_version {sign} '{to}'" for sign, to in _CLAUSE.findall(choice))
        for choice in python_versions(spec.get("python")).split("||")
    ]
    if all(choices):
        yield f"({' or '.join(choices)})"


def _versions(constraint: object) -> str:
    """Empty for alternatives (`^1 || ^2`), which a requirements file cannot state."""
    if not isinstance(constraint, str) or "|" in constraint:
        return ""
    return ",".join(_clause(*clause) for clause in _CLAUSE.findall(constraint))


def _clause(operator: str, version: str) -> str:
    release = _RELEASE.match(version)
    if operator not in ("^", "~") or not release:
        return ("==" if operator in ("", "=") else operator) + version
    numbers = [int(number) for number in release[0].split(".")]
    # `~` holds the minor version, and `^` the first number that is not zero.
    held = 1 if operator == "~" else next((i for i, n in enumerate(numbers) if n), len(numbers))
    *same, last = numbers[: held + 1]
    return f">={version.removesuffix('.*')},<{'.'.join(map(str, [*same, last + 1]))}"
