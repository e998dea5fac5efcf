"""A proxy in front of the model's server that keeps each conversation, for people to read."""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx


@contextmanager
def recording(url: str, folder: Path) -> Iterator[str]:
    """The proxy's URL. A conversation's file is named by its first message."""
    folder.mkdir(parents=True, exist_ok=True)

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = httpx.post(url + self.path, json=request, timeout=None, trust_env=False)
            messages = request["messages"]
            last = reply.json()["choices"][0]["message"] if reply.is_success else reply.json()
            name = hashlib.sha256(json.dumps(messages[:2]).encode()).hexdigest()[:12]
            (folder / f"{name}.json").write_text(json.dumps([*messages, last], indent=1))
            self.send_response(reply.status_code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
