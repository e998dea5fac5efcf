from cloud_agents.agents.coder.prompt import repository_map
from cloud_agents.agents.coder.schemas import FixRequest, MergeRequest, ReviseRequest
from cloud_agents.factory import build_agent
from cloud_agents.settings import Settings
from coder.shop import BRANCH, FILES, Shop


async def test_all_work_on_one_branch_takes_one_lock(github):
    number = Shop(github, FILES).repo.add_pull(BRANCH, {"a": "b"}).number
    fix, merge, revise, _ = build_agent("coder", Settings()).skills

    lock = await fix.lock(FixRequest(repo_name="ACME/shop", issue_number=42))

    assert lock == await revise.lock(ReviseRequest(repo_name="acme/shop", pr_number=number))
    assert lock == await merge.lock(MergeRequest(repo_name="acme/shop", pr_number=number))
    assert lock != await revise.lock(ReviseRequest(repo_name="acme/shop", pr_number=999))


def test_a_link_in_prose_starts_a_fix_or_a_revision_but_never_a_merge():
    skills = build_agent("coder", Settings()).skills[:3]
    site = "Please see https://github.com/acme/shop"

    assert [skill.from_prose(f"{site}/issues/4.") for skill in skills] == [
        {"repo_name": "acme/shop", "issue_number": 4},
        None,
        None,
    ]
    assert [skill.from_prose(f"{site}/pull/5") for skill in skills] == [
        None,
        None,
        {"repo_name": "acme/shop", "pr_number": 5},
    ]


def test_the_map_of_a_large_repository_is_bounded_and_shows_its_top():
    paths = [f"src/part{a}/module{b}.py" for a in range(30) for b in range(300)] + ["README.md"]

    text = repository_map(paths)

    assert len(text) <= 4000
    assert "README.md" in text
    assert "part29/ (300 files)" in text
