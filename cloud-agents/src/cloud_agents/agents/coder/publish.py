"""Commit, push, and open or update the pull request: the only writes of FIX and REVISE."""

from dataclasses import dataclass

from cloud_agents.agents.coder import report
from cloud_agents.agents.coder.assignment import Assignment
from cloud_agents.agents.coder.branch import Branch, Mark, commit_message, push
from cloud_agents.agents.coder.commit_text import as_title, for_commit
from cloud_agents.agents.coder.schemas import FixResult
from cloud_agents.agents.coder.tries import Proposal
from cloud_agents.checkout.clone import Clone
from cloud_agents.errors import AgentError
from cloud_agents.forge.markers import DRAFT_PREFIX
from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import PullRequest
from cloud_agents.redact import Redactor
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip

_DESCRIPTION_CHARS = 6000
_SUMMARY_CHARS = 1500


@dataclass(frozen=True, kw_only=True)
class Publisher:
    repository: Repository
    assignment: Assignment
    clone: Clone
    branch: Branch
    base: str
    digest: str
    context: TaskContext
    redact: Redactor

    async def publish(self, proposal: Proposal) -> FixResult:
        branch, issue = self.branch, self.assignment.closes
        title = as_title(self.redact(proposal.title.strip() or self.assignment.title), issue)
        description = for_commit(clip(self.redact(proposal.description), _DESCRIPTION_CHARS), issue)
        mark = Mark(self.digest, unfinished=proposal.unfinished is not None)
        commit = await self._commit(proposal.tree, commit_message(title, description, mark))
        # Asked for now, since it may have been edited, merged or closed while the model worked.
        existing = await self.repository.find_pull_request(branch.name) if branch.tip else None
        remote = await self.repository.remote()
        title, body = self._wording(existing, title, description, proposal, commit)

        await self.context.point_of_no_return()
        if commit != branch.tip:
            self.context.progress(f"Pushing {branch.name}")
            await push(self.clone, remote, branch, commit, self.repository.name)
        draft = bool(proposal.concerns) or _drafted_by_a_person(existing)
        pull = await self.repository.propose(
            branch=branch.name, base=self.assignment.target, title=title, body=body, draft=draft
        )
        self.context.progress(f"{'Draft' if draft else 'Pull request'} #{pull.number}: {pull.url}")

        warnings = "".join(f"{concern.text}. " for concern in proposal.concerns)
        summary = clip(description, _SUMMARY_CHARS) or title
        return FixResult(
            pr_url=pull.url,
            pr_number=pull.number,
            branch=branch.name,
            head_sha=commit,
            summary=f"Draft. {warnings}The model says: {summary}" if warnings else summary,
            test_status=proposal.evidence.status,
            proof=proposal.evidence.proof,
            preexisting_failures=len(proposal.evidence.preexisting_failures),
            draft=draft,
        )

    async def _commit(self, tree: str, message: str) -> str:
        branch = self.branch
        if branch.tip is None or not branch.commits:
            parents = [self.base]
        elif self.base != branch.merge_base:
            parents = [branch.tip, self.base]  # a fresh start on a target that has moved on
        elif tree == branch.commits[0].tree:
            return branch.tip
        else:
            parents = [branch.tip]
        return await self.clone.commit(tree, parents, message)

    def _wording(
        self,
        existing: PullRequest | None,
        title: str,
        description: str,
        proposal: Proposal,
        commit: str,
    ) -> tuple[str, str]:
        """A revision keeps the title and the description, and so does a person's pull request."""
        issue = self.assignment.closes
        is_ours = report.written_by_us(existing.body) if existing else not self.assignment.has_pull
        if issue and is_ours:
            return title, self.redact(report.new_body(issue, description, proposal, commit))
        if existing is None:
            raise AgentError(
                "the pull request was merged or closed while this task worked: nothing is pushed"
            )
        body = report.updated_body(existing.body, proposal, commit)
        return existing.title.removeprefix(DRAFT_PREFIX).strip(), self.redact(body)


def _drafted_by_a_person(pull: PullRequest | None) -> bool:
    """Only its owner ends such a draft."""
    if pull is None or report.drafted_by_us(pull.body):
        return False
    return pull.draft or pull.title.startswith(DRAFT_PREFIX)
