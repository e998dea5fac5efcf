"""A branch's merge rules, from the repository's settings, its rulesets and classic protection."""

from collections.abc import Awaitable
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.github.api import GitHubApi, RequestRejected
from cloud_agents.forge.records import BranchRules, MergeMethod

_METHOD_SETTINGS: dict[MergeMethod, str] = {
    "squash": "allow_squash_merge",
    "merge": "allow_merge_commit",
    "rebase": "allow_rebase_merge",
}
_CODE_OWNER = "a code owner's review"
_RESOLVED = "resolved conversations"
_OTHER_RULES = {
    "update": "a bypass for every update",
    "required_deployments": "a successful deployment",
    "code_scanning": "code scanning results",
    "workflows": "certain workflows to pass",
}
_REVIEW_OPTIONS = {
    "require_code_owner_review": _CODE_OWNER,
    "require_last_push_approval": "an approval of the last push",
    "required_review_thread_resolution": _RESOLVED,
}
_CLASSIC_QUERY = """query($owner: String!, $name: String!, $branch: String!, $ref: String!) {
  repository(owner: $owner, name: $name) {
    mergeQueue(branch: $branch) { id }
    ref(qualifiedName: $ref) { refUpdateRule {
      requiredApprovingReviewCount requiresCodeOwnerReviews requiresConversationResolution
      requiresLinearHistory requiresSignatures
    } }
  }
}"""


async def read_branch_rules(api: GitHubApi, metadata: Any, branch: str) -> BranchRules:
    path, name = f"/repos/{metadata['full_name']}", quote(branch, safe="")
    # GitHub leaves these settings out for a token that cannot push.
    rules = BranchRules(
        methods=[m for m, key in _METHOD_SETTINGS.items() if metadata.get(key, True)]
    )
    rulesets = api.pages(f"{path}/rules/branches/{name}", needs="Metadata: read")
    for rule in await _if_available(rulesets) or []:
        _add_rule(rules, rule["type"], rule.get("parameters", {}))

    about = await _if_available(api.get(f"{path}/branches/{name}", needs="Contents: read"))
    if about and about["protection"].get("enabled"):
        checks = about["protection"].get("required_status_checks") or {}
        if checks.get("enforcement_level") != "off":
            rules.required_checks.update(checks.get("contexts", []))
        await _add_classic_protection(rules, api, metadata, branch)
    return rules


def _add_rule(rules: BranchRules, kind: str, options: Any) -> None:
    match kind:
        case "merge_queue":
            rules.queue = True
        case "required_signatures":
            rules.signatures = True
        case "required_linear_history":
            rules.methods = [method for method in rules.methods if method != "merge"]
        case "required_status_checks":
            checks = options.get("required_status_checks", [])
            rules.required_checks.update(check["context"] for check in checks)
            rules.up_to_date |= bool(checks and options["strict_required_status_checks_policy"])
        case "pull_request":
            allowed = options.get("allowed_merge_methods", rules.methods)
            rules.methods = [method for method in rules.methods if method in allowed]
            count = options.get("required_approving_review_count") or 0
            rules.approvals = max(rules.approvals, count)
            rules.other.update(text for key, text in _REVIEW_OPTIONS.items() if options.get(key))
        case _ if kind in _OTHER_RULES:
            rules.other.add(_OTHER_RULES[kind])


async def _add_classic_protection(
    rules: BranchRules, api: GitHubApi, metadata: Any, branch: str
) -> None:
    """REST shows it only to admins, and GraphQL only to those whom it binds."""
    owner, name = metadata["full_name"].split("/")
    variables = {"owner": owner, "name": name, "branch": branch, "ref": f"refs/heads/{branch}"}
    data = await _if_available(api.graphql(_CLASSIC_QUERY, needs="Contents: read", **variables))
    repository = data["repository"] if data else {}
    rules.queue |= bool(repository.get("mergeQueue"))

    path = f"/repos/{owner}/{name}/branches/{quote(branch, safe='')}/protection"
    if protection := await _if_available(api.get(path, needs="Administration: read")):
        enabled = {k for k, v in protection.items() if isinstance(v, dict) and v.get("enabled")}
        reviews = protection.get("required_pull_request_reviews", {})
        options = reviews | {
            "require_code_owner_review": reviews.get("require_code_owner_reviews"),
            "required_review_thread_resolution": "required_conversation_resolution" in enabled,
        }
        rules.up_to_date |= protection.get("required_status_checks", {}).get("strict", False)
        kinds = {
            "required_signatures": "required_signatures" in enabled,
            "required_linear_history": "required_linear_history" in enabled,
            "update": "lock_branch" in enabled,
        }
    elif rule := (repository.get("ref") or {}).get("refUpdateRule"):
        options = {
            "required_approving_review_count": rule["requiredApprovingReviewCount"],
            "require_code_owner_review": rule["requiresCodeOwnerReviews"],
            "required_review_thread_resolution": rule["requiresConversationResolution"],
        }
        kinds = {
            "required_signatures": rule["requiresSignatures"],
            "required_linear_history": rule["requiresLinearHistory"],
        }
    else:
        rules.complete = False
        return
    for kind in ("pull_request", *filter(kinds.get, kinds)):
        _add_rule(rules, kind, options)


async def _if_available(request: Awaitable[Any]) -> Any:
    """None where the plan, the server's version or the token does not offer it."""
    try:
        return await request
    except RequestRejected as error:
        if error.status in (403, 404, 422):
            return None
        raise
