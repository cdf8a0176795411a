"""Running the programs of a build: their progress is passed on, and none outlives the server."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from ..escapes import without_escapes
from .environment import BuildError

Report = Callable[[str], None]

_POLL_S = 0.05
_QUIET_S = 15
_LINES_IN_ERROR = 25
_LINE_CHARACTERS = 1000

# The watcher reads a pipe that only the server holds, so it ends the whole process group even after a SIGKILL.
_WATCHED = 'exec 3<&0 </dev/null; ( (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_ERROR_START = re.compile(r"\s*(×|error\b|critical\b|Traceback )", re.IGNORECASE)
_URL_SECRET = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=/t/)[\w-]{16,}(?=/)")


class StepError(BuildError):
    """A program failed. The message ends with what it said."""


async def run_step(
    title: str,
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str],
    cwd: Path,
    report: Report,
    announce: bool = False,
) -> None:
    """Run one program to its end. Raises `StepError`; cancelling kills the program and its children."""
    title = _clean(title)
    if announce:
        report(title)
    output = _Output(title, report)
    # A file, unlike a pipe, does not make us wait for a child that the program left in the background.
    with tempfile.NamedTemporaryFile(mode="ab") as log, open(log.name, "rb") as reader:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "sh", *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=env,
            cwd=cwd,
            start_new_session=True,
            umask=0o022,
        )
        with process:
            try:
                while process.poll() is None:
                    output.feed(reader.read(1 << 16))
                    await anyio.sleep(_POLL_S)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        unread = os.fstat(reader.fileno()).st_size - reader.tell()
        reader.seek(max(0, unread - (1 << 16)), os.SEEK_CUR)
        output.feed(reader.read(1 << 16) + b"\n")
    if process.returncode != 0:
        status = f"exit code {process.returncode}" if process.returncode > 0 else f"signal {-process.returncode}"
        raise StepError("\n".join([f"{title} failed ({status}).", *output.explanation()]))
    output.release()


class _Output:
    """Passes lines on as progress, but holds back an error's text so that it is shown once, in our message."""

    def __init__(self, title: str, report: Report) -> None:
        self._title = title
        self._report = report
        self._partial = b""
        self._recent: deque[str] = deque(maxlen=_LINES_IN_ERROR)
        self._held: deque[str] = deque(maxlen=_LINES_IN_ERROR)
        self._started = self._last_report = time.monotonic()

    def feed(self, data: bytes) -> None:
        *lines, partial = re.split(rb"[\r\n]", self._partial + data)
        self._partial = partial[:_LINE_CHARACTERS]
        for raw in lines:
            if not (line := _clean(raw.decode(errors="replace"))):
                continue
            self._recent.append(line)
            if self._held or _ERROR_START.match(line):
                self._held.append(line)
            else:
                self._say(f"  {line}")
        if time.monotonic() - self._last_report > _QUIET_S:
            self._say(f"{self._title}: still working after {time.monotonic() - self._started:.0f} s")

    def release(self) -> None:
        for line in self._held:
            self._say(f"  {line}")

    def explanation(self) -> list[str]:
        return [f"  {line}" for line in self._held or self._recent]

    def _say(self, line: str) -> None:
        self._last_report = time.monotonic()
        self._report(line)


def _clean(line: str) -> str:
    return _URL_SECRET.sub("****", without_escapes(line)).rstrip()[:_LINE_CHARACTERS]
