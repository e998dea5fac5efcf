from io import StringIO

import pytest
from rich.console import Console

from cloud_agents.agents.reviewer.schemas import ReviewDetail
from cloud_agents.cli.reports import show_review
from reviewer.reviewing import FLOAT_CART, finding, is_refutation, proposal, review, ruling
from standins.model import answer, fail

INVENTED = finding(quote="cents = float(price)")


@pytest.mark.parametrize(
    "fields",
    [
        {"line": 99},
        {"line": None, "quote": "cents+=item.price*1.2"},
        {"line": "1", "quote": "5+         cents += item.price * 1.2"},
        {"path": "b/cart.py", "quote": "`item.price * 1.2`"},
        {"line": 9, "quote": "cents"},
    ],
)
async def test_the_line_is_where_the_quote_is(model, taxed, fields):
    model.script(proposal(finding(severity="nit", **fields)))
    assert (await review(taxed)).places == [("cart.py", 5)]


async def test_nits_alone_approve_and_are_not_double_checked(model, taxed):
    model.script(proposal(finding(severity="Minor")))
    done = await review(taxed)
    assert (done.verdict, len(done.result.findings), len(model.requests)) == ("approved", 1, 1)


async def test_a_citation_of_no_rule_is_removed(model, taxed):
    model.script(proposal(finding(rule="Rule 99")), ruling(False))
    done = await review(taxed)
    assert done.result.findings == ["cart.py:5: blocking: The total becomes a float."]
    assert "no rule Rule 99" in done.detail["dropped"][0]["reason"]


async def test_a_finding_that_cannot_be_located_is_asked_for_again(model, taxed):
    model.script(proposal(INVENTED), proposal(finding(message="Reworded.")), ruling(False))
    done = await review(taxed)
    assert "the quote is not in the file" in model.requests[1].last
    assert (done.places, done.detail["dropped"]) == ([("cart.py", 5)], [])


@pytest.mark.parametrize(
    "second", [proposal(INVENTED), proposal(), proposal(finding(severity="nit")), fail(400)]
)
async def test_a_finding_that_is_never_located_prevents_approval(model, taxed, second):
    model.script(proposal(INVENTED), second)
    done = await review(taxed)
    assert done.verdict == "needs_changes"
    assert "1 blocking claim could not be confirmed" in done.result.summary
    assert not any("blocking" in each for each in done.result.findings)


async def test_a_refuted_finding_is_dropped_with_the_reason(model, taxed):
    model.script(proposal(finding()), ruling(True, "Prices are decimals."))
    done = await review(taxed)
    assert (done.verdict, done.result.findings) == ("approved", [])
    assert done.detail["dropped"][0]["reason"] == "refuted: Prices are decimals."
    assert "def count(items):" in model.requests[1].prompt


async def test_a_finding_is_kept_when_the_refutation_fails(model, taxed):
    model.script(proposal(finding()), fail(400))
    done = await review(taxed)
    assert (done.verdict, done.places) == ("needs_changes", [("cart.py", 5)])


async def test_duplicates_merge_into_the_more_severe_and_other_faults_of_a_line_stay(model, taxed):
    again = finding(severity="nit", message="The total becomes a float here.", quote="* 1.2")
    other = finding(severity="nit", message="Name this rate.")
    model.script(proposal(again, finding(), other), ruling(False))
    done = await review(taxed)
    assert [each["severity"] for each in done.detail["findings"]] == ["blocking", "nit"]
    assert [each["reason"] for each in done.detail["dropped"]] == ["a duplicate"]


async def test_refuting_a_finding_keeps_a_true_one_on_the_same_line(model, taxed):
    def reply(request):
        if is_refutation(request):
            return ruling("Overflows" in request.prompt)
        return proposal(finding(message="Overflows."), finding())

    model.respond(reply)
    done = await review(taxed)
    assert [each["message"] for each in done.detail["findings"]] == ["The total becomes a float."]


async def test_a_finding_on_a_link_is_located(model, change):
    link = finding(path="latest.py", quote="./cart.py", severity="nit")
    model.script(proposal(link))
    done = await review(change({}, {"latest.py": ("120000", "./cart.py")}))
    assert done.places == [("latest.py", 1)]


async def test_the_terminal_shows_findings_with_their_code_by_file(model, change):
    pull = change({}, {"cart.py": FLOAT_CART, "a.snap": "x\n"})
    proposed = finding(message="A [red]float\x1b[2J.", suggestion="cents += item.gross")
    model.script(proposal(proposed), ruling(False))
    done, screen = await review(pull, review_skip="*.snap"), StringIO()
    show_review(Console(file=screen, width=200), done.result, ReviewDetail(**done.detail))
    rows = screen.getvalue().splitlines()
    assert rows[0] == "cart.py"
    assert rows[1].startswith("  line 5, blocking: A [red]float")
    assert "\x1b" not in screen.getvalue()
    assert "  >     5 |         cents += item.price * 1.2" in rows
    assert "        + |         cents += item.gross" in rows
    assert "Skipped: a.snap (listed in REVIEW_SKIP)" in rows
    assert f"Needs changes at {done.result.head_sha[:12]}" in rows


@pytest.mark.parametrize(
    ("fields", "base", "verdict"),
    [
        ({"kind": "style"}, {}, "approved"),
        ({"rule": "bundled#2"}, {}, "approved"),
        (
            {"kind": "style", "rule": "AGENTS.md#1"},
            {"AGENTS.md": "1. No literals."},
            "needs_changes",
        ),
        ({"kind": "missing_test", "severity": "nit"}, "missing_test", "needs_changes"),
        ({"kind": "performance"}, "defect", "approved"),
    ],
)
async def test_the_repository_decides_which_kinds_block(model, change, fields, base, verdict):
    if isinstance(base, str):
        base = {".cloud-agents.toml": f'[review]\nthreshold = "{base}"\n'}
    model.script(proposal(finding(**fields)), ruling(False))
    assert (await review(change(base, {"cart.py": FLOAT_CART}))).verdict == verdict


async def test_findings_are_ordered_by_harm_and_nits_are_capped(model, change):
    kinds = ["style", "defect", "missing_test", "security"]
    found = [finding(kind=kind, message=kind) for kind in kinds]
    config = '[review]\nmax_nits = 1\ndisabled_rules = ["bundled"]\n'
    model.script(proposal(*found), ruling(False), ruling(False))
    done = await review(change({".cloud-agents.toml": config}, {"cart.py": FLOAT_CART}))
    assert [f["kind"] for f in done.detail["findings"]] == ["security", "defect", "missing_test"]
    assert done.result.standards_checked == []


async def test_the_second_look_sees_the_change_and_may_correct_the_message(model, taxed):
    elsewhere = finding(path="README.md", quote="A shop.")
    corrected = answer({"reason": "So.", "code_is": "faulty", "message": "Says nothing of tax."})
    model.script(proposal(elsewhere), corrected)
    done = await review(taxed)
    assert "5+         cents += item.price * 1.2" in model.requests[1].prompt
    assert done.detail["findings"][0]["message"] == "Says nothing of tax."


@pytest.mark.parametrize("quote", ["a()\nb()\nc()", "1  a()\n- b()\n2  c()"])
async def test_a_quote_across_a_removed_line_stays_at_its_hunk(model, change, quote):
    twin = "# filler\n" * 20 + "a()\nb()\nc()\n"
    model.script(proposal(finding(path="x.sh", line=2, quote=quote, severity="nit")))
    done = await review(change({"x.sh": f"a()\nb()\nc()\n{twin}"}, {"x.sh": f"a()\nc()\n{twin}"}))
    assert (done.places, done.detail["findings"][0]["quote"]) == ([("x.sh", 2)], "b()")


@pytest.mark.parametrize("suggestion", ["if ok {\n    run()\n}", "    if ok {\n      run()\n    }"])
async def test_a_suggestion_takes_the_files_tabs(model, change, suggestion):
    found = finding(path="a.go", quote="run()", severity="nit", suggestion=suggestion)
    model.script(proposal(found))
    done = await review(change({}, {"a.go": "func a() {\n\trun()\n}\n"}))
    assert done.detail["findings"][0]["suggestion"] == "\tif ok {\n\t\trun()\n\t}"
