"""How a request to another server fails. No message holds a URL or a header, since either may be a secret."""

from typing import Any

from ...errors import WorkbenchError


class UpstreamError(WorkbenchError):
    """A request to another MCP server gave no result."""


class NotDeliveredError(UpstreamError):
    """The server never took the request, so it may be sent again."""


class OutcomeUnknownError(UpstreamError):
    """The server may have acted on the request, so it must not be sent again."""


class RefusedError(UpstreamError):
    """The server answered with an HTTP status from 300 to 499, without acting on the request."""

    def __init__(self, status: int) -> None:
        reasons = {401: "the credential was refused", 403: "access was denied", 413: "the request is too large"}
        super().__init__(f"{reasons.get(status, 'the request was refused')} (HTTP {status})")
        self.status = status


class RpcError(UpstreamError):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error: Any) -> None:
        error = error if isinstance(error, dict) else {}
        super().__init__(str(error.get("message", "the server gave no reason"))[:10_000])
        code = error.get("code")
        self.code = code if isinstance(code, int) else -32603
        self.data = error.get("data")
