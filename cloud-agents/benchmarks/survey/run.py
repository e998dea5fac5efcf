"""Runs `cloud-agents fix` on published projects, with a scripted change and no config file."""

import argparse
import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

from cloud_agents.errors import AgentError
from cloud_agents.evaluation.releases import unpack_release
from cloud_agents.settings import Settings
from cloud_agents.settings.groups import SandboxSettings

HERE = Path(__file__).parent
PAGE = HERE.parents[2] / "docs" / "repositories.md"
RECORD = re.compile(r"(?<=<!-- survey -->\n).*(?=<!-- /survey -->)", re.DOTALL)
COMMAND = [str(Path(sys.executable).with_name("cloud-agents")), "--env-file", os.devnull]
CHANGES = tomllib.loads((HERE / "changes.toml").read_text())
ISSUE = "Add a function that limits a percentage to the range from 0 to 100"


@dataclass(frozen=True)
class Project:
    name: str
    source: str
    kind: str
    change: str
    code: str
    test: str
    module: str = ""
    test_before: str = ""


@dataclass(frozen=True)
class Row:
    project: Project
    miss: str | None
    command: str = ""
    tests: int | None = None

    def __str__(self):
        version = re.findall(r"\d+(?:\.\d+)+", self.project.source)[-1]
        cells = [
            f"{self.project.name} {version}",
            self.project.kind,
            self.command and f"`{self.command}`",
            "" if self.tests is None else f"{self.tests:,}",
            f"**Missed:** {self.miss}" if self.miss else "Proven",
        ]
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in cells) + " |"


def main():
    listed = tomllib.loads((HERE / "projects.toml").read_text())["projects"]
    projects = {entry["name"]: Project(**entry) for entry in listed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these projects")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("eval-results/survey"))
    parser.add_argument("--sources", type=Path, help="has the projects, unpacked under their names")
    parser.add_argument("--write", action="store_true", help="record the table in the docs")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in projects]:
        parser.error(f"there is no project {unknown[0]}: choose from {', '.join(projects)}")
    if args.write and args.names:
        parser.error("--write records one whole run: leave out the names")

    args.out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        chosen = [projects[name] for name in args.names or projects]
        rows = list(pool.map(lambda project: survey(project, args.out, args.sources), chosen))
    proven = sum(not row.miss for row in rows)
    head = "| Project | Kind | Command found | Tests passing on the base | Result |\n" + "|---" * 5
    record = f"**{proven} of {len(rows)}** reach a proof.\n\n{head}|\n" + "\n".join(map(str, rows))
    print(record)
    if args.write:
        PAGE.write_text(RECORD.sub(lambda match: f"\n{record}\n\n", PAGE.read_text()))
    return 0 if proven == len(rows) else 1


def survey(project, out, sources):
    started = time.monotonic()
    with TemporaryDirectory(prefix="survey-") as scratch:
        repo, script = Path(scratch, "repo"), Path(scratch, "script.json")
        try:
            check_out(project, repo, sources)
        except (AgentError, subprocess.CalledProcessError) as error:
            print(f"{project.name}: {error}", file=sys.stderr)
            return Row(project, "it could not be downloaded")
        script.write_text(json.dumps([{"when": ISSUE, "replies": replies(project, repo)}]))
        # The user's other settings could send the task to another model, store or database.
        ours = Settings.model_fields.keys() - SandboxSettings.model_fields.keys()
        env = {name: value for name, value in os.environ.items() if name.lower() not in ours}
        done = subprocess.run(
            [*COMMAND, "fix", repo, "--issue", ISSUE, "--json"],
            env=env | {"MODEL_SCRIPT": str(script), "REVIEWER_DATASTORE_ID": ""},
            capture_output=True,
            text=True,
            check=False,
        )
    (out / f"{project.name.replace('/', '-')}.log").write_text(done.stderr + done.stdout)
    row = read_result(project, json.loads(done.stdout or "{}"))
    print(f"{time.monotonic() - started:4.0f} s {row}", file=sys.stderr)
    return row


def check_out(project, repo, sources):
    """A repository whose one commit holds the published files."""
    source = project.source
    if sources:
        shutil.copytree(sources / project.name, repo, symlinks=True)
    elif source.startswith("debian:"):
        unpack_from_debian(*source.removeprefix("debian:").split("/"), repo)
    else:
        asyncio.run(unpack_release(source, repo))
    git = ["git", "-C", repo, "-c", "user.name=Survey", "-c", "user.email=survey@example.invalid"]
    for step in (["init", "-qb", "main"], ["add", "--force", "."], ["commit", "-qm", "Release"]):
        subprocess.run([*git, *step], check=True, capture_output=True)


def unpack_from_debian(package, tarball, repo):
    listing = subprocess.check_output(["apt-get", "download", "--print-uris", package], text=True)
    pool = listing.split("'")[1].rpartition("/")[0]
    archive, unpacked = repo.with_name(tarball), repo.with_name("unpacked")
    download = ["/usr/lib/apt/apt-helper", "download-file", f"{pool}/{tarball}", archive]
    subprocess.run(download, check=True, capture_output=True)
    with tarfile.open(archive) as tar:
        tar.extractall(unpacked, filter="data")
    next(unpacked.iterdir()).rename(repo)


def replies(project, repo):
    change = CHANGES[project.change]
    code = CHANGES[change.get("code_from", project.change)]["code"]
    files, calls = {}, []
    additions = [(project.test, change["test"], project.test_before), (project.code, code, "")]
    for path, template, before in additions:
        text = Template(template).substitute(module=project.module)
        if path not in files and (repo / path).exists():
            files[path] = (repo / path).read_text()
        calls.append(addition(path, files.get(path), text, before))
        files[path] = files.get(path, "") + text
    submit = {"tool": "github_open_pr", "args": {"title": ISSUE, "body": "With a test."}}
    # If the change is handed back, the script can only submit it again.
    return [*calls, *[submit] * 5]


def addition(path, present, text, before):
    """The tool call that adds text to a file: before a line, or at the end."""
    if present is None:
        return {"tool": "write_file", "args": {"path": path, "content": text}}
    old = before or next(
        present[-length:]
        for length in range(40, len(present) + 40, 40)
        if present.count(present[-length:]) == 1
    )
    new = text + old if before else old + text
    return {"tool": "edit_file", "args": {"path": path, "old": old, "new": new}}


def read_result(project, result):
    detail = result.get("detail") or {}
    base = (detail.get("tests") or [{}])[0]
    ending = (result.get("test_status"), result.get("proof"), result.get("draft"))
    miss = None
    if ending != ("passed", "fails_before_passes_after", False):
        reasons = detail.get("draft_reasons") or [
            result.get("error") or ", ".join(map(str, ending))
        ]
        miss = reasons[0].strip().splitlines()[0][:160]
    return Row(project, miss, base.get("command", ""), base.get("passed"))


if __name__ == "__main__":
    sys.exit(main())
