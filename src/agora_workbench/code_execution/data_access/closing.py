"""Closing what an operator's program gave us."""

import inspect
import logging

logger = logging.getLogger(__name__)


async def close_quietly(part: object) -> None:
    """Call its `aclose` or `close`, sync or async, if it has one. A failure is logged, so that the rest still close."""
    close = getattr(part, "aclose", None) or getattr(part, "close", None)
    try:
        if close and inspect.isawaitable(closing := close()):
            await closing
    except Exception:
        logger.exception("Could not close a %s", type(part).__name__)
