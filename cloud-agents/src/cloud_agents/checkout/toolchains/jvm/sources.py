"""Test classes in Java, Kotlin, Groovy and Scala: their names, their results and a failing one."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from cloud_agents.checkout.reports import Report, TestResult, error_excerpt, junit, without_tree
from cloud_agents.sandbox.files import Folder

SUFFIXES = (".java", ".kt", ".groovy", ".scala")

_TEST_NAME = re.compile(r"Test[A-Z0-9_]\w*|\w*(Tests?|TestCase|Spec|Suite|[a-z0-9]IT)")
_MAIN_SOURCES = re.compile(r"(^|/)src/(main|\w+Main|testFixtures|\w+/resources)/")
_PACKAGE = re.compile(r"(?m)^[ \t]*package\s+([\w.`]+)")
_CLASS = re.compile(r"(?m)^(?:@\w+(?:\(.*\))? +)*((?:[a-z]+ +)*)(?:class|object|interface) +(\w+)")
_HEADER = re.compile(r"\s*(/\*.*?\*/\s*|//[^\n]*\s*)*", re.DOTALL)
_IDENTITY = re.compile(r"(?<=[\w;]@)[0-9a-f]{5,8}\b|(?<=\$\$Lambda)[$/][\w/]+")
# As Maven, kotlinc, javac and groovyc print one, with the indented lines that explain it.
_COMPILE_ERROR = re.compile(
    r"(?m)^(?:(?:\[ERROR\] |e: )(?:file://)?(/.+?\.(?:java|kt|groovy|scala))"
    # An old Gradle ends no line between a task's name and its output.
    r"|(?::[\w:-]+)?(/.+?\.(?:java(?=:\d+: error)|groovy))):.*(?:\n(?:\[ERROR\] )?(?:  |\t).*)*"
)
_TEST_ANNOTATIONS = {
    "org.junit.jupiter": "org.junit.jupiter.api.Test",
    "org.testng.annotations": "org.testng.annotations.Test",
    "org.junit.Test": "org.junit.Test",
    "kotlin.test": "kotlin.test.Test",
    "org.junit.*": "org.junit.Test",
}


def is_test_file(path: str) -> bool:
    file = PurePosixPath(path)
    named = file.suffix in SUFFIXES and _TEST_NAME.fullmatch(file.stem)
    return bool(named) and "test" in path.lower() and not _MAIN_SOURCES.search(path)


def classes(path: str, source: str) -> list[str]:
    """The full names of a file's top-level classes. In Kotlin, its own name need not be one."""
    prefix = f"{found[1].replace('`', '')}." if (found := _PACKAGE.search(source)) else ""
    names = [PurePosixPath(path).stem, *(name for _, name in _CLASS.findall(source))]
    return [prefix + name for name in dict.fromkeys(names)]


def selected_classes(files: Folder, paths: Sequence[str]) -> list[str]:
    """Empty if the files' tests may run under other names, as those of an abstract class do."""
    sources = {path: files.text(path) for path in paths if path.endswith(SUFFIXES)}
    if any("abstract" in found[1] for text in sources.values() for found in _CLASS.finditer(text)):
        return []
    return [name for path, text in sources.items() for name in classes(path, text)]


def walk(files: Folder, folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(files.root / folder):
        folders[:] = sorted(name for name in folders if name not in (".git", "node_modules"))
        yield from (os.path.relpath(f"{parent}/{name}", files.root) for name in sorted(names))


def junit_results(files: Folder, paths: Iterable[str], reports: Mapping[str, bytes]) -> Report:
    """A report's key is a path in its module, since two modules may have a class of one name."""
    declared = defaultdict(list)
    for path in paths:
        if path.endswith(SUFFIXES) and not _MAIN_SOURCES.search(path):
            for name in classes(path, files.text(path)):
                declared[name].append(path)
    results, fault = [], None
    for place, data in reports.items():
        report = junit(data)
        fault = fault or report.fault
        # A runner may give a display name for the class, but never in the report's own name.
        suite = PurePosixPath(place).stem.removeprefix("TEST-")
        for result in report.results:
            group, _, name = _IDENTITY.sub("", result.id).partition("::")
            found = declared.get(group.partition("$")[0]) or declared.get(suite.partition("$")[0])
            file = max(found or [""], key=lambda path: len(os.path.commonpath([path, place])))
            parts = [file, group.rpartition(".")[2] if file else group, name]
            results.append(TestResult("::".join(filter(None, parts)), result.outcome, file or None))
    return Report(results, fault=fault)


def compile_errors(files: Folder, output: str) -> dict[str, str]:
    lines = defaultdict(list)
    for found in _COMPILE_ERROR.finditer(output):
        path = without_tree(found[1] or found[2], files.root)
        lines[path].append(found[0].replace("[ERROR] ", ""))
    return {path: error_excerpt("\n".join(dict.fromkeys(each))) for path, each in lines.items()}


def failing_test(name: str, beside: str, source: str) -> tuple[str, str] | None:
    """With the licence header, package, framework and kind of name of the test beside it."""
    file = PurePosixPath(beside)
    stem = file.stem + name.title() if file.stem.startswith("Test") else name.title() + file.stem
    if not (body := _failing_class(file.suffix, stem, name, source)):
        return None
    header = found[0] if (found := _HEADER.match(source)) else ""
    if package := _PACKAGE.search(source):
        header += f"package {package[1]}{';' * (file.suffix == '.java')}\n\n"
    return str(file.with_stem(stem)), header + body


def _failing_class(suffix: str, stem: str, name: str, source: str) -> str | None:
    imports = "\n".join(re.findall(r"(?m)^[ \t]*import .*", source))
    annotation = next((full for part, full in _TEST_ANNOTATIONS.items() if part in imports), None)
    if suffix == ".kt" and annotation:
        method = f'    @Test\n    fun {name}() {{\n        throw AssertionError("{name}")\n    }}'
        return f"import {annotation}\n\nclass {stem} {{\n{method}\n}}\n"
    if suffix == ".kt" and "io.kotest" in imports:
        test = f'"{name}" {{ throw AssertionError("{name}") }}'
        return f"class {stem} : io.kotest.core.spec.style.StringSpec({{ {test} }})\n"
    if suffix == ".groovy" and not annotation:
        feature = f'    def "{name}"() {{\n        expect:\n        false\n    }}'
        return f"class {stem} extends spock.lang.Specification {{\n{feature}\n}}\n"
    if suffix not in (".java", ".groovy"):
        return None
    body = f'() {{\n        throw new AssertionError("{name}");\n    }}\n}}\n'
    if annotation:
        method = f"    @Test\n    public void {name}{body}"
        return f"import {annotation};\n\npublic class {stem} {{\n{method}"
    parent = " extends junit.framework.TestCase" if re.search(r"\bextends\b", source) else ""
    return f"public class {stem}{parent} {{\n    public void test{name}{body}"
