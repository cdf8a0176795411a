"""Structured logs on standard error. Only entry points call `configure_logging`."""

import json
import logging
import select
import sys
from datetime import UTC, datetime
from typing import Any

from .. import environ
from ..errors import ConfigError
from .events import PROGRESS_TYPES, RUN_ENDS, Event, is_failure

logger = logging.getLogger("agora_workbench.activity")

_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
# These log every request at INFO, file links and all, so they speak only of trouble unless the level is DEBUG.
_TALKATIVE = ("aiohttp", "asyncio", "azure", "fastmcp", "httpcore2", "httpx", "httpx2", "mcp", "uvicorn")
# Never code, output or error text, which can hold a user's data.
_LOGGED_FIELDS = ("server", "owner", "session_id", "job_id", "batch_id", "tool_name", "status", "success", "error_type")
_PATIENCE_S = 0.2
_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logging(default_level: str = "INFO", default_format: str | None = None) -> None:
    """Log at `LOG_LEVEL`, in `LOG_FORMAT`: `json`, or `text`, which is the default on a terminal.

    A program that has set up logging itself keeps its handlers. Raises `ConfigError` for an unknown level or format.
    """
    chosen = environ.text("LOG_LEVEL").upper()
    level = {"WARN": "WARNING", "FATAL": "CRITICAL", "TRACE": "DEBUG"}.get(chosen, chosen) or default_level
    if level not in _LEVELS:
        raise ConfigError(f"LOG_LEVEL is {chosen!r}. Use one of: {', '.join(_LEVELS)}.")
    default_format = default_format or ("text" if sys.stderr.isatty() else "json")
    style = environ.text("LOG_FORMAT").lower() or default_format
    if style not in ("json", "text"):
        raise ConfigError(f"LOG_FORMAT is {style!r}. Use json or text.")

    root = logging.getLogger()
    if any(not isinstance(handler, _Handler) for handler in root.handlers):
        if chosen:
            logging.getLogger("agora_workbench").setLevel(level)
        return
    handler = _Handler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if style == "json" else _TextFormatter())
    root.handlers = [handler]
    root.setLevel(level)

    # FastMCP adds handlers of its own when it is imported, so it has to be imported before they can be removed.
    import fastmcp

    fastmcp.settings.log_enabled = False
    for name in _TALKATIVE:
        library = logging.getLogger(name)
        library.handlers, library.propagate = [], True
        library.setLevel(logging.INFO if level == "DEBUG" else max(root.level, logging.WARNING))


def log_event(event: Event) -> None:
    """Log who did what: ends of runs and changes of sessions at INFO, kernel deaths at WARNING, the rest at DEBUG."""
    kind = str(event.get("type"))
    if kind == "session_changed":
        level = logging.WARNING if is_failure(event) else logging.INFO
    else:
        level = logging.INFO if kind in RUN_ENDS else logging.DEBUG
    if kind not in PROGRESS_TYPES and logger.isEnabledFor(level):
        fields = {name: event[name] for name in (*_LOGGED_FIELDS, "duration_ms") if event.get(name) is not None}
        logger.log(level, kind, extra=fields)


class _Handler(logging.StreamHandler):  # pyright: ignore[reportMissingTypeArgument]
    """Drops records while nobody reads the pipe that it writes to, since a blocked write would stop the server."""

    _dropped = 0

    def emit(self, record: logging.LogRecord) -> None:
        if not self._can_write(0 if self._dropped else _PATIENCE_S):
            self._dropped += 1
            return
        if dropped := self._dropped:
            self._dropped = 0
            message = "%d log records were dropped, because nothing was reading them."
            super().emit(logger.makeRecord(logger.name, logging.WARNING, "", 0, message, (dropped,), None))
        super().emit(record)

    def _can_write(self, wait_seconds: float) -> bool:
        try:
            return bool(select.select([], [self.stream], [], wait_seconds)[1])
        except (OSError, ValueError, TypeError):  # A stream that is not a file never blocks.
            return True


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _RECORD_ATTRIBUTES}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={json.dumps(value, default=str)}" for name, value in _fields(record).items())
        message = "".join(char if char.isprintable() or char == "\n" else " " for char in record.getMessage())
        text = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:<7} {message}{fields}"
        if record.exc_info:
            text += "\n" + self.formatException(record.exc_info)
        # Only a record's first line starts at the margin, so no message can pose as another record.
        return text.replace("\n", "\n    ")
