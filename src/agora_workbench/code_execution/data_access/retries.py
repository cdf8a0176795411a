"""Trying again, with back-off."""

import logging
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from .errors import DataAccessError, TransientError
from .throttling import heeding_throttles

logger = logging.getLogger(__name__)
T = TypeVar("T")

ATTEMPTS = 5
FIRST_WAIT_S = 0.25
LONGEST_WAIT_S = 120


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    what: str,
    *,
    verb: str = "fetch",
    attempts: int = ATTEMPTS,
    progress: Callable[[], int] = lambda: 0,
) -> T:
    """Repeat `attempt` while it raises `TransientError`. One that got further than all before it is not counted."""
    failures, furthest = 0, progress()
    while True:
        try:
            return await heeding_throttles(attempt)
        except TransientError as error:
            reached = progress()
            failures, furthest = 1 if reached > furthest else failures + 1, max(reached, furthest)
            asked = error.retry_after or 0
            if asked > LONGEST_WAIT_S:
                raise DataAccessError(f"Could not {verb} {what}: {error}. Try again in {asked:.0f} s.") from error
            if failures >= attempts:
                raise DataAccessError(
                    f"Could not {verb} {what} in {attempts} attempts: {error}. Check the service, then try again."
                ) from error
            wait = max(asked, FIRST_WAIT_S * 2 ** (failures - 1) * random.uniform(1, 1.25))
            logger.warning("Could not %s %s: %s. Trying again in %.1f s.", verb, what, error, wait)
            await anyio.sleep(wait)
