"""Every route, by its path in GitHub's schema, with the permission that it takes."""

import re
from urllib.parse import unquote

from standins.github import accounts, code, git_data, manifests, pulls, rules, tracking
from standins.github.calls import Refusal

REPO = "/repos/{owner}/{repo}"
ISSUE = REPO + "/issues/{issue_number}"
PULL = REPO + "/pulls/{pull_number}"

ROUTES = [
    ("GET", REPO, "metadata:read", code.get_repository),
    ("GET", PULL, "pull_requests:read", pulls.get_pull),
    ("GET", ISSUE, "issues:read", pulls.get_issue),
    ("GET", REPO + "/issues", "issues:read", pulls.list_issues),
    ("POST", REPO + "/issues", "issues:write", pulls.open_issue),
    ("DELETE", REPO + "/issues/comments/{comment_id}", "issues:write", pulls.delete_comment),
    ("PATCH", REPO + "/issues/comments/{comment_id}", "issues:write", pulls.update_comment),
    ("GET", ISSUE + "/events", "issues:read", tracking.list_events),
    ("PATCH", ISSUE, "issues:write", pulls.update_issue),
    ("GET", ISSUE + "/comments", "issues:read", pulls.list_comments),
    ("POST", ISSUE + "/comments", "issues:write", pulls.add_comment),
    ("GET", REPO + "/pulls", "pull_requests:read", pulls.list_pulls),
    ("POST", REPO + "/pulls", "pull_requests:write", pulls.open_pull),
    ("PATCH", PULL, "pull_requests:write", pulls.update_pull),
    ("GET", PULL + "/files", "pull_requests:read", pulls.list_files),
    ("PUT", PULL + "/merge", "contents:write", pulls.merge),
    ("PUT", PULL + "/update-branch", "pull_requests:write", pulls.update_branch),
    ("PUT", PULL + "/merge-async", "contents:write", rules.merge_async),
    ("GET", PULL + "/merge-async/{uuid}", "contents:write", rules.get_merge_result),
    ("GET", REPO + "/rules/branches/{branch}", "metadata:read", rules.list_rules),
    ("GET", REPO + "/branches/{branch}", "contents:read", rules.get_branch),
    ("GET", REPO + "/branches/{branch}/protection", "administration:read", rules.get_protection),
    ("GET", REPO + "/actions/runs", "actions:read", code.list_workflow_runs),
    ("GET", REPO + "/actions/runs/{run_id}/jobs", "actions:read", code.list_jobs),
    ("GET", PULL + "/reviews", "pull_requests:read", pulls.list_reviews),
    ("POST", PULL + "/reviews", "pull_requests:write", pulls.add_review),
    ("GET", PULL + "/comments", "pull_requests:read", pulls.list_review_comments),
    ("POST", PULL + "/comments/{comment_id}/replies", "pull_requests:write", pulls.add_reply),
    ("GET", REPO + "/check-runs/{check_run_id}/annotations", "checks:read", code.list_annotations),
    ("GET", REPO + "/actions/jobs/{job_id}/logs", "actions:read", code.get_job_log),
    ("POST", REPO + "/git/blobs", "contents:write", git_data.create_blob),
    ("POST", REPO + "/git/trees", "contents:write", git_data.create_tree),
    ("GET", REPO + "/git/commits/{commit_sha}", "contents:read", git_data.get_commit),
    ("POST", REPO + "/git/commits", "contents:write", git_data.create_commit),
    ("POST", REPO + "/git/refs", "contents:write", git_data.create_ref),
    ("PATCH", REPO + "/git/refs/{ref}", "contents:write", git_data.update_ref),
    ("GET", REPO + "/compare/{basehead}", "contents:read", code.compare),
    ("GET", REPO + "/contents/{path}", "contents:read", code.get_content),
    ("GET", REPO + "/git/blobs/{file_sha}", "contents:read", code.get_blob),
    ("GET", REPO + "/git/trees/{tree_sha}", "contents:read", code.get_tree),
    ("GET", REPO + "/tarball/{ref}", "contents:read", code.get_tarball),
    ("GET", REPO + "/commits/{ref}/check-runs", "checks:read", code.list_check_runs),
    ("GET", REPO + "/commits/{ref}/status", "statuses:read", code.get_status),
    ("GET", REPO + "/collaborators/{username}/permission", "signed in", code.get_permission),
    ("GET", REPO + "/collaborators", "signed in", tracking.list_collaborators),
    ("GET", REPO + "/commits", "contents:read", tracking.list_commits),
    ("POST", REPO + "/statuses/{sha}", "statuses:write", tracking.create_status),
    ("GET", "/user/repos", "signed in", accounts.list_own_repositories),
    ("GET", "/installation/repositories", "signed in", accounts.list_installed_repositories),
    ("GET", "/app/installations", "app", accounts.list_installations),
    ("GET", "/user", "signed in", accounts.get_user),
    ("POST", "/graphql", "signed in", pulls.graphql),
    ("GET", "/rate_limit", "none:read", accounts.get_rate_limit),
    ("POST", "/app-manifests/{code}/conversions", "none:read", manifests.convert),
    ("GET", "/app", "app", accounts.get_app),
    ("GET", REPO + "/installation", "app", accounts.get_installation),
    ("POST", "/app/installations/{installation_id}/access_tokens", "app", accounts.mint_token),
]


def pattern(template):
    template = template.replace("/git/refs/{ref}", "/git/refs/(.+)")
    template = re.sub(r"{\w+_number}", r"(\\d+)", template.replace("{path}", "(.+)"))
    return re.compile(re.sub(r"{\w+}", "([^/]+)", template))


PATTERNS = [(pattern(route[1]), route) for route in ROUTES]


def route_for(method, path):
    """The route, and the values in the path."""
    for regex, route in PATTERNS:
        if route[0] == method and (match := regex.fullmatch(path)):
            return route, [unquote(value) for value in match.groups()]
    raise Refusal(404, "Not Found")
