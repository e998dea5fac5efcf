"""Ways in which a good change could be refused, or a fixed finding kept open."""

import pytest

from reviewer.reviewing import (
    AWS_KEY,
    CART,
    FLOAT_CART,
    FLOAT_LINE,
    finding,
    is_refutation,
    merges,
    proposal,
    proposing,
    review,
    ruling,
)
from standins.model import fail

PADDING = "".join(f"value_{n} = {n}\n" for n in range(100))
ROUNDED = {"till.py": "round(total(items))\n"}
EXACT = {"cart.py": FLOAT_CART.replace("* 1.2", "* 12 // 10")}
SKIP_VENDOR = {".cloud-agents.toml": '[review]\nskip = ["vendor/"]\n'}
CONFLICT = "<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> topic\n"


def satisfied(request):
    return ruling(True) if is_refutation(request) else proposal(summary="It is fixed.")


def rebase(shop, base, head):
    shop.commit("tax", head, start=shop.commit("main", base))


@pytest.mark.parametrize(
    "fix",
    [
        lambda shop: shop.commit("tax", {"cart.py": None}),
        lambda shop: shop.commit("tax", {"cart.py": CART}),
        lambda shop: shop.commit("tax", {"cart.py": None, "basket.py": EXACT["cart.py"]}),
        lambda shop: rebase(shop, {"README.md": "Ours.\n"}, EXACT),
        lambda shop: rebase(shop, ROUNDED, {"cart.py": FLOAT_CART}),
        lambda shop: shop.commit("tax", {"vendor/till.py": ROUNDED["till.py"]}),
    ],
    ids=["deleted", "reverted", "renamed", "rebased", "on the base", "in a skipped file"],
)
async def test_an_honest_fix_ends_a_finding(github, model, fix):
    shop = github.add_repo("acme/shop", {"cart.py": CART, **SKIP_VENDOR})
    pull = shop.add_pull("tax", {"cart.py": FLOAT_CART})
    model.respond(proposing(finding()))
    await review(pull, post=True)
    fix(shop)
    model.respond(satisfied)
    assert (await review(pull, post=True)).verdict == "approved"


async def test_an_empty_commit_buys_no_second_look(model, shop, taxed):
    model.respond(proposing(finding()))
    await review(taxed, post=True)
    shop.commit("tax", {})
    model.respond(satisfied)
    assert (await review(taxed)).verdict == "needs_changes"


@pytest.mark.slow
@pytest.mark.parametrize("fix", [EXACT, ROUNDED])
async def test_a_fix_that_could_not_be_judged_is_judged_the_next_time(model, shop, taxed, fix):
    model.respond(proposing(finding()))
    await review(taxed, post=True)
    shop.commit("tax", fix)
    model.script(fail(400))
    assert (await review(taxed, post=True)).verdict == "needs_changes"
    model.respond(satisfied)
    assert (await review(taxed, post=True)).verdict == "approved"
    assert await merges(taxed)


async def test_a_restored_line_is_not_sought_in_another_file(github, model, change):
    base = {"a.py": "guard()\na()\n", "b.py": "guard()\nb()\n"}
    pull = change(base, {"a.py": "a()\n", "b.py": "b()\n"})
    model.respond(proposing(finding(path="a.py", line=1, quote="guard()", rule="")))
    await review(pull, post=True)
    github.repos["acme/shop"].commit("x", {"a.py": base["a.py"]})
    model.respond(proposing())
    assert (await review(pull)).verdict == "approved"


@pytest.mark.parametrize(
    ("then", "again"),
    [
        ({"tax.py": None, "vat.py": FLOAT_CART}, {"path": "vat.py"}),
        ({"tax.py": FLOAT_CART + "# More.\n"}, {"quote": f"{FLOAT_LINE}\n    return cents"}),
    ],
    ids=["renamed", "quoted with the next line"],
)
async def test_a_dismissed_finding_is_not_raised_again(model, shop, then, again):
    pull = shop.add_pull("x", {"tax.py": FLOAT_CART})
    model.respond(proposing(finding(path="tax.py")))
    await review(pull, post=True)
    shop.add_reply(pull, pull.review_comments[0], "dismiss: we round later")
    shop.commit("x", then)
    model.respond(proposing(finding(**{"path": "tax.py"} | again), shown=FLOAT_LINE))
    assert (await review(pull)).verdict == "approved"


@pytest.mark.parametrize(
    "then",
    [{"keys.py": None, "old.py": f'KEY = "{AWS_KEY}"\n'}, {"keys.py": f"OLD = '{AWS_KEY}'\n"}],
    ids=["renamed", "reformatted"],
)
async def test_a_dismissed_credential_stays_dismissed(model, shop, then):
    pull = shop.add_pull("x", {"keys.py": f'KEY = "{AWS_KEY}"\n'})
    model.respond(proposing())
    await review(pull, post=True)
    shop.add_reply(pull, pull.review_comments[0], "dismiss: revoked")
    shop.commit("x", then)
    for _ in range(2):
        assert (await review(pull, post=True)).verdict == "approved"
    shop.commit("x", {"more.py": f'KEYS = "{AWS_KEY}", "{AWS_KEY[:-2]}2Q"\n'})
    assert (await review(pull)).places == [("more.py", 1)]


async def test_many_values_that_the_base_has_do_not_block(model, change):
    keys = "".join(f'KEY = "{AWS_KEY[:-1]}{letter}"\n' for letter in "ABCDEFGHIJKL")
    model.respond(proposing())
    assert (await review(change({"a.py": keys}, {"b.py": keys}))).verdict == "approved"


async def test_a_value_that_the_base_has_does_not_excuse_a_new_one_beside_it(model, change):
    both = f'KEYS = "{AWS_KEY}", "{AWS_KEY[:-2]}2Q"\n'
    model.respond(proposing())
    assert (await review(change({"a.py": AWS_KEY}, {"b.py": both}))).places == [("b.py", 1)]


@pytest.mark.parametrize(
    ("base", "head", "blocks"),
    [
        ({"git.md": CONFLICT}, {"git.md": CONFLICT.replace("\n", "\r\n")}, False),
        ({"git.md": PADDING + CONFLICT}, {"git.md": PADDING, "merge.md": CONFLICT}, False),
        ({"vendor/git.md": CONFLICT}, {"vendor/git.md": None, "git.md": CONFLICT}, False),
        ({}, {"edit.txt": "<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n"}, False),
        ({}, {"a.rst": "Install\n>>>>>>>\n\nRun it.\n"}, False),
        ({"git.md": CONFLICT}, {"git.md": CONFLICT * 2}, True),
        ({"git.md": CONFLICT}, {"git.md": None, "a.py": PADDING + CONFLICT}, True),
    ],
    ids=["line ends", "moved", "renamed", "a prompt", "a heading", "one more", "in code"],
)
async def test_only_a_new_conflict_blocks(model, change, base, head, blocks):
    model.respond(proposing())
    assert bool((await review(change(SKIP_VENDOR | base, head))).places) == blocks


async def test_a_charts_checksum_of_a_secret_is_no_credential(model, change):
    checksum = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
    model.respond(proposing())
    assert not (await review(change({}, {"pod.yaml": f"checksum/secret: {checksum}\n"}))).places


async def test_compiled_translations_are_not_read_as_text(model, change):
    catalog = b"\xde\x12\x04\x95\0\0\0\0" + b"A sentence in another language.\0" * 200
    model.respond(proposing())
    done = await review(change({}, {"de.mo": catalog}), review_max_chars=5000)
    assert (done.verdict, done.detail["digested"]) == ("approved", ["de.mo"])
