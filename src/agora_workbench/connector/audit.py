"""A gateway's record of every tool call, one JSON object a line."""

import json
import logging
import os
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fastmcp.exceptions import NotFoundError
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.tools import ToolResult
from mcp_types import TextContent

from ..auth import current_caller
from ..base.upstream import Json
from ..errors import ConfigError
from ..text import json_object

logger = logging.getLogger(__name__)

FORMAT = 1
MAX_VALUE_CHARACTERS = 10_000
MAX_ARGUMENTS = 50
# An upload's content is the user's file, not what they did.
_UPLOAD_CONTENT = ("text", "base64")
_OUTCOMES = ("blocked", "rate_limited", "upstream_unavailable", "upstream_refused", "outcome_unknown")


class AuditLog:
    """The file is opened for each record, so that it can be rotated by renaming it."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()

    def create(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._append(b"")
        except OSError as error:
            raise ConfigError(
                f"The audit log {self.path} cannot be written ({error.strerror}). Set `audit_log` to another file."
            ) from None

    def write(self, record: Json) -> None:
        try:
            self._append(json.dumps({"version": FORMAT, **record}).encode() + b"\n")
        except OSError as error:
            logger.error("A call is missing from the audit log %s: %s", self.path, error.strerror)

    def _append(self, line: bytes) -> None:
        with open(os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            file.write(line)


class Auditor(Middleware):
    """Writes a record as each call ends, however it ends."""

    def __init__(self, log: AuditLog, upstream: str, is_blocked: Callable[[str], bool]) -> None:
        self._log = log
        self._upstream = upstream
        self._is_blocked = is_blocked

    async def on_call_tool(self, context: MiddlewareContext[Any], call_next: CallNext[Any, ToolResult]) -> ToolResult:
        tool: str = context.message.name
        began, started = datetime.now(UTC), time.perf_counter()
        ending: Json = {"outcome": "cancelled"}
        try:
            result = await call_next(context)
        except NotFoundError:
            ending = {"outcome": "blocked" if self._is_blocked(tool) else "unknown_tool"}
            raise
        except Exception:
            ending = {"outcome": "failed"}
            raise
        else:
            ending = _ending_of(result)
            return result
        finally:
            self._log.write(
                {
                    "timestamp": began.isoformat(timespec="milliseconds"),
                    "user": current_caller().identity,
                    "upstream": self._upstream,
                    "tool": _bounded(tool),
                    **ending,
                    "duration_ms": round((time.perf_counter() - started) * 1000, 1),
                    "arguments": _kept_arguments(tool, context.message.arguments or {}),
                }
            )


def _ending_of(result: ToolResult) -> Json:
    first = result.content[0] if result.content else None
    payload = (json_object(first.text) if isinstance(first, TextContent) else None) or {}
    ending = {key: payload[key][:200] for key in ("session_id", "job_id", "batch_id") if type(payload.get(key)) is str}
    if not result.is_error and payload.get("success") is not False:
        return {"outcome": "ok", **ending}
    if (kind := payload.get("error_type")) in _OUTCOMES:
        return {"outcome": kind, "reason": _bounded(payload.get("error")), **ending}
    return {"outcome": "failed", **ending}


def _kept_arguments(tool: str, arguments: Json) -> Json:
    return {
        name[:200]: f"[{len(value)} characters]"
        if tool.endswith("_upload") and name in _UPLOAD_CONTENT and isinstance(value, str)
        else _bounded(value)
        for name, value in list(arguments.items())[:MAX_ARGUMENTS]
    }


def _bounded(value: Any) -> Any:
    try:
        text = value if isinstance(value, str) else json.dumps(value, allow_nan=False)
    except ValueError:  # NaN is not JSON, so it is kept as text.
        value = text = json.dumps(value)
    if len(text) <= MAX_VALUE_CHARACTERS:
        return value
    return f"{text[:MAX_VALUE_CHARACTERS]}[and {len(text) - MAX_VALUE_CHARACTERS} more characters]"
