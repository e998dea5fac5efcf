"""Runs one command, enforces its limits, and kills every process that it started.

This is a separate program, started once for each command, and it outlives a server that is killed.
It reads the command's spec from stdin, stops the command when stdin closes, and writes the result
to stdout. It imports little, and nothing of ours, since every command waits for it to start.
"""

# ruff: noqa: PTH123, PTH208
import ctypes
import marshal
import os
import resource
import select
import signal
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, NoReturn

MAX_PROCESSES = 1024
_LINUX = sys.platform == "linux"
_TICK_SECONDS = 0.2
_PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 22, 36, 38
_LANDLOCK_RESTRICT_SELF = 446
_CAPABILITY_VERSION_3 = 0x20080522


def libc(function: str, *arguments: object) -> int:
    """Call the C library. Whole numbers go as longs, which variadic functions need."""
    longs = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*longs)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def disk_usage(folders: "Iterable[str]") -> int:
    total, waiting = 0, list(folders)
    while waiting:
        try:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    # Empty files count too, or they could use up the inodes.
                    total += max(entry.stat(follow_symlinks=False).st_blocks * 512, 512)
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
        except OSError:  # removed while it was counted
            continue
    return total


class _Output:
    """The head and the tail of a stream."""

    def __init__(self, head_size: int, tail_size: int) -> None:
        self.head_size, self.tail_size = head_size, tail_size
        self.head = self.tail = b""
        self.size = 0

    def read(self, pipe: int) -> bool:
        chunk = os.read(pipe, 1 << 16)
        room = self.head_size - len(self.head)
        self.head += chunk[:room]
        self.tail = (self.tail + chunk[room:])[-self.tail_size :]
        self.size += len(chunk)
        return bool(chunk)


class _Limits:
    def __init__(self, spec: "dict[str, Any]") -> None:
        self._spec = spec
        self._deadline = time.monotonic() + spec["seconds"]
        self._next_check = time.monotonic() + _TICK_SECONDS
        self._next_disk_scan = 0.0
        self.disk_at_start = self.disk()

    def disk(self) -> int:
        started = time.monotonic()
        used = disk_usage(self._spec["writable"])
        self._next_disk_scan = time.monotonic() + 10 * (time.monotonic() - started)
        return used

    def exceeded(self) -> str | None:
        now = time.monotonic()
        if now > self._deadline:
            return "time"
        if now < self._next_check:
            return None
        self._next_check = now + _TICK_SECONDS
        processes = _descendants()
        if len(processes) > MAX_PROCESSES:
            return "processes"
        if sum(map(_memory, processes)) > self._spec["memory"]:
            return "memory"
        # A command that starts over the disk limit may still run, so that it can free space.
        if now > self._next_disk_scan and self.disk() > max(self._spec["disk"], self.disk_at_start):
            return "disk"
        return None


def _proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:  # it has ended
        return b""


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc") if _LINUX else ())):
        if fields := _proc(pid, "stat").rpartition(b")")[2].split():
            children.setdefault(int(fields[1]), []).append(pid)
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _memory(pid: int) -> int:
    """What is in use, not what is reserved: node and the JVM reserve many gigabytes."""
    lines = _proc(pid, "status").splitlines()
    used = (line for line in lines if line.startswith((b"RssAnon:", b"RssShmem:", b"VmSwap:")))
    return 1024 * sum(int(line.split()[1]) for line in used)


def _exec_command(spec: "dict[str, Any]", output: int, room: int) -> "NoReturn":
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.chdir(spec["folder"])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if (ceiling := resource.getrlimit(resource.RLIMIT_FSIZE)[1]) != resource.RLIM_INFINITY:
            room = min(room, ceiling)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        if _LINUX:
            _confine(spec)
        os.execve(spec["argv"][0], spec["argv"], spec["env"])
    except (OSError, ValueError) as error:
        os.write(2, f"The command could not be started: {error}\n".encode())
    finally:
        os._exit(126)


def _confine(spec: "dict[str, Any]") -> None:
    if os.access("/proc/self/oom_score_adj", os.W_OK):
        with open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # where memory runs out, the kernel ends this, not the server
    libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if spec["drop_capabilities"]:
        libc("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)())
    if spec["ruleset"] is not None:
        libc("syscall", _LANDLOCK_RESTRICT_SELF, spec["ruleset"], 0)
        os.close(spec["ruleset"])
    if spec["seccomp"]:
        code = ctypes.create_string_buffer(spec["seccomp"])
        program = (ctypes.c_size_t * 2)(len(spec["seccomp"]) // 8, ctypes.addressof(code))
        libc("prctl", _PR_SET_SECCOMP, 2, program, 0, 0)


def _reap(command: int) -> tuple[int | None, bool]:
    """The command's exit code if it has just ended, and whether any child is left."""
    exit_code = None
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                code = os.waitstatus_to_exitcode(ended[1])
                exit_code = code if code >= 0 else 128 - code
    except ChildProcessError:
        return exit_code, False
    return exit_code, True


def _kill(pid: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, signal.SIGKILL)
    except OSError:  # it has ended
        pass


def _kill_all(command: int) -> None:
    _kill(-command)
    # Orphans are reparented to this process, even those that left the group, so none is missed.
    while _reap(command)[1]:
        for pid in _descendants() if _LINUX else [-command]:
            _kill(pid)
        time.sleep(0.001)


def _watch(command: int, pipe: int, woken: int, output: _Output, limits: _Limits) -> int | str:
    """The exit code, or the name of what ended the command."""
    streams = [0, pipe, woken]
    while True:
        ready = select.select(streams, [], [], _TICK_SECONDS)[0]
        if 0 in ready:
            return "cancel"
        if pipe in ready and not output.read(pipe):
            streams.remove(pipe)
        if woken in ready:
            if signal.SIGTERM in os.read(woken, 4096):
                return "signal"
            if (exit_code := _reap(command)[0]) is not None:
                return exit_code
        if limit := limits.exceeded():
            return limit


def main() -> None:
    spec = marshal.load(sys.stdin.buffer)
    if _LINUX:
        libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for signal_number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    limits, output = _Limits(spec), _Output(*spec["keep"])
    pipe, write_end = os.pipe()
    if not (command := os.fork()):
        _exec_command(spec, write_end, max(spec["disk"] - limits.disk_at_start, 0))
    os.close(write_end)
    try:
        end = _watch(command, pipe, woken, output, limits)
    finally:
        _kill_all(command)
    if end == "cancel":
        return
    for _ in range(16):  # what the pipe still holds
        if not (select.select([pipe], [], [], 0)[0] and output.read(pipe)):
            break
    if isinstance(end, int) and end and limits.disk() >= spec["disk"]:
        end = "disk"
    marshal.dump((end, output.head, output.tail, output.size), sys.stdout.buffer)


if __name__ == "__main__":
    main()
