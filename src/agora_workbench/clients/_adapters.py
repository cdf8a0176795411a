"""A connection, in the form that each SDK takes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..errors import MissingExtraError
from ..http_clients import client_factory, mcp_url
from ._connection import DEFAULT_TIMEOUT_S, checked_timeout, request_headers

if TYPE_CHECKING:
    from agents.mcp import MCPServerStreamableHttp

_CONNECT_TIMEOUT_S = 30.0


def openai_agents_server(
    url: str,
    *,
    conversation: str | None = None,
    token: str | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
    headers: Mapping[str, str] | None = None,
    **options: Any,
) -> MCPServerStreamableHttp:
    """An entry for an OpenAI Agents SDK agent's `mcp_servers`. Make one for each conversation, with `async with`.

    Args:
        url: A code server or a connector, with or without `/mcp`.
        conversation: Names the session, so that a later connection finds the same variables. Default: a new name.
        token: A bearer token, for a server with authentication.
        timeout: Seconds to wait for a call. Keep it above the server's `max_timeout`.
        headers: More HTTP headers.
        **options: Passed to `MCPServerStreamableHttp`, such as `name`, `tool_filter` or `require_approval`.

    Raises:
        MissingExtraError: Without the `openai-agents` extra.
        ValueError: For an argument that cannot be used.
    """
    try:
        from agents.mcp import MCPServerStreamableHttp
    except ImportError as error:
        raise MissingExtraError("openai_agents_server", "openai-agents") from error

    return MCPServerStreamableHttp(
        {
            "url": mcp_url(url, "url"),
            "headers": request_headers(conversation, token, headers),
            "timeout": min(checked_timeout(timeout), _CONNECT_TIMEOUT_S),
            "sse_read_timeout": timeout,
            "httpx_client_factory": client_factory(url),
        },
        **{"client_session_timeout_seconds": timeout, **options},
    )


def copilot_server(
    url: str,
    *,
    conversation: str | None = None,
    token: str | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
    headers: Mapping[str, str] | None = None,
) -> Any:
    """An entry for the `mcp_servers` of a GitHub Copilot SDK session. Make one for each conversation.

    Args:
        url: A code server or a connector, with or without `/mcp`.
        conversation: Names the session, so that a resumed conversation finds the same variables. Default: a new name.
        token: A bearer token, for a server with authentication.
        timeout: Seconds to wait for a call. Keep it above the server's `max_timeout`.
        headers: More HTTP headers.

    Returns:
        A dict in the shape of the SDK's `MCPHTTPServerConfig`.

    Raises:
        ValueError: For an argument that cannot be used.
    """
    return {
        "type": "http",
        "url": mcp_url(url, "url"),
        "headers": request_headers(conversation, token, headers),
        "timeout": math.ceil(checked_timeout(timeout) * 1000),
        "tools": ["*"],
    }
