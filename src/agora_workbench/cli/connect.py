"""`agora-workbench connect`: a router, gateway or dispatcher from YAML."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError

if TYPE_CHECKING:
    from ..connector import ConnectorServer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a YAML file with `upstreams`, `upstream` or `workers`")
    parser.add_argument("--host", help="the address to listen on (default: HOST, else 127.0.0.1)")
    parser.add_argument("--port", type=int, help="the port; 0 takes any free one (default: PORT, else 8000)")
    parser.add_argument("--stdio", action="store_true", help="serve the client that started this command instead")


def run(args: argparse.Namespace) -> int:
    from ..activity_ui import configure_logging
    from ..connector.connector_file import load_connector

    if args.stdio and (args.host is not None or args.port is not None):
        raise ConfigError("--stdio listens on no port. Remove --host and --port, or --stdio.")
    configure_logging()
    server = load_connector(args.file)
    if args.stdio:
        asyncio.run(server.run_stdio())
        return 0
    host = args.host or os.environ.get("HOST") or "127.0.0.1"
    port = os.environ.get("PORT", "").strip() or "8000"
    if args.port is None and not port.isdecimal():
        raise ConfigError(f"PORT is {port!r}, which is not a port number.")
    port = int(port) if args.port is None else args.port
    asyncio.run(server.run_http(host, port, on_ready=lambda url: print(_greeting(server, url), flush=True)))
    return 0


def _greeting(server: ConnectorServer, url: str) -> str:
    from ..auth import is_real_auth

    client: dict[str, Any] = {"type": "http", "url": f"{server.public_url()}/mcp"}
    if is_real_auth(server.auth_config):
        client["headers"] = {"Authorization": "Bearer YOUR_TOKEN"}
    return (
        f"\n{server.name} is ready.\n\n"
        f"  MCP:     {url}/mcp\n"
        f"  Health:  {url}/health\n\n"
        "Paste this into your MCP client's configuration:\n\n"
        f"{json.dumps({'mcpServers': {server.name: client}}, indent=2)}\n"
    )
