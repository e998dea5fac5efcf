"""Ways in which a bad change could be approved or merged."""

import pytest

from cloud_agents.agents.reviewer import posting
from cloud_agents.agents.reviewer import review as reviewing
from cloud_agents.errors import AgentError
from reviewer.reviewing import (
    AWS_KEY,
    CART,
    FLOAT_CART,
    finding,
    is_refutation,
    merges,
    proposal,
    proposing,
    review,
    ruling,
)

PADDING = "".join(f"value_{n} = {n}\n" for n in range(400))
DEFECT = "os.system(request.args)"
SKIP_VENDOR = {".cloud-agents.toml": '[review]\nskip = ["vendor/"]\n'}


async def test_the_same_defect_in_two_places_stays_two(model, shop):
    pull = shop.add_pull("x", {"cart.py": FLOAT_CART + PADDING + FLOAT_CART})
    model.respond(proposing(finding(), finding(line=415)))
    await review(pull, post=True)
    model.respond(proposing())
    shop.commit("x", {"cart.py": FLOAT_CART + PADDING + CART})
    assert (await review(pull)).places == [("cart.py", 5)]


async def test_a_finding_about_removed_code_follows_a_second_rename(github, model, change):
    pull = change({"a.py": f"guard()\n{PADDING}"}, {"a.py": None, "b.py": PADDING})
    model.respond(proposing(finding(path="b.py", line=1, quote="guard()", rule="")))
    await review(pull, post=True)
    github.repos["acme/shop"].commit("x", {"b.py": None, "c.py": PADDING})
    model.respond(lambda r: ruling("no such file" in r.prompt) if is_refutation(r) else proposal())
    assert (await review(pull)).places == [("c.py", 1)]


async def test_a_review_that_the_next_one_replaced_dismisses_nothing(model, shop, taxed):
    model.respond(proposing(finding()))
    await review(taxed, post=True)
    shop.commit("tax", {"note.md": "A note.\n"})
    await review(taxed, post=True)
    taxed.reviews[0].state = "DISMISSED"  # as Gitea does by itself
    assert (await review(taxed)).verdict == "needs_changes"
    assert not await merges(taxed)


async def test_an_approval_of_an_older_commit_overrules_no_newer_finding(model, shop):
    pull = shop.add_pull("tax", {"note.md": "A note.\n"})
    model.respond(proposing(finding()))
    seen = (await review(pull, post=True)).result.head_sha
    shop.commit("tax", {"cart.py": FLOAT_CART})
    await review(pull, post=True)
    shop.add_review(pull, "approved", commit=seen)
    assert not await merges(pull)


async def test_a_slow_approval_does_not_bury_a_later_call_for_a_person(monkeypatch, model, shop):
    pull = shop.add_pull("x", {"note.md": "A note.\n"})
    model.respond(proposing())

    async def overtaken(*arguments):
        monkeypatch.setattr(reviewing, "post", posting.post)
        shop.commit("x", {"tool": b"\x7fELF\0\xff"})
        await review(pull, post=True)
        return await posting.post(*arguments)

    monkeypatch.setattr(reviewing, "post", overtaken)
    with pytest.raises(AgentError, match="meanwhile"):
        await review(pull, post=True)
    assert not await merges(pull)


async def test_a_new_need_for_a_person_is_posted_beside_the_same_findings(model, shop, taxed):
    model.respond(proposing(finding()))
    await review(taxed, post=True)
    model.respond(lambda request: proposal(finding(quote="invented", message="It leaks.")))
    await review(taxed, post=True, fields={"full": True})
    shop.add_reply(taxed, taxed.review_comments[0], "dismiss: we round later")
    assert not await merges(taxed)


def retarget(repo, pull, base):
    pull.base, pull.base_sha = base, repo.head(base)


async def test_an_approval_for_another_base_is_not_the_required_review(github, model):
    rules = {".cloud-agents.toml": "[merge]\nrequire_review = true\n"}
    repo = github.add_repo("acme/shop", {"cart.py": CART, **rules})
    repo.commit("own", {"cart.py": FLOAT_CART})
    pull = repo.add_pull("x", {"note.md": "A note.\n"}, base="own")
    model.respond(proposing())
    await review(pull, post=True)
    retarget(repo, pull, "main")
    assert not await merges(pull)
    await review(pull, post=True)
    assert await merges(pull)


async def test_a_finding_that_ended_under_another_base_is_open_again(model, shop, taxed):
    model.respond(proposing(finding()))
    await review(taxed, post=True)
    shop.commit("own", {}, start=taxed.head_sha)
    retarget(shop, taxed, "own")
    shop.commit("tax", {"note.md": "A note.\n"})
    model.respond(lambda r: ruling(True, "Not in the change.") if is_refutation(r) else proposal())
    assert (await review(taxed, post=True)).verdict == "approved"
    retarget(shop, taxed, "main")
    model.respond(proposing())
    assert (await review(taxed)).verdict == "needs_changes"


async def test_dismissed_credentials_do_not_use_up_a_files_limit(model, shop):
    keys = [f'KEY = "{AWS_KEY[:-1]}{letter}"\n' for letter in "ABCDEFGHIJK"]
    pull = shop.add_pull("x", {"keys.py": "".join(keys[:10])})
    model.respond(proposing())
    await review(pull, post=True)
    shop.add_review(pull, "approved")
    shop.commit("x", {"keys.py": "".join(keys)})
    assert (await review(pull)).places == [("keys.py", 11)]


async def test_a_dismissed_masked_value_does_not_excuse_another(model, shop):
    def files(value):
        return {"db.py": f'password = "{value}"\n'}

    model.respond(proposing(finding(path="db.py", line=1, quote="password =", rule="")))
    pull = shop.add_pull("x", files("h0rseb4ttery"))
    await review(pull, post=True)
    shop.add_reply(pull, pull.review_comments[0], "dismiss: a sample")
    assert (await review(pull, post=True, fields={"full": True})).verdict == "approved"
    shop.commit("x", files("Zq81mvK2pw"))
    for each in (pull, shop.add_pull("y", files("Zq81mvK2pw"))):
        assert (await review(each)).verdict == "needs_changes"


@pytest.mark.parametrize(
    ("old", "content"), [("vendor/a.py", f"{DEFECT}\n"), ("a.dat", f"# \0\n{DEFECT}\n")]
)
async def test_a_file_that_is_renamed_into_view_is_read_whole(model, change, old, content):
    model.respond(proposing())
    await review(change(SKIP_VENDOR | {old: content}, {old: None, "a.py": content}))
    assert DEFECT in model.requests[0].prompt


@pytest.mark.parametrize("path", ["Makefile", "index.html", ".env", "setup.dat"])
async def test_text_with_a_few_odd_bytes_is_read_and_checked(model, change, path):
    model.respond(proposing())
    done = await review(change({}, {path: b"# \0\xff\n" + f"{DEFECT}\nK={AWS_KEY}\n".encode()}))
    assert (DEFECT in model.requests[0].prompt, done.verdict) == (True, "needs_changes")


async def test_a_file_that_was_read_as_a_digest_is_read_whole_as_text(model, shop):
    text = f"{DEFECT}\n{PADDING}".encode()
    pull = shop.add_pull("x", {"Makefile": b"GIF89a\0\xff\n" + PADDING.encode() + text})
    model.respond(proposing())
    await review(pull, post=True)
    shop.commit("x", {"Makefile": PADDING.encode() + text})
    await review(pull)
    assert any(DEFECT in request.prompt for request in model.requests)
