"""GitHub's JSON, with every field that its schema requires."""

import time
import zlib
from urllib.parse import quote

LONG_AGO = "2020-01-01T00:00:00Z"
CREATED = {"created_at": LONG_AGO, "updated_at": LONG_AGO}
USER_LINKS = "avatar events followers following gists html organizations received_events repos \
starred subscriptions"
REPO_LINKS = "archive assignees blobs branches collaborators comments commits compare contents \
contributors deployments downloads events forks git git_commits git_refs git_tags hooks \
issue_comment issue_events issues keys labels languages merges milestones notifications pulls \
releases ssh stargazers statuses subscribers subscription svn tags teams trees"
REPO_COUNTS = "forks forks_count network_count open_issues open_issues_count size \
stargazers_count subscribers_count watchers watchers_count"
REPO_FLAGS = "archived disabled has_discussions has_downloads has_pages has_projects has_wiki"
METHOD_SETTINGS = {
    "merge": "allow_merge_commit",
    "rebase": "allow_rebase_merge",
    "squash": "allow_squash_merge",
}
RUN_LINKS = "artifacts cancel check_suite html jobs logs rerun workflow"


def timestamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def each(names, value):
    return dict.fromkeys(names.split(), value)


def links(url, names):
    return {"url": url} | {f"{name}_url": f"{url}/{name}" for name in names.split()}


def hrefs(url, names):
    return {"_links": each(names, {"href": url})}


def identity(kind, number):
    return {"id": number, "node_id": f"{kind}_{number}"}


def user(root, login):
    kind = "Bot" if login.endswith("[bot]") else "User"
    return (
        identity("U", zlib.crc32(login.encode()))
        | links(f"{root}/users/{quote(login)}", USER_LINKS)
        | {"login": login, "type": kind, "site_admin": False, "gravatar_id": ""}
    )


def profile(root, login):
    return (
        user(root, login)
        | each("bio blog company email hireable location name", None)
        | each("followers following public_gists public_repos", 0)
        | {"user_view_type": "public", **CREATED}
    )


def times(post):
    return {"created_at": timestamp(post.created_at), "updated_at": timestamp(post.updated_at)}


def permissions(role):
    return {"pull": True, "push": role in ("admin", "write"), "admin": role == "admin"}


def app(root, slug):
    return (
        identity("A", 1)
        | links(f"{root}/apps/{slug}", "external html")
        | {"slug": slug, "name": slug, "owner": user(root, "acme"), "description": None}
        | {"permissions": {}, "events": [], **CREATED}
    )


def installation(root, slug, number):
    return (
        links(f"{root}/app/installations/{number}", "access_tokens html repositories")
        | each("account single_file_name suspended_at suspended_by", None)
        | {"id": number, "app_id": 1, "app_slug": slug, "target_id": 1, "events": []}
        | {"target_type": "Organization", "repository_selection": "selected"}
        | {"permissions": {"contents": "write"}, **CREATED}
    )


class Shapes:
    """For one repository."""

    def __init__(self, root, repo):
        self.root, self.repo = root, repo
        self.api, self.web = f"{root}/repos/{repo.name}", f"{root}/{repo.name}"

    def repository(self, fork=False):
        owner, name = self.repo.name.split("/")
        owner = "forker" if fork else owner
        return (
            identity("R", self.repo.id + fork * 10**6)
            | links(f"{self.root}/repos/{owner}/{name}", REPO_LINKS)
            | each(REPO_COUNTS, 0)
            | each(REPO_FLAGS, False)
            | each("description homepage language license mirror_url", None)
            | {"name": name, "full_name": f"{owner}/{name}", "owner": user(self.root, owner)}
            | {"html_url": f"{self.root}/{owner}/{name}"}
            | {"clone_url": f"{self.root}/{owner}/{name}.git"}
            | {"default_branch": self.repo.default_branch, "private": self.repo.private}
            | {"fork": fork, "has_issues": True, "pushed_at": LONG_AGO, **CREATED}
            | {key: method in self.repo.merge_methods for method, key in METHOD_SETTINGS.items()}
        )

    def by(self, login):
        if login == self.repo.name.split("/")[0]:
            association = "OWNER"
        else:
            association = "COLLABORATOR" if login in self.repo.collaborators else "NONE"
        return {"user": user(self.root, login), "author_association": association}

    def _item(self, item, kind):
        updated = timestamp(item.updated_at)
        return (
            self.by(item.author)
            | {"number": item.number, "title": item.title, "body": item.body or None}
            | {"state": item.state, "closed_at": updated if item.state == "closed" else None}
            | {"html_url": f"{self.web}/{kind}/{item.number}", "comments": len(item.comments)}
            | {"assignee": None, "milestone": None, "locked": False}
            | {"labels": [self.label(name) for name in item.labels]}
            | {"assignees": [user(self.root, login) for login in item.assignees]}
            | times(item)
        )

    def label(self, name):
        about = {"name": name, "color": "ededed", "default": False, "description": None}
        return identity("LA", zlib.crc32(name.encode())) | {"url": f"{self.api}/labels"} | about

    def issue(self, item):
        is_pull = item.number in self.repo.pulls
        about_pull = links(f"{self.api}/pulls/{item.number}", "diff html patch")
        return (
            {
                "id": item.number,
                "node_id": f"{'PR' if is_pull else 'I'}_{self.repo.id}_{item.number}",
            }
            | self._item(item, "pull" if is_pull else "issues")
            | links(f"{self.api}/issues/{item.number}", "comments events labels")
            | {"repository_url": self.api, "state_reason": "reopened" if item.reopened else None}
            | ({"pull_request": about_pull} if is_pull else {})
        )

    def _end(self, branch, sha, fork=False):
        repository = self.repository(fork)
        owner = repository["owner"]
        label = f"{owner['login']}:{branch}"
        return {"label": label, "ref": branch, "sha": sha, "repo": repository, "user": owner}

    def listed_pull(self, pull):
        url = f"{self.api}/pulls/{pull.number}"
        related = "comments commits issue review_comment review_comments statuses"
        return (
            self._item(pull, "pull")
            | {"id": pull.number, "node_id": f"PR_{self.repo.id}_{pull.number}"}
            | links(url, f"{related} diff patch")
            | hrefs(url, f"{related} html self")
            | {"base": self._end(pull.base, pull.base_sha)}
            | {"head": self._end(pull.branch, pull.head_sha, pull.fork)}
            | {"draft": pull.draft, "auto_merge": None, "merge_commit_sha": pull.merge_commit}
            | {"merged_at": timestamp(pull.updated_at) if pull.merged else None}
        )

    def pull(self, pull, mergeable=None, state=None):
        files = self.repo.git.files(pull.base_sha, pull.head_sha)
        state = state or {None: "unknown", False: "dirty"}[mergeable]
        return (
            self.listed_pull(pull)
            | {key: sum(file[key] for file in files) for key in ("additions", "deletions")}
            | {"changed_files": len(files), "commits": 1}
            | {"review_comments": len(pull.review_comments), "maintainer_can_modify": False}
            | {"mergeable": mergeable, "mergeable_state": state}
            | {"merged": pull.merged, "merged_by": None}
        )

    def comment(self, item, comment):
        return (
            identity("IC", comment.id)
            | links(f"{self.api}/issues/comments/{comment.id}", "html")
            | self.by(comment.author)
            | {"issue_url": f"{self.api}/issues/{item.number}", "body": comment.body}
            | times(comment)
        )

    def event(self, event):
        about = {"actor": user(self.root, event.actor)}
        if event.kind.endswith("labeled"):
            about["label"] = {"name": event.subject, "color": "ededed"}
        elif event.kind.endswith("assigned"):
            # GitHub names the assignee as the actor.
            about = each("actor assignee", user(self.root, event.subject)) | {
                "assigner": about["actor"]
            }
        elif event.kind == "renamed":
            about["rename"] = dict(zip(("from", "to"), event.subject, strict=True))
        elif event.kind == "review_dismissed":
            review = {"review_id": event.subject[0], "state": event.subject[1].lower()}
            about["dismissed_review"] = review | {"dismissal_message": None}
        return (
            identity("E", event.id)
            | each("commit_id commit_url performed_via_github_app", None)
            | {"url": f"{self.api}/issues/events/{event.id}", "event": event.kind}
            | {"created_at": timestamp(event.created_at), **about}
        )

    def review(self, pull, review):
        url = f"{self.web}/pull/{pull.number}#pullrequestreview-{review.id}"
        return (
            identity("PRR", review.id)
            | self.by(review.author)
            | hrefs(url, "html pull_request")
            | {"body": review.body, "state": review.state, "commit_id": review.commit}
            | {"html_url": url, "pull_request_url": f"{self.api}/pulls/{pull.number}"}
            | ({} if review.state == "PENDING" else {"submitted_at": timestamp(review.created_at)})
        )

    def review_comment(self, pull, comment):
        url = f"{self.api}/pulls/comments/{comment.id}"
        then, now = (
            (self.repo.git.ask("cat-file", "blob", f"{sha}:{comment.path}") or "").split("\n")[
                : comment.line
            ]
            for sha in (comment.commit, pull.head_sha)
        )
        hunk = "\n".join([f"@@ -0,0 +1,{comment.line} @@", *(f"+{line}" for line in then)])
        current = {"line": comment.line, "start_line": comment.start_line}
        return (
            identity("PRRC", comment.id)
            | links(url, "html pull_request")
            | hrefs(url, "self html pull_request")
            | self.by(comment.author)
            | each("commit_id original_commit_id", comment.commit)
            | {"original_line": comment.line, "original_start_line": comment.start_line}
            # For an outdated one GitHub gives null, which its schema does not allow for.
            | (current if then == now else {})
            | ({"in_reply_to_id": comment.reply_to} if comment.reply_to else {})
            | {"body": comment.body, "path": comment.path}
            | {"pull_request_review_id": None, "diff_hunk": hunk, **times(comment)}
        )

    def annotation(self, note):
        path, line, message = note
        return (
            each("start_column end_column title raw_details", None)
            | each("start_line end_line", line)
            | {"path": path, "message": message, "annotation_level": "failure"}
            | {"blob_href": f"{self.web}/blob/{path}"}
        )

    def check_run(self, check):
        url = f"{self.api}/check-runs/{check.id}"
        output = {"title": None, "summary": check.summary or None, "text": None}
        return (
            identity("CR", check.id)
            | links(url, "html details")
            | each("app check_suite completed_at external_id started_at", None)
            | {"name": check.name, "head_sha": check.sha, "conclusion": check.conclusion}
            | {"status": "completed" if check.conclusion else "in_progress", "pull_requests": []}
            | {"output": output | {"annotations_count": 0, "annotations_url": url}}
        )

    def workflow_run(self, run):
        return (
            identity("WFR", run.id)
            | links(f"{self.api}/actions/runs/{run.id}", RUN_LINKS)
            | each("repository head_repository", self.repository())
            | each("name display_title", run.name)
            | {"workflow_id": zlib.crc32(run.name.encode()), "event": "pull_request"}
            | {"path": f".github/workflows/{run.name}.yml", "run_number": run.id}
            | {"head_sha": run.sha, "head_branch": None, "head_commit": None, "pull_requests": []}
            | {"status": "completed" if run.conclusion else "in_progress"}
            | {"conclusion": run.conclusion, **CREATED}
        )

    def job(self, check):
        return (
            identity("CR", check.id)
            | links(f"{self.api}/actions/jobs/{check.id}", "check_run html run")
            | each("runner_id runner_name runner_group_id runner_group_name", None)
            | each("completed_at head_branch", None)
            | each("created_at started_at", LONG_AGO)
            | {"run_id": check.workflow.id, "workflow_name": check.workflow.name, "labels": []}
            | {"name": check.name, "head_sha": check.sha, "conclusion": check.conclusion}
            | {"status": "completed" if check.conclusion else "in_progress"}
        )

    def status(self, check):
        return (
            identity("SC", check.id)
            | links(f"{self.api}/statuses/{check.sha}", "avatar target")
            | {"context": check.name, "state": check.conclusion or "pending"}
            | {"description": check.summary or None, "target_url": check.url, **CREATED}
        )

    def commit(self, sha):
        url = f"{self.api}/commits/{sha}"
        about = self.repo.git.ask("log", "-1", "--format=%ae%n%ce%n%B", sha)
        author, committer, message = about.split("\n", 2)
        inner = {"url": url, "message": message.rstrip(), "tree": {"sha": sha, "url": url}}
        inner |= {"author": {"email": author}, "committer": {"email": committer}}
        return (
            links(url, "comments html")
            | {"sha": sha, "node_id": f"C_{sha}", "commit": inner | {"comment_count": 0}}
            | {"parents": [], **each("author committer", None)}
        )

    def file(self, entry):
        url = f"{self.api}/contents/{quote(entry['filename'])}"
        return entry | each("blob_url contents_url raw_url", url)

    def content(self, path, kind, sha, size):
        url = f"{self.api}/contents/{quote(path)}"
        return (
            links(url, "download git html")
            | {"_links": each("git html self", url), "type": kind, "sha": sha, "size": size}
            | {"path": path, "name": path.rpartition("/")[2]}
        )
