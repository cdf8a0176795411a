"""A kernel's standard streams: two pipes to the server, and no input."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import sys

_libc = ctypes.CDLL(None)
_UNBUFFERED = 2


class Streams:
    """Nothing is buffered, so what a cell printed survives its crash and stays in order with its children's output."""

    def __init__(self) -> None:
        self.pipes: list[int] = []
        self._files = [_open_as_pipe(1), _open_as_pipe(2)]
        sys.stdout, sys.stderr = self._files
        sys.__stdout__, sys.__stderr__ = self._files  # pyright: ignore[reportAttributeAccessIssue]
        with contextlib.suppress(ValueError):
            stdout = ctypes.c_void_p.in_dll(_libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
            _libc.setvbuf(stdout, None, _UNBUFFERED, ctypes.c_size_t(0))
        # Workers print at the same time, and only whole lines stay readable.
        os.register_at_fork(after_in_child=lambda: self._buffer_lines(True))

    def attach(self, stdout: int, stderr: int) -> None:
        for fd in self.pipes:
            os.close(fd)
        self.pipes = [stdout, stderr]
        for fd in self.pipes:
            os.set_inheritable(fd, False)
        self._buffer_lines(False)
        self.restore()

    def restore(self) -> None:
        """Undo whatever a cell did to the streams, so that later output is not lost."""
        # First, because a wrapper that is dropped here closes the stream that it wrapped.
        sys.stdout, sys.stderr = self._files
        for index, pipe in enumerate(self.pipes):
            os.dup2(pipe, index + 1)
            try:
                usable = not self._files[index].closed
            except ValueError:  # Its buffer was detached.
                usable = False
            if not usable:
                self._files[index] = _open(index + 1)
        sys.stdout, sys.stderr = self._files

    def flush(self) -> None:
        for file in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                file.flush()
        _libc.fflush(None)

    def _buffer_lines(self, on: bool) -> None:
        for file in self._files:
            with contextlib.suppress(ValueError, OSError):
                file.reconfigure(line_buffering=on, write_through=not on)


def _open(fd: int) -> io.TextIOWrapper:
    raw = io.FileIO(fd, "w", closefd=False)
    raw.name = "<stdout>" if fd == 1 else "<stderr>"
    file = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
    vars(file)["mode"] = "w"
    return file


def _open_as_pipe(fd: int) -> io.TextIOWrapper:
    """A file remembers whether it can seek. Until a kernel attaches, `fd` is the server's log, which may well do so."""
    log, (reader, writer) = os.dup(fd), os.pipe()
    try:
        os.dup2(writer, fd)
        return _open(fd)
    finally:
        os.dup2(log, fd)
        for spare in (log, reader, writer):
            os.close(spare)
