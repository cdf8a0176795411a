"""Fetching the files that a server needs before it serves."""

import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import anyio.to_thread

from ...disk import file_stamp, locked, make_open_folders, replacing
from ...errors import ConfigError, WorkbenchError
from ..code_execution_models import AssetSpec
from .errors import DataAccessError
from .fetchers import AssetFetcher, LocalFileFetcher
from .fetchers.dispatch import choose_fetcher, download, remote_fetchers
from .files import digest, disk_errors, megabytes, read_record, write_record
from .locations import real_path, redact
from .partial import OnProgress, PartialFile

logger = logging.getLogger(__name__)

FORMAT = 1
_BOOKKEEPING = ".agora-assets"
_AT_ONCE = 4
_REPORT_EVERY_S = 2

Report = Callable[[str], None]


async def provision_assets(
    assets: Sequence[AssetSpec], cache_dir: Path, *, fetchers: Sequence[AssetFetcher] = (), report: Report | None = None
) -> list[Path]:
    """Fetch the assets that are missing or fail their checksum, and return the paths of all.

    Raises `ConfigError` before anything is fetched, or `DataAccessError` once every asset has had its turn.
    """
    if not assets:
        return []
    root = real_path(cache_dir)
    jobs = [_Asset(spec, root, report or logger.info) for spec in assets]
    by_path: dict[Path, _Asset] = {}
    for job in jobs:
        other = by_path.setdefault(job.path, job)
        if (other.spec.source, other.checksum) != (job.spec.source, job.checksum):
            raise ConfigError(
                f"Assets {other.spec.name!r} and {job.spec.name!r} have one destination. Give each its own."
            )

    candidates = [*fetchers, *remote_fetchers(), LocalFileFetcher()]
    turns = anyio.Semaphore(_AT_ONCE)
    failures: list[str] = []

    async def provision(job: _Asset) -> None:
        try:
            async with turns:
                await job.provision(candidates)
        except (WorkbenchError, OSError) as error:
            failures.append(f"Asset {job.spec.name!r}: {error}")

    async with anyio.create_task_group() as tasks:
        for job in by_path.values():
            tasks.start_soon(provision, job)
    if failures:
        raise DataAccessError("\n".join(failures))
    return [job.path for job in jobs]


class _Asset:
    def __init__(self, spec: AssetSpec, root: Path, report: Report) -> None:
        self.spec = spec
        self.path = _destination(spec, root)
        self.checksum = _checksum(spec)
        self._root = root
        self._report = report
        self._own = root / _BOOKKEEPING / digest(str(self.path.relative_to(root)))
        self._record = self._own.with_suffix(".json")

    async def provision(self, fetchers: Sequence[AssetFetcher]) -> None:
        if await self._is_good():
            return
        fetcher = choose_fetcher(fetchers, self.spec.source)
        with disk_errors(self._root):
            make_open_folders(self._own.parent)
            waited_for = self._stamp()
            async with locked(self._own.with_suffix(".lock")):
                # Another server that shares the folder may have fetched it meanwhile.
                if self._stamp() == waited_for or not await self._is_good():
                    await self._fetch(fetcher)

    async def _is_good(self) -> bool:
        stamp = self._stamp()
        if stamp is None or self.checksum is None:
            return stamp is not None
        record = read_record(self._record, FORMAT)
        if record.get("stamp") == stamp:
            return record.get("sha256") == self.checksum
        self._report(f"Checking asset {self.spec.name}")
        actual = await _sha256(self.path)
        with suppress(OSError):  # The folder may be mounted read-only.
            make_open_folders(self._own.parent)
            write_record(self._record, FORMAT, stamp=stamp, sha256=actual)
        return actual == self.checksum

    def _stamp(self) -> list[int] | None:
        return file_stamp(self.path) if self.path.is_file() else None

    async def _fetch(self, fetcher: AssetFetcher) -> None:
        source = self.spec.source
        self._report(f"Fetching asset {self.spec.name} from {redact(source)}")
        partial = PartialFile(self._own, source, progress=self._progress(), verified=self.checksum is not None)
        await download(fetcher, source, partial)
        while self.checksum and (actual := await _sha256(partial.path)) != self.checksum:
            resumed = partial.resumed
            partial.discard()
            if not resumed:
                raise DataAccessError(
                    f"checksum mismatch: expected sha256:{self.checksum}, but {redact(source)} has sha256:{actual}. "
                    "Correct the checksum or the source."
                )
            partial.verified = False  # The bytes that we kept may have been the bad ones.
            await download(fetcher, source, partial)
        await anyio.to_thread.run_sync(self._install, partial.path)
        partial.discard()
        self._report(f"Fetched asset {self.spec.name} ({megabytes(self.path.stat().st_size)})")

    def _install(self, file: Path) -> None:
        make_open_folders(self.path.parent)
        # The slow part comes before the move, so that a kill leaves a download to resume and not a stray draft.
        _flush(file)
        with replacing(self.path) as draft:
            shutil.move(file, draft)
            draft.chmod(0o644)
            # A whole second survives being packed into an image, so the file is not hashed again there.
            now = int(time.time())
            os.utime(draft, (now, now))
            _flush(draft)
            self._record.unlink(missing_ok=True)
        if self.checksum:
            write_record(self._record, FORMAT, stamp=self._stamp(), sha256=self.checksum)

    def _progress(self) -> OnProgress:
        reported = time.monotonic()

        def progress(received: int, size: int | None) -> None:
            nonlocal reported
            if time.monotonic() - reported >= _REPORT_EVERY_S:
                reported = time.monotonic()
                total = size or (self.spec.size_hint_mb or 0) * 1e6
                share = f" of {megabytes(total)} ({min(received / total, 1):.0%})" if total > 0 else ""
                self._report(f"Fetching asset {self.spec.name}: {megabytes(received)}{share}")

        return progress


def _destination(spec: AssetSpec, root: Path) -> Path:
    path = root if "\0" in spec.destination else real_path(root / spec.destination)
    if path == root or not path.is_relative_to(root) or path.is_relative_to(root / _BOOKKEEPING):
        raise ConfigError(
            f"Asset {spec.name!r}: the destination {spec.destination!r} is outside the asset cache, {root}. "
            "Give a relative path such as 'data/file.csv'."
        )
    if path.is_dir():
        raise ConfigError(f"Asset {spec.name!r}: the destination {path} is a folder. Add a file name to it.")
    return path


def _checksum(spec: AssetSpec) -> str | None:
    if not spec.checksum:
        return None
    checksum = spec.checksum.strip().lower().removeprefix("sha256:").strip()
    if not re.fullmatch(r"[0-9a-f]{64}", checksum):
        raise ConfigError(
            f"Asset {spec.name!r}: the checksum {spec.checksum!r} is not a SHA-256. "
            "Give the 64 hex digits that sha256sum prints."
        )
    return checksum


def _flush(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


async def _sha256(path: Path) -> str:
    def compute() -> str:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return await anyio.to_thread.run_sync(compute, abandon_on_cancel=True)
