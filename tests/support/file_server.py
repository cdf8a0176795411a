"""A web server for files, and a proxy, that can misbehave on request."""

import hashlib
import http.client
import re
import threading
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from types import SimpleNamespace


class FileServer(ThreadingHTTPServer):
    """Serves `files`, or relays to the port `upstream`. Each GET takes the next of `faults`, if there is one:

    `("status", 503, headers)` refuses it, `("cut", n)` ends the connection after n bytes of the body, and
    `("stall", n)` sets `stalled` after n bytes and waits for `release`. Each of `refusals`, a status and
    headers, answers one request of any method first.
    """

    daemon_threads = True

    def __init__(self, upstream=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = upstream
        self.files, self.faults, self.requests = {}, deque(), []
        self.refusals = deque()
        self.etags = self.ranges = self.answers_head = True
        self.extra_headers = {}
        self.stalled, self.release = threading.Event(), threading.Event()

    def add(self, name, content):
        self.files[f"/{name}"] = content
        return f"{self.url}/{name}"

    @property
    def gets(self):
        return [request for request in self.requests if request.method == "GET"]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        server = self.server
        server.requests.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, at=monotonic())
        )
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if server.refusals:
            fault, *details = "status", *server.refusals.popleft()
        else:
            fault, *details = server.faults.popleft() if server.faults and self.command == "GET" else (None,)
        if fault == "status":
            status, headers, body = *details, b""
        else:
            status, headers, body = self._relayed() if server.upstream else self._own()
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        with suppress(OSError):
            first = details[0] if fault in ("cut", "stall") else len(body)
            self.wfile.write(body[:first])
            if fault == "stall":
                server.stalled.set()
                server.release.wait()
                self.wfile.write(body[first:])

    do_HEAD = do_PUT = do_GET

    def _own(self):
        server = self.server
        content = server.files.get(self.path.partition("?")[0])
        if content is None or (self.command == "HEAD" and not server.answers_head):
            return (404 if content is None else 405), {}, b""
        etag = f'"{hashlib.md5(content).hexdigest()}"'
        headers = {**({"etag": etag} if server.etags else {}), **server.extra_headers}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("range", ""))
        if not (asked and server.ranges and self.headers.get("if-range", etag) == etag):
            return 200, headers, content
        start, last = int(asked[1]), min(int(asked[2] or len(content)), len(content) - 1)
        if start >= len(content):
            return 416, {**headers, "content-range": f"bytes */{len(content)}"}, b""
        return 206, {**headers, "content-range": f"bytes {start}-{last}/{len(content)}"}, content[start : last + 1]

    def _relayed(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        try:
            connection.request(self.command, self.path, self.body or None, headers=dict(self.headers))
            response = connection.getresponse()
            return response.status, {name.lower(): value for name, value in response.getheaders()}, response.read()
        finally:
            connection.close()


@contextmanager
def file_server(upstream=None):
    with FileServer(upstream) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.release.set()
            server.shutdown()
            thread.join()
