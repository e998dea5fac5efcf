"""Go modules, run by the real `go`."""

import zipfile

import pytest

from checkout.testbeds import detected, opened
from cloud_agents.checkout.toolchains import TOOLCHAINS
from programs import needs

MODULE = "module example.com/calc\n\ngo 1.20\n"


def go_test(package, *tests, imports=""):
    functions = (f"func Test{name}(t *testing.T) {{ {body} }}\n" for name, body in tests)
    return f'package {package}\nimport "testing"\n{imports}\n{"".join(functions)}'


def test_a_module_depends_on_the_folders_that_replace_its_requirements(tmp_path):
    files = {
        "api/go.mod": 'module api\r\nreplace (\r\n\tlib => "../lib" // ours\r\n)\r\n',
        "api/a_test.go": "",
        "lib/go.mod": "module lib",
        "lib/testdata/b_test.go": "",
    }
    api, lib = detected(tmp_path, files)
    assert (api.path, api.depends_on, api.recipes[0].command) == ("api", ("lib",), "go test ./...")
    assert (lib.path, lib.recipes) == ("lib", ())


@pytest.mark.slow
@needs("go")
async def test_each_test_has_its_file_and_a_package_that_does_not_compile_is_no_test():
    source = go_test("calc", ("Good", 't.Run("in", func(*testing.T) {})'), ("Bad", "t.Fail()"))
    files = {
        "go.mod": MODULE,
        "a_test.go": source,
        "b_test.go": go_test("calc", ("Off", "t.Skip()")),
        "broken/c_test.go": go_test("broken", ("Lost", "missing()")),
    }
    async with opened(files) as testbed:
        base = testbed.suite.base
        assert base.tests == {
            "a_test.go::TestGood": "passed",
            "a_test.go::TestGood::in": "passed",
            "a_test.go::TestBad": "failed",
            "b_test.go::TestOff": "skipped",
        }
        assert "undefined: missing" in base.load_errors["broken"]

        path, planted = TOOLCHAINS["go"].failing_test("abc", "a_test.go", source)
        narrowed = await testbed.run({path: planted}, ["b_test.go", path])
        assert narrowed.tests == {"b_test.go::TestOff": "skipped", f"{path}::Test_abc": "failed"}

        leaves = go_test("calc", ("Off", "syscall.Exit(0)"), imports='import "syscall"')
        assert "ended before" in (await testbed.run({"b_test.go": leaves}, ["b_test.go"])).fault


@pytest.mark.slow
@needs("go")
async def test_an_added_module_is_downloaded_and_one_that_is_gone_stops_only_its_users(
    tmp_path, monkeypatch
):
    versions = tmp_path / "example.com/two/@v"
    versions.mkdir(parents=True)
    (versions / "list").write_text("v1.0.0\n")
    (versions / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    (versions / "v1.0.0.mod").write_text("module example.com/two\n")
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.com/two@v1.0.0/two.go", "package two\nconst Two = 2\n")
    monkeypatch.setenv("GOPROXY", f"file://{tmp_path}")
    monkeypatch.setenv("GOSUMDB", "off")
    plain = {"go.mod": MODULE, "a_test.go": go_test("calc", ("Good", ""))}

    async with opened(plain) as testbed:
        model = await testbed.model()
        await model.write("go.mod", f"{MODULE}require example.com/two v1.0.0\n".encode())
        uses = go_test("calc", ("Two", "_ = two.Two"), imports='import "example.com/two"')
        await model.write("a_test.go", uses.encode())
        assert "Installed example.com/two@v1.0.0" in (await testbed.shell("go mod tidy")).output
        change = {name: await model.read(name) for name in ("go.mod", "go.sum", "a_test.go")}
        assert (await testbed.run(change)).tests == {"a_test.go::TestTwo": "passed"}

    lacking = plain | {
        "go.mod": f"{MODULE}require example.com/gone v1.0.0\n",
        "bench/b_test.go": go_test("bench", ("Fast", ""), imports='import _ "example.com/gone"'),
    }
    async with opened(lacking) as testbed:
        assert testbed.suite.base.tests == {"a_test.go::TestGood": "passed"}
        assert list(testbed.suite.base.load_errors) == ["bench"]
        assert testbed.testbed.versions(testbed.suite)["not downloaded:"] == "example.com/gone"
