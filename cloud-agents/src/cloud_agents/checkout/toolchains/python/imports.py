"""The dependencies that a project's tests import, though no list for tests may name them."""

import re
from collections.abc import Collection, Iterator

from cloud_agents.checkout.toolchains.python.package import NOT_FOR_TESTS, PythonPackage, name_of

_IMPORT = re.compile(r"""(?:^[ \t]*(?:import|from) |importorskip\(\s*['"])(\w+)""", re.MULTILINE)
_MODULES = {
    "attrs": "attr", "beautifulsoup4": "bs4", "pillow": "pil", "pyopenssl": "openssl",
    "scikit-learn": "sklearn", "djangorestframework": "rest-framework",
}  # fmt: skip
# Gigabytes, for tests that are most often skipped without them.
_TOO_LARGE = re.compile(r"(torch|tensorflow|keras|jax|pyspark|ray|cupy|vllm|transformers)\b.*")
# An import's name is never looked up in the index, where it could be anyone's. These are known.
_COMMON = {
    "pytest-mock": r"[(, ]mocker[,):]",
    "hypothesis": r"^(from|import) hypothesis\b",
    "freezegun": r"^(from|import) freezegun\b",
    "parameterized": r"^(from|import) parameterized\b",
    "responses": r"^import responses\b",
    "mock": r"^(from|import) mock\b",
    "setuptools<81": r"^(from|import) pkg_resources\b",
}


def imported_requirements(
    package: PythonPackage, tests: str, present: Collection[str]
) -> list[str]:
    """`tests` is their text, and `present` has the names that are to be installed anyway."""
    modules = set(map(name_of, _IMPORT.findall(tests)))
    found: dict[str, list[str]] = {}
    for lines in _optional_lists(package):
        names = {name for name in map(name_of, lines) if not modules.isdisjoint(_modules(name))}
        for name in sorted(names):
            found.setdefault(name, [line for line in lines if name_of(line) == name])
    for line, use in _COMMON.items():
        if re.search(use, tests, re.MULTILINE):
            found.setdefault(name_of(line), [line])
    return [
        line
        for name, lines in found.items()
        if not (name in present or name == package.metadata.name or _TOO_LARGE.fullmatch(name))
        for line in lines
    ]


def _optional_lists(package: PythonPackage) -> Iterator[list[str]]:
    for lists in (package.metadata.extras, package.groups):
        yield from (list(lines) for name, lines in lists.items() if not NOT_FOR_TESTS.search(name))


def _modules(name: str) -> set[str]:
    """What a package of this name is likely to be imported as."""
    return {name, _MODULES.get(name, name), re.sub(r"^(python-|py)|-(python|py|binary)$", "", name)}
