"""Load generators on bare sockets: an HTTP library would cost as much as the server it measures.

Each reply to a poll must be a 200 with the expected body.
"""

import json
import selectors
import socket
import time
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

CONNECTIONS = 16
POLL_SECONDS = 0.005


class Poller:
    """Asks for one task over one connection, again and again."""

    def __init__(self, url, task_id, expected):
        address = urlsplit(url)
        call = {"jsonrpc": "2.0", "id": "r1", "method": "tasks/get", "params": {"id": task_id}}
        body = json.dumps(call)
        self._request = (
            f"POST / HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()
        self._expected, self._received = expected, b""
        self.socket = socket.create_connection((address.hostname, address.port), timeout=60)

    def ask(self):
        self._received = b""
        self.socket.sendall(self._request)

    def read(self):
        """Whether the reply is complete."""
        chunk = self.socket.recv(1 << 16)
        assert chunk, "the server closed the connection"
        self._received += chunk
        head, _, body = self._received.partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        assert self._expected.startswith(body), body
        return len(body) == len(self._expected)

    def close(self):
        self.socket.close()


def replies_a_second(url, task_id, expected, seconds):
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for _ in range(CONNECTIONS):
            poller = stack.enter_context(closing(Poller(url, task_id, expected)))
            selector.register(poller.socket, selectors.EVENT_READ, poller)
            poller.ask()
        replies, started, cpu = 0, time.perf_counter(), time.thread_time()
        while (elapsed := time.perf_counter() - started) < seconds:
            for key, _ in selector.select(seconds):
                if key.data.read():
                    replies += 1
                    key.data.ask()
        busy = (time.thread_time() - cpu) / elapsed
    assert busy < 0.5, f"the load generator was {busy:.0%} busy, so it may have set the pace"
    return replies / elapsed


def latencies(url, task_id, expected, seconds):
    """Milliseconds. A slow reply also counts for the polls that fell due while it was awaited."""
    samples, deadline = [], time.perf_counter() + seconds
    with closing(Poller(url, task_id, expected)) as poller:
        while (started := time.perf_counter()) < deadline:
            poller.ask()
            while not poller.read():
                pass
            waited = time.perf_counter() - started
            due = range(1 + int(waited / POLL_SECONDS))
            samples += [1000 * (waited - turn * POLL_SECONDS) for turn in due]
            time.sleep(POLL_SECONDS - waited % POLL_SECONDS)
    return samples


def http_request(method, path, body=b"", headers=()):
    fields = {"Host": "127.0.0.1", "Content-Length": len(body), **dict(headers)}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + body


def exchanges(url, requests, connections):
    """Each request's status and milliseconds. Every reply must be one JSON object."""
    address, unsent, results = urlsplit(url), iter(enumerate(requests)), {}
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())

        def send(connection):
            if following := next(unsent, None):
                sent = (following[0], time.perf_counter(), bytearray())
                connection.sendall(following[1])
                selector.register(connection, selectors.EVENT_READ, sent)

        where = (address.hostname, address.port)
        for connection in [socket.create_connection(where, 60) for _ in range(connections)]:
            send(stack.enter_context(connection))
        while selector.get_map():
            ready = selector.select(60)
            assert ready, "the server did not answer"
            for key, _ in ready:
                number, started, reply = key.data
                chunk = key.fileobj.recv(1 << 16)
                assert chunk, "the server closed the connection"
                reply += chunk
                if reply.endswith(b"}"):
                    results[number] = int(reply[9:12]), 1000 * (time.perf_counter() - started)
                    send(selector.unregister(key.fileobj).fileobj)
    return [results[number] for number in range(len(requests))]
