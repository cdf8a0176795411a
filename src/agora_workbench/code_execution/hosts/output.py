"""Capturing a kernel's stdout or stderr in bounded memory."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable

from ...errors import WorkbenchError
from ..escapes import without_escapes
from .interface import Output

# Of the start and of the end of a stream. Together they are more than any reply can hold.
KEPT_BYTES = 512 * 1024
MAX_SAVED_BYTES = 64 * 2**20

# A nested progress bar goes down a line, draws, and moves the cursor up again.
_LINE_THEN_UP = re.compile(rb"\n[^\n]*?\x1b\[A")
_REDRAWABLE_LINES = 4
_REDRAWABLE_BYTES = 16 * 1024
_READ_BYTES = 2**16

OpenSpill = Callable[[], tuple[int, str]]


class OutputBuffer:
    """Keeps a stream's head and tail, and only the last frame of a line that is redrawn.

    `open_spill` makes the file that holds a long stream whole, and returns its descriptor and path.
    """

    def __init__(self, open_spill: OpenSpill) -> None:
        self._open_spill = open_spill
        self._head = bytearray()
        self._tail = bytearray()
        self._redrawable = b""
        self._total = 0
        self._spill: int | None = None
        self._spill_path: str | None = None
        self._spilled: int | None = None

    def feed(self, chunk: bytes) -> None:
        data = self._redrawable + chunk
        if b"\r" in data:
            data = _last_frames(data)
        start = len(data)
        for _ in range(_REDRAWABLE_LINES):
            start = max(data.rfind(b"\n", 0, start), 0)
        start = max(start, len(data) - _REDRAWABLE_BYTES)
        self._redrawable = data[start:]
        if start:
            self._keep(data[:start])

    def add_line(self, text: str) -> None:
        """Append text on a line of its own."""
        self._settle()
        last = (self._tail or self._head)[-1:]
        self._keep((b"\n" if last not in (b"", b"\n") else b"") + text.encode(errors="replace"))

    def latest(self, size: int) -> str:
        recent = self._head[-size:] + self._tail[-size:] if len(self._tail) < size else self._tail[-size:]
        return _text((recent + self._redrawable.rstrip(b"\r"))[-size:])

    def finish(self, limit: int) -> Output:
        """The stream's text. One longer than `limit` characters is also saved."""
        self._settle()
        if not self._total:
            return Output()
        cut = self._total > len(self._head) + len(self._tail)
        text = _text(self._head + self._tail)
        if len(text) > limit and self._spilled is None:
            self._start_spill()
        self.close()
        return Output(text, self._total, cut, self._spill_path, self._spilled or 0)

    def close(self) -> None:
        if self._spill is not None:
            os.close(self._spill)
            self._spill = None

    def _settle(self) -> None:
        if self._redrawable:
            self._keep(self._redrawable.rstrip(b"\r"))
            self._redrawable = b""

    def _keep(self, data: bytes) -> None:
        self._total += len(data)
        if self._spilled is None and self._total > 2 * KEPT_BYTES:
            self._start_spill()
        self._write_spill(data)
        room = max(KEPT_BYTES - len(self._head), 0)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-KEPT_BYTES]

    def _start_spill(self) -> None:
        self._spilled = 0
        with contextlib.suppress(OSError, WorkbenchError):
            self._spill, self._spill_path = self._open_spill()
        self._write_spill(bytes(self._head + self._tail))

    def _write_spill(self, data: bytes) -> None:
        if self._spill is None or self._spilled is None:
            return
        try:
            written = os.write(self._spill, data[: MAX_SAVED_BYTES - self._spilled])
        except OSError:  # A full disk shortens the saved copy, and the reply says how much there is.
            written = 0
        self._spilled += written
        if written < len(data):
            self.close()


class OutputPipe:
    """The read end of one stream. What arrives between two cells goes to the second."""

    def __init__(self, fd: int, open_spill: OpenSpill) -> None:
        self.buffer = OutputBuffer(open_spill)
        self._fd = fd
        self._open_spill = open_spill
        self._loop = asyncio.get_running_loop()
        self._reads = 0
        self._pause: asyncio.TimerHandle | None = None
        os.set_blocking(fd, False)
        self._listen()

    def drain(self) -> None:
        """Read what is in the pipe now, but no more than it can hold: a child may still be writing."""
        for _ in range(2**20 // _READ_BYTES):
            if self._read() < _READ_BYTES:
                return

    def finish(self, limit: int) -> Output:
        buffer, self.buffer, self._reads = self.buffer, OutputBuffer(self._open_spill), 0
        return buffer.finish(limit)

    def close(self) -> None:
        if self._fd >= 0:
            if self._pause:
                self._pause.cancel()
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = -1

    def _listen(self) -> None:
        self._pause = None
        self._loop.add_reader(self._fd, self._on_readable)

    def _on_readable(self) -> None:
        self._reads += 1
        # A chatty cell would wake the server for every line; let its output gather instead.
        if 0 < self._read() < _READ_BYTES // 2 and self._reads > 16:
            self._loop.remove_reader(self._fd)
            self._pause = self._loop.call_later(0.001, self._listen)

    def _read(self) -> int:
        if self._fd < 0:
            return 0
        try:
            chunk = os.read(self._fd, _READ_BYTES)
        except BlockingIOError:
            return 0
        if chunk:
            self.buffer.feed(chunk)
        else:
            self.close()
        return len(chunk)


def _last_frames(data: bytes) -> bytes:
    while b"\x1b[A" in data and (shorter := _LINE_THEN_UP.sub(b"", data)) != data:
        data = shorter
    lines = [line.rstrip(b"\r").rpartition(b"\r")[2] for line in data.split(b"\n")]
    # The next chunk decides whether a final carriage return starts a new frame or ends a line.
    return b"\n".join(lines) + (b"\r" if data.endswith(b"\r") else b"")


def _text(data: bytes | bytearray) -> str:
    text = data.decode(errors="replace")
    return without_escapes(text)
