"""Waiting inside a tool call, with progress notifications so that the client can show it and does not give up."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from fastmcp.server.dependencies import get_context

from ..sessions.job import Job

MAX_WAIT_S = 600
_PROGRESS_EVERY_S = 1.0
_PROGRESS_CHARACTERS = 500


async def wait_with_progress(done: asyncio.Event, seconds: float, latest: Callable[[], Awaitable[str]]) -> None:
    started = time.monotonic()
    while not done.is_set() and (left := seconds - (time.monotonic() - started)) > 0:
        try:
            async with asyncio.timeout(min(left, _PROGRESS_EVERY_S)):
                await done.wait()
        except TimeoutError:
            if left > _PROGRESS_EVERY_S:
                with contextlib.suppress(RuntimeError):  # Called outside a request.
                    await get_context().report_progress(round(time.monotonic() - started, 2), None, await latest())


async def wait_for_job(job: Job, seconds: float) -> None:
    async def latest() -> str:
        if job.started_at is None:
            return "Waiting for the session."
        text = "\n".join(stream[-_PROGRESS_CHARACTERS:].strip() for stream in await job.output_so_far()).strip()
        return text or f"Running for {job.elapsed_seconds:.0f} s."

    await wait_with_progress(job.done, seconds, latest)
