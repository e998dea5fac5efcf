"""Publish: commit, push, and open or update the pull request."""

from collections.abc import Mapping

from cloud_agents.agents.coder.branch import (
    TaskTrailer,
    commit_message,
    must_be_signed,
    push,
    signed_commit,
    upload_lfs,
)
from cloud_agents.agents.coder.documentation import documentation_only
from cloud_agents.agents.coder.evidence_marker import EvidenceMarker, read_evidence
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.prompt import pull_request_template
from cloud_agents.agents.coder.pull_request_text import (
    as_title,
    drafted_body,
    drafted_by_us,
    for_commit,
    new_body,
    updated_body,
    written_by_us,
)
from cloud_agents.agents.coder.replies import post_answers
from cloud_agents.agents.coder.schemas import FixDetail, FixResult, RunSummary
from cloud_agents.agents.coder.verify import MAX_FILES, VerifiedChange
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.reports import TestRun
from cloud_agents.errors import AgentError
from cloud_agents.forge.markers import DRAFT_PREFIX
from cloud_agents.forge.records import PullRequest
from cloud_agents.repo_config import CONFIG_FILE, ConfigError, RepoConfig
from cloud_agents.tasks.events import Decision, Diff
from cloud_agents.text import clip, printable

_DESCRIPTION_CHARS = 6000
_SUMMARY_CHARS = 1500
_OUTPUT_CHARS = 6000
_DIFF_CHARS = 20_000
_RECORDED_NAMES = 100


async def publish(
    task: PreparedTask, change: VerifiedChange, answers: Mapping[int, str]
) -> FixResult:
    """`answers` are the model's, to the request's threads."""
    request, repository, branch, context = task.request, task.repository, task.branch, task.context
    redact, issue = task.services.settings.redactor, request.closes
    paths = changed_paths(await task.clone.files(task.base), await task.clone.files(change.tree))
    files = [printable(path) for path in paths[:MAX_FILES]]
    diff = redact(await task.clone.diff(task.base, change.tree))
    _detail(change, files, diff).add_to(context.detail)
    reasons = [reason.text for reason in change.draft_reasons]
    context.record(Diff(files=files, text=diff))
    context.record(Decision(outcome="draft" if reasons else "accepted", reasons=reasons))

    # Redacted once control characters are gone, which could split a secret, and before any cut.
    title = as_title(redact(for_commit(change.title, issue) or request.title), issue)
    description = clip(redact(for_commit(change.description, issue)), _DESCRIPTION_CHARS)
    trailer = TaskTrailer(
        task.digest,
        unfinished=change.unfinished is not None,
        dropped_tests=change.evidence.has_dropped,
        lossy_merge=bool(change.evidence.lost_in_merge or change.evidence.lost_in_earlier_merge),
    )
    signed = await must_be_signed(repository, request.target, branch.name)
    commit = await _commit(task, change, commit_message(title, description, trailer), signed)
    marker = EvidenceMarker(
        commit=commit,
        base=task.base,
        test_status=change.evidence.status,
        proof=change.evidence.proof,
        preexisting_failures=len(change.evidence.preexisting_failures),
        no_new_failures=change.evidence.no_new_failures,
        documentation_only=await documentation_only(task.clone, task.base, change.tree),
        draft=bool(change.draft_reasons),
        unfinished=change.unfinished is not None,
    )

    # Read again now: it may have been edited, merged or closed while the model worked.
    existing = await repository.find_pull_request(branch.name) if branch.tip else None
    remote = await repository.remote()
    is_ours = written_by_us(existing.body) if existing else not request.has_pull
    if issue and is_ours:
        body = new_body(
            issue, description or title, await pull_request_template(task), change, marker
        )
    elif existing:  # a revision, or a person's pull request, keeps its title and description
        title = existing.title.removeprefix(DRAFT_PREFIX).strip()
        body = updated_body(existing.body, change, marker)
    else:
        raise AgentError(
            "the pull request was merged or closed while this task worked: nothing is pushed"
        )

    draft = bool(change.draft_reasons) or _drafted_by_a_person(existing)
    proof_required = await _proof_required(task)

    await context.point_of_no_return()
    if commit != branch.tip:
        if draft and existing and not _is_draft(existing):
            # First, so that no failure can leave this commit in a pull request that looks ready.
            await repository.propose(
                branch=branch.name,
                base=request.target,
                title=existing.title,
                body=drafted_body(existing.body),
                draft=True,
            )
        context.progress(f"Pushing {branch.name}")
        await upload_lfs(task.clone, remote, change.tree)
        if signed:
            await repository.advance_branch(branch.name, commit, is_new=branch.tip is None)
        else:
            await push(task.clone, remote, branch, commit)
    if existing and request.threads and commit == branch.tip and not read_evidence(existing.body):
        pull = existing  # answering a question leaves a person's pull request as it is
    else:
        pull = await repository.propose(
            branch=branch.name, base=request.target, title=title, body=redact(body), draft=draft
        )
    context.progress(f"{'Draft' if draft else 'Pull request'} #{pull.number}: {pull.url}")
    if request.threads:
        changed = await _files_of_commit(task, change)
        await post_answers(task, answers, commit, changed, is_finished=not change.unfinished)

    warnings = "".join(f"{reason.text}. " for reason in change.draft_reasons)
    summary = clip(description, _SUMMARY_CHARS) or title
    return FixResult(
        pr_url=pull.url,
        pr_number=pull.number,
        branch=branch.name,
        head_sha=commit,
        summary=f"Draft. {warnings}The model says: {summary}" if warnings else summary,
        test_status=change.evidence.status,
        proof=change.evidence.proof,
        preexisting_failures=len(change.evidence.preexisting_failures),
        no_new_failures=change.evidence.no_new_failures,
        draft=draft,
        base_sha=task.base,
        documentation_only=marker.documentation_only,
        proof_required=proof_required,
    )


async def _proof_required(task: PreparedTask) -> bool:
    base_files = await task.clone.files(task.base)
    [config] = await task.clone.read([base_files.get(CONFIG_FILE)])
    try:
        return RepoConfig(config or b"").merge.require_proof is not False
    except ConfigError:  # MERGE reports it, and the finished work is not lost
        return True


async def _commit(task: PreparedTask, change: VerifiedChange, message: str, signed: bool) -> str:
    branch, tree = task.branch, change.tree
    if branch.tip is None or not branch.commits:
        parents = [task.base]
    elif task.base != branch.merge_base:
        parents = [branch.tip, task.base]  # merging the target, or starting over on a newer one
    elif tree == branch.commits[0].tree and (
        task.pushed or change.unfinished or not branch.commits[0].is_unfinished
    ):
        return branch.tip  # but a draft that is now finished needs a commit that says so
    else:
        parents = [branch.tip]
    if signed:
        return await signed_commit(task.repository, task.clone, tree, parents, message)
    return await task.clone.commit(tree, parents, message)


async def _files_of_commit(task: PreparedTask, change: VerifiedChange) -> list[str]:
    """What this task changed, which may have been pushed before a crash."""
    clone, tip = task.clone, task.branch.tip
    before = await clone.git.text("rev-parse", f"{tip}^") if task.pushed else task.start
    return changed_paths(await clone.files(before), await clone.files(change.tree))


def _drafted_by_a_person(pull: PullRequest | None) -> bool:
    """The Coder never marks such a draft as ready."""
    return pull is not None and _is_draft(pull) and not drafted_by_us(pull.body)


def _is_draft(pull: PullRequest) -> bool:
    return pull.draft or pull.title.startswith(DRAFT_PREFIX)


def _detail(change: VerifiedChange, files: list[str], diff: str) -> FixDetail:
    evidence = change.evidence
    return FixDetail(
        tests=[_summarize(label, run) for label, run in evidence.runs],
        draft_reasons=[reason.text for reason in change.draft_reasons],
        failure_output=clip(evidence.failure_output, _OUTPUT_CHARS) or None,
        mended_tests=evidence.fail_to_pass[:_RECORDED_NAMES],
        new_failures=evidence.tests("new_failures")[:_RECORDED_NAMES],
        preexisting_failures=evidence.preexisting_failures[:_RECORDED_NAMES],
        removed_tests=evidence.tests("removed")[:_RECORDED_NAMES],
        newly_skipped_tests=evidence.tests("newly_skipped")[:_RECORDED_NAMES],
        rewritten_tests=evidence.rewritten[:_RECORDED_NAMES],
        masked_tests=evidence.masked[:_RECORDED_NAMES],
        changed_test_config=list(evidence.changed_config[:_RECORDED_NAMES]),
        changed_expectations=dict(list(evidence.declared.items())[:_RECORDED_NAMES]),
        dropped_tests=evidence.tests("dropped")[:_RECORDED_NAMES],
        flaky_tests=evidence.tests("flaky")[:_RECORDED_NAMES],
        added_dependencies=list(evidence.added_dependencies[:_RECORDED_NAMES]),
        formatted=list(change.lint.formatted if change.lint else ()),
        lint_complaints=change.lint.complaints[:_RECORDED_NAMES] if change.lint else [],
        files=files,
        diff=clip(diff, _DIFF_CHARS),
    )


def _summarize(label: str, run: TestRun) -> RunSummary:
    counted = run.tests is not None
    return RunSummary(
        label=label,
        command=run.command,
        exit_code=run.exit_code,
        seconds=round(run.seconds, 3),
        passed=len(run.named("passed")) if counted else None,
        failed=len(run.named("failed")) if counted else None,
        skipped=len(run.named("skipped")) if counted else None,
    )
