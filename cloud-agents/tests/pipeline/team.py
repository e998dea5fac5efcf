"""A team whose repository on the GitHub stand-in an autopilot watches, with a scripted model."""

import hashlib
import hmac
import json
import threading

import httpx

from coder.shop import ADD_TEST, FILES, FIX_BUG, OPEN, QUICK_RUNNER
from reviewer.reviewing import proposing
from servers import until

SECRET = "a secret of the webhook"
BOT = "agent"
STATUS = "<!-- cloud-agents comment: status -->"


def autopilot_env(folder, **more):
    return {
        "ALLOWED_REPOS": "acme/*",
        "WEBHOOK_SECRET": SECRET,
        "XDG_STATE_HOME": str(folder),
        "SWEEP_SECONDS": "0.3",
        "REVIEW_DELAY_SECONDS": "0",
        "DATABASE_POLL_SECONDS": "0.1",
        "REVIEWER_DATASTORE_ID": "",
        **more,
    }


def delivery(repo_name, number, secret=SECRET):
    """The body and the headers with which GitHub says that an issue was labelled."""
    payload = {"action": "labeled", "issue": {"number": number}}
    body = json.dumps(payload | {"repository": {"full_name": repo_name}}).encode()
    return body, signed(body, secret) | {"X-GitHub-Event": "issues"}


def signed(body, secret=SECRET):
    digest = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    return {"X-Hub-Signature-256": f"sha256={digest}", "Content-Type": "application/json"}


def deliver(url, body, headers):
    return httpx.post(f"{url}/webhook", content=body, headers=headers, verify=False)


class Team:
    def __init__(self, github, model, name="acme/shop", config=""):
        self.github, self.model = github, model
        toml = f"{QUICK_RUNNER['.cloud-agents.toml']}[autopilot]\n{config}\n"
        self.repo = github.add_repo(name, FILES | QUICK_RUNNER | {".cloud-agents.toml": toml})
        self.fix = [ADD_TEST, FIX_BUG, OPEN]
        self.revision = []
        self.review = proposing()
        self.asked = {"fix": [], "revise": [], "review": []}
        """The first request of each conversation with the model."""
        self.may_reply = threading.Event()
        self.may_reply.set()
        model.respond(self._reply)

    def _reply(self, request):
        skill = "review"
        if "github_open_pr" in str(request.tools):
            skill = "revise" if "# Revise pull request" in request.prompt else "fix"
        if not request.turn:
            self.asked[skill].append(request)
        self.may_reply.wait(60)
        if skill == "review":
            return self.review(request)
        return (self.fix if skill == "fix" else self.revision)[request.turn]

    def issue(self, *, label="agent", **fields):
        issue = self.repo.add_issue("Wrong total", "total(5, 3) should be 15.", **fields)
        self.repo.advance_clock()
        if label:
            self.repo.label(issue, label)
        return issue

    @property
    def pull(self):
        [pull] = self.repo.pulls.values()
        return pull

    def status(self, item):
        """Its status comment, of which there is never more than one."""
        bodies = [comment.body for comment in item.comments if STATUS in comment.body]
        assert len(bodies) <= 1, bodies
        return "".join(bodies)

    def wait(self, item, *texts):
        """The status comment, once it has all of these."""
        try:
            until(lambda: all(text in self.status(item) for text in texts), timeout=90)
        except AssertionError:
            raise AssertionError(f"{texts} is not in:\n{self.status(item)}") from None
        return self.status(item)

    def say(self, item, text, **who):
        self.repo.advance_clock()
        return self.repo.add_comment(item, text, **who)

    def answers(self, item):
        return [c.body for c in item.comments if "comment: answer-" in c.body]

    def statuses(self, sha):
        checks = [check for check in self.repo.checks if check.sha == sha]
        return {c.name: c.conclusion for c in checks if c.name.startswith("cloud-agents/")}

    def caught_up(self):
        """Returns once the autopilot has had a step on everything that happened before."""
        marker = self.repo.add_issue("A marker")
        for count in (1, 2):
            self.say(marker, f"@{BOT} merge")
            until(lambda: len(self.answers(marker)) == count)  # noqa: B023
