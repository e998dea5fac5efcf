"""Runs the real skill, and scripts the model's side of it."""

from dataclasses import dataclass

from cloud_agents.agents.coder.schemas import MergeRequest
from cloud_agents.agents.reviewer.schemas import ReviewRequest, ReviewResult
from cloud_agents.factory import build_agent
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from standins.model import answer

CART = '''def total(items):
    """The sum, in cents."""
    cents = 0
    for item in items:
        cents += item.price
    return cents


def count(items):
    return len(items)
'''
FLOAT_LINE = "        cents += item.price * 1.2"
FLOAT_CART = CART.replace("        cents += item.price", FLOAT_LINE)
# In two halves, so that no scanner takes this file for a leak.
AWS_KEY = "AKIA" + "Q7Z3M5T2W9X4B6N8"


def finding(**fields):
    return {
        "path": "cart.py",
        "line": 5,
        "quote": FLOAT_LINE,
        "message": "The total becomes a float.",
        "severity": "blocking",
        "rule": "bundled#1",
    } | fields


def proposal(*findings, summary="Adds tax."):
    return answer({"findings": list(findings), "summary": summary})


def ruling(refuted, reason="See the code."):
    return answer({"reason": reason, "code_is": "sound" if refuted else "faulty"})


def is_refutation(request):
    return "try to refute" in request.instruction


def proposing(*findings, shown=None):
    """Proposes each finding on the page that shows its quote, or else `shown`, and refutes none."""

    def reply(request):
        if is_refutation(request):
            return ruling(False)
        return proposal(*(each for each in findings if (shown or each["quote"]) in request.prompt))

    return reply


@dataclass
class Reviewed:
    result: ReviewResult
    context: TaskContext

    @property
    def verdict(self):
        return self.result.review_status

    @property
    def detail(self):
        return self.context.detail

    @property
    def places(self):
        return [(each["path"], each["line"]) for each in self.detail["findings"]]


async def review(pull, *, post=False, repo_name="acme/shop", fields=None, **settings):
    (skill,) = build_agent("reviewer", Settings(**settings)).skills
    context = TaskContext("task", "owner")
    request = ReviewRequest(repo_name=repo_name, pr_number=pull.number, post=post, **fields or {})
    return Reviewed(await skill.run(request, context), context)


async def merges(pull):
    skill = build_agent("coder", Settings(merge_checks_grace_seconds=0)).skill("coder-merge-pr")
    request = MergeRequest(repo_name="acme/shop", pr_number=pull.number)
    return (await skill.run(request, TaskContext("task", "owner"))).merge_status == "merged"
