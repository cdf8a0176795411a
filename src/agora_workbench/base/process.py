"""What servers share with the rest of their process: signals and the open-files limit."""

import asyncio
import resource
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class StopRequest:
    """The first signal asks a server to stop, and the second to stop without waiting for open calls."""

    def __init__(self) -> None:
        self.asked = asyncio.Event()
        self.urgent = asyncio.Event()


# A process has one handler for each signal, however many servers it runs.
_requests: list[StopRequest] = []
_previous_handlers: dict[signal.Signals, Any] = {}


@contextmanager
def stop_signals() -> Iterator[StopRequest]:
    """Turn SIGINT, SIGTERM and SIGHUP into a `StopRequest`. Outside the main thread none ever arrives."""
    request = StopRequest()
    if threading.current_thread() is not threading.main_thread():
        yield request
        return
    loop = asyncio.get_running_loop()
    if not _requests:
        hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL else []  # not under nohup
        for number in (signal.SIGINT, signal.SIGTERM, *hangup):
            _previous_handlers[number] = signal.getsignal(number)
            loop.add_signal_handler(number, _on_signal, number)
    _requests.append(request)
    try:
        yield request
    finally:
        _requests.remove(request)
        while not _requests and _previous_handlers:
            number, handler = _previous_handlers.popitem()
            loop.remove_signal_handler(number)
            if handler is not None:
                signal.signal(number, handler)


def _on_signal(number: signal.Signals) -> None:
    if all(request.urgent.is_set() for request in _requests):
        # The third signal: shutdown itself is stuck, or the operator will not wait for it.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    for request in _requests:
        (request.urgent if request.asked.is_set() else request.asked).set()


def raise_open_files_limit() -> None:
    """Each session holds several descriptors, and the usual soft limit is 1,024 (256 on macOS)."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet refuses values above one of its own.
    for wanted in (1 << 18, 1 << 15, 10_240):
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= limit:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
