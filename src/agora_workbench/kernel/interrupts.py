"""SIGINT stops the user's code, and never our own."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    def __init__(self) -> None:
        self.allowed = False
        self.received = False

    def install(self) -> None:
        """Take SIGINT back, in case a cell replaced the handler or blocked the signal."""
        signal.signal(signal.SIGINT, self._handle)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT,))

    def _handle(self, *_: object) -> None:
        self.received = True
        if self.allowed:
            raise KeyboardInterrupt

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Hold an interrupt back until a step that must be whole, such as sending a frame, is over."""
        if not self.allowed or threading.current_thread() is not threading.main_thread():
            yield
            return
        before, self.allowed, self.received = self.received, False, False
        try:
            yield
        finally:
            arrived, self.received, self.allowed = self.received, self.received or before, True
        if arrived:
            raise KeyboardInterrupt
