"""What a resumed FIX needs: the tree that a merge would leave, or the result of a finished one."""

from dataclasses import replace

from cloud_agents.agents.coder.branch import Branch
from cloud_agents.agents.coder.evidence_marker import read_evidence
from cloud_agents.agents.coder.schemas import FixResult
from cloud_agents.checkout.clone import Clone
from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import Issue
from cloud_agents.forge.trees import merged_tree


async def with_target_merged(clone: Clone, branch: Branch) -> Branch:
    """The branch as if its tip included the target. No commit is made, so reviews stay valid.

    A branch that conflicts is returned as it is, and MERGE reports the conflict.
    """
    if branch.tip is None or not branch.commits or branch.merge_base == branch.target:
        return branch
    if not (tree := await merged_tree(clone.git, branch.target, branch.tip)):
        return branch
    tip, *earlier = branch.commits
    return replace(branch, merge_base=branch.target, commits=(replace(tip, tree=tree), *earlier))


async def merged_result(repository: Repository, issue: Issue, branch: str) -> FixResult | None:
    """The issue's merged pull request, with the evidence that it recorded. Nothing is run."""
    if issue.reopened or not (pull := await repository.find_merged_pull_request(branch)):
        return None
    evidence = read_evidence(pull.body)
    if evidence and not evidence.names(pull.head_sha):
        evidence = None
    untested = "" if evidence else " It has no test evidence for that commit."
    return FixResult(
        pr_url=pull.url,
        pr_number=pull.number,
        branch=branch,
        head_sha=pull.head_sha,
        base_sha=evidence.base if evidence else None,
        summary=f"#{pull.number} was already merged, at {pull.head_sha[:7]}.{untested}",
        test_status=evidence.test_status if evidence else "failed",
        proof=evidence.proof if evidence else "not_run",
        preexisting_failures=evidence.preexisting_failures if evidence else 0,
        no_new_failures=evidence.no_new_failures if evidence else None,
        documentation_only=bool(evidence and evidence.documentation_only),
        draft=False,
        merged=True,
    )
