"""Runs gcloud on the project. A dry run only prints, and assumes that the project is empty."""

import shlex
import subprocess
import sys
import time

from script import project, switch

from cloud_agents.errors import AgentError

# A new account can take a minute to become visible to the services that grant it roles.
GRANT_TRIES = 6


class Gcloud:
    def __init__(self) -> None:
        self.project = project()
        self.dry_run = switch("DRY_RUN")

    def read(self, *args: str, fields: str) -> list[list[str]]:
        """The fields of each resource that a command lists or describes."""
        if self.dry_run:
            return []
        done = self._run([*args, "--format", f"value({fields})"], stdout=subprocess.PIPE)
        _require_success(done)
        return [line.split("\t") for line in done.stdout.splitlines() if line.strip()]

    def change(self, *args: str, stdin: str = "", tries: int = 1) -> None:
        print(shlex.join(self._command(list(args))), flush=True)
        if self.dry_run:
            return
        for attempt in range(tries):
            time.sleep(2**attempt - 1)
            # gcloud's messages go to stderr. On stdout it would dump whole policies.
            done = self._run(list(args), stdout=subprocess.DEVNULL, stdin=stdin)
            if done.returncode == 0:
                break
            if attempt + 1 < tries:
                print("Trying that again.", file=sys.stderr)
        _require_success(done)

    def grant(self, group: str, resource: str, role: str, member: str, *flags: str) -> None:
        held = self.read(
            *(*group.split(), "get-iam-policy", resource, *flags),
            *("--flatten", "bindings[].members"),
            fields="bindings.role,bindings.members,bindings.condition.title",
        )
        if [role, member, ""] not in held:
            self.change(
                *(*group.split(), "add-iam-policy-binding", resource, *flags),
                *("--member", member, "--role", role, "--condition", "None"),
                tries=GRANT_TRIES,
            )

    def _command(self, args: list[str]) -> list[str]:
        return ["gcloud", *args, "--project", self.project, "--quiet"]

    def _run(
        self, args: list[str], *, stdout: int, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                self._command(args), input=stdin, stdout=stdout, text=True, check=False
            )
        except FileNotFoundError:
            raise AgentError(
                "gcloud is not on PATH: install the Google Cloud CLI, and run `gcloud auth login`"
            ) from None


def _require_success(done: subprocess.CompletedProcess[str]) -> None:
    if done.returncode:
        raise AgentError(f"`{' '.join(done.args[:4])} …` failed, for the reason above")
