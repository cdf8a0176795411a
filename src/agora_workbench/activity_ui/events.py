"""The kinds of event, their fields, and the limits that make any event safe to store and send."""

import html
import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from ..text import encodable

Event = dict[str, Any]

# What a 0.2.0 page accepts, and what ours adds.
_CLASSIC_TYPES = """code_executed code_failed job_started job_finished tool_search data_searched skill_loaded
    workflow_planned artifact_published object_sent object_received batch_cancelled"""
ADDED_TYPES = frozenset({"code_started", "output", "batch_progress", "session_changed", "tool_called"})
EVENT_TYPES = ADDED_TYPES.union(_CLASSIC_TYPES.split())

RUN_STARTS = frozenset({"code_started", "job_started"})
RUN_ENDS = frozenset({"code_executed", "code_failed", "job_finished"})
# Each of these holds everything so far, so it replaces the one before it.
PROGRESS_TYPES = frozenset({"output", "batch_progress"})

# Readers of `/events/recent` and `/stream` find all of these in every event, as null where they do not apply.
_FIELDS = """description session_id owner code stdout stderr success duration_ms tool_calls error displays saved_files
    job_id batch_id query category matched_tools matched_skills matched_artifacts skill_name domain mode
    current_state target_state tool_name transfer_id destination remote_uri variable_name source_server"""
NULL_FIELDS: Event = dict.fromkeys(_FIELDS.split())

MAX_EVENT_BYTES = 8 * 2**20
MAX_TEXT_CHARS = 100_000
MAX_LABEL_CHARS = 256
MAX_ITEMS = 500
_MAX_DEPTH = 12
_MAX_DISPLAY_CHARS = 7 * 2**20
_LABELS = ("type", "server", "owner", "session_id", "job_id", "batch_id")
_LATEST_TIMESTAMP = 4e9

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def bounded(event: Mapping[str, Any]) -> Event:
    """A copy that is plain JSON, within the limits above, and without null fields."""
    result: Event = {}
    for name, value in event.items():
        if value is None or name == "id":
            continue
        result[str(name)] = _displays(value) if name == "displays" else _plain(value, 0)
    for name in _LABELS:
        if name in result:
            result[name] = storable(str(result[name])[:MAX_LABEL_CHARS])
    result.setdefault("type", "unknown")
    result["server"] = result.get("server") or "unnamed"
    timestamp = result.get("timestamp")
    if not isinstance(timestamp, int | float) or not 0 <= timestamp < _LATEST_TIMESTAMP:
        result["timestamp"] = time.time()
    return result


def encode(event: Event) -> str:
    """A bounded event as ASCII JSON. One that is still too large loses its largest fields, and names them."""
    text = _encode(event)
    if len(text) <= MAX_EVENT_BYTES:
        return text
    sizes = {name: len(name) + len(_encode(value)) for name, value in event.items() if name not in _LABELS}
    excess, omitted = len(text) - MAX_EVENT_BYTES + 2**16, set[str]()
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        omitted.add(name)
        excess -= sizes[name]
        if excess <= 0:
            break
    kept = {name: value for name, value in event.items() if name not in omitted}
    return _encode(kept | {"omitted": [name[:40] for name in sorted(omitted)[:20]]})


def is_failure(event: Event) -> bool:
    return (
        event.get("success") is False
        or event["type"] == "code_failed"
        or (event["type"] == "batch_progress" and bool(event.get("failed")))
        or (event["type"] == "session_changed" and event.get("status") == "kernel_died")
    )


def is_unfinished(event: Event) -> bool:
    """Whether the event leaves a run or a batch in progress."""
    if event["type"] == "batch_progress":
        done = number(event.get("completed")) + number(event.get("failed"))
        return "error" not in event and done < number(event.get("total"))
    return event["type"] in RUN_STARTS or event["type"] == "output"


def story_key(event: Event) -> str | None:
    """What the events of one run, or of one batch, share. The timeline shows them as one entry."""
    kind = event["type"]
    if kind in RUN_ENDS or kind in RUN_STARTS or kind == "output":
        subject = event.get("job_id")
    else:
        subject = event.get("batch_id") if kind in ("batch_progress", "batch_cancelled") else None
    return _key(subject, event)


def batch_key_if_silent(event: Event) -> str | None:
    """For an input of a batch that succeeded with nothing to show, the story of the batch that counts it."""
    if event["type"] != "code_executed" or "batch_id" not in event or is_failure(event):
        return None
    shows = any(event.get(name) for name in ("stdout", "stderr", "displays", "saved_files", "tool_calls"))
    return None if shows else _key(event["batch_id"], event)


def searchable_text(event: Event) -> str:
    """Every word that the page shows of an event, in lower case."""
    words: list[str] = []
    for name, value in event.items():
        if name == "displays":
            words += map(_words_shown, value)
        elif name not in ("type", "timestamp", "state"):
            _collect_words(value, words)
    return storable("\n".join(words).lower())


def storable(text: str) -> str:
    """SQLite takes neither lone surrogates nor, in its text functions, NUL."""
    return encodable(text).replace("\0", " ")


def tool_calls_of(event: Event) -> list[Event]:
    calls = event.get("tool_calls")
    return [dict(call) for call in calls if isinstance(call, dict | BaseModel)] if isinstance(calls, list) else []


def number(value: object) -> float:
    return value if isinstance(value, int | float) else 0


def _key(subject: str | None, event: Event) -> str | None:
    return f"{subject}\n{event['server']}\n{event.get('owner', '')}" if subject else None


def _words_shown(display: Event) -> str:
    text = display["data"][:MAX_TEXT_CHARS] if display["mime_type"].startswith("text/") else ""
    return html.unescape(re.sub("<[^<>]*>", " ", text)) if display["mime_type"] == "text/html" else text


def _collect_words(value: object, words: list[str]) -> None:
    if isinstance(value, str):
        words.append(value)
    elif isinstance(value, list):
        for item in value:
            _collect_words(item, words)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in ("download_url", "mime_type"):
                _collect_words(item, words)


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        if len(value) <= MAX_TEXT_CHARS:
            return value
        half = MAX_TEXT_CHARS // 2 - 50
        return f"{value[:half]}\n[{len(value) - 2 * half:,} characters left out]\n{value[-half:]}"
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, int):
        return value if value.bit_length() <= 64 else f"<integer of {value.bit_length()} bits>"
    if depth >= _MAX_DEPTH:
        return "…"
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, depth + 1) for item in list(value)[:MAX_ITEMS]]
    if isinstance(value, Mapping | BaseModel):
        return {str(name): _plain(item, depth + 1) for name, item in list(dict(value).items())[:MAX_ITEMS]}
    return _plain(str(value), depth)


def _displays(displays: Any) -> list[Event]:
    """A picture cannot be cut short, so one that does not fit gives way to a note."""
    kept, room = [], _MAX_DISPLAY_CHARS
    for display in displays[:MAX_ITEMS] if isinstance(displays, list | tuple) else ():
        if not isinstance(display, Mapping):
            continue
        mime_type, data = str(display.get("mime_type"))[:MAX_LABEL_CHARS], display.get("data")
        if not isinstance(data, str):
            data = _encode(_plain(data, 0))
        if len(data) > room:
            mime_type, data = "text/plain", f"[{mime_type} output of {len(data):,} characters is too large to keep]"
        room -= len(data)
        kept.append({"mime_type": mime_type, "data": data, "metadata": _plain(display.get("metadata") or {}, 1)})
    return kept
