"""Runs commands confined."""

import asyncio
import marshal
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cloud_agents.sandbox import supervisor
from cloud_agents.sandbox.command import Command, CommandResult
from cloud_agents.sandbox.confinement import Kind, build_confinement
from cloud_agents.sandbox.registries import Registries
from cloud_agents.sandbox.system import System, outermost
from cloud_agents.settings.groups import SandboxSettings
from cloud_agents.text import without_colour
from cloud_agents.threads import run_to_completion

HEAD_BYTES, TAIL_BYTES = 4_000, 12_000
# Kept beyond each cut and dropped after redaction, so that no cut leaves half of a secret.
_MARGIN = 1_000
_SUPERVISOR = (sys.executable, "-I", "-S", supervisor.__file__)
_ENV = {
    "LANG": "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8",
    "TERM": "dumb",
    "CI": "true",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
}


@dataclass(frozen=True)
class Sandbox:
    kind: Kind
    settings: SandboxSettings
    system: System
    registries: Registries
    ports: frozenset[int]
    """The TCP ports that a networked command may connect to."""

    async def run(self, command: Command) -> CommandResult:
        """When this returns or is cancelled, nothing that the command started still runs."""
        with self._supervisor_input(command) as (spec, descriptors):
            process = await asyncio.create_subprocess_exec(
                *_SUPERVISOR,
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=descriptors,
                start_new_session=True,
            )
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.write(spec)
            report = await process.stdout.read()
        finally:
            process.stdin.close()
            await run_to_completion(process.wait())
        return self._result(command, report)

    def probe(self) -> CommandResult:
        """Run a command that does nothing, and wait for it."""
        command = Command(script=":", folder=Path("/"), seconds=30)
        with (
            self._supervisor_input(command) as (spec, descriptors),
            subprocess.Popen(
                _SUPERVISOR,
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=descriptors,
            ) as process,
        ):
            assert process.stdin
            assert process.stdout
            process.stdin.write(spec)
            process.stdin.flush()
            return self._result(command, process.stdout.read())

    @contextmanager
    def _supervisor_input(self, command: Command) -> Iterator[tuple[bytes, list[int]]]:
        readable = outermost([*self.system.readable, *command.readable])
        confinement = build_confinement(self.kind, command, readable, self.ports)
        descriptors = [] if confinement.ruleset is None else [confinement.ruleset]
        path = os.pathsep.join(map(str, [*command.path, *self.system.path]))
        spec = {
            "argv": [*confinement.wrapper, self.system.bash, "-c", "--", command.script],
            "env": {**_ENV, **self.system.env, **command.env, "PATH": path},
            "folder": str(command.folder),
            "writable": list(map(str, command.writable)),
            "seconds": command.seconds,
            "memory": self.settings.command_memory_mb << 20,
            "disk": self.settings.workspace_max_mb << 20,
            "keep": (HEAD_BYTES + _MARGIN, TAIL_BYTES + _MARGIN),
            "ruleset": confinement.ruleset,
            "seccomp": confinement.seccomp,
            "drop_capabilities": confinement.drop_capabilities,
        }
        try:
            yield marshal.dumps(spec), descriptors
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _result(self, command: Command, report: bytes) -> CommandResult:
        end, head, tail, size = marshal.loads(report) if report else ("signal", b"", b"", 0)
        if size == len(head) + len(tail):
            output = self._text(head + tail)
        else:
            gap = f"\n[… about {size - HEAD_BYTES - TAIL_BYTES:,} bytes left out …]\n"
            output = self._text(head)[:-_MARGIN] + gap + self._text(tail)[_MARGIN:]
        if isinstance(end, int):
            return CommandResult(end, output)
        limits = {
            "time": f"time limit of {command.seconds:g} s",
            "memory": f"memory limit of {self.settings.command_memory_mb} MB",
            "disk": f"disk limit of {self.settings.workspace_max_mb} MB",
            "processes": f"limit of {supervisor.MAX_PROCESSES} processes",
            "signal": "signal that ended the sandbox",
        }
        return CommandResult(None, output, limits[end])

    def _text(self, output: bytes) -> str:
        return self.settings.redactor(without_colour(output.decode(errors="replace")))
