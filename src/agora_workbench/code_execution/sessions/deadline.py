"""Stopping a kernel that takes too long: interrupt it, wait, then kill it."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from ..hosts.interface import KernelError, KernelHost

GRACE_S = 2

T = TypeVar("T")


async def within(seconds: float, work: Awaitable[T], host: KernelHost, kernel_id: str) -> T:
    """Wait for an operation of a kernel, which is idle or dead afterwards. Raises `KernelError` if it ran over."""
    task = asyncio.ensure_future(work)
    if (await asyncio.wait([task], timeout=seconds))[0]:
        return task.result()
    await host.interrupt(kernel_id)
    if not (await asyncio.wait([task], timeout=GRACE_S))[0]:
        await host.stop_kernel(kernel_id)
    try:
        return await task
    except KernelError as error:
        raise KernelError(f"The kernel did not finish within {seconds:g} s and was stopped.") from error
