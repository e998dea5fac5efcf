"""Real PostgreSQL and Redis servers, on loopback, for the length of a test."""

import os
import pwd
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import pytest


@contextmanager
def postgres_server():
    """Yields the URL of an empty database."""
    with Postgres() as server:
        yield server.new_database()


@contextmanager
def redis_server():
    """Yields the URL of an empty Redis."""
    redis = pytest.importorskip("redis")
    program = _program("redis-server", "Redis")
    port = _free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory(prefix="redis-") as folder,
        subprocess.Popen([program, *options, "--logfile", "log"], cwd=folder) as process,
    ):
        try:
            with redis.Redis("127.0.0.1", port) as client:
                _await_start(process, client.ping, redis.ConnectionError, Path(folder, "log"))
            yield f"redis://127.0.0.1:{port}"
        finally:
            process.kill()


class Postgres:
    """A server that a test can also crash, and start again on the same port and data."""

    def __enter__(self):
        self._psycopg = pytest.importorskip("psycopg")
        self._programs = _program("initdb", "PostgreSQL").parent
        self._port = _free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._as_owner = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = ["--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"]
        subprocess.run(
            [self._programs / "initdb", *options, "--no-sync", "data"],
            check=True,
            stdout=subprocess.DEVNULL,
            **self._as_owner,
        )
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = ["-h", "127.0.0.1", "-p", str(self._port), "-k", "", "-c", "fsync=off"]
        log = self._folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", *options],
                stderr=output,
                **self._as_owner,
            )
        _await_start(
            self._process, lambda: self._execute("SELECT 1"), self._psycopg.OperationalError, log
        )

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self, options=""):
        name = f"test_{uuid4().hex}"
        self._execute(f"CREATE DATABASE {name} {options}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self._port}/{database}"

    def _execute(self, statement):
        with self._psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement)


class Proxy(socketserver.ThreadingTCPServer):
    """A proxy in front of PostgreSQL, like Cloud SQL's, that can silently stop forwarding."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._port = urlsplit(url).port
        self.url = url.replace(f":{self._port}/", f":{self.server_address[1]}/")
        self._silent = False
        self._silences = 0
        self._closed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever).start()
        return self

    def __exit__(self, *exception):
        self._closed.set()
        self.shutdown()
        self.server_close()

    @contextmanager
    def silent(self):
        """Connections opened before or during this stay open, but never forward data again."""
        self._silent = True
        self._silences += 1
        yield
        self._silent = False

    def finish_request(self, client, address):
        generation = None if self._silent else self._silences
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            other = {client: server, server: client}
            while not self._closed.is_set():
                for end in select.select(list(other), [], [], 0.2)[0]:
                    if generation != self._silences:
                        self._closed.wait()
                    if not (data := end.recv(65536)):
                        return
                    other[end].sendall(data)


def _program(name, product):
    # Debian keeps PostgreSQL's programs off the PATH.
    folders = [*os.get_exec_path(), *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return Path(found).resolve() if name == "initdb" else Path(found)
    fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return fail_or_skip(f"{product} is not installed: there is no `{name}`")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _await_start(process, ping, not_yet, log):
    while process.poll() is None:
        try:
            ping()
        except not_yet:
            time.sleep(0.05)
        else:
            return
    pytest.fail(f"{process.args[0]} did not start:\n{log.read_text()}")
