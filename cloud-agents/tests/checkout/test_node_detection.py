"""The recipes that are found for JavaScript projects, with nothing run."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkout.testbeds import detected
from cloud_agents.checkout.projects import affected
from cloud_agents.checkout.toolchains.node import commands
from cloud_agents.checkout.toolchains.node.runtime import allows
from cloud_agents.checkout.toolchains.node.steps import steps_of
from cloud_agents.checkout.toolchains.node.toolchain import Node

PIECES = ["npm run ", "a", "test", " && ", "|", "'", '"', "jest ", "c8 ", "X=1 ", "(", "npx ", "\n"]


def manifest(scripts=None, path="package.json", **fields):
    return {path: json.dumps({"scripts": scripts or {}, **fields})}


@pytest.mark.parametrize(
    ("scripts", "command"),
    [
        ({"test": "mocha"}, "npm test"),
        ({"test": "xo && c8 --100 ava && tsd"}, "npx ava"),
        ({"test": "nyc tape 't/*.js'", "posttest": "npm audit"}, "npx tape 't/*.js'"),
        ({"test": "cross-env TZ=UTC jest --coverage"}, "TZ=UTC npx jest"),
        ({"test": "vitest watch --typecheck"}, "npx vitest run"),
        ({"test": "run-s test:*", "test:lint": "eslint", "test:unit": "uvu"}, "npx uvu"),
        ({"test": "karma start", "unit": "node --test"}, "npm run unit"),
        (
            {"pretest": "npm run build && eslint .", "build": "tsc", "test": "mocha"},
            "npm run build && npx mocha",
        ),
        (
            {"test": "mocha a/ && ava"},
            "npx mocha a/ || failed=1; npx ava || failed=1; exit ${failed:-0}",
        ),
        ({"test": "c8 --100 --reporter lcov npm run api", "api": "node test.js"}, "node test.js"),
        ({"test": "run-s t:*", "t:a": "ava", "t:integration": "node test/web.js"}, "npx ava"),
        ({"test": "vitest --run && vitest --run --typecheck.only"}, "npx vitest --run"),
        ({"test": "lab -t 100 -a @hapi/code -L -Y"}, "npx lab -a @hapi/code"),
        ({"pretest": "npm install --no-save", "test": "mocha"}, "npx mocha"),
        ({"test": "./check.sh"}, "npm test"),
    ],
)
def test_the_first_candidate_runs_the_tests_and_nothing_else(tmp_path, scripts, command):
    (project,) = detected(tmp_path, manifest(scripts))
    assert project.recipes[0].command == command


@pytest.mark.parametrize(
    ("files", "fields", "options"),
    [
        ({"package-lock.json": "{}"}, {}, {}),
        ({}, {"packageManager": "pnpm@9.1.0+sha512.ab"}, ("pnpm", "9.1.0")),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, {}, ("pnpm", "8")),
        ({"yarn.lock": "# yarn lockfile v1"}, {}, ("yarn", "1")),
        ({"yarn.lock": "__metadata:\r\n  version: 8"}, {}, ("yarn", "4")),
        ({}, {"packageManager": "yarn@https://example.com/yarn.js"}, ("yarn", "1")),
        (
            {".nvmrc": "\ufeffv22.1 # why\r\n"},
            {"engines": {"node": ">=18"}},
            {"node": ["22.1", ">=18"]},
        ),
        ({".nvmrc": "lts/Iron"}, {}, {"node": ["20"]}),
    ],
)
def test_the_tools_are_those_that_the_project_names(tmp_path, files, fields, options):
    (project,) = detected(tmp_path, manifest({"test": "jest"}, **fields) | files)
    if isinstance(options, tuple):
        options = dict(zip(["manager", "manager_version"], options, strict=True))
    assert project.recipes[0].installs[0].options == options


@pytest.mark.parametrize("committed", [{}, {"dist/a.js": ""}])
def test_a_build_that_the_tests_import_is_made_first(tmp_path, committed):
    files = manifest({"test": "mocha", "build": "tsc"}) | {"test/a.js": "require('../dist/a')"}
    (project,) = detected(tmp_path, files | committed)
    assert project.recipes[0].command == "npm run build && npm test"


@pytest.mark.parametrize(
    ("option", "command"),
    [
        ('"emitDeclarationOnly": true', "npx mocha"),
        ('// "noEmit": true', "npm run build && npx mocha"),
    ],
)
def test_a_build_that_only_checks_types_is_left_out(tmp_path, option, command):
    files = manifest({"test": "npm run build && mocha && xo", "build": "tsc --build && tsd"})
    config = {"tsconfig.json": f'{{"compilerOptions": {{\n  {option}\n}}}}'}
    (project,) = detected(tmp_path, files | config)
    assert project.recipes[0].command == command


def test_vitest_is_tried_by_itself_before_an_unknown_tool_that_calls_it(tmp_path):
    files = manifest({"test": "ts-scripts test"}) | {"a.spec.ts": "import {it} from 'vitest'"}
    (project,) = detected(tmp_path, files)
    assert [recipe.command for recipe in project.recipes] == ["npx vitest run", "npm test"]


@pytest.mark.parametrize(("versions", "wanted"), [("26, 20.x", ">=20"), ("'lts/*'", ">=22")])
def test_any_node_that_is_as_new_as_the_oldest_in_ci_will_do(tmp_path, versions, wanted):
    workflow = f"jobs: {{test: {{strategy: {{matrix: {{node: [{versions}]}}}}}}}}"
    files = manifest({"test": "jest"}) | {".github/workflows/ci.yml": workflow}
    (project,) = detected(tmp_path, files)
    assert project.recipes[0].installs[0].options == {"ci_node": wanted}


def test_a_package_without_a_script_uses_the_runner_of_its_workspace(tmp_path):
    files = manifest({"test": "nx test"}, workspaces=["p/*"], devDependencies={"vitest": "3"})
    files |= manifest({}, "p/a/package.json", name="a") | {"p/a/a.test.ts": ""}
    (project,) = affected(detected(tmp_path, files), ["p/a/a.ts"])
    assert (project.path, project.recipes[0].command) == ("p/a", "npx vitest run")


def test_a_test_that_imports_the_package_by_name_needs_all_of_its_exports_built(tmp_path):
    exports = {"require": "./index.js", "import": "./dist/index.mjs"}
    files = manifest({"test": "mocha", "build": "wrap"}, name="a", exports=exports)
    (project,) = detected(tmp_path, files | {"index.js": "", "test/a.js": "import('a')"})
    assert project.recipes[0].command == "npm run build && npm test"


def test_a_change_to_a_package_runs_those_that_use_it_after_its_build(tmp_path):
    files = manifest({"test": "npm test --workspaces"}, workspaces=["p/*"])
    scripts = {"test": "mocha"}
    files |= manifest(scripts | {"build": "tsc"}, "p/a/package.json", name="a", main="dist/a.js")
    files |= manifest(scripts, "p/b/package.json", name="b", dependencies={"a": "*"})
    files |= manifest(scripts, "p/c/package.json", name="c")
    hit = affected(detected(tmp_path, files), ["p/a/src/a.ts"])
    assert {project.path: project.recipes[0].command for project in hit} == {
        "p/a": "npm test",
        "p/b": "npm --prefix ../a run build && npm test",
    }


@pytest.mark.parametrize(
    ("script", "file", "command"),
    [
        ("mocha -r t/env.js t/", "t/a b.js", "npx mocha -r t/env.js 't/a b.js'"),
        ("jest", "a.test.ts", "npx jest --runTestsByPath a.test.ts"),
        ("node --test t/*.js", "t/deeper/a.js", None),
        ("tsc && node --test dist/*.js", "src/a.test.ts", None),
    ],
)
def test_a_run_is_narrowed_only_to_a_file_that_it_would_take(script, file, command):
    steps = commands.narrowed(steps_of(script, {}, "npm"), [file])
    assert (steps and commands.command_of(steps, "npm")) == command


@settings(max_examples=50)
@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), min_size=2, max_size=2))
def test_scripts_of_any_shape_end_in_a_runner_or_give_nothing(texts):
    scripts = dict(zip(["test", "a"], texts, strict=True))
    steps = commands.needed(steps_of("npm test", scripts, "npm"))
    assert not steps or steps[-1].runner


@pytest.mark.parametrize(
    ("wanted", "inside", "outside"),
    [
        (">= 18", (20, 1, 0), (16, 9, 0)),
        ("^20.19.0 || >=22.12", (20, 20, 2), (22, 11, 0)),
        ("18.x", (18, 3, 0), (19, 0, 0)),
        ("~20.1", (20, 1, 9), (20, 2, 0)),
        ("16 - 20", (20, 9, 0), (21, 0, 0)),
    ],
)
def test_a_version_range_is_read_as_npm_reads_it(wanted, inside, outside):
    assert allows(wanted, inside)
    assert not allows(wanted, outside)


def test_only_the_scripts_that_the_tests_reach_are_their_config():
    scripts = {"test": "npm run a", "a": "jest", "docs": "typedoc"}

    def changes(**new):
        before, after = (json.dumps({"scripts": s}).encode() for s in (scripts, scripts | new))
        return Node().changes_test_config("package.json", before, after)

    assert changes(a="true")
    assert changes(pretest="rm test/*")
    assert not changes(docs="jsdoc")
