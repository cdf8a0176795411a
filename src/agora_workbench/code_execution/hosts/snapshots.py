"""Snapshot files. The server only moves their bytes."""

import asyncio
import contextlib
import fcntl
import os
import select
import sys
import threading
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from .interface import KernelError, SnapshotDamagedError, SnapshotUnavailableError
from .kernel import Kernel
from .report import SnapshotReport

_CHUNK = 2**20


class SnapshotStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, snapshot_id: str) -> Path:
        return self.folder / f"{snapshot_id}.snapshot"

    def remove_all_but(self, prefix: str, snapshot_ids: set[str]) -> None:
        for file in self.folder.glob(f"{prefix}-*"):
            if file.suffix == ".partial" or file.stem not in snapshot_ids:
                file.unlink(missing_ok=True)

    async def save(self, kernel: Kernel, snapshot_id: str, max_bytes: int) -> SnapshotReport:
        partial = self.path(snapshot_id).with_suffix(".partial")
        answered = threading.Event()
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                source, sink = os.pipe()
                if sys.platform == "linux":
                    with contextlib.suppress(OSError):
                        fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _CHUNK)
                copying = asyncio.ensure_future(asyncio.to_thread(_copy, source, file, max_bytes, answered))
                try:
                    answer = await kernel.request("save", {}, [sink])
                finally:
                    os.close(sink)
                    answered.set()
                    # Its failure comes first: it is why the kernel could not write.
                    size = await asyncio.shield(copying)
            report = _report(answer, size)
            partial.rename(self.path(snapshot_id))
            return report
        except OSError as error:
            raise KernelError(f"the snapshot could not be written ({error.strerror})") from error
        finally:
            partial.unlink(missing_ok=True)

    async def load(self, kernel: Kernel, snapshot_id: str) -> SnapshotReport:
        try:
            with self.path(snapshot_id).open("rb") as file:
                report = _report(await kernel.request("load", {}, [file.fileno()]), os.fstat(file.fileno()).st_size)
        except FileNotFoundError as error:
            raise SnapshotDamagedError("the snapshot is missing") from error
        except OSError as error:
            raise SnapshotUnavailableError(f"the snapshot could not be read ({error.strerror})") from error
        if report.damage:
            raise SnapshotDamagedError(report.damage)
        if report.obstacle:
            raise SnapshotUnavailableError(report.obstacle)
        return report

    async def delete(self, snapshot_id: str) -> None:
        await asyncio.to_thread(self.path(snapshot_id).unlink, missing_ok=True)


def _copy(source: int, file: IO[bytes], max_bytes: int, answered: threading.Event) -> int:
    """Copy until the kernel has answered and the pipe is empty. A child of the kernel could hold it open for ever."""
    size, poller = 0, select.poll()
    poller.register(source, select.POLLIN)
    try:
        while True:
            was_answered = answered.is_set()
            if poller.poll(50):
                if not (chunk := os.read(source, _CHUNK)):
                    break
                if (size := size + len(chunk)) > max_bytes:
                    raise KernelError(f"its variables take over {max_bytes >> 20:,} MB (`sessions.snapshot_disk_mb`)")
                file.write(chunk)
            elif was_answered:
                break
    finally:
        os.close(source)
    file.flush()
    os.fsync(file.fileno())
    return size


def _report(answer: object, size: int) -> SnapshotReport:
    try:
        return SnapshotReport.model_validate(answer).model_copy(update={"size_bytes": size})
    except ValidationError as error:
        raise KernelError("the kernel's answer was malformed") from error
