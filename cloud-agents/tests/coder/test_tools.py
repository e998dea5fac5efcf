"""The model's tools, as it sees them in a task."""

from coder.shop import (
    ADD_TEST,
    BUGGY,
    DECLINE,
    FILES,
    FIX_BUG,
    OPEN,
    QUICK_RUNNER,
    Shop,
    shell,
    write,
)
from standins.model import call, together

LONG = "".join(f"VALUE_{n} = {n}\n" for n in range(4000))


async def results(github, model, files, *calls):
    model.script(together(*calls), DECLINE)
    await Shop(github, FILES | QUICK_RUNNER | files).fix()
    return model.requests[1].results


async def test_search_takes_a_pattern_or_plain_text_and_is_bounded(github, model):
    found, plain, many, none = await results(
        github,
        model,
        {"long.py": LONG},
        call("search", pattern=r"def \w+\(price"),
        call("search", pattern="total(2, 2)", path="tests"),
        call("search", pattern="VALUE_"),
        call("search", pattern="'; touch x; $(id)"),
    )

    assert found == "shop.py:1:def total(price, count):\nshop.py-2-    return price + count"
    assert plain.startswith("tests/test_shop.py:5:")
    assert many.endswith("VALUE_59 = 59\n[3940 more: narrow the search]")
    assert none.startswith("No line matches")


async def test_chosen_tests_run_with_short_output(github, model):
    run = call("run_tests", files=["tests/test_total.py::test_three"])
    _, failing, _, passing, wrong, plain = await results(
        github,
        model,
        {},
        ADD_TEST,
        run,
        FIX_BUG,
        run,
        call("run_tests", files=["shop.py"]),
        shell(r"printf '\e[31mred\e[0m'"),
    )

    assert "Failing: tests/test_total.py::test_three" in failing
    assert passing == "`python3 -S run.py`: 2 passed"
    assert "not a test file" in wrong
    assert plain == "red\n[exit code 0]"


async def test_an_edit_shows_its_result_and_a_new_syntax_error(github, model):
    every, broken, script = await results(
        github,
        model,
        {"a.js": "let a = 1;\nlet b = 2;\n"},
        call("edit_file", path="shop.py", old="count", new="items", replace_all=True),
        call("edit_file", path="shop.py", old="items):", new="items)"),
        call("edit_file", path="a.js", old="b = 2", new="b = (2"),
    )

    assert every.endswith(BUGGY.replace("count", "items").rstrip())
    assert "in 2 places" in every
    assert "syntax error: expected ':', at line 1" in broken
    assert "syntax error: near line 2" in script


async def test_a_scratch_script_runs_and_is_not_committed(github, model):
    shop = Shop(github, FILES | QUICK_RUNNER)
    script = write("$TMPDIR/x.py", "import shop\nprint(shop.total(5, 3))\n")
    model.script(
        together(script, shell("python3 $TMPDIR/x.py"), write("$HOME/y.py", "")),
        together(FIX_BUG, OPEN),
    )

    await shop.fix()

    assert model.requests[1].results[1] == "8\n[exit code 0]"
    assert "$TMPDIR/NAME" in model.requests[1].results[2]
    assert shop.changed() == ["shop.py"]


async def test_no_write_damages_a_file_in_silence(github, model):
    files = {
        "long.py": LONG,
        "other.py": LONG,
        "a.ps1": "a\r\n".encode("utf-16"),
        "b.txt": b"caf\xe9\n",
    }
    read = call("read_file", path="long.py")
    _, partial, _, _, whole, unread, utf16, latin = await results(
        github,
        model,
        files,
        read,
        write("long.py", "A = 1\n"),
        *(call("read_file", path="long.py", start_line=line) for line in (1500, 3000)),
        write("long.py", "A = 1\n"),
        write("other.py", "A = 1\n"),
        write("a.ps1", "b\n"),
        write("b.txt", "cafe\n"),
    )

    assert "only part of long.py" in partial
    assert whole == "Wrote long.py."
    assert "have not read other.py" in unread
    assert "UTF-16" in utf16
    assert "not UTF-8" in latin


async def test_the_model_is_told_of_a_file_that_git_ignores(github, model):
    ignores = {".gitignore": "lib/\n*.log\n", "web/.gitignore": "!keep.log\n"}
    written, redirected, kept = await results(
        github,
        model,
        ignores,
        write("web/lib/a.js", ""),
        shell("echo x > run.log"),
        write("web/keep.log", ""),
    )

    assert "git ignores web/lib/a.js, since .gitignore has `lib/`" in written
    assert "git ignores run.log" in redirected
    assert kept == "Wrote web/keep.log."
