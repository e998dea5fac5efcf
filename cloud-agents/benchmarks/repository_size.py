"""What a fix costs on a base that it has seen, with many files, and with a long history.

The repositories are local, so that no stand-in's work is counted as the Coder's.
"""

import itertools
import random
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from figures import Figure
from harness import FIX, REPO

from cloud_agents.agents.coder.evidence import BASE_RUN
from coder.shop import FILES
from repos import git
from servers import Revka, detail_of, result_of, server_process
from standins.model import ModelStandIn

MANY_FILES = 50_000
HISTORY_MB = 500
ROUNDS = 3
# On some disks it takes minutes to remove that many files.
IN_MEMORY = "/dev/shm"


def same_base():
    with local_coder([FILES]) as coder:
        first, second = coder.fix(1), coder.fix(2)
    setup = [detail["timings"]["setup"] for detail in (second, first)]
    yield _ratio("Set-up in a second fix on one base, against the first", *setup, 0.05)
    [base_run] = [run for run in first["tests"] if run["label"] == BASE_RUN]
    # A run that is not the cached one took another number of milliseconds.
    again = [run for run in second["tests"] if run["label"] == BASE_RUN and run != base_run]
    yield Figure("Runs of the base's suite in that second fix", len(again), "exactly", 0)


def many_files():
    files = {
        f"lib/part{n // 2500}/group{n // 50}/module{n}.py": "".join(
            f"value_{n}_{line} = compute({line})\n" for line in range(30)
        )
        for n in range(MANY_FILES - len(FILES) - 1)
    }
    files["pytest.ini"] = "[pytest]\ntestpaths = tests\n"
    with local_coder([FILES | files], IN_MEMORY) as coder:
        coder.fix(1)  # the clone, and the install of pytest
        own, checkouts = [], []
        for issue in range(2, 2 + ROUNDS):
            checkouts.append(coder.checkout_seconds())
            detail = coder.fix(issue)
            own.append(detail["seconds"] - detail["timings"]["tests"])
        status = Path(f"/proc/{coder.server.process.pid}/status").read_text()
    measure = f"A fix in {MANY_FILES:,} files, less its test runs, against `git checkout`"
    yield _ratio(measure, median(own), median(checkouts), 3)
    peak = int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024
    yield Figure("The Coder's peak memory in those fixes", peak, "under", 300, "MiB")


def long_history():
    seeded = random.Random(0)
    assets = ({"asset.bin": seeded.randbytes(10**7)} for _ in range(HISTORY_MB // 10))
    with local_coder(itertools.chain([FILES], assets, [{"asset.bin": ""}])) as coder:
        coder.fix(1)  # the clone, and the install of pytest
        firsts, seconds = [], []
        for issue in range(2, 2 + ROUNDS):
            for times in (firsts, seconds):
                coder.commit([{"NEWS": f"{issue}.{len(firsts)}"}])
                times.append(coder.fix(issue)["seconds"])
    measure = f"A second fix of an issue, with {HISTORY_MB} MB of history, against the first"
    yield _ratio(measure, median(seconds), median(firsts), 2)


def _ratio(measure, seconds, baseline, target):
    basis = f"{seconds:.2f} s, {baseline:.2f} s"
    return Figure(measure, seconds / baseline, "at most", target, "times", basis)


@contextmanager
def local_coder(commits, parent=None):
    with TemporaryDirectory(dir=parent) as folder, ModelStandIn() as model:
        model.respond(lambda request: FIX[request.turn])
        env = {
            "LOCAL_REPOS": f"{REPO}={folder}/shop.git",
            "CACHE_DIR": f"{folder}/cache",
            "WORKSPACE_DIR": f"{folder}/tasks",
        }
        git(folder, "init", "--quiet", "--bare", "--initial-branch=main", "shop.git")
        with server_process("coder", model.env | env) as server:
            coder = LocalCoder(Path(folder), server)
            coder.commit(commits)
            yield coder


class LocalCoder:
    def __init__(self, folder, server):
        self.folder, self.server, self.repo = folder, server, folder / "shop.git"

    def commit(self, commits):
        """Add commits to main, each of some files by path."""
        parent = b"from main^0\n" if git(self.repo, "branch", "--list", "main") else b""
        command = ["git", "-c", "pack.compression=1", "fast-import", "--quiet", "--depth=0"]
        with subprocess.Popen(command, cwd=self.repo, stdin=subprocess.PIPE) as importer:
            write = importer.stdin.write
            for files in commits:
                write(b"commit refs/heads/main\ncommitter Test <> %d +0000\n" % time.time())
                write(b"data 6\nChange\n" + parent)
                parent = b""
                for path, content in files.items():
                    data = content if isinstance(content, bytes) else content.encode()
                    write(b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data))
        assert importer.returncode == 0

    def fix(self, issue):
        """The task's detail, with the `seconds` from sending it to its result."""
        payload = {
            "repo_name": REPO,
            "issue_number": 1000 + issue,
            "issue_title": "Wrong total",
            "issue_body": "total(5, 3) should be 15.",
        }
        started = time.perf_counter()
        task = Revka(self.server.url, timeout=600).send(payload, configuration={"blocking": True})
        seconds = time.perf_counter() - started
        result = result_of(task)
        assert (result["proof"], result["draft"]) == ("fails_before_passes_after", False), result
        while any((self.folder / "tasks").iterdir()):  # so that removal slows no other figure
            time.sleep(0.05)
        return detail_of(task) | {"seconds": seconds}

    def checkout_seconds(self):
        with TemporaryDirectory(dir=self.folder) as clone:
            git(clone, "clone", "--quiet", "--shared", "--no-checkout", self.repo, ".")
            started = time.perf_counter()
            git(clone, "checkout", "--quiet", "main")
            return time.perf_counter() - started
