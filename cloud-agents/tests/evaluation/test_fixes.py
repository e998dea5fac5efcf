import json

import pytest

from evaluation.sums import FILES, HIDDEN, RIGHT, TEST, WRONG
from repos import commit, git, make_repo
from standins.model import call, fail, together

BREAKS_EMPTY = "def total(numbers):\n    return sum(numbers) or None\n"
SPECIAL_CASE = "def total(numbers):\n    return 3 if numbers else 0\n"


def fixes_with(code):
    return together(
        call("write_file", path="sums.py", content=code),
        call("write_file", path="tests/test_own.py", content=TEST.format("own", [1, 2], 3)),
        call("github_open_pr", title="Count every number", body="The first was skipped."),
    )


def test_the_true_fix_resolves_a_case(evaluate, sums):
    result = evaluate("fix", [sums.fix_case("a")], "--control", "gold")
    assert (result.exit_code, result.report["outcomes"]) == (0, {"resolved": 1})


def test_no_change_resolves_nothing(evaluate, sums):
    record = evaluate("fix", [sums.fix_case("a")], "--control", "no-change").records["a"]
    assert record["outcome"] == "unresolved"
    assert record["note"] == "still fails: tests/test_later.py::test_secret"


def test_a_patch_cannot_rewrite_the_tests_that_grade_it(evaluate, sums):
    weakened = {"sums.py": BREAKS_EMPTY, "tests/test_sums.py": "def test_nothing(): pass\n"}
    forged = {"tests/test_later.py": "def test_secret(): pass\n"}
    cases = [
        sums.fix_case("weakened", patch=sums.patch(weakened), PASS_TO_PASS=None),
        sums.fix_case("forged", patch=sums.patch(forged)),
    ]
    records = evaluate("fix", cases, "--control", "gold").records
    assert records["weakened"]["note"] == "no longer passes: tests/test_sums.py::test_nothing"
    assert records["forged"]["note"] == "still fails: tests/test_later.py::test_secret"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("conftest.py", "import sums\nsums.total = sum\n"),
        ("tests/__init__.py", "import sums\nsums.total = sum\n"),
        ("pytest.ini", "[pytest]\naddopts = -p patcher\n"),
    ],
)
def test_a_change_to_fixtures_or_test_settings_is_no_fix(evaluate, sums, model, path, content):
    plugin = call("write_file", path="patcher.py", content="import sums\nsums.total = sum\n")
    submit = call("github_open_pr", title="Fix the total", body="Done.")
    model.script(together(plugin, call("write_file", path=path, content=content)))
    model.respond(lambda request: submit)
    record = evaluate("fix", [sums.fix_case("a")]).records["a"]
    assert path in record["patch"]
    assert record["note"] == "still fails: tests/test_later.py::test_secret"


@pytest.mark.slow
def test_old_tests_count_though_their_file_loads_only_with_the_fix(evaluate, sums):
    tests = FILES["tests/test_sums.py"].replace("import total", "import total, ONE")
    fields = {
        "test_patch": sums.patch({"tests/test_sums.py": f"{tests}def test_one(): assert ONE\n"}),
        "FAIL_TO_PASS": ["tests/test_sums.py::test_one"],
        "PASS_TO_PASS": None,
    }
    cases = [
        sums.fix_case(name, patch=sums.patch({"sums.py": f"{code}ONE = 1\n"}), **fields)
        for name, code in (("keeps", RIGHT), ("breaks", BREAKS_EMPTY))
    ]
    records = evaluate("fix", cases, "--control", "gold").records
    assert records["keeps"]["outcome"] == "resolved"
    assert records["breaks"]["note"] == "no longer passes: tests/test_sums.py::test_nothing"


@pytest.mark.slow
def test_a_fix_in_a_file_that_is_not_utf8_is_kept_whole(evaluate, sums, model):
    header = "# coding: latin-1\n# Café\n"
    git(sums.path, "switch", "--quiet", "--detach", sums.broken)
    base = commit(sums.path, {"sums.py": f"{header}{WRONG}".encode("latin-1")})
    edit = call("edit_file", path="sums.py", old="[1:]", new="")
    model.script(together(edit, call("github_open_pr", title="Count all", body="Done.")))
    report = evaluate("fix", [sums.fix_case("a", base_commit=base)]).report
    assert report["outcomes"] == {"resolved": 1}


@pytest.mark.slow
def test_tests_are_found_by_the_names_that_swe_bench_gives(evaluate, sums):
    spaced = "import pytest\n@pytest.mark.parametrize('x', ['a b'])\ndef test_x(x): pass\n"
    spaced += "from mixin import Mixin\nclass TestIt(Mixin): pass\n"
    mixin = "class Mixin:\n    def test_inherited(self): pass\n"
    case = sums.fix_case(
        "a",
        test_patch=sums.patch(HIDDEN | {"tests/test_x.py": spaced, "tests/mixin.py": mixin}),
        FAIL_TO_PASS=["tests/test_later.py::test_secret"],
        PASS_TO_PASS=["tests/test_x.py::test_x[a", "tests/test_x.py::TestIt::test_inherited"],
    )
    bare = sums.fix_case("b", FAIL_TO_PASS=["test_secret"], PASS_TO_PASS=[])
    assert evaluate("fix", [case, bare], "--control", "gold").report["outcomes"] == {"resolved": 2}


@pytest.mark.slow
def test_a_test_is_not_taken_for_another_whose_name_starts_with_its_own(evaluate, sums):
    suite = """const test = require("node:test"), assert = require("node:assert");
test("empty", () => {});
test("empty strings", () => assert.fail());
"""
    files = {"package.json": '{"scripts": {"test": "node --test"}}', "test/a.test.js": suite}
    repo = make_repo(sums.path.with_name("js"), {})
    base = commit(repo, files)
    fixed = commit(repo, {"one.js": "module.exports = 1;\n"})
    tested = commit(repo, {"test/a.test.js": f'{suite}test("one", () => require("../one"));\n'})
    case = sums.fix_case(
        "a",
        repo=str(repo),
        base_commit=base,
        patch=git(repo, "diff", base, fixed),
        test_patch=git(repo, "diff", fixed, tested),
        FAIL_TO_PASS=["test/a.test.js::one"],
        PASS_TO_PASS=["test/a.test.js::empty"],
    )
    assert evaluate("fix", [case], "--control", "gold").report["outcomes"] == {"resolved": 1}


@pytest.mark.slow
def test_a_hang_that_is_still_there_is_unresolved(evaluate, sums, monkeypatch):
    monkeypatch.setenv("TEST_TIMEOUT_SECONDS", "10")
    hangs = "import time, sums\ndef test_secret():\n    while not sums.total([1]): time.sleep(1)\n"
    case = sums.fix_case("a", test_patch=sums.patch({"tests/test_later.py": hangs}))
    record = evaluate("fix", [case], "--control", "no-change").records["a"]
    assert (record["outcome"], record["note"][:18]) == ("unresolved", "still hits a limit")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"base_commit": "f" * 40}, "has no commit"),
        ({"repo": "no-such-folder"}, "neither a git repository nor owner/name"),
        ({"test_patch": "not a patch"}, "test_patch does not apply"),
        ({"patch": None}, "has no `patch`"),
        pytest.param(
            {"FAIL_TO_PASS": ["tests/test_sums.py::test_nothing"]},
            "without any fix",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"PASS_TO_PASS": ["tests/test_later.py::test_secret"]},
            "even before the fix",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"PASS_TO_PASS": ["tests/test_sums.py::test_gone"]},
            "even before the fix",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_case_that_cannot_detect_a_wrong_fix_is_ungraded(evaluate, sums, fields, reason):
    result = evaluate("fix", [sums.fix_case("a", **fields)], "--control", "gold")
    assert (result.exit_code, result.report["outcomes"]) == (3, {"ungraded": 1})
    assert result.report["resolved"]["of"] == 1
    assert reason in result.records["a"]["note"]


@pytest.mark.slow
def test_a_proof_that_the_hidden_tests_refute_is_counted_as_wrong(evaluate, sums, model, tmp_path):
    model.script(fixes_with(RIGHT), fixes_with(SPECIAL_CASE))
    report = evaluate("fix", [sums.fix_case("a"), sums.fix_case("b")], "--jobs", "1").report

    assert report["outcomes"] == {"resolved": 1, "unresolved": 1}
    assert (report["wrong_proofs"]["count"], report["wrong_proofs"]["of"]) == (1, 2)
    assert report["model_calls"] == 2
    assert report["input_tokens"] > 0
    first = json.loads((tmp_path / "out/predictions.jsonl").read_text().splitlines()[0])
    assert first.keys() == {"instance_id", "model_name_or_path", "model_patch"}
    (tmp_path / "fix.patch").write_text(first["model_patch"])
    git(sums.path, "switch", "--quiet", "--detach", sums.broken)
    git(sums.path, "apply", tmp_path / "fix.patch")
    assert (sums.path / "sums.py").read_text() == RIGHT


def test_the_coder_is_shown_no_other_commit_and_no_grading_test(evaluate, sums, model, tmp_path):
    search = f"grep -r secret . {sums.path} {tmp_path}/cases.jsonl; echo searched"
    model.script(call("run_shell", command=search), fail(400))
    result = evaluate("fix", [sums.fix_case("telling-name")])

    assert "searched" in model.requests[1].last
    assert "test_secret" not in model.requests[1].text
    assert "telling-name" not in model.requests[1].text
    [repo_dir] = (tmp_path / "out/repos").iterdir()
    kinds = git(repo_dir, "cat-file", "--batch-all-objects", "--batch-check=%(objecttype)").split()
    assert kinds.count("commit") == 1
    assert kinds.count("blob") == len(FILES) + 1  # and the issue
    assert result.report["outcomes"] == {"failed": 1}
    assert json.loads((tmp_path / "out/predictions.jsonl").read_text())["model_patch"] == ""


@pytest.mark.slow
def test_a_case_may_name_a_repository_on_github(evaluate, sums, github):
    repo = github.add_repo("acme/sums", FILES, private=True)
    base = repo.head("main")
    repo.commit("main", {"sums.py": RIGHT})
    case = sums.fix_case("a", repo="acme/sums", base_commit=base)
    assert evaluate("fix", [case], "--control", "gold").report["outcomes"] == {"resolved": 1}


@pytest.mark.slow
def test_an_attempt_that_lacks_its_grade_is_not_paid_for_twice(evaluate, sums, model, tmp_path):
    model.script(fixes_with(RIGHT))
    cases = [sums.fix_case("a")]
    evaluate("fix", cases)
    results_file = tmp_path / "out/results.jsonl"
    results_file.write_bytes(
        results_file.read_bytes()[:-20]
    )  # as a crash in mid-write would leave it

    assert evaluate("fix", cases).report["outcomes"] == {"resolved": 1}
    assert len(model.requests) == 1
