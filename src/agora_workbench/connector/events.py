"""A forwarded call, as the connector's activity page shows it."""

from ..base.upstream import Json
from .replies import payload_of
from .routes import Route

_MAX_DESCRIPTION = 500


def call_event(route: Route, arguments: Json, result: Json, seconds: float) -> Json:
    # An ordinary server's results are its own business, and its `success` need not mean ours.
    payload = (payload_of(result) if route.role or result.get("isError") else None) or {}
    description = arguments.get("description") if route.role else None
    texts = {key: payload.get(key) for key in ("session_id", "stdout", "stderr", "error")}
    texts["code"] = arguments.get("code") if route.role else None
    return {
        "tool_name": route.name,
        "upstream": payload.get("upstream") or route.upstream.name,
        "description": str(description or f"Called {route.name}")[:_MAX_DESCRIPTION],
        "success": not result.get("isError") and payload.get("success") is not False,
        "duration_ms": round(seconds * 1000, 1),
        **{key: text for key, text in texts.items() if isinstance(text, str)},
    }
