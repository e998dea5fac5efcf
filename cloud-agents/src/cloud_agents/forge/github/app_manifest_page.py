"""The page on loopback that sends a browser to GitHub with a manifest, and receives the code."""

import html
import json
import queue
import secrets
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from cloud_agents.errors import AgentError

_CODE_LIFETIME_SECONDS = 3600
_PAGE = '<!doctype html><html lang="en"><meta charset="utf-8"><title>cloud-agents</title>{}</html>'
_FORM = """<h1>Create the GitHub App</h1>
<p>GitHub will ask you to confirm its name. It will be created like this:</p>
<pre>{shown}</pre>
<form method="post" action="{action}">
<input type="hidden" name="manifest" value="{manifest}"><button>Continue to GitHub</button>
</form>"""


class ManifestPage:
    """Serves inside a `with` block. Only who knows `url` can see the state, or return a code."""

    def __init__(self, creation_url: str, manifest: Mapping[str, object], port: int) -> None:
        try:
            self._server = _Server(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise AgentError(
                f"cannot listen on port {port}: {error.strerror}. Name another with --port"
            ) from None
        self._server.page = self
        self._state = secrets.token_urlsafe(24)
        self._codes: queue.Queue[str] = queue.Queue()
        origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{origin}/?state={self._state}"
        self._form = _FORM.format(
            shown=html.escape(json.dumps(manifest, indent=2)),
            action=html.escape(f"{creation_url}?state={self._state}"),
            manifest=html.escape(json.dumps({**manifest, "redirect_url": f"{origin}/created"})),
        )

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def wait_for_code(self) -> str:
        try:
            return self._codes.get(timeout=_CODE_LIFETIME_SECONDS)
        except queue.Empty:
            raise AgentError("No App was created within an hour: run this again") from None

    def answer(self, handler: "_Handler") -> None:
        url = urlsplit(handler.path)
        query = dict(parse_qsl(url.query))
        if not secrets.compare_digest(query.get("state", "").encode(), self._state.encode()):
            handler.send_page(403, "<p>Open the address that the terminal shows.</p>")
        elif url.path == "/created" and "code" in query:
            try:
                handler.send_page(200, "<p>Return to the terminal for the next step.</p>")
            finally:
                self._codes.put(query["code"])
        else:
            handler.send_page(200, self._form)


class _Server(ThreadingHTTPServer):
    page: ManifestPage


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        self.server.page.answer(self)

    def send_page(self, status: int, content: str) -> None:
        body = _PAGE.format(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A request's line has the code in it."""
