"""Routes for issues, pull requests and reviews."""

import html
import re

from standins.github import rules, shapes, tracking
from standins.github.calls import Refusal, found, invalid
from standins.loopback import Response

MAX_BODY = 65_536
NO_DRAFTS = "Draft pull requests are not supported in this repository."
STATES = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}


def checked(resource, fields):
    for name, most in (("title", 256), ("body", MAX_BODY)):
        if len(fields.get(name) or "") > most:
            raise invalid(resource, f"{name} is too long (maximum is {most} characters)")
    return fields


def edit(call, item, fields):
    changes = {name: fields.get(name) for name in ("title", "body", "state")}
    call.repo.edit(item, by=call.account.login, **changes)
    call.repo.touch(item)
    return item


def updated_since(call, items):
    since = call.request.query.get("since", "")
    return [item for item in items if shapes.timestamp(item.updated_at) >= since]


def get_issue(call, number):
    issue = call.shapes.issue(found(call.repo.item(number)))
    if ".html" in call.request.headers.get("Accept", ""):
        body = html.escape(issue.pop("body") or "")
        issue["body_html"] = re.sub(r"!\[(.*?)\]\((.*?)\)", r'<img src="\2" alt="\1">', body)
    return Response(issue)


def list_issues(call):
    """Pull requests are among them."""
    query = call.request.query
    labels = set(filter(None, query.get("labels", "").split(",")))
    items = [
        item
        for _, item in sorted((call.repo.issues | call.repo.pulls).items())
        if query.get("state", "open") in (item.state, "all") and labels <= set(item.labels)
    ]
    items = updated_since(call, items)
    if query.get("sort") == "updated":
        items.sort(key=lambda item: item.updated_at)
    return call.page(items if query.get("direction") == "asc" else items[::-1], call.shapes.issue)


def open_issue(call):
    fields = checked("Issue", call.request.json)
    issue = call.repo.add_issue(fields["title"], fields.get("body"), author=call.account.login)
    for name in fields.get("labels", []):
        call.repo.label(issue, name, call.account.login)
    return Response(call.shapes.issue(issue), 201)


def delete_comment(call, comment_id):
    for item in (call.repo.issues | call.repo.pulls).values():
        if comment := next((c for c in item.comments if c.id == int(comment_id)), None):
            item.comments.remove(comment)
            return Response(b"", 204)
    return found(None)


def update_comment(call, comment_id):
    posts = (pair for pair in call.repo.posts() if pair[1].id == int(comment_id))
    item, comment = found(next(posts, None))
    body = checked("IssueComment", call.request.json)["body"]
    call.repo.edit_comment(item, comment, body, call.account.login)
    return Response(call.shapes.comment(item, comment))


def update_issue(call, number):
    issue = edit(call, found(call.repo.item(number)), checked("Issue", call.request.json))
    return Response(call.shapes.issue(issue))


def list_comments(call, number):
    item = found(call.repo.item(number))
    return call.page(
        updated_since(call, item.comments), lambda comment: call.shapes.comment(item, comment)
    )


def add_comment(call, number):
    item, body = found(call.repo.item(number)), checked("IssueComment", call.request.json)["body"]
    comment = call.repo.add_comment(item, body, call.account.login)
    return Response(call.shapes.comment(item, comment), 201)


def list_pulls(call):
    state, head = call.request.query.get("state", "open"), call.request.query.get("head", "")
    owner = call.repo.name.split("/")[0]
    pulls = [
        call.pull(pull.number)
        for pull in reversed(call.repo.pulls.values())
        if state in (pull.state, "all")
        # GitHub ignores a `head` that names no owner.
        and (":" not in head or head == f"{'forker' if pull.fork else owner}:{pull.branch}")
    ]
    return call.page(pulls, call.shapes.listed_pull)


def open_pull(call):
    repo, fields = call.repo, checked("PullRequest", call.request.json)
    branch, base = fields["head"].rpartition(":")[2], fields["base"]
    for name, ref in (("head", branch), ("base", base)):
        if not repo.head(ref):
            error = {"resource": "PullRequest", "field": name, "code": "invalid"}
            raise Refusal(422, "Validation Failed", [error])
    if any((p.state, p.branch, p.base) == ("open", branch, base) for p in repo.pulls.values()):
        label = f"{repo.name.split('/')[0]}:{branch}"
        raise invalid("PullRequest", f"A pull request already exists for {label}.")
    if repo.git.merge_base(repo.head(base), repo.head(branch)) == repo.head(branch):
        raise invalid("PullRequest", f"No commits between {base} and {branch}")
    if fields.get("draft") and not repo.has_drafts:
        raise invalid("PullRequest", NO_DRAFTS)
    pull = repo.add_pull(
        branch,
        title=fields["title"],
        body=fields.get("body"),
        base=base,
        draft=fields.get("draft", False),
        author=call.account.login,
    )
    return Response(call.shapes.pull(pull), 201)


def get_pull(call, number):
    pull = call.pull(number)
    if "diff" in call.request.headers.get("Accept", ""):
        return get_diff(call, pull)
    mergeable = None
    if pull.unknown_reads:
        pull.unknown_reads -= 1
    elif pull.state == "open":
        mergeable = bool(call.repo.merged_tree(pull))
    state = rules.merge_state(call.repo, pull) if mergeable else None
    return Response(call.shapes.pull(pull, mergeable, state))


def get_diff(call, pull):
    diff = call.repo.git.diff(pull.base_sha, pull.head_sha)
    for what, count, most in (
        ("files", len(call.repo.git.files(pull.base_sha, pull.head_sha)), 300),
        ("lines", diff.count("\n"), 20_000),
    ):
        if count > most:
            error = {"resource": "PullRequest", "field": "diff", "code": "too_large"}
            message = f"Sorry, the diff exceeded the maximum number of {what} ({most})"
            raise Refusal(406, message, [error])
    return Response(f"{diff}\n".encode(), headers={"Content-Type": "application/vnd.github.diff"})


def update_pull(call, number):
    pull = edit(call, call.pull(number), checked("PullRequest", call.request.json))
    return Response(call.shapes.pull(pull))


def list_files(call, number):
    pull = call.pull(number)
    return call.page(call.repo.git.files(pull.base_sha, pull.head_sha)[:3000], call.shapes.file)


def update_branch(call, number):
    pull, repo = call.pull(number), call.repo
    if not (tree := repo.merged_tree(pull)):
        raise Refusal(422, "merge conflict between base and head")
    parents = ["-p", pull.head_sha, "-p", repo.head(pull.base)]
    commit = repo.git.run("commit-tree", tree, *parents, "-m", f"Merge branch '{pull.base}'")
    repo.git.set_ref(f"refs/heads/{pull.branch}", commit.decode().strip())
    repo.follow_branches()
    return Response({"message": "Updating pull request branch.", "url": call.github.url}, 202)


def merge(call, number):
    pull, fields = call.pull(number), call.request.json
    if pull.draft:
        raise Refusal(405, "Pull Request is still a draft")
    if pull.state != "open" or not call.repo.merged_tree(pull):
        raise Refusal(405, "Pull Request is not mergeable")
    if fields.get("sha", pull.head_sha) != pull.head_sha:
        raise Refusal(409, "Head branch was modified. Review and try the merge again.")
    method = fields.get("merge_method", "merge")
    rules.enforce(call, pull, method)
    if call.repo.merge_rule:
        raise Refusal(405, call.repo.merge_rule)
    call.repo.merge(pull, method)
    message = "Pull Request successfully merged"
    return Response({"sha": pull.merge_commit, "merged": True, "message": message})


def list_reviews(call, number):
    pull = call.pull(number)
    return call.page(pull.reviews, lambda review: call.shapes.review(pull, review))


def list_review_comments(call, number):
    pull = call.pull(number)
    return call.page(
        updated_since(call, pull.review_comments),
        lambda each: call.shapes.review_comment(pull, each),
    )


def add_reply(call, number, comment_id):
    pull, body = call.pull(number), call.request.json["body"]
    first = found(next((c for c in pull.review_comments if c.id == int(comment_id)), None))
    reply = call.repo.add_reply(pull, first, body, call.account.login)
    return Response(call.shapes.review_comment(pull, reply), 201)


def add_review(call, number):
    pull, fields, login = call.pull(number), call.request.json, call.account.login
    event, commit = fields["event"], fields.get("commit_id", pull.head_sha)
    comments = fields.get("comments", [])
    problem = None
    if event != "COMMENT" and login == pull.author:
        verb = "approve" if event == "APPROVE" else "request changes on"
        problem = f"Review Can not {verb} your own pull request"
    elif event == "APPROVE" and login == "github-actions[bot]":
        problem = "GitHub Actions is not permitted to approve pull requests."
    elif len(fields.get("body", "")) > MAX_BODY:
        problem = f"Body is too long (maximum is {MAX_BODY} characters)"
    elif not all(in_one_hunk(call.repo.git.files(pull.base_sha, commit), c) for c in comments):
        problem = "Line could not be resolved"
    if problem:
        raise Refusal(422, "Unprocessable Entity", [problem])
    for each in comments:
        call.repo.add_review_comment(
            pull, each["body"], each["path"], each["line"], login, each.get("start_line")
        )
    review = call.repo.add_review(pull, STATES[event], fields.get("body", ""), login, commit)
    return Response(call.shapes.review(pull, review))


def in_one_hunk(files, comment):
    patch = next((f.get("patch", "") for f in files if f["filename"] == comment["path"]), "")
    first, last = comment.get("start_line", comment["line"]), comment["line"]
    return comment.get("start_line") != last and any(
        int(start) <= first <= last < int(start) + int(count or 1)
        for start, count in re.findall(r"(?m)^@@ \S+ \+(\d+)(?:,(\d+))? @@", patch)
    )


def graphql(call):
    """Errors come with status 200."""
    query, variables = call.request.json["query"], call.request.json.get("variables")
    if re.search(r"viewer\s*{\s*login", query):
        return Response({"data": {"viewer": {"login": call.account.login}}})
    if re.search(r"\brepository\(", query):
        return Response({"data": {"repository": rules.query_repository(call, query, variables)}})
    if "userContentEdits" in query:
        return tracking.query_edits(call, variables["ids"])
    if "resolveReviewThread" in query:
        _, repo_id, number, first = variables["id"].split("_")
        comments = call.github.repo_by_id(repo_id).pulls[int(number)].review_comments
        next(each for each in comments if each.id == int(first)).resolved = True
        return Response({"data": {"resolveReviewThread": {"thread": {"id": variables["id"]}}}})
    mutation = re.search("convertPullRequestToDraft|markPullRequestReadyForReview", query)[0]
    _, repo_id, number = variables["id"].split("_")
    repo, draft = call.github.repo_by_id(repo_id), mutation.endswith("Draft")
    if "pull_requests:write" in call.account.lacks:
        error = {"type": "FORBIDDEN", "message": "Resource not accessible by personal access token"}
    elif draft and not repo.has_drafts:
        error = {"type": "UNPROCESSABLE", "message": NO_DRAFTS}
    else:
        repo.pulls[int(number)].draft = draft
        return Response({"data": {mutation: {"pullRequest": {"isDraft": draft}}}})
    return Response({"data": {mutation: None}, "errors": [error]})
