"""Structured logs on standard error. Only entry points call `configure_logging`."""

import json
import logging
import os
import sys
from datetime import UTC, datetime
from typing import Any

from ..errors import ConfigError

_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
# These log every request at INFO, file links and all, so they speak only of trouble unless the level is DEBUG.
_TALKATIVE = ("aiohttp", "asyncio", "azure", "fastmcp", "httpcore2", "httpx", "httpx2", "mcp", "uvicorn")
_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logging(default_level: str = "INFO") -> None:
    """Log at `LOG_LEVEL`, in `LOG_FORMAT`: `json`, or `text`, which is the default on a terminal.

    A program that has set up logging itself keeps its handlers. Raises `ConfigError` for an unknown level or format.
    """
    chosen = os.environ.get("LOG_LEVEL", "").strip().upper()
    level = {"WARN": "WARNING", "FATAL": "CRITICAL", "TRACE": "DEBUG"}.get(chosen, chosen) or default_level
    if level not in _LEVELS:
        raise ConfigError(f"LOG_LEVEL is {chosen!r}. Use one of: {', '.join(_LEVELS)}.")
    style = os.environ.get("LOG_FORMAT", "").strip().lower() or ("text" if sys.stderr.isatty() else "json")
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


class _Handler(logging.StreamHandler):  # pyright: ignore[reportMissingTypeArgument]
    """Marks the handler as ours, so that a second call replaces it."""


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
