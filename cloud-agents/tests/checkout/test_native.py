"""C and C++ projects, built by the real CMake and make."""

import pytest

from checkout.testbeds import detected, opened
from cloud_agents.checkout.toolchains import TOOLCHAINS
from programs import needs

CMAKE = TOOLCHAINS["cmake"]
START = "cmake_minimum_required(VERSION 3.16)\n"
CHECKS_ONE = '#include "one.h"\nint main(void) { return ONE != 1; }\n'


def test_the_options_for_tests_and_those_of_ci_are_turned_on(tmp_path):
    options = ["X_BUILD_TESTS", "X_FUZZ_TESTS", "X_DISABLE_TESTS", "X_UTILS", "X_ASAN", "LATEST"]
    files = {
        "CMakeLists.txt": "".join(f'OPTION({name} "" OFF)\r\n' for name in options),
        "lib/CMakeLists.txt": "add_test(a a)",
        ".github/workflows/ci.yml": "jobs: {a: {steps: [run: cmake -DX_UTILS=On -DX_ASAN=ON]}}",
    }
    (project,) = detected(tmp_path, files)
    assert [recipe.command.partition(" &&")[0] for recipe in project.recipes[:2]] == [
        "cmake -S . -B build -DX_BUILD_TESTS=ON -DX_UTILS=ON",
        "cmake -S . -B build -DX_BUILD_TESTS=ON",
    ]


def test_the_last_try_leaves_out_the_parts_that_tests_do_not_need(tmp_path):
    options = ["ENABLE_SSL_TESTS", "ENABLE_X_TESTS", "X_EXAMPLES", "DISABLE_WERROR"]
    lists = "project(x)\nadd_test(a a)\n" + "".join(f'option({name} "")\n' for name in options)
    (project,) = detected(tmp_path, {"CMakeLists.txt": lists})
    expected = "build -DENABLE_X_TESTS=ON -DX_EXAMPLES=OFF -DDISABLE_WERROR=ON"
    assert expected in project.recipes[-1].command


def test_a_c_makefile_is_run_whatever_other_builds_and_scripts_lie_beside_it(tmp_path):
    files = {
        "Makefile": "test:\n\t$(CC) one.c && ./a.out\nide:\n\tcmake contrib\n",
        "one.c": "",
        "contrib/CMakeLists.txt": "",
        "package.json": '{"repo": "acme/one", "src": ["one.c"]}',
    }
    scripts = {"Makefile": files["Makefile"], "one.c": "", "tests/test_a.py": "def test_a(): 0"}
    (make, _), beside = detected(tmp_path / "a", files), detected(tmp_path / "b", scripts)
    assert {install.toolchain for install in make.recipes[0].installs} == {"make", "python"}
    assert {project.toolchain for project in beside} == {"make", "python"}


def test_a_failing_test_is_added_to_those_that_unitys_main_runs():
    main = "int main(void)\n{\n  UNITY_BEGIN();\n  RUN_TEST(a);%s\n  return UNITY_END();\n}\n"
    planted = "static void abc(void) { TEST_FAIL(); }\n" + main % " RUN_TEST(abc);"
    assert CMAKE.failing_test("abc", "a_test.c", main % "") == ("a_test.c", planted)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (b"add_test(a  a)\nadd_test(b b)", False),
        (b"# add_test(a a)", True),
        (b"add_test(a a)\nset_tests_properties(a PROPERTIES WILL_FAIL ON)", True),
    ],
)
def test_to_add_a_test_is_no_change_of_the_test_configuration(after, expected):
    assert CMAKE.changes_test_config("CMakeLists.txt", b"add_test(a a)", after) is expected


@pytest.mark.slow
@needs("cmake")
async def test_a_run_rebuilds_what_the_change_touches_and_nothing_else():
    lists = f"""{START}project(calc C)
        enable_testing()
        file(COPY data.txt DESTINATION .)
        foreach(name one other)
          add_executable(${{name}} ${{name}}.c)
          add_test(${{name}} ${{name}})
        endforeach()
        add_test(NAME data COMMAND grep good data.txt)
        add_test(off false)
        set_tests_properties(off PROPERTIES DISABLED ON)"""
    files = {
        "CMakeLists.txt": lists,
        "one.h": "#define ONE 1\n",
        "one.c": CHECKS_ONE,
        "other.c": "int main(void) { return 0; }\n",
        "data.txt": "good",
    }
    green = {"one": "passed", "other": "passed", "data": "passed", "off": "skipped"}
    async with opened(files) as testbed:
        assert testbed.suite.base.tests == green
        run = await testbed.run({"one.h": "#define ONE 2\n", "data.txt": "bad"})
        assert run.tests == green | {"one": "failed", "data": "failed"}
        assert "one.c.o" in run.output
        assert "other.c.o" not in run.output
        assert (await testbed.run()).tests == green
        broken = await testbed.run({"one.h": ""})
        assert (broken.tests, list(broken.load_errors)) == ({}, ["one.c"])


@pytest.mark.slow
@needs("cmake")
async def test_googletests_cases_are_named_and_a_program_that_leaves_early_is_a_fault():
    lists = f"""{START}project(calc CXX)
        enable_testing()
        find_package(GTest REQUIRED)
        add_executable(unit a_test.cc)
        target_link_libraries(unit GTest::gtest_main)
        add_test(unit unit)"""
    source = "#include <gtest/gtest.h>\nTEST(A, Good) {}\nTEST(A, Off) { GTEST_SKIP(); }\n"
    green = {"unit::A.Good": "passed", "unit::A.Off": "skipped"}
    async with opened({"CMakeLists.txt": lists, "a_test.cc": source}) as testbed:
        assert testbed.suite.base.tests == green
        planted = await testbed.run(dict([CMAKE.failing_test("abc", "a_test.cc", source)]))
        assert planted.tests == green | {"unit::abc.Fails": "failed"}
        leaves = await testbed.run({"a_test.cc": f"{source}TEST(A, Leaves) {{ exit(0); }}"})
        assert leaves.fault == "a test program ended early"


@pytest.mark.slow
@needs("cc")
@pytest.mark.parametrize("config", ["", '[tests]\nsetup = "make one"'])
async def test_make_rebuilds_for_a_header_that_the_makefile_does_not_list(config):
    files = {
        "Makefile": "test: one\n\t./one\none: one.c\n\t$(CC) -o one one.c\n",
        "one.h": "#define ONE 1\n",
        "one.c": CHECKS_ONE,
        ".cloud-agents.toml": config,
    }
    async with opened(files) as testbed:
        assert (testbed.suite.base.green, testbed.suite.base.tests) == (True, None)
        assert not (await testbed.run({"one.h": "#define ONE 2\n"})).green


@pytest.mark.slow
@needs("autoreconf")
async def test_an_automake_project_is_configured_and_names_its_tests():
    files = {
        "configure.ac": "AC_INIT([calc], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\n"
        "AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        "Makefile.am": "check_PROGRAMS = one\nTESTS = one\n",
        "one.h": "#define ONE 1\n",
        "one.c": CHECKS_ONE,
    }
    async with opened(files) as testbed:
        assert testbed.suite.base.tests == {"one": "passed"}
        assert (await testbed.run({"one.h": "#define ONE 2\n"})).tests == {"one": "failed"}
