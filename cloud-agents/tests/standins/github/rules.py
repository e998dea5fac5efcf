"""Branch rules: what they make of a pull request, and the routes that show and obey them."""

import re
import uuid

from standins.github import shapes
from standins.github.calls import Refusal, found
from standins.loopback import Response

QUEUE = {
    "check_response_timeout_minutes": 60,
    "grouping_strategy": "ALLGREEN",
    "max_entries_to_build": 5,
    "max_entries_to_merge": 5,
    "merge_method": "SQUASH",
    "min_entries_to_merge": 1,
    "min_entries_to_merge_wait_minutes": 0,
}
PASSING = ("success", "neutral", "skipped")
NO_PLAN = "Upgrade to GitHub Pro or make this repository public to enable this feature."


def merge_state(repo, pull):
    """`mergeable_state` of one with no conflict. It is the same for those who may bypass it."""
    rules = repo.protection(pull.base)
    latest = {c.name: c.conclusion in PASSING for c in repo.checks if c.sha == pull.head_sha}
    states = {r.author: r.state for r in pull.reviews if r.state != "COMMENTED"}
    approvals = [login for login, state in states.items() if state == "APPROVED"]
    base = repo.head(pull.base)
    commits = (
        repo.git.ask("rev-list", f"{base}..{pull.head_sha}").split() if rules.signatures else ()
    )
    if pull.draft:
        return "draft"
    if rules.strict and repo.git.merge_base(base, pull.head_sha) != base:
        return "behind"
    if (
        (rules.signatures and not repo.signed.issuperset(commits))
        or len(repo.collaborators.keys() & approvals) < rules.approvals
        or not all(map(latest.get, rules.checks))
    ):
        return "blocked"
    return "clean" if all(latest.values()) else "unstable"


def is_admin(call, repo):
    return bool(call.account) and repo.collaborators.get(call.account.login) == "admin"


def enforce(call, pull, method):
    """The direct merge uses an admin's exemption from classic protection without being asked."""
    repo, rules = call.repo, call.repo.protection(pull.base)
    if method not in repo.merge_methods:
        raise Refusal(405, f"{method.title()} merges are not allowed on this repository.")
    if rules.classic and is_admin(call, repo):
        return
    if rules.queue:
        raise Refusal(405, "Changes must be made through the merge queue")
    if (
        merge_state(repo, pull) in ("blocked", "behind")
        or method not in rules.methods
        or (method == "merge" and rules.linear)
    ):
        raise Refusal(405, "Repository rule violations found")


def list_rules(call, branch):
    if not call.repo.has_rulesets:
        raise Refusal(403, NO_PLAN)
    rules = call.repo.protection(branch)
    if rules.classic or branch not in call.repo.protections:
        return call.page([], dict)
    reviews = shapes.each(
        "dismiss_stale_reviews_on_push require_code_owner_review require_last_push_approval "
        "required_review_thread_resolution",
        False,
    ) | {
        "required_approving_review_count": rules.approvals,
        "allowed_merge_methods": list(rules.methods),
    }
    checks = {
        "required_status_checks": [{"context": name} for name in rules.checks],
        "strict_required_status_checks_policy": rules.strict,
    }
    active = [
        {"type": "pull_request", "parameters": reviews},
        rules.checks and {"type": "required_status_checks", "parameters": checks},
        rules.queue and {"type": "merge_queue", "parameters": QUEUE},
        rules.signatures and {"type": "required_signatures"},
        rules.linear and {"type": "required_linear_history"},
    ]
    source = {
        "ruleset_source_type": "Repository",
        "ruleset_source": call.repo.name,
        "ruleset_id": 1,
    }
    return call.page(list(filter(None, active)), lambda rule: rule | source)


def required_checks(names):
    checks = [{"context": name, "app_id": None} for name in names]
    return {"contexts": list(names), "checks": checks}


def get_branch(call, branch):
    """Of classic protection, everyone sees the required checks and nothing else."""
    sha, rules = found(call.repo.head(branch)), call.repo.protection(branch)
    names = rules.checks if rules.classic else ()
    checks = required_checks(names) | {"enforcement_level": "non_admins" if names else "off"}
    url = f"{call.shapes.api}/branches/{branch}"
    return Response(
        {"name": branch, "commit": call.shapes.commit(sha), "_links": shapes.each("html self", url)}
        | {"protected": branch in call.repo.protections, "protection_url": f"{url}/protection"}
        | {"protection": {"enabled": rules.classic, "required_status_checks": checks}}
    )


def get_protection(call, branch):
    rules = call.repo.protection(branch)
    if not (rules.classic and is_admin(call, call.repo)):
        raise Refusal(404, "Not Found")
    url = f"{call.shapes.api}/branches/{branch}/protection"
    reviews = shapes.each("dismiss_stale_reviews require_code_owner_reviews", False)
    return Response(
        {
            "url": url,
            "required_status_checks": required_checks(rules.checks) | {"strict": rules.strict},
            "required_pull_request_reviews": reviews
            | {"required_approving_review_count": rules.approvals},
            "required_signatures": {
                "url": f"{url}/required_signatures",
                "enabled": rules.signatures,
            },
            "required_linear_history": {"enabled": rules.linear},
        }
    )


def query_repository(call, query, variables):
    repo = call.github.repos[f"{variables['owner']}/{variables['name']}".lower()]
    if re.search(r"\bisInMergeQueue\b", query):
        return {"pullRequest": {"isInMergeQueue": repo.pulls[variables["number"]].queued}}
    if re.search(r"\breviewThreads\b", query):
        nodes = [
            {"isResolved": first.resolved, "comments": {"nodes": [{"id": f"PRRC_{first.id}"}]}}
            | {"id": f"PRRT_{repo.id}_{variables['number']}_{first.id}"}
            for first in repo.pulls[variables["number"]].review_comments
            if not first.reply_to
        ]
        last_page = {"hasNextPage": False, "endCursor": None}
        return {"pullRequest": {"reviewThreads": {"pageInfo": last_page, "nodes": nodes}}}
    rules = repo.protection(variables["branch"])
    rule = shapes.each("requiresCodeOwnerReviews requiresConversationResolution", False) | {
        "requiredApprovingReviewCount": rules.approvals,
        "requiresLinearHistory": rules.linear,
        "requiresSignatures": rules.signatures,
    }
    binds = rules.classic and not is_admin(call, repo)
    return {
        "mergeQueue": {"id": "MQ_1"} if rules.queue else None,
        "ref": {"refUpdateRule": rule if binds else None},
    }


def result(status, message, code=200, **details):
    return Response({"status": status, "details": {"message": message, **details}}, code)


def merge_async(call, number):
    """Only for the merge queue. The rules are applied afterwards, when the result is asked for."""
    pull, fields = call.pull(number), call.request.json
    if pull.merged:
        return result("merged", "Pull request was merged", sha=pull.merge_commit)
    if pull.queued:
        return result("enqueued", "Pull request is in the merge queue")
    if pull.state != "open" or pull.draft:
        return result("failed", "Pull request is not ready to be merged", 400)
    known = pull.merge_request is not None
    pull.merge_request = pull.merge_request or {
        "uuid": str(uuid.uuid4()),
        "merge_method": "default",
        "merge_action": fields["merge_action"],
        "expected_head_sha": fields.get("sha", pull.head_sha),
        "bypass_rules": fields.get("bypass_rules", False),
    }
    return result("pending", "Merge requested", 409 if known else 202, **pull.merge_request)


def get_merge_result(call, number, request_id):
    pull = call.pull(number)
    request = found(pull.merge_request)
    found(request_id == request["uuid"] or None)
    pull.merge_request = None
    if request["expected_head_sha"] != pull.head_sha:
        return result("failed", "Head branch was modified")
    if merge_state(call.repo, pull) == "blocked" and not request["bypass_rules"]:
        return result("failed", "Repository rule violations found")
    pull.queued = True
    return result("enqueued", "Pull request is in the merge queue")
