"""Proofs in compiled languages, where a new function's test does not build on the base."""

import subprocess

import pytest

from cloud_agents.agents.coder.verify.mutants import Edit, with_other_text
from cloud_agents.checkout.changes import FileChange
from coder.shop import CLEAN, OPEN, Shop, outcome, write
from programs import needs
from standins.model import together

STRICT = "-std=c89 -pedantic -Wall -Werror"
TWICE = "pub fn twice(n: i32) -> i32 { n * 2 }\n"


@needs("cc")
@pytest.mark.parametrize("result", ["API(int)", "API(char *)", "EXPORT unsigned long"])
def test_a_broken_c_function_compiles_where_the_change_does(result):
    old = b"#define API(type) type\n#define EXPORT\nint one(void) { return 1; } /* a */\n"
    function = f"{result} f(void) {{ /* b */\n  int n = 1; (void)n; return 0; }}\n"
    change = FileChange("a.c", old, old + function.encode())
    edit = Edit.of(change)
    variants = {
        edit.returning(edit.new_functions, empty=False),
        edit.aborting(edit.new_functions),
        with_other_text(change, code_before=True),
    }
    assert len(variants - {change.before, change.after}) == 3
    for code in variants:
        subprocess.run(["cc", *STRICT.split(), "-fsyntax-only", "-xc", "-"], input=code, check=True)


@pytest.mark.slow
@needs("cmake")
async def test_a_test_program_that_crashes_on_the_broken_function_is_a_proof(github, model):
    def program(name, check):
        return f"""#include <assert.h>\n#include <stdio.h>\n#include "pair.h"
        int main(void) {{
          assert({check});
          puts("test.c:1:{name}:PASS\\n1 Tests 0 Failures 0 Ignored");
          return 0;
        }}"""

    header = "typedef struct { int a, b; } pair;\n"
    lists = f"""cmake_minimum_required(VERSION 3.16)\nproject(pair C)\nenable_testing()
        add_compile_options({STRICT})\nadd_executable(unit test.c)\nadd_test(unit unit)"""
    files = {"CMakeLists.txt": lists, "pair.h": header, "test.c": program("pairs", "sizeof(pair)")}
    shop = Shop(github, files)
    code = f"{header}pair both(int n) {{ pair p; p.a = p.b = n; return p; }}\n"
    test = program("pairs", "both(2).b == 2").replace('"test.c', '"test.c:1:both:PASS\\ntest.c')
    model.script(together(write("pair.h", code), write("test.c", test), OPEN))

    assert outcome(await shop.fix()) == CLEAN


@pytest.mark.slow
@needs("cargo")
@pytest.mark.parametrize(
    "module",
    [
        f"{TWICE}#[test]\nfn doubles() {{ assert_eq!(twice(2), 4) }}\n",
        f"/// ```\n/// assert_eq!(calc::more::twice(2), 4);\n/// ```\n{TWICE}",
    ],
    ids=["unit test", "doctest"],
)
async def test_the_tests_inside_a_new_rust_module_are_a_proof(github, model, module):
    manifest = '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n'
    library = "#[test]\nfn adds() { assert_eq!(1 + 1, 2) }\n"
    shop = Shop(github, {"Cargo.toml": manifest, "src/lib.rs": library})
    declared = write("src/lib.rs", f"pub mod more;\n{library}")
    model.script(together(write("src/more.rs", module), declared, OPEN))

    assert outcome(await shop.fix()) == CLEAN
