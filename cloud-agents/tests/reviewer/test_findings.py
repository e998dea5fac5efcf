from io import StringIO

import pytest
from rich.console import Console

from cloud_agents.agents.reviewer.schemas import ReviewDetail
from cloud_agents.cli.reports import show_review
from reviewer.reviewing import FLOAT_CART, finding, is_refutation, proposal, review, ruling
from standins.model import fail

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
    again = finding(severity="nit", message="Floats for money.", quote="* 1.2")
    other = finding(severity="nit", message="Name this rate.", rule="")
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
    pull = change({}, {"cart.py": FLOAT_CART, "uv.lock": "x\n"})
    proposed = finding(message="A [red]float\x1b[2J.", suggestion="cents += item.gross")
    model.script(proposal(proposed), ruling(False))
    done, screen = await review(pull), StringIO()
    show_review(Console(file=screen, width=200), done.result, ReviewDetail(**done.detail))
    rows = screen.getvalue().splitlines()
    assert rows[0] == "cart.py"
    assert rows[1].startswith("  line 5, blocking: A [red]float")
    assert "\x1b" not in screen.getvalue()
    assert "  >     5 |         cents += item.price * 1.2" in rows
    assert "        + |         cents += item.gross" in rows
    assert "Skipped: uv.lock (a lock file)" in rows
    assert f"Needs changes at {done.result.head_sha[:12]}" in rows
