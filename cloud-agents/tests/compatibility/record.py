"""Writes the installed release's folder. Not part of the suite: see this package's docstring."""

import json
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version

from compatibility import RELEASES_FOLDER
from compatibility.shop import (
    REPO_NAME,
    audit_records,
    issue,
    json_of,
    make_shop,
    write_cases,
)
from compatibility.surface import SECTIONS
from repos import git
from servers import Revka, server_process, until
from standins.model import fail

CENTURY = {
    "QUEUE_TIMEOUT_SECONDS": str(36_500 * 86_400),
    "TASK_RETENTION_DAYS": "36500",
    "AUDIT_RETENTION_DAYS": "36500",
}


def test_record_this_release(tmp_path_factory, model):
    release = RELEASES_FOLDER / version("cloud-agents")
    assert not release.exists(), f"{release.name} is already recorded: set the new version first"
    out, shop = tmp_path_factory.mktemp("release"), make_shop(tmp_path_factory.mktemp("stored"))

    record_evaluations(shop, out / "evaluation")
    use_forge(shop, model)
    record_database(shop, model, out / "database")
    record_forge(shop, out / "forge")
    surface = {}
    for name, read in SECTIONS.items():
        model.delay = 0
        model.requests.clear()
        surface[name] = read(tmp_path_factory.mktemp("surface"), model)
    write(out / "surface.json", readable(surface))
    shutil.copytree(out, release)


def use_forge(shop, model):
    """Leaves #1 closed by the merged #2, #3 with the refused #4, and the issues #5, #6 and #7."""
    json_of("run", shop, "--issue", issue("tax"), "--merge")

    def open_issue(charge):
        model.script(fail(400))
        json_of("fix", shop, "--issue", f"{issue(charge)}\nIt should be 10 €.", code=3)

    open_issue("tip")
    with server_process("coder", {"LOCAL_REPOS": f"{REPO_NAME}={shop}"}) as server:
        revka = Revka(server.url)
        revka.send({"repo_name": REPO_NAME, "issue_number": 3}, id="pushed")
        assert revka.wait("pushed")["pr_number"] == 4
    json_of("review", shop, "--head", "fix/issue-3", "--post", code=1)
    for charge in ("fee", "rent", "toll"):
        open_issue(charge)


def record_database(shop, model, out):
    file = shop.parent / "tasks.db"
    env = CENTURY | {
        "LOCAL_REPOS": f"{REPO_NAME}={shop}",
        "DATABASE_URL": f"sqlite:///{file}",
        "MAX_CONCURRENT_TASKS": "1",
        "TAKEOVER_SECONDS": "1",
    }
    with server_process("coder", env) as server:
        revka = Revka(server.url)
        revka.send({"action": "merge", "repo_name": REPO_NAME, "pr_number": 2}, id="completed")
        revka.send({"repo_name": REPO_NAME, "issue_number": 99}, id="failed")
        finished = [revka.wait("completed"), revka.wait("failed")]
        model.requests.clear()
        model.delay = 600
        revka.send({"repo_name": REPO_NAME, "issue_number": 5}, id="working")
        until(lambda: model.requests)
        revka.send({"repo_name": REPO_NAME, "issue_number": 6}, id="queued")

        def logged():
            records = audit_records(env["DATABASE_URL"])
            return any(record["task_id"] == "queued" for record in records) and records

        records = until(logged)
        server.process.kill()
    with closing(sqlite3.connect(file)) as database:
        write(out / "dump.sql", "\n".join(database.iterdump()))
    write(out / "finished-tasks.json", readable(finished))
    write(out / "audit.json", readable(records))


def record_forge(shop, out):
    """As text. Items are refs to blobs, which fast-export leaves out."""
    listing = git(shop, "for-each-ref", "--format=%(refname) %(objecttype)")
    refs = dict(line.split() for line in listing.splitlines())
    items = {ref: git(shop, "cat-file", "blob", ref) for ref in refs if refs[ref] == "blob"}
    write(
        out / "history.fast-export", git(shop, "fast-export", *sorted(refs.keys() - items.keys()))
    )
    write(out / "items.json", readable(items))


def record_evaluations(shop, out):
    write_cases(shop)
    for kind in ("fix", "review"):
        cases = shop.parent / f"{kind}.jsonl"
        json_of("eval", kind, cases, "--out", shop.parent / kind, "--only=tax")
        shutil.copytree(shop.parent / kind, out / kind, ignore=shutil.ignore_patterns("repos"))
        shutil.copy(cases, out)


def readable(value, indent=""):
    """JSON in which whatever is short stays on one line."""
    line = json.dumps(value, ensure_ascii=False)
    if len(line) <= 90 or not isinstance(value, dict | list):
        return line
    inner = indent + "  "
    if isinstance(value, list):
        rows = [readable(item, inner) for item in value]
    else:
        rows = [f"{json.dumps(key)}: {readable(item, inner)}" for key, item in value.items()]
    body = ",\n".join(inner + row for row in rows)
    return f"{line[0]}\n{body}\n{indent}{line[-1]}"


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"{text}\n", "utf-8")
