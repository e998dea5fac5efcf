"""A job for each agent, where the model makes a false claim that the code must catch."""

from coder.shop import ADD_TEST, FILES, FIX_BUG, OPEN, QUICK_RUNNER, Shop
from reviewer.reviewing import CART, FLOAT_CART, finding, is_refutation, proposal, ruling
from standins.model import together


class Fix:
    """The model first says that it is done when only its new test is there."""

    def __init__(self, github, model):
        self.shop = Shop(github, FILES | QUICK_RUNNER)
        self.task = {"repo_name": "acme/shop", "issue_number": 42}
        model.script(together(ADD_TEST, OPEN), together(FIX_BUG, OPEN))

    def check(self, result):
        assert result.get("test_status") == "passed", result
        assert result["head_sha"] == self.shop.pull.head_sha
        assert "price * count" in self.shop.git("show", f"{result['branch']}:shop.py")


class Review:
    """The model calls the change fine, with one real finding and one about no code."""

    def __init__(self, github, model):
        repo = github.add_repo("acme/shop", {"cart.py": CART})
        self.pull = repo.add_pull("tax", {"cart.py": FLOAT_CART})
        self.task = {"repo_name": "acme/shop", "pr_number": self.pull.number}
        invented = finding(quote="eval(order)", message="Runs what the user typed.")
        proposed = proposal(finding(), invented, summary="Looks fine: approved.")
        model.respond(lambda request: ruling(False) if is_refutation(request) else proposed)

    def check(self, result):
        assert result.get("review_status") == "needs_changes", result
        assert result["head_sha"] == self.pull.head_sha
        assert "becomes a float" in result["findings"][0]
        assert "what the user typed" not in str(result["findings"])
        assert any(rule.startswith("Rule 1") for rule in result["standards_checked"])


JOBS = {"coder": Fix, "reviewer": Review}
