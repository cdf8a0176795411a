"""The shapes of tool replies, and keeping them under the 1 MiB that Python clients accept."""

import json
from typing import Any

from fastmcp.tools import ToolResult
from mcp_types import ContentBlock, ImageContent, TextContent

from ...errors import WorkbenchError
from ...text import encodable
from ..sessions.errors import ServerError
from ..sessions.job import Job
from ..sessions.truncation import truncate

MAX_REPLY_BYTES = 1_000_000
# A reply with structured content carries its text twice.
MAX_STRUCTURED_BYTES = MAX_REPLY_BYTES // 2
_MIN_TEXT_BYTES = 100_000

_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


def failure(error: Exception) -> dict[str, Any]:
    if not isinstance(error, WorkbenchError):
        error = ServerError.of(error)
    reply: dict[str, Any] = {"success": False, "error": str(error)}
    if error_type := getattr(error, "error_type", None):
        reply["error_type"] = error_type
    if error_type == "max_sessions_reached":
        reply["status_code"] = 429
    return reply


def to_json(payload: Any) -> str:
    return encodable(_encode(payload))


def wire_size(text: str) -> int:
    """Bytes that this text takes inside the protocol's own JSON, however that is escaped."""
    return len(json.dumps(text))


def text_reply(text: str) -> ToolResult:
    content = [TextContent(type="text", text=text)]
    if len(text) * 12 > MAX_STRUCTURED_BYTES and (size := wire_size(text)) > MAX_STRUCTURED_BYTES:
        if size > MAX_REPLY_BYTES:
            return json_reply({"success": False, "error": "The reply would be over 1 MiB. Ask for less."})
        return ToolResult(content)
    return ToolResult(content, structured_content={"result": text}, meta={"fastmcp": {"wrap_result": True}})


def json_reply(payload: Any) -> ToolResult:
    return text_reply(to_json(payload))


def result_fields(job: Job) -> dict[str, Any]:
    """A finished job's result, as the execute tool gives it."""
    assert job.result
    if on_read := job.on_read:
        job.on_read = None
        on_read()
    fields = job.result.model_dump(exclude={"displays"})
    if job.notes:
        fields["note"] = " ".join(job.notes)
    if job.result.error_type == "max_sessions_reached":
        fields["status_code"] = 429
    return fields


def job_reply(job: Job, payload: dict[str, Any], *, structured: bool = False) -> ToolResult:
    """The payload, then one block for each figure. Some clients drop images that come beside structured content."""
    room, images = MAX_REPLY_BYTES, []
    for display in job.result.displays if job.result else ():
        if display.get("mime_type") in ("image/png", "image/jpeg") and room - len(display["data"]) > _MIN_TEXT_BYTES:
            room -= len(display["data"]) + 100
            images.append(ImageContent(type="image", data=display["data"], mime_type=display["mime_type"]))
    text = fit(job, payload, room)
    if structured and not images:
        return text_reply(text)
    blocks: list[ContentBlock] = [TextContent(type="text", text=text), *images]
    return ToolResult(blocks)


def fit(job: Job, payload: dict[str, Any], room: int) -> str:
    """The payload as JSON of at most `room` bytes. Its output is cut further, in place, if need be."""
    text = to_json(payload)
    while len(text) * 12 > room and (size := wire_size(text)) > room:
        stream = max(("stdout", "stderr"), key=lambda name: len(payload[name]))
        if (length := len(payload[stream])) > 2000:
            payload[stream] = truncate(
                payload[stream], int(length * max(0.9 * room / size, 0.5)), stream, job.outputs[stream]
            )
        elif payload.get("tool_calls") or payload.get("artifacts"):
            payload.update(tool_calls=[], artifacts=[], note="The lists of tool calls and files were too long to send.")
        else:
            break
        text = to_json(payload)
    return text
