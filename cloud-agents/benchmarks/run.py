"""Measure the servers against their targets, and exit with 1 on a miss."""

import argparse
import compileall
import os
import platform
import re
import sys
import time
import traceback
from pathlib import Path

import autopilot
import concurrency
import console
import costs
import instances
import memory
import polling
import recording
import repository_size
import review_size
import startup
from figures import Failure, table
from harness import clean_environment

import cloud_agents
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.settings import Settings

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
RECORD = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- /figures -->)", re.DOTALL)


BENCHMARKS = {
    "reviews": concurrency.reviews,
    "fixes": concurrency.fixes,
    "latency": polling.latency,
    "throughput": polling.throughput,
    "model": costs.model_use,
    "overhead": costs.overhead,
    "cache": repository_size.same_base,
    "files": repository_size.many_files,
    "history": repository_size.long_history,
    "verify": costs.verification,
    "memory": memory.growth,
    "start": startup.first_card,
    "help": startup.help_text,
    "size": review_size.growth,
    "later": review_size.later_review,
    "recording": recording.overhead,
    "list": recording.long_lists,
    "transcript": console.long_transcript,
    "instances": instances.three_against_one,
    "webhook": autopilot.webhook,
    "waiting": autopilot.waiting,
    "autopilots": autopilot.three_against_one,
}


def measure(name):
    """A benchmark that raises counts as a miss, and the others still run."""
    started = time.monotonic()
    try:
        figures = list(BENCHMARKS[name]())
    except Exception:  # noqa: BLE001
        traceback.print_exc()
        figures = [Failure(name)]
    print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    return figures


def hardware():
    gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"Measured on {os.cpu_count()} {platform.machine()} cores with {gib:.0f} GiB of memory, "
        f"{platform.system()}, Python {platform.python_version()}, "
        f"sandbox `{open_sandbox(Settings()).kind}`."
    )


def record(name, figures):
    """Replaces this benchmark's rows on the page, and keeps those of the others."""
    text = PAGE.read_text()
    lines = RECORD.search(text)[0].splitlines()
    old = {
        each: [line for line in lines if line.startswith(f"| `{each}` |")] for each in BENCHMARKS
    }
    new = [f"| `{name}` | {' | '.join(figure.cells)} |" for figure in figures]
    rows = [row for each in (old | {name: new}).values() for row in each]
    head = ["| Name | Measure | Figure | Target | Result |", "|---|---|---|---|---|"]
    page = "\n".join(["", *head, *rows, "", hardware(), "", ""])
    PAGE.write_text(RECORD.sub(lambda match: page, text))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of: {', '.join(BENCHMARKS)}. Default: all")
    parser.add_argument("--write", action="store_true", help="record their rows in the docs")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}: choose from {', '.join(BENCHMARKS)}")

    # As pip does on install. With PYTHONDONTWRITEBYTECODE, every start would compile again.
    compileall.compile_dir(Path(cloud_agents.__file__).parent, quiet=1)
    with clean_environment():
        figures = {}
        for name in args.names or BENCHMARKS:
            figures[name] = measure(name)
            if args.write:
                record(name, figures[name])
        every = [figure for each in figures.values() for figure in each]
        print(f"{table(every)}\n\n{hardware()}")
    return 0 if all(figure.met for figure in every) else 1


if __name__ == "__main__":
    sys.exit(main())
