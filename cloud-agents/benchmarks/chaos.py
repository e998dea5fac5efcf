"""The autopilot on a real Gitea, with lost and repeated deliveries, and killed again and again.

The model is scripted, so this shows nothing of a model's ability. Exits with 1 on a miss.
"""

import argparse
import random
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from figures import Figure, table
from harness import clean_environment

from cloud_agents.agents.coder.evidence_marker import read_evidence
from cloud_agents.demo.gitea import start_gitea
from coder.shop import QUICK_RUNNER, write
from pipeline.team import SECRET, STATUS, autopilot_env
from reviewer.reviewing import proposal
from servers import server_process
from standins.loopback import Response, StandIn, free_port
from standins.model import ModelStandIn, call

REPO = "acme/sums"
DROPPED = REPEATED = 0.2
STALLED_SECONDS = 600


class Relay(StandIn):
    """Between Gitea and the autopilot. A repeat comes seconds late, and so out of order."""

    def __init__(self, target, chance):
        self.target, self.chance, self.counts = target, chance, Counter()

    def handle(self, request):
        draw = self.chance.random()
        fate = "dropped" if draw < DROPPED else "repeated" if draw < DROPPED + REPEATED else "once"
        self.counts[fate] += 1
        if fate != "dropped":
            self._send(request)
        if fate == "repeated":
            repeat = threading.Timer(self.chance.uniform(0, 10), self._send, [request])
            repeat.daemon = True
            repeat.start()
        return Response()

    def _send(self, request):
        headers = {name: it for name, it in request.headers.items() if name.startswith("X-")}
        with suppress(httpx.TransportError):  # it has just been killed
            httpx.post(self.target, content=request.body, headers=headers, verify=False)


def reply(request):
    if "github_open_pr" not in str(request.tools):
        return proposal(summary="Multiplies.")
    n = int(re.search(r"times_(\d+) adds", request.prompt)[1])
    test = f"from times_{n} import times\n\n\ndef test_times():\n    assert times(7) == {7 * n}\n"
    return [
        write(f"tests/test_times_{n}.py", test),
        call("edit_file", path=f"times_{n}.py", old="x +", new="x *"),
        call("github_open_pr", title=f"Multiply by {n}", body="It added."),
    ][request.turn]


def project(count):
    config = QUICK_RUNNER[".cloud-agents.toml"] + '[autopilot]\nmerge = "proven"\n'
    modules = {f"times_{n}.py": f"def times(x):\n    return x + {n}\n" for n in range(1, count + 1)}
    first = {"tests/test_start.py": "def test_start():\n    import times_1\n"}
    return QUICK_RUNNER | modules | first | {".cloud-agents.toml": config}


def run(count, kills, chance):
    port = free_port()
    with (
        TemporaryDirectory() as folder,
        start_gitea() as gitea,
        ModelStandIn() as model,
        Relay(f"http://127.0.0.1:{port}/webhook", chance) as relay,
    ):
        model.respond(reply)
        bot = gitea.add_user("agent")
        repo = gitea.add_user("maintainer").add_repo(REPO, project(count))
        repo.add_collaborator(bot)
        repo.add_hook(relay.url, SECRET)
        quick = {"TAKEOVER_SECONDS": "5", "MERGE_CHECKS_GRACE_SECONDS": "0"}
        pace = {"SWEEP_SECONDS": "10", "DATABASE_POLL_SECONDS": ""}
        env = gitea.env(bot) | model.env | autopilot_env(folder, **quick, **pace)

        def api_list(path, **query):
            pages = (repo.api("GET", path, limit=50, page=n, **query) for n in range(1, 100))
            return [each for page in iter(pages.__next__, []) for each in page]

        def progress():
            """One for each pull request that has been opened, and one for each merge."""
            git = ["git", f"--git-dir={gitea.git_dir(REPO)}"]
            pulls = subprocess.check_output([*git, "for-each-ref", "refs/pull"]).count(b"\n")
            return pulls + int(subprocess.check_output([*git, "rev-list", "--count", "main"])) - 1

        def is_finished():
            return progress() >= 2 * count and all(
                "### Merged" in "".join(repo.comments(number)) for number in issues
            )

        issues = []
        for moment in [*sorted(chance.sample(range(1, 2 * count - 1), kills)), None]:
            with server_process("autopilot", env, port=port) as server:
                while (n := len(issues) + 1) <= count:
                    issues.append(repo.add_issue(f"times_{n} adds", f"It should give x * {n}."))
                    repo.label(issues[-1], "agent")
                _wait(server, progress, is_finished, moment)
                if moment:
                    time.sleep(chance.uniform(0, 3))
                    server.process.kill()
                    print(f"killed at {progress()} of {2 * count}", file=sys.stderr)

        pulls = api_list("/pulls", state="all")
        branches = Counter(pull["head"]["label"] for pull in pulls)
        statuses = [sum(STATUS in each for each in repo.comments(number)) for number in issues]
        reviews = [len(repo.api("GET", f"/pulls/{pull['number']}/reviews")) for pull in pulls]
        commits = _commits(gitea.git_dir(REPO), Path(folder, "clone"))
        tested = {pull["merge_commit_sha"]: read_evidence(pull["body"]).base for pull in pulls}
        figures = {
            "Merges on main": len(commits) - 1,
            "Issues closed": len(api_list("/issues", state="closed", type="issues")),
            "Pull requests": len(pulls),
            "Issues with one pull request": sum(branches[f"fix/issue-{n}"] == 1 for n in issues),
            "Issues with one status comment": statuses.count(1),
            "Pull requests with one review": reviews.count(1),
            "Merges after which the suite passes": sum(green for _, _, green in commits[1:]),
            "Merges onto the commit that was tested": sum(
                tested.get(sha) == parent for sha, parent, _ in commits[1:]
            ),
        }
        print(f"deliveries: {dict(relay.counts)}; kills: {kills}", file=sys.stderr)
        return [Figure(name, value, "exactly", count) for name, value in figures.items()]


def _wait(server, progress, is_finished, moment):
    last, since = None, time.monotonic()
    while not (progress() >= moment if moment else is_finished()):
        if (now := progress()) != last:
            last, since = now, time.monotonic()
        assert time.monotonic() - since < STALLED_SECONDS, f"stalled at {now}:\n{server.log()}"
        time.sleep(1)
    for line in server.log().splitlines():
        if '"INFO"' not in line:
            print(line[:600], file=sys.stderr)


def _commits(git_dir, clone):
    """Each commit of main, oldest first, with its parent and whether its suite passes."""
    clone.mkdir()
    git = ["git", f"--git-dir={git_dir}"]
    commits = []
    log = subprocess.check_output([*git, "log", "--reverse", "--format=%H %P", "main"], text=True)
    for sha, _, parent in (line.partition(" ") for line in log.splitlines()):
        (tree := clone / sha).mkdir()
        archive = subprocess.check_output([*git, "archive", sha])
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        suite = subprocess.run([sys.executable, "-S", "run.py"], cwd=tree, capture_output=True)
        commits.append((sha, parent, suite.returncode == 0))
    return commits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--issues", type=int, default=100)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    args, started = parser.parse_args(), time.monotonic()
    with clean_environment():
        figures = run(args.issues, args.kills, random.Random(args.seed))
    print(f"{table(figures)}\n\nIt took {time.monotonic() - started:.0f} s.")
    return 0 if all(figure.met for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
