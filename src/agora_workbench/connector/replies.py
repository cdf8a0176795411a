"""The replies that a connector writes itself, and its edits to the JSON in a workbench server's replies."""

import json
from typing import Any

from ..base.upstream import Json, NotDeliveredError, OutcomeUnknownError, RpcError, UpstreamError
from ..errors import WorkbenchError
from ..text import json_object


class CallRefusedError(WorkbenchError):
    """The connector did not pass a call on. `details` join the reply."""

    def __init__(self, message: str, error_type: str, **details: Any) -> None:
        super().__init__(message)
        self.error_type = error_type
        self.details = details


def explain(upstream: str, error: UpstreamError) -> CallRefusedError:
    if isinstance(error, NotDeliveredError):
        message = f"Upstream {upstream!r} is unavailable: {error}. The call was not run; try again shortly."
        return CallRefusedError(message, "upstream_unavailable", upstream=upstream)
    if isinstance(error, OutcomeUnknownError):
        message = (
            f"Upstream {upstream!r} failed during the call: {error}. The call may have run, and was not sent again. "
            "Check its effects before you repeat it."
        )
        return CallRefusedError(message, "outcome_unknown", upstream=upstream)
    if not isinstance(error, RpcError):
        return CallRefusedError(
            f"Upstream {upstream!r} did not run the call: {error}.", "upstream_refused", upstream=upstream
        )
    return CallRefusedError(
        f"Upstream {upstream!r} answered with an error: {error}", "upstream_error", upstream=upstream
    )


def failure(error: WorkbenchError, *, is_error: bool) -> Json:
    payload: Json = {"success": False, "error": str(error)}
    if isinstance(error, CallRefusedError):
        payload |= {"error_type": error.error_type, **error.details}
    return {"content": [{"type": "text", "text": json.dumps(payload)}], "isError": is_error}


def payload_of(result: Json) -> Json | None:
    """The JSON object in a result's first block, if that is what it holds."""
    match result.get("content"):
        case [{"type": "text", "text": str(text)}, *_]:
            return json_object(text)
        case _:
            return None


def with_payload(result: Json, payload: Json) -> Json:
    """`result`, whose first block holds JSON, with `payload` in its place there and in the structured content."""
    text = json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
    first, *others = result["content"]
    edited = {**result, "content": [{**first, "text": text}, *others]}
    if (structured := result.get("structuredContent")) is not None:
        edited["structuredContent"] = {"result": text} if structured == {"result": first["text"]} else payload
    return edited
