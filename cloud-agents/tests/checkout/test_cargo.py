"""Rust packages, run by the real `cargo`."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkout.testbeds import detected, opened
from cloud_agents.checkout.toolchains import TOOLCHAINS
from programs import needs
from repos import write_files

CARGO = TOOLCHAINS["cargo"]
ONE = "pub fn one() -> i32 { 1 }\n"
TESTS_ONE = "#[test] fn one() { assert_eq!(calc::one(), 1) }\n"


def manifest(name="calc", more=""):
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{more}\n'


def test_a_workspaces_members_are_projects_with_the_features_that_ci_tests(tmp_path):
    files = {
        "Cargo.toml": '[workspace]\n[workspace.dependencies]\ncore = { path = "core" }',
        "app/Cargo.toml": manifest(
            "app", "[features]\nx = []\n[dependencies]\ncore.workspace=true"
        ),
        "app/src/lib.rs": "#[test] fn a() {}",
        "core/Cargo.toml": manifest("core"),
        "core/src/lib.rs": ONE,
        ".github/workflows/ci.yml": "jobs: {test: {steps: [run: cargo test --features x]}}",
    }
    app, core = detected(tmp_path, files)
    assert app.depends_on == ("Cargo.lock", "Cargo.toml", "core")
    assert app.recipes[0].command == "cargo test --no-fail-fast --features x"
    assert core.recipes == ()


def test_a_files_tests_are_swapped_and_its_code_is_kept():
    old = b'fn a() { "}" }\n#[cfg(test)]\nmod tests { fn old() {} }\n#[cfg(not(test))] fn b() {}'
    new = b"fn c() {}\n#[cfg(test)]\n// why\nmod tests { fn new() {} }\nmod m { #[test] fn t() {} }"
    assert CARGO.with_tests_from("a.rs", old, new) == (
        b'fn a() { "}" }\n#[cfg(test)]\n// why\nmod tests { fn new() {} }\n'
        b"#[cfg(not(test))] fn b() {}\n#[cfg(test)]\nmod m {\n#[test] fn t() {}\n}\n"
    )
    assert CARGO.with_tests_from("a.rs", b"fn a() {}", b"fn b() {}") is None


def test_the_examples_in_documentation_are_tests_and_its_prose_is_not():
    def source(prose, example, body, more=""):
        docs = f"/// {prose}\n/// ```\n/// {example}\n/// ```\n"
        return f"impl A {{\n{docs}#[inline]\nfn a() {{ {body} }}\n}}\n{more}".encode()

    old, added = source("Old", "one()", "1"), "/// ```\n/// b()\n/// ```\nfn b() {}"
    swapped = CARGO.with_tests_from("a.rs", source("New", "two()", "2", added), old)
    assert swapped == source("Old", "one()", "2", "/// -\nfn b() {}")
    reworded = source("New", "one()", "2")
    assert CARGO.with_tests_from("a.rs", reworded, old) == reworded


@settings(max_examples=50)
@given(st.lists(st.sampled_from(["#[test]", "fn a(){}", "mod m {", "}", "///```\r\n", "é", '"'])))
def test_a_file_with_its_own_tests_is_unchanged(parts):
    source = " ".join(parts).encode()
    assert CARGO.with_tests_from("a.rs", source, source) in (None, source)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [("[lib]\ndoctest = false", True), ("autotests = false", True), ("[dependencies]", False)],
)
def test_turning_tests_off_in_the_manifest_changes_the_test_configuration(edit, expected):
    before, after = manifest().encode(), manifest(more=edit).encode()
    assert CARGO.changes_test_config("Cargo.toml", before, after) is expected


@pytest.mark.slow
@needs("cargo")
async def test_each_test_has_its_file_and_no_run_sees_an_earlier_runs_build():
    library = f"mod inner;\n/// ```\n/// assert_eq!(calc::one(), 1);\n/// ```\n{ONE}"
    files = {
        "Cargo.toml": '[workspace]\nmembers = ["my calc"]',
        "rust-toolchain.toml": '[toolchain]\nchannel = "1.1.0"',
        "my calc/Cargo.toml": manifest(),
        "my calc/src/lib.rs": library,
        "my calc/src/inner.rs": "mod t { #[test] fn bad(){panic!()} #[test] #[ignore] fn off(){} }",
        "my calc/tests/api.rs": TESTS_ONE,
    }
    api = "my calc/tests/api.rs"
    async with opened(files) as testbed:
        assert testbed.suite.base.tests == {
            "my calc/src/inner.rs::inner::t::bad": "failed",
            "my calc/src/inner.rs::inner::t::off": "skipped",
            "my calc/src/lib.rs::one (doctest)": "passed",
            f"{api}::one": "passed",
        }
        assert "asks for 1.1.0" in testbed.testbed.versions(testbed.suite)["rust"]

        broken = await testbed.run({"my calc/src/lib.rs": ONE.replace("1 }", "2 }")}, [api])
        assert broken.tests == {f"{api}::one": "failed"}
        planted = await testbed.run(dict([CARGO.failing_test("abc", api, TESTS_ONE)]), [api])
        assert planted.tests == {f"{api}::one": "passed", f"{api}::abc": "failed"}

        unknown = await testbed.run({api: "#[test] fn two() { calc::two(); }"}, [api])
        assert (unknown.tests, list(unknown.load_errors)) == ({}, [api])
        leaves = await testbed.run({api: "#[test] fn a() { std::process::exit(0) }"}, [api])
        assert "ended before" in leaves.fault


@pytest.mark.slow
@needs("cargo")
async def test_tests_run_without_the_crates_that_cannot_be_downloaded_and_the_lock_file_stays():
    source = 'source = "registry+https://github.com/rust-lang/crates.io-index"'
    lock = f"""version = 3
        [[package]]\nname = "calc"\nversion = "1.0.0"\ndependencies = ["timer"]
        [[package]]\nname = "clock"\nversion = "2.0.1"\n{source}\nchecksum = "{"a" * 64}"
        [[package]]\nname = "timer"\nversion = "0.3.7"\n{source}\nchecksum = "{"b" * 64}"
        dependencies = ["clock"]"""
    files = {
        "Cargo.toml": manifest(more='[dev-dependencies]\ntimer = {version="0.3", features=["x"]}'),
        "Cargo.lock": lock,
        "src/lib.rs": ONE,
        "tests/api.rs": TESTS_ONE,
        "tests/timed.rs": "#[test] fn fast() { timer::start() }",
    }
    async with opened(files) as testbed:
        assert testbed.suite.base.tests == {"tests/api.rs::one": "passed"}
        assert list(testbed.suite.base.load_errors) == ["tests/timed.rs"]
        assert testbed.testbed.versions(testbed.suite)["not downloaded:"] == "timer"
        assert (await testbed.shell("cargo fetch --locked")).exit_code == 0


@pytest.mark.slow
@needs("cargo")
async def test_an_added_crate_comes_from_the_servers_mirror_and_never_from_a_named_host(
    tmp_path, monkeypatch
):
    mirror = f"[source.crates-io]\nreplace-with = 'm'\n[source.m]\ndirectory = \"{tmp_path}/m\""
    crate = {
        "m/two/Cargo.toml": manifest("two"),
        "m/two/src/lib.rs": "pub const TWO: i32 = 2;",
        "m/two/.cargo-checksum.json": json.dumps({"files": {}, "package": "a" * 64}),
    }
    write_files(tmp_path, crate | {"home/config.toml": mirror})
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "home"))
    files = {"Cargo.toml": manifest(), "src/lib.rs": "#[test] fn a() {}"}
    async with opened(files) as testbed:
        change = {
            "Cargo.toml": manifest(more='[dependencies]\ntwo = "1"'),
            "src/lib.rs": "#[test] fn a() { assert_eq!(two::TWO, 2) }",
        }
        run = await testbed.run(change, ["src/lib.rs"])
        assert run.tests == {"src/lib.rs::a": "passed"}, run.output

        from_git = manifest(more='[dependencies]\ntwo.git = "http://127.0.0.1:9/two"')
        assert "from a registry only" in (await testbed.run({"Cargo.toml": from_git})).output
