"""The kernel's end of the control socket."""

from __future__ import annotations

import os
import select
import socket
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from .frames import MAX_DESCRIPTORS, pack, unpack
from .interrupts import Interrupts

# How often a waiting thread looks whether another one has read its reply.
_SHARED_WAIT_MS = 20


class Channel:
    """Blocking frames. Any thread may wait for a reply while the main thread waits for a request."""

    def __init__(self, fd: int, interrupts: Interrupts | None = None) -> None:
        os.set_inheritable(fd, False)
        self.socket = socket.socket(fileno=fd)
        self.socket.setblocking(True)
        self.requests: deque[dict[str, Any]] = deque()
        self._interrupts = interrupts or Interrupts()
        self._buffer = bytearray()
        self._descriptors: list[int] = []
        self._replies: dict[int, dict[str, Any] | None] = {}
        self._asked = 0
        self._sending = threading.Lock()
        self._reading = threading.Lock()

    def send(self, message: dict[str, Any], fds: Sequence[int] = ()) -> None:
        frame = pack(message)
        with self._interrupts.deferred(), self._sending:
            sent = socket.send_fds(self.socket, [frame], fds) if fds else 0
            if sent < len(frame):
                self.socket.sendall(memoryview(frame)[sent:])

    def next_request(self) -> dict[str, Any]:
        """The next request or notice, with its descriptors under `fds`. Raises EOFError once the server is gone."""
        while not self.requests:
            self.read(_SHARED_WAIT_MS if threading.active_count() > 1 else None)
        return self.requests.popleft()

    def ask(self, op: str, args: dict[str, Any]) -> dict[str, Any]:
        with self._sending:
            self._asked += 1
            number = self._asked
        self._replies[number] = None
        try:
            self.send({"id": number, "op": op, "args": args})
            while (reply := self._replies[number]) is None:
                self.read(_SHARED_WAIT_MS)
            return reply
        finally:
            del self._replies[number]

    def take_pending_descriptors(self) -> list[int]:
        """Forget every message not yet handled, and return their descriptors. They are not a new fork's to hold."""
        fds = self._descriptors + [fd for request in self.requests for fd in request["fds"]]
        self._descriptors = []
        self.requests.clear()
        self._buffer.clear()
        return fds

    def read(self, timeout_ms: int | None) -> None:
        """Wait for frames, and sort them into requests and replies."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        if not poller.poll(timeout_ms):
            return
        with self._interrupts.deferred(), self._reading:
            if not poller.poll(0):
                return
            data, fds, _, _ = socket.recv_fds(self.socket, 2**16, MAX_DESCRIPTORS)
            if not data:
                raise EOFError
            self._buffer += data
            self._descriptors += fds
            while (message := unpack(self._buffer)) is not None:
                if "re" not in message:
                    count = message.get("fds", 0)
                    message["fds"], self._descriptors = self._descriptors[:count], self._descriptors[count:]
                    self.requests.append(message)
                elif message["re"] in self._replies:
                    self._replies[message["re"]] = message
