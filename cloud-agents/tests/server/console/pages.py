"""Using the console over HTTP as a browser would, and an agent that shows all of it."""

import asyncio
import html
import re
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from html.parser import HTMLParser
from operator import attrgetter
from uuid import uuid4

import httpx
from pydantic import BaseModel, ConfigDict

from cloud_agents.agents.coder.schemas import FixRequest, MergeRequest
from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings
from cloud_agents.tasks import events
from cloud_agents.tasks.skill import InputRequired
from cloud_agents.tasks.task import now
from server.sample import sample_agent
from servers import serving

TOKEN = "the token of these tests, which is long"
MARKUP = '<img src=x onerror="alert(1)"></textarea><script>alert(2)</script>'
HEAD = "c0ffee" * 6 + "c0de"
DIFF = f"""diff --git a/shop.py b/shop.py
index 1111111..2222222 100644
--- a/shop.py
+++ b/shop.py
@@ -7,2 +7,3 @@ import math
 def total(price, count):
-    return price + count
+    # {MARKUP} \N{RIGHT-TO-LEFT OVERRIDE}
+    return round(price * count, 2) or "free"
"""


class Result(BaseModel):
    model_config = ConfigDict(extra="allow")


def record_everything(context, text, days_ago):
    at, chat = now() - timedelta(days=days_ago), {"chat": "coder"}
    tokens = {"input_tokens": 12_000, "cached_tokens": 8000, "output_tokens": 300}
    for event in (
        events.Step(text=text),
        events.Prompt(**chat, text=text),
        events.ModelReply(
            **chat, **tokens, model="m-1", text=text, thinking=text, cost_usd=0.25, at=at
        ),
        events.ToolCall(**chat, call_id="1", name="run_shell", arguments={"command": text}),
        events.ToolResult(**chat, call_id="1", name="run_shell", output=text, failed=True),
        events.SuiteRun(label="change", command=text, summary="3 passed", green=True, output=text),
        events.Diff(files=[text], text=DIFF),
        events.Decision(outcome="accepted", reasons=[text]),
    ):
        context.record(event)


def console_agent(release=None):
    """The repository's name says what a fix does. That of issue N spent N - 1 days ago."""

    async def fix(request, context):
        name, text = request.repo_name.partition("/")[2], request.strategy or "Wrong total"
        context.set_title(text)
        if name == "long":
            for number in range(1, request.issue_number + 1):
                context.progress(f"Step {number}.")
        elif not context.answers:
            record_everything(context, text, request.issue_number - 1)
        if name == "asks" and not context.answers:
            raise InputRequired(f"With tax? {text}")
        while name == "held" and not (release and release.is_set()):
            await asyncio.sleep(0.01)
        if name == "broken":
            raise AgentError(f"the forge is down: {text}")
        context.detail |= {"diff": DIFF, "mended_tests": [text]}
        return Result(
            pr_url="javascript:alert(3)" if text == MARKUP else "https://forge.example/pull/100",
            pr_number=100 + request.issue_number,
            head_sha=HEAD,
            summary=" ".join([text, *context.answers]),
            test_status="passed",
            proof="fails_before_passes_after",
            draft=name == "draft",
        )

    async def merge(request, context):
        said = f"Merged #{request.pr_number} at {request.head_sha} for #{request.issue_number}"
        return Result(merge_status="merged", audit_summary=said)

    agent = sample_agent()
    shared = replace(agent.skills[0], output=Result)
    fixing = {"input": FixRequest, "run": fix, "number": attrgetter("issue_number")}
    merging = {"input": MergeRequest, "run": merge, "number": attrgetter("pr_number")}
    skills = [
        replace(shared, id="sample-fix", action="fix", **fixing),
        replace(shared, id="sample-merge", action="merge", uses_model=False, **merging),
    ]
    return replace(agent, skills=skills)


@contextmanager
def console_server(release=None, **settings):
    with serving(console_agent(release), Settings(**settings)) as url:
        yield url


class Page(HTMLParser):
    def __init__(self, reply):
        super().__init__()
        self.reply, self.status, self.path = reply, reply.status_code, reply.url.raw_path.decode()
        self.tags, self.forms, self._words = [], [], []
        self.feed(reply.text)
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.append((tag, attributes))
        if tag == "form":
            self.forms.append((attributes["action"], {}))
        elif tag == "input" and attributes.get("type") == "hidden":
            self.forms[-1][1][attributes["name"]] = attributes["value"]

    def handle_data(self, data):
        self._words.append(data)

    @property
    def actions(self):
        return [fields["action"] for _, fields in self.forms if "action" in fields]

    @property
    def rows(self):
        """The title of each row of its lists."""
        found = re.findall(r'class="row-title"[^>]*>([^<]*)', self.reply.text)
        return list(map(html.unescape, found))

    def link(self, text):
        found = re.search(rf'<a [^>]*href="([^"]*)"[^>]*>{re.escape(text)}\s*<', self.reply.text)
        return found and html.unescape(found[1])

    def between(self, first, second):
        return self.text.partition(first)[2].partition(second)[0]


class Visitor(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, verify=False, follow_redirects=True, timeout=60, **options)

    def open(self, path="/console", **options):
        return Page(self.get(path, **options))

    def press(self, page, button=None, headers=None, **fields):
        """Sends the page's form with this `action`, or else its last form."""
        forms = [form for form in page.forms if button in (None, form[1].get("action"))]
        assert forms, f"no {button} in: {page.text}"
        path, hidden = forms[-1]
        return Page(self.post(path, data=hidden | fields, headers=headers))

    def sign_in(self, token=TOKEN, path="/console"):
        return self.press(self.open(path), token=token)

    def start(self, target, action="fix", **fields):
        return self.press(self.open("/console/new"), action=action, target=target, **fields)

    def wait(self, page, text):
        """Asks less and less often, to leave the server time for its work."""
        path, started = getattr(page, "path", page), time.monotonic()
        while text not in (found := self.open(path)).text:
            waited = time.monotonic() - started
            assert waited < 120, f"{text} is not in: {found.text}"
            time.sleep(min(waited / 2, 0.3))
        return found

    def run(self, repo_name, issue_number=1, *, task_id=None, **params):
        """Runs a fix through the API, and returns the path of its page."""
        params |= {"repo_name": repo_name, "issue_number": issue_number}
        task = {"skill_id": "sample-fix", "params": params, "task_id": task_id or uuid4().hex}
        self.post("/a2a/task", json=task | {"wait": True})
        return f"/console/tasks/{task['task_id']}"
