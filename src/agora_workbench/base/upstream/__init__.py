"""A small MCP client for servers that we call on others' behalf. Messages stay plain JSON, so they pass unchanged."""

from .channel import Call, Channel, Json, list_all
from .errors import NotDeliveredError, OutcomeUnknownError, RefusedError, RpcError, UpstreamError
from .http_channel import HttpChannel
from .http_client import HttpClient
from .stream_channel import StreamChannel

__all__ = [
    "Call",
    "Channel",
    "HttpChannel",
    "HttpClient",
    "Json",
    "NotDeliveredError",
    "OutcomeUnknownError",
    "RefusedError",
    "RpcError",
    "StreamChannel",
    "UpstreamError",
    "list_all",
]
