"""The git repository behind a hosted one."""

import os
import re
import subprocess
import time
from functools import cache

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
CONFIG = """
[gc]
auto = 0
[receive]
autogc = false
hideRefs = refs/pull
[transfer]
hideRefs = refs/forks
[uploadpack]
allowAnySHA1InWant = true
allowFilter = true
[user]
name = GitHub
email = noreply@example.invalid
"""
STATUS = {"A": "added", "D": "removed", "M": "modified", "R": "renamed", "T": "changed"}
LARGE_PATCH_BYTES = 300_000
LARGE_PATCH_LINES = 20_000


class Bare:
    """Refs are never packed, so they are read as files. Queries about commits are cached."""

    def __init__(self, path, default_branch):
        self.path = path
        path.mkdir(parents=True)
        self.run("init", "--quiet", "--bare", "--template=", "--initial-branch", default_branch)
        with (path / "config").open("a") as config:
            config.write(CONFIG)
        self.ask = cache(self._ask)
        self.files = cache(self._files)

    def run(self, *args, stdin=b"", env=None, check=True):
        done = subprocess.run(
            ["git", *args], cwd=self.path, env=ENV | (env or {}), input=stdin, capture_output=True
        )
        assert not (check and done.returncode), done.stderr.decode()
        return None if done.returncode else done.stdout

    def _ask(self, *args):
        """Only for queries that name commits by id. None if git fails."""
        output = self.run(*args, check=False)
        return None if output is None else output.decode(errors="replace").removesuffix("\n")

    def ref(self, name):
        path = self.path / name
        return path.read_text().strip() if path.is_file() else None

    def set_ref(self, name, sha):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / "next-ref").write_text(f"{sha}\n")
        (self.path / "next-ref").replace(self.path / name)

    def resolve(self, revision):
        if sha := self.ref(f"refs/heads/{revision}"):
            return sha
        ask = self.ask if re.fullmatch("[0-9a-f]{40}", revision) else self._ask
        return ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def commit(self, ref, parent, files, message):
        """A file is text, bytes, None to delete it, or (mode, content) for any other kind."""

        def data(content):
            raw = content if isinstance(content, bytes) else content.encode()
            return b"data %d\n%s\n" % (len(raw), raw)

        who = f"Maintainer <maintainer@example.invalid> {int(time.time())} +0000"
        script = [f"commit {ref}\ncommitter {who}\n".encode(), data(message)]
        script += [f"from {parent}\n".encode()] if parent else []
        for name, entry in files.items():
            path = '"' + "".join(f"\\{byte:03o}" for byte in str(name).encode()) + '"'
            mode, content = entry if isinstance(entry, tuple) else ("100644", entry)
            if content is None:
                script.append(f"D {path}\n".encode())
            elif mode == "160000":
                script.append(f"M {mode} {content} {path}\n".encode())
            else:
                script += [f"M {mode} inline {path}\n".encode(), data(content)]
        self.run("fast-import", "--quiet", "--force", stdin=b"".join(script))
        return self.ref(ref)

    def merge_base(self, one, other):
        return self.ask("merge-base", one, other)

    def merged_tree(self, base, head):
        if self.merge_base(base, head) == base:
            return f"{head}^{{tree}}"
        return self.ask("merge-tree", "--write-tree", "--no-messages", base, head)

    def diff(self, base, head):
        return self.ask("diff", "--find-renames", f"{base}...{head}")

    def _files(self, base, head):
        raw = self.ask("diff", "--find-renames", "--raw", "--no-abbrev", "-z", f"{base}...{head}")
        fields = raw.split("\0")[-2::-1]
        sections = re.split(r"(?m)^diff --git ", self.diff(base, head))[:0:-1]
        files = []
        while fields:
            *_, blob, code = fields.pop().split()
            entry = {"previous_filename": fields.pop()} if code[0] == "R" else {}
            parts = [sections.pop() for _ in range(2 if code == "T" else 1)]
            hunks = [part[part.index("\n@@") + 1 :] for part in parts if "\n@@" in part]
            patch = "".join(hunks).removesuffix("\n")
            if len(patch) > LARGE_PATCH_BYTES or patch.count("\n") > LARGE_PATCH_LINES:
                patch = ""
            added, removed = patch.count("\n+"), patch.count("\n-")
            entry |= {"filename": fields.pop(), "sha": blob, "status": STATUS[code[0]]}
            entry |= {"additions": added, "deletions": removed, "changes": added + removed}
            files.append(entry | ({"patch": patch} if patch else {}))
        return files

    def serve(self, request, path):
        """Status, headers and body from `git http-backend`."""
        env = {
            "GIT_PROJECT_ROOT": str(self.path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "REMOTE_USER": "pusher",
            "REQUEST_METHOD": request.method,
            "QUERY_STRING": "&".join(f"{key}={value}" for key, value in request.query.items()),
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(request.body)),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        output = self.run("http-backend", stdin=request.body, env=env, check=False)
        head, _, body = (output or b"Status: 500 Failed\r\n\r\n").partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        headers.pop("Content-Length", None)
        return int(headers.pop("Status", "200")[:3]), headers, body
