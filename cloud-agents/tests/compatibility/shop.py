"""A small repository, a scripted model that works on it, and the command line.

The repository's tests are shell scripts, so nothing is installed to run them.
"""

import json
import re

from typer.testing import CliRunner

from cloud_agents.cli import build_app
from repos import commit, git, make_repo
from standins.model import answer, call, together

REPO_NAME = "local/shop"
CHARGES = ("tax", "tip", "fee", "rent", "toll")
FIXED = "echo 10\n"
FLAWED = "echo 10 # for now"
"""The model's first fix of the tip, which its review refuses."""

CONFIG = """\
[tests]
setup = ["mkdir -p prepared", "echo yes > prepared/ready"]
command = "sh run-tests.sh"
report = "reports/*.xml"

[review]
skip = ["exports/"]
unchecked = ["samples/"]
"""
RUN_TESTS = """\
mkdir -p reports
status=0
{
  echo '<testsuite>'
  for test in tests/test_*.sh; do
    sh "$test" && failure= || { failure='<failure/>'; status=1; }
    echo "<testcase classname='$test' name='check'>$failure</testcase>"
  done
  echo '</testsuite>'
} > reports/tests.xml
exit $status
"""
CONFLICT = f"{'<' * 7} ours\n0\n{'=' * 7}\n10\n{'>' * 7} theirs\n"


def make_shop(folder):
    files = {
        ".cloud-agents.toml": CONFIG,
        ".gitignore": "prepared/\nreports/\n",
        "run-tests.sh": RUN_TESTS,
        "tests/test_setup.sh": "test -f prepared/ready\n",
    }
    return make_repo(folder / "shop", files | {f"{name}.sh": "echo 0\n" for name in CHARGES})


def issue(charge):
    return f"The {charge} is missing"


def regression_test(charge):
    return {f"tests/test_{charge}.sh": f'test "$(sh {charge}.sh)" = 10\n'}


def respond(request):
    """The stand-in's replies: as the Coder's model, the Reviewer's, or the doctor's."""
    if "github_open_pr" in request.tools:
        return _code(request)
    if "code_is" in json.dumps(request.json):
        return answer({"reason": "The comment says so.", "code_is": "faulty"})
    finding = {
        "path": "tip.sh",
        "line": 1,
        "quote": FLAWED,
        "message": "The amount is a placeholder.",
        "severity": "blocking",
        "rule": "1",
        "suggestion": FIXED.strip(),
    }
    # A question about an earlier finding quotes the old code before the new.
    code = request.text.partition("\n## Code\n")[2].partition("## Change")[0] or request.text
    return answer({"findings": [finding] * (FLAWED in code), "summary": "Sets a charge."})


def _code(request):
    charge = re.search(issue(r"(\w+)"), request.prompt)[1]
    if request.turn == 0:
        return call("read_file", path=f"{charge}.sh")
    if request.turn > 1:
        return call("github_open_pr", title=issue(charge), body=f"Charges the {charge}: 10 €.")
    is_flawed = charge == "tip" and FLAWED not in request.results[0]
    files = regression_test(charge) | {
        f"{charge}.sh": f"{FLAWED}\n" if is_flawed else FIXED,
        f"exports/{charge}.csv": f"{charge},10\n",
        f"samples/{charge}.txt": CONFLICT,
    }
    return together(*(call("write_file", path=path, content=text) for path, text in files.items()))


def config_keys_in_effect(fix, review):
    """Judged by the `--json` output of a sound fix, and of its review."""
    runs = fix["detail"]["tests"]
    effects = {
        "tests.setup": fix["test_status"] == "passed",
        "tests.command": {run["command"] for run in runs} == {"sh run-tests.sh"},
        "tests.report": any(run["passed"] for run in runs),
        "review.skip": any("exports/" in path for path in review["coverage"]["skipped"]),
        "review.unchecked": review["review_status"] == "approved",
    }
    return [key for key, in_effect in effects.items() if in_effect]


def write_cases(shop):
    """Beside the repository: `fix.jsonl` and `review.jsonl`, each with the cases tax and tip."""
    base = git(shop, "rev-list", "--max-parents=0", "main")

    def patch(files):
        git(shop, "switch", "--quiet", "--detach", base)
        diff = git(shop, "diff", base, commit(shop, files))
        git(shop, "switch", "--quiet", "main")
        return f"{diff}\n"

    def fix(charge):
        return {
            "problem_statement": issue(charge),
            "patch": patch({f"{charge}.sh": FIXED}),
            "test_patch": patch(regression_test(charge)),
            "FAIL_TO_PASS": [f"tests/test_{charge}.sh::check"],
        }

    def review(charge):
        defects = [{"path": "tip.sh", "start_line": 1, "end_line": 1}] * (charge == "tip")
        change = {f"{charge}.sh": f"{FLAWED}\n" if defects else FIXED}
        return {"title": issue(charge), "patch": patch(change), "defects": defects}

    for kind in (fix, review):
        cases = [
            {"instance_id": charge, "repo": shop.name, "base_commit": base, **kind(charge)}
            for charge in ("tax", "tip")
        ]
        lines = "".join(f"{json.dumps(case)}\n" for case in cases)
        (shop.parent / f"{kind.__name__}.jsonl").write_text(lines)


def invoke(*args, env=None):
    """Runs a command in this process, which saves importing ADK for each one."""
    return CliRunner().invoke(build_app(), list(map(str, args)), env=env, catch_exceptions=False)


def json_of(*args, code=0):
    done = invoke(*args, "--json")
    assert done.exit_code == code, done.output
    return json.loads(done.stdout)


def audit_records(database_url):
    done = invoke("audit", "--json", "--limit=1000", env={"DATABASE_URL": database_url})
    assert done.exit_code == 0, done.output
    return [json.loads(line) for line in done.stdout.splitlines()]
