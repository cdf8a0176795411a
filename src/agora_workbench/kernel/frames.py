"""The format of the control socket, shared by both ends.

A frame is a four-byte length and a JSON object: a request `{id, op, args, fds?}`, a notice `{op, args}`, or a reply
`{re, result}` or `{re, error}`. `fds` counts the descriptors that travel with the frame.
"""

from __future__ import annotations

import json
from typing import Any

MAX_FRAME_BYTES = 16 * 2**20
MAX_DESCRIPTORS = 64

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().decode


class FrameError(ValueError):
    """Bytes that are not a frame, or a message too large to be one."""


def pack(message: dict[str, Any]) -> bytes:
    # A lone surrogate is not text, and nothing further on could carry it.
    body = _encode(message).encode("utf-8", "replace")
    if len(body) > MAX_FRAME_BYTES:
        raise FrameError(f"a message of {len(body):,} bytes is over the limit of {MAX_FRAME_BYTES:,}")
    return len(body).to_bytes(4, "big") + body


def unpack(buffer: bytearray) -> dict[str, Any] | None:
    """Take the first frame out of `buffer`, or return None while it is incomplete."""
    if len(buffer) < 4:
        return None
    size = int.from_bytes(buffer[:4], "big")
    if size > MAX_FRAME_BYTES:
        raise FrameError(f"a frame of {size:,} bytes is over the limit of {MAX_FRAME_BYTES:,}")
    if len(buffer) < 4 + size:
        return None
    body = buffer[4 : 4 + size]
    del buffer[: 4 + size]
    try:
        message = _decode(body.decode("utf-8"))
    except (ValueError, RecursionError) as error:
        raise FrameError("a frame is not JSON") from error
    if not isinstance(message, dict):
        raise FrameError("a frame is not a JSON object")
    return message
