"""Small Java builds, and a mirror on loopback that serves Debian's Maven repository."""

import base64
import hashlib
import io
import os
import shutil
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

DEBIAN = Path("/usr/share/maven-repo")
PASSWORD = "mirror-password-1234"

CALC = "core/src/main/java/shop/Calc.java"
CALC_TEST = "core/src/test/java/shop/CalcTest.java"
CART_TEST = "app/src/test/java/shop/CartTest.java"


def require(program):
    needed = ("junit/junit", "org/junit/jupiter", "org/apache/maven/plugins/maven-surefire-plugin")
    if not (shutil.which(program) and all((DEBIAN / path).is_dir() for path in needed)):
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip(f"`{program}` or Debian's Java libraries are not installed: see .ci/run")


def calc(body="return a + b;"):
    return f"package shop;\npublic class Calc {{ static int add(int a, int b) {{ {body} }} }}\n"


def junit_class(name, annotation="org.junit.Test", **methods):
    tests = "".join(f"  @Test public void {m}() {{ {body} }}\n" for m, body in methods.items())
    return f"package shop;\nimport {annotation};\npublic class {name} {{\n{tests}}}\n"


def sources(app_annotation="org.junit.Test"):
    """Two modules. `app` uses `core`, in which one test fails."""
    adds = "assert Calc.add(1, 2) == 3;"
    return {
        CALC: calc(),
        CALC_TEST: junit_class("CalcTest", adds=adds, broken="assert false;"),
        CART_TEST: junit_class("CartTest", app_annotation, totals=adds),
    }


def library(name, needs=""):
    """The files of `org.acme:NAME:1.0`, which holds the resource `NAME.txt`."""
    jar = io.BytesIO()
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr(f"{name}.txt", name)
    pom = (
        f"<project><modelVersion>4.0.0</modelVersion>{coordinates('org.acme', name, '1.0')}"
        f"<dependencies>{needs}</dependencies></project>"
    )
    stem = f"/org/acme/{name}/1.0/{name}-1.0"
    return {f"{stem}.pom": pom.encode(), f"{stem}.jar": jar.getvalue()}


def coordinates(group, name, version):
    return f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"


def dependency(group, name, version):
    return f"<dependency>{coordinates(group, name, version)}</dependency>"


LIBRARIES = library("money", dependency("org.acme", "units", "1.0")) | library("units")
USES_LIBRARIES = 'assert getClass().getResource("/units.txt") != null;'


@contextmanager
def mirror(files):
    """Yields its URL. All but the distributions under /tools need the password."""
    login = f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.removesuffix(".sha1")
            on_disk = DEBIAN / path.lstrip("/")
            data = files.get(path) or (on_disk.read_bytes() if on_disk.is_file() else b"")
            if data and path != self.path:
                data = hashlib.sha1(data, usedforsecurity=False).hexdigest().encode()
            allowed = self.headers["Authorization"] == login or self.path.startswith("/tools/")
            data = data if allowed else b""
            self.send_response(200 if data else 404 if allowed else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="mirror"')
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data if self.command == "GET" else b"")

        do_HEAD = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


async def tree(testbed, change):
    return await testbed.clone.with_files(testbed.base, {p: t.encode() for p, t in change.items()})
