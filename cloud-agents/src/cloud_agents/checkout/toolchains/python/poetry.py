"""Poetry's tables of dependencies, as lines of a requirements file."""

import platform
import re
from collections.abc import Iterator
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cloud_agents.checkout.manifests import items, strings, table

_CLAUSE = re.compile(r"([<>=!~^]*)\s*(\d[\w.*+!-]*)")
_RELEASE = re.compile(r"\d{1,9}(?:\.\d{1,9})*", re.ASCII)


def poetry_lines(dependencies: dict[str, Any]) -> Iterator[str]:
    for name, choices in dependencies.items():
        for choice in items(choices) or [choices]:
            spec = table(choice) or {"version": choice}
            elsewhere = {"path", "git", "url"} & spec.keys()
            if name == "python" or spec.get("optional") or elsewhere or not _for_our_python(spec):
                continue
            extras = ",".join(strings(spec.get("extras")))
            line = (f"{name}[{extras}]" if extras else name) + _versions(spec.get("version"))
            markers = [f"({spec['markers']})"] if "markers" in spec else []
            markers += [f"(sys_platform == '{spec['platform']}')"] if "platform" in spec else []
            yield f"{line}; {' and '.join(markers)}" if markers else line


def _for_our_python(spec: dict[str, Any]) -> bool:
    try:
        return platform.python_version() in SpecifierSet(_versions(spec.get("python")))
    except InvalidSpecifier:
        return True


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
