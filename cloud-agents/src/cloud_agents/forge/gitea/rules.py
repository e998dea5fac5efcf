"""A branch's merge rules, from the repository's settings and the branch's protection."""

import re
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.gitea.api import GiteaApi
from cloud_agents.forge.records import BranchRules, MergeMethod

_METHOD_SETTINGS: dict[MergeMethod, str] = {
    "squash": "allow_squash_merge",
    "merge": "allow_merge_commits",
    "rebase": "allow_rebase",
}
_PATTERN = re.compile(r"[*?\[{\\]")


async def read_branch_rules(api: GiteaApi, metadata: Any, branch: str) -> BranchRules:
    rules = BranchRules(methods=[m for m, key in _METHOD_SETTINGS.items() if metadata[key]])
    about = await api.find(f"branches/{quote(branch)}")
    if not (about and about["protected"]):
        return rules
    rules.approvals = about["required_approvals"]
    if about["enable_status_check"]:
        names = about["status_check_contexts"] or ["*"]
        rules.required_checks = {name for name in names if not _PATTERN.search(name)}
        # Braces and escapes are left to Gitea, which refuses a merge while no check matches.
        plain = {name for name in names if not re.search(r"[{\\]", name)}
        rules.check_patterns = plain - rules.required_checks
    if not about["user_can_merge"]:
        rules.other.add("an account that is allowed to merge")
    # Only an admin is told the rule's name, and may read the rest.
    name = quote(about["effective_branch_protection_name"], safe="")
    if protection := name and await api.find(f"branch_protections/{name}"):
        rules.up_to_date = protection["block_on_outdated_branch"]
        rules.signatures = protection["require_signed_commits"]
    else:
        rules.complete = False
    return rules
