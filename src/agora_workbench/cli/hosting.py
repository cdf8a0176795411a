"""What the commands that host a server share: where it listens, and what is printed once it is ready."""

from __future__ import annotations

import argparse
import asyncio
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import environ
from ..errors import ConfigError

if TYPE_CHECKING:
    from ..base import BaseMCPServer


def add_hosting_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", help="the address to listen on (default: HOST, else 127.0.0.1)")
    parser.add_argument("--port", type=int, help="the port; 0 takes any free one (default: PORT, else 8000)")
    parser.add_argument("--stdio", action="store_true", help="serve the client that started this command instead")


def host(server: BaseMCPServer, name: str, args: argparse.Namespace, details: Callable[[str], str]) -> None:
    """Serve until stopped. `details` makes the lines under the MCP address from the base URL."""
    if args.stdio:
        if args.host is not None or args.port is not None:
            raise ConfigError("--stdio listens on no port. Remove --host and --port, or --stdio.")
        return asyncio.run(server.run_stdio())

    def greet(url: str) -> None:
        print(
            f"\n{name} is ready.\n\nMCP:       {url}/mcp\n{details(url)}\n\n"
            f"Paste this into your MCP client's configuration:\n\n{_client_configuration(server, name)}\n",
            flush=True,
        )

    address = args.host or environ.text("HOST") or "127.0.0.1"
    asyncio.run(
        server.run_http(address, environ.port("PORT", 8000) if args.port is None else args.port, on_ready=greet)
    )


def _client_configuration(server: BaseMCPServer, name: str) -> str:
    from ..auth import is_real_auth

    client: dict[str, Any] = {"type": "http", "url": f"{server.public_url()}/mcp"}
    if is_real_auth(server.auth_config):
        client["headers"] = {"Authorization": "Bearer YOUR_TOKEN"}
    return json.dumps({"mcpServers": {name: client}}, indent=2)
