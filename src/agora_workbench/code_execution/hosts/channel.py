"""The server's end of a control socket."""

import asyncio
import os
import socket
import struct
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ...kernel.frames import MAX_DESCRIPTORS, MAX_FRAME_BYTES, FrameError, pack, unpack

_CREDENTIALS = struct.Struct("3i")
_MAX_UNSENT_FRAMES = 20_000
_MAX_UNSENT_BYTES = 4 * MAX_FRAME_BYTES


class Channel:
    """Frames to and from another process, without ever blocking. `on_broken` gets a reason, or None at end-of-file."""

    def __init__(
        self,
        sock: socket.socket,
        on_message: Callable[[dict[str, Any]], None],
        on_broken: Callable[[str | None], None],
    ) -> None:
        self.sender_pid: int | None = None
        self._socket = sock
        self._on_message = on_message
        self._on_broken = on_broken
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._descriptors: list[int] = []
        self._greeted = False
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()
        self._unsent_bytes = 0
        sock.setblocking(False)
        if sys.platform == "linux":
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._loop.add_reader(sock.fileno(), self.read)

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    def accept_greeting(self) -> list[int]:
        """Take the descriptors received so far. Any that come later are discarded unopened."""
        self._greeted = True
        descriptors, self._descriptors = self._descriptors, []
        return descriptors

    def send(self, message: dict[str, Any], fds: Sequence[int] = ()) -> None:
        """Queue a frame. The caller keeps its descriptors. Raises `FrameError` for a message that is too large."""
        frame = memoryview(pack({**message, "fds": len(fds)} if fds else message))
        if self.closed:
            return
        if not self._unsent:
            sent = self._write(frame, fds)
            if sent == len(frame):
                return
            frame, fds = frame[sent:], () if sent else fds
            self._loop.add_writer(self._socket.fileno(), self._write_unsent)
        elif len(self._unsent) > _MAX_UNSENT_FRAMES or self._unsent_bytes > _MAX_UNSENT_BYTES:
            return self._break("it does not read the answers to its requests")
        self._unsent_bytes += len(frame)
        self._unsent.append((frame, [os.dup(fd) for fd in fds]))

    def read(self) -> bool:
        """Handle what has arrived. False means that there was nothing."""
        if self.closed:
            return False
        try:
            data = self._socket.recv(2**18) if self._greeted else self._receive_with_ancillary_data()
        except (BlockingIOError, InterruptedError):
            return False
        except OSError:
            data = b""
        if not data:
            self._break(None)
            return False
        self._received += data
        try:
            while not self.closed and (message := unpack(self._received)) is not None:
                self._on_message(message)
        except FrameError as error:
            self._break(str(error))
        return True

    def close(self) -> None:
        if self.closed:
            return
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        for fd in [*self.accept_greeting(), *(fd for _, fds in self._unsent for fd in fds)]:
            os.close(fd)
        self._unsent.clear()
        self._received.clear()

    def _break(self, reason: str | None) -> None:
        self.close()
        self._on_broken(reason)

    def _receive_with_ancillary_data(self) -> bytes:
        room = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(4 * MAX_DESCRIPTORS)
        data, items, _, _ = self._socket.recvmsg(2**16, room, getattr(socket, "MSG_CMSG_CLOEXEC", 0))
        for _, kind, payload in items:
            if kind == socket.SCM_RIGHTS:
                self._descriptors += memoryview(payload)[: len(payload) // 4 * 4].cast("i")
            elif sys.platform == "linux" and kind == socket.SCM_CREDENTIALS and data:
                self.sender_pid = _CREDENTIALS.unpack(payload)[0]
        return data if len(self._descriptors) <= MAX_DESCRIPTORS else b""

    def _write(self, frame: memoryview, fds: Sequence[int]) -> int:
        try:
            return socket.send_fds(self._socket, [frame], fds) if fds else self._socket.send(frame)
        except (BlockingIOError, InterruptedError):
            return 0
        except OSError:  # The other end is gone, which reading will find.
            return len(frame)

    def _write_unsent(self) -> None:
        while self._unsent:
            frame, fds = self._unsent[0]
            if not (sent := self._write(frame, fds)):
                return
            self._unsent_bytes -= sent
            for fd in fds:
                os.close(fd)
            if sent < len(frame):
                self._unsent[0] = (frame[sent:], [])
                return
            self._unsent.popleft()
        self._loop.remove_writer(self._socket.fileno())
