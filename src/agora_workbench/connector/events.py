"""A forwarded call, as the connector's activity page shows it."""

from collections.abc import Callable

from ..base.upstream import Json
from .replies import CallRefusedError, failure, payload_of
from .routes import Route

_MAX_DESCRIPTION = 500
_TEXTS = ("session_id", "stdout", "stderr", "error", "error_type", "state")
# Stands for the result of a call that its caller gave up.
CANCELLED = failure(CallRefusedError("The call was cancelled.", "cancelled"), is_error=True)


def call_event(
    route: Route, arguments: Json, result: Json, seconds: float, answerer: Callable[[Route, str], str], *, private: bool
) -> Json:
    """Of a `private` call it tells only the tool, the time and whether it succeeded.

    `answerer` names the upstream, given an id in its reply.
    """
    # An ordinary server's results are its own business, and its `success` need not mean ours.
    payload = (payload_of(result) if route.role or result.get("isError") else None) or {}
    identifier = payload.get("session_id") or payload.get("job_id") or payload.get("batch_id") or ""
    event: Json = {
        "tool_name": route.name,
        "upstream": payload.get("upstream") or answerer(route, str(identifier)),
        "description": f"Called {route.name}",
        "success": not result.get("isError") and payload.get("success") is not False,
        "duration_ms": round(seconds * 1000, 1),
    }
    if private:
        return event
    event |= {key: payload[key] for key in _TEXTS if isinstance(payload.get(key), str)}
    if route.role and (description := arguments.get("description")):
        event["description"] = str(description)[:_MAX_DESCRIPTION]
    if route.role and isinstance(code := arguments.get("code"), str):
        event |= {"code": code, "tool_calls": payload.get("tool_calls"), "displays": _figures(result)}
        if event["success"] and (route.role == "parallel_execute" or payload.get("status") == "running"):
            event["background"] = True
    return event


def _figures(result: Json) -> list[Json]:
    content = result.get("content")
    return [
        {"mime_type": block.get("mimeType"), "data": block.get("data")}
        for block in (content if isinstance(content, list) else ())
        if isinstance(block, dict) and block.get("type") == "image"
    ]
