"""JavaScript runners, called as projects call them."""

import base64
import json

import pytest

from checkout.package_index import NpmRegistry
from checkout.testbeds import opened, run_base
from cloud_agents.checkout.toolchains.node.toolchain import Node

TESTS = "it('good', () => {}); it('bad', () => { throw Error() }); it.skip('off', () => {})"
RESULTS = {"good": "passed", "bad": "failed", "off": "skipped"}
FILE = "test/a.test.js"
NODE_TEST = "const {it, describe} = require('node:test');"


def package(script, **dependencies):
    manifest = {"scripts": {"test": script}, "devDependencies": dependencies}
    return {"package.json": json.dumps(manifest)}


async def test_nodes_own_runner_names_each_test_and_its_file(kind):
    files = package("node --test") | {
        FILE: f"const {{it, describe}} = require('node:test'); describe('a', () => {{ {TESTS} }})",
        "test/b.test.mjs": "import {missing} from 'node:os'",
        "test/c.test.js": "require('node:test')('outer', async t => {"
        "await t.test('inner'); throw Error('the reason') })",
    }
    run = await run_base(files, sandbox=kind)
    assert run.tests == {f"{FILE}::a::{name}": result for name, result in RESULTS.items()} | {
        "test/c.test.js::outer::inner": "passed",
        "test/c.test.js::outer": "failed",
    }
    assert run.files[f"{FILE}::a::good"] == FILE
    assert list(run.load_errors) == ["test/b.test.mjs"]
    assert "missing" in run.load_errors["test/b.test.mjs"]
    assert "the reason" in run.output


async def test_a_narrowed_run_has_the_same_ids_and_the_planted_failure():
    other, source = "test/b c.test.mjs", "import * as t from 'node:test'; t.it('b', () => {}) //"
    files = package("node --test test/*js") | {FILE: NODE_TEST + TESTS, other: source}
    async with opened(files) as testbed:
        assert testbed.suite.base.tests[f"{other}::b"] == "passed"
        planted = dict([Node().failing_test("planted", other, source)])
        run = await testbed.run(planted, only=[other])
    assert run.tests == {f"{other}::b": "passed", f"{other}::planted": "failed"}


async def test_a_test_that_ends_the_process_with_success_is_a_fault():
    early = "it('leaves', () => process.exit(0)); it('bad', () => { throw Error() })"
    run = await run_base(package("node --test") | {FILE: NODE_TEST + early})
    assert run.fault == "node:test exited before its tests had finished"


@pytest.mark.slow
@pytest.mark.parametrize("in_url", [False, True])
async def test_a_private_package_is_cached_and_its_password_is_in_no_later_commands_reach(
    kind, in_url, monkeypatch, tmp_path
):
    basic = base64.b64encode(f"reader:{NpmRegistry.password}".encode()).decode()
    files = package("true", alpha="1")
    # Reversed, so that redaction cannot hide what the command did see.
    search = f"cat node_modules/alpha/built; (env; grep -rah . . ~ {tmp_path}) 2>&1"
    search += f" | grep -e built -e s3cret -e {basic} | rev"
    with NpmRegistry("1.0.0") as registry:
        npmrc = f"registry={registry.address if in_url else f'{registry.url}/simple'}/\n"
        npmrc += "" if in_url else f"//127.0.0.1:{registry.port}/:_auth={basic}\n"
        (tmp_path / "npmrc").write_text(npmrc)
        monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))
        monkeypatch.setenv("CACHE_DIR", str(tmp_path / "cache"))
        for _ in range(2):
            async with opened(files, sandbox=kind, sandbox_network=True) as testbed:
                assert testbed.setup_failure is None
                seen = (await testbed.shell(search)).output
            assert seen.startswith("built 1.0.0\n")
            assert "s3cret"[::-1] not in seen
            assert basic[::-1] not in seen
    assert registry.downloads == ["alpha"]


@pytest.mark.slow
@pytest.mark.timeout(400)  # with no lock file, npm resolves hundreds of packages twice
@pytest.mark.parametrize(
    ("sandbox", "packages", "prefix", "scripts"),
    [
        (
            "bubblewrap",
            {"mocha": "10"},
            f"{FILE}::",
            ["mocha -R spec --bail && true", "node node_modules/.bin/_mocha"],
        ),
        ("landlock", {"vitest": "3"}, f"{FILE}::", ["vitest --globals"]),
        (
            "bubblewrap",
            {"jest": "29"},
            f"{FILE}::",
            [
                "NODE_OPTIONS=--experimental-vm-modules jest",
                "node --experimental-vm-modules node_modules/.bin/jest",
                "node node_modules/jest/bin/jest.js",
            ],
        ),
    ],
    ids=["mocha", "vitest", "jest"],
)
async def test_a_runner_names_each_test_however_it_is_called(sandbox, packages, prefix, scripts):
    expected = {prefix + name: result for name, result in RESULTS.items()}
    async with opened(package(scripts[0], **packages), sandbox=sandbox) as testbed:
        assert testbed.setup_failure is None
        for script in scripts:
            run = await testbed.run(package(script, **packages) | {FILE: TESTS})
            assert run.tests == expected, run.output


@pytest.mark.slow
async def test_the_locked_version_is_installed(monkeypatch, tmp_path):
    locked = {"version": "1.0.0", "dev": True, "hasInstallScript": True}
    packages = {"": {"devDependencies": {"alpha": "1"}}, "node_modules/alpha": locked}
    lock = {"package-lock.json": json.dumps({"lockfileVersion": 3, "packages": packages})}
    with NpmRegistry("1.0.0", "1.1.0") as registry:
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", registry.address)
        files = package("cat node_modules/alpha/built", alpha="1") | lock
        assert "built 1.0.0" in (await run_base(files, cache_dir=tmp_path)).output


@pytest.mark.slow
async def test_a_tape_test_fails_if_one_of_its_assertions_does():
    files = package("tape test/*.js", tape="3.6.1") | {
        FILE: "require('tape')('sums', t => { t.equal(1, 1); t.equal(1, 2); t.end() })"
    }
    run = await run_base(files, sandbox="landlock")
    assert run.tests == {f"{FILE}::sums": "failed"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runner", "version", "script", "header", "footer"),
    [
        ("ava", "6", "ava", "const it = require('ava');", ""),
        ("jasmine", "5", "jasmine 'test/*.js'", "", ""),
        ("uvu", "0.5", "uvu test", "const {test: it} = require('uvu');", "it.run()"),
    ],
    ids=["ava", "jasmine", "uvu"],
)
async def test_a_planted_test_fails_and_a_broken_file_is_no_failed_test(
    runner, version, script, header, footer
):
    source = f"{header} it('good', t => t?.pass?.()); {footer}"
    source = source.replace("t => t?.pass?.()", "() => {}") if runner == "jasmine" else source
    async with opened(package(script, **{runner: version}) | {FILE: source}) as testbed:
        run = await testbed.run(dict([Node().failing_test("planted", FILE, source)]))
        assert run.tests == {f"{FILE}::good": "passed", f"{FILE}::planted": "failed"}, run.output
        run = await testbed.run({"test/b.test.js": "require('./gone')"})
    assert (list(run.load_errors), run.named("failed"), run.fault) == (["test/b.test.js"], [], None)
    assert "./gone" in run.load_errors["test/b.test.js"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("manager", "link"),
    [("pnpm@10.28.0", "workspace:*"), ("yarn@1.22.22", "1.0.0"), ("yarn@4.4.1", "workspace:*")],
)
async def test_a_workspace_links_its_packages_and_gets_what_a_change_adds(manager, link):
    def member(name, **dependencies):
        fields = {"name": name, "version": "1.0.0", "dependencies": dependencies}
        return {f"p/{name}/package.json": json.dumps(fields)}

    root = {"packageManager": manager, "workspaces": ["p/*"], "private": True}
    files = member("inner") | member("outer", inner=link)
    files["package.json"] = json.dumps(root | {"scripts": {"test": "node --test"}})
    files["p/inner/index.js"] = ""
    files["p/outer/a.test.js"] = NODE_TEST + "it('loads', () => { require('inner') })"
    if manager.startswith("pnpm"):
        files["pnpm-workspace.yaml"] = "packages: [p/*]"
    async with opened(files) as testbed:
        assert testbed.setup_failure is None
        name, version = manager.split("@")
        assert testbed.testbed.versions(testbed.suite)[name] == version
        uses_ms = {"p/inner/index.js": "require('ms')"}
        assert (await testbed.run(uses_ms)).tests == {"p/outer/a.test.js::loads": "failed"}
        run = await testbed.run(uses_ms | member("inner", ms="2.1.3"))
    assert run.tests == {"p/outer/a.test.js::loads": "passed"}, run.output


@pytest.mark.slow
async def test_an_added_package_is_fetched_with_no_script_and_only_from_the_registry(
    monkeypatch, tmp_path
):
    script = "cat node_modules/alpha/built"
    with NpmRegistry("1.0.0") as registry:
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", registry.address)
        async with opened(package(script), cache_dir=tmp_path) as testbed:
            assert "built 1.0.0" in (await testbed.run(package(script, alpha="1"))).output
            fetched = list(tmp_path.rglob("node_modules/alpha/*"))
            assert [path.name for path in fetched] == ["package.json"]
            by_url = await testbed.run(package(script, alpha=f"{registry.url}/files/2/alpha.tgz"))
    assert "is not a version in the registry" in by_url.output
    assert registry.downloads == ["alpha"]


@pytest.mark.slow
async def test_a_tool_from_git_that_the_tests_do_not_use_is_not_fetched(monkeypatch):
    with NpmRegistry("1.0.0") as registry:
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", registry.address)
        files = package("node --test", alpha="1", docs=f"git+{registry.url}/absent.git")
        run = await run_base(files | {FILE: NODE_TEST + "it('good', () => {})"})
    assert run.tests == {f"{FILE}::good": "passed"}


@pytest.mark.slow
async def test_what_the_packages_own_script_builds_is_built_again_for_a_change():
    scripts = {"test": "node --test", "postinstall": "cp source.js build.js"}
    files = {
        "package.json": json.dumps({"scripts": scripts}),
        "source.js": "exports.name = 'old'",
        FILE: NODE_TEST + "it(require('../build').name, () => {})",
    }
    async with opened(files) as testbed:
        run = await testbed.run({"source.js": "exports.name = 'new'"})
    assert run.tests == {f"{FILE}::new": "passed"}


@pytest.mark.slow
async def test_the_node_version_that_the_project_names_runs_its_tests():
    files = package("node --test") | {
        ".nvmrc": "v22.19.0\n",
        FILE: NODE_TEST + "it(process.version, () => {})",
    }
    assert (await run_base(files)).tests == {f"{FILE}::v22.19.0": "passed"}


@pytest.mark.slow
async def test_an_install_that_failed_is_not_repeated_for_another_command():
    scripts = {"test": "node --test && xo", "build": "true"}
    manifest = {"scripts": scripts, "dependencies": {"alpha": "no such:version"}}
    async with opened({"package.json": json.dumps(manifest)}) as testbed:
        assert "Installing the packages" in testbed.setup_failure
    # Four candidates, of which one installs more.
    assert sum(step.startswith("Setting up") for step in testbed.steps) == 2


@pytest.mark.slow
async def test_a_tool_that_cannot_be_installed_and_that_no_test_uses_is_left_out():
    files = package("node --test", alpha="no such:version", ms="2.1.3")
    run = await run_base(files | {FILE: NODE_TEST + "it(require('ms')(1000), () => {})"})
    assert run.tests == {f"{FILE}::1s": "passed"}


async def test_tests_may_use_colour_and_their_output_is_shown_without_it():
    source = (
        "it('x', () => { console.log(`\\x1b[31mNO_COLOR\\x1b[39m is ${process.env.NO_COLOR}`) })"
    )
    run = await run_base(package("node --test") | {FILE: NODE_TEST + source})
    assert "NO_COLOR is undefined" in run.output


async def test_a_failure_in_the_middle_of_long_tap_output_is_shown():
    source = "for (let n = 0; n < 800; n++) it(`${n}`, () => { if (n == 300) throw Error('why') })"
    run = await run_base(package("node --test --test-reporter=tap") | {FILE: NODE_TEST + source})
    assert "error: 'why'" in run.output


@pytest.mark.slow
async def test_the_test_script_wins_again_once_it_is_repaired(tmp_path):
    scripts = {"test": "node test/all.js", "test:unit": "node test/some.js"}
    files = {"package.json": json.dumps({"scripts": scripts}), "test/some.js": ""}
    for source, command in [("throw 1", "npm run test:unit"), ("", "npm test")]:
        async with opened(files | {"test/all.js": source}, owner=str(tmp_path)) as testbed:
            assert testbed.suite.recipe.command == command
