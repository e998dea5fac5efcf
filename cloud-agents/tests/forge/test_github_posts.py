"""Pull requests, comments and reviews on GitHub, and which authors are trusted."""

import pytest

from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.records import InlineComment
from forge.hosts import opened, propose


async def test_without_drafts_the_title_says_draft(repo, repository):
    repo.has_drafts = False
    repo.commit("fix/issue-1", {"app.py": "fixed\n"})
    seen = [await propose(repository, draft=draft) for draft in (True, False, True)]
    assert [pull.title for pull in seen] == ["[Draft] Fix it", "Fix it", "[Draft] Fix it"]
    assert not any(pull.draft for pull in seen)


async def test_a_title_or_body_past_githubs_limit_is_cut(repo, repository):
    repo.commit("fix/issue-1", {"app.py": "fixed\n"})
    pull = await propose(repository, title="t" * 300, body="b" * 70_000)
    assert len(pull.title) == 256
    assert pull.body.endswith("(Truncated at GitHub's size limit.)")


async def test_a_forks_branch_of_the_same_name_is_not_ours(repo, repository):
    repo.add_pull("fix/issue-1", {"app.py": "theirs\n"}, fork=True)
    assert await repository.find_pull_request("fix/issue-1") is None


async def test_trust_takes_real_write_access_and_one_request_an_author(github, repo):
    repo.collaborators |= {"writer": "write", "admin": "admin", "reader": "read"}
    trusted = ["acme", "agent", "writer", "admin", "Reviewer[bot]"]
    issue = repo.add_issue("Bug")
    for author in [*trusted, "reader", "stranger", "other[bot]"] * 2:
        repo.add_comment(issue, "Do this", author)

    async with opened(trusted_accounts="reviewer[bot]") as repository:
        comments = await repository.comments(issue.number)

    assert [comment.author for comment in comments if comment.trusted] == trusted * 2
    assert sum(request.path.endswith("/permission") for request in github.requests) == 4


async def test_many_outsiders_cost_few_requests_and_hide_no_writer(github, repo, repository):
    issue = repo.add_issue("Popular")
    for number in range(149):
        repo.add_comment(issue, "+1", f"stranger{number}")
    repo.add_comment(issue, "Do this")

    comments = await repository.comments(issue.number)

    assert [comment.trusted for comment in comments] == [False] * 149 + [True]
    assert len(github.requests) == 35  # repository, 2 pages, who we are, 30 outsiders, the writer


async def test_our_marker_in_an_untrusted_comment_does_not_suppress_ours(repo, repository):
    first, second = repo.add_issue("One"), repo.add_issue("Two")
    await repository.comment_once(first.number, "Done", key="k")
    repo.add_comment(second, first.comments[0].body, "stranger")
    await repository.comment_once(second.number, "Done", key="k")
    assert [comment.author for comment in second.comments] == ["stranger", "agent"]


@pytest.mark.parametrize(
    ("reviewer", "approve", "state"),
    [
        ("agent", True, "approved"),
        ("agent", False, "changes_requested"),
        ("contributor", True, "commented"),
        ("contributor", False, "commented"),
        ("github-actions[bot]", True, "commented"),
    ],
)
async def test_a_review_that_may_not_approve_or_block_is_a_comment(
    github, pull, reviewer, approve, state
):
    async with opened(github_token=github.add_token(reviewer)) as repository:
        for _ in range(2):
            review = await repository.post_review(pull, approve=approve, body="Seen", comments=[])
        assert await repository.reviews(pull.number) == [review]
    assert (review.state, review.author) == (state, reviewer)


async def test_a_comment_outside_every_hunk_is_an_error_with_githubs_reason(repository, pull):
    outside = [InlineComment("app.py", 40, "Here")]
    with pytest.raises(ForgeError, match="Line could not be resolved"):
        await repository.post_review(pull, approve=False, body="No", comments=outside)
