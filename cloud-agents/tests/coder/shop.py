"""A small project with a bug, on the GitHub stand-in, and a Coder to send to it."""

from functools import partial

from cloud_agents.factory import build_agent, open_engine
from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import settle
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.task import State, Task
from repos import git
from standins.model import call

BRANCH = "fix/issue-42"
BUGGY = "def total(price, count):\n    return price + count\n"
OLD_TEST = "from shop import total\n\n\ndef test_two_of_two():\n    assert total(2, 2) == 4\n"
NEW_TEST = "from shop import total\n\n\ndef test_three():\n    assert total(5, 3) == 15\n"
FILES = {"shop.py": BUGGY, "tests/test_shop.py": OLD_TEST}

# Names its tests as pytest does, needs no install, and starts in a few milliseconds.
QUICK_RUNNER = {
    ".cloud-agents.toml": '[tests]\nsetup = ""\ncommand = "python3 -S run.py"\n',
    "run.py": """\
import os, sys
results = []
for file in sorted(f"tests/{name}" for name in os.listdir("tests") if name.startswith("test_")):
    scope = {}
    try:
        exec(open(file).read(), scope)
    except Exception:
        results.append(f"not ok - {file}")
        continue
    for name in [name for name in scope if name.startswith("test_")]:
        try:
            scope[name]()
            results.append(f"ok - {file}::{name}")
        except Exception as error:
            skip = type(error).__name__ == "SkipTest"
            results.append(f"ok - {file}::{name} # skip" if skip else f"not ok - {file}::{name}")
print(*results, f"1..{len(results)}", sep="\\n")
sys.exit(any(result.startswith("not") for result in results))
""",
}

READ = call("read_file", path="shop.py")
ADD_TEST = call("write_file", path="tests/test_total.py", content=NEW_TEST)
FIX_BUG = call("edit_file", path="shop.py", old="price + count", new="price * count")
BREAK = call("edit_file", path="shop.py", old="price + count", new="price - count")
OPEN = call("github_open_pr", title="Multiply by the count", body="It added.")
DECLINE = call("decline", reason="It works as meant.")


def shell(command):
    return call("run_shell", command=command)


def write(path, content):
    return call("write_file", path=path, content=content)


class Shop:
    def __init__(self, github, files, **hosting):
        self.repo = github.add_repo("acme/shop", files, **hosting)
        self.issue = self.repo.add_issue("Wrong total", "total(5, 3) should be 15.", number=42)
        self.git = partial(git, self.repo.path)

    @property
    def pull(self):
        [pull] = self.repo.pulls.values()
        return pull

    def changed(self, branch=BRANCH):
        return self.git("diff", "--name-only", f"{self.repo.default_branch}...{branch}").split()

    @staticmethod
    async def send(payload, *, id=None, **settings):
        """The finished task. Each call is a new server, which remembers no earlier task."""
        settings = Settings(**settings)
        agent = build_agent("coder", settings)
        order = parse_request(agent, [{"repo_name": "acme/shop", **payload}])
        async with open_engine(agent, settings) as engine:
            task = Task(owner="tester", request=order, **({"id": id} if id else {}))
            return await settle(engine, await engine.submit(task))

    async def fix(self, fields=(), **options):
        return await self.send({"issue_number": 42, **dict(fields)}, **options)

    async def revise(self, findings=(), **options):
        payload = {"action": "revise", "pr_number": self.pull.number, "findings": list(findings)}
        return await self.send(payload, **options)


def outcome(task):
    assert task.state is State.COMPLETED, task.error
    return task.result["test_status"], task.result["proof"], task.result["draft"]


CLEAN = ("passed", "fails_before_passes_after", False)
