"""`agora-workbench serve`: one code server, over HTTP or stdio."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError
from .server_options import FILE_HELP, add_server_options

if TYPE_CHECKING:
    from ..code_execution import CodeExecutionServer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help=FILE_HELP)
    add_server_options(parser)
    parser.add_argument("--host", help="the address to listen on (default: HOST, else 127.0.0.1)")
    parser.add_argument("--port", type=int, help="the port; 0 takes any free one (default: PORT, else 8000)")
    parser.add_argument("--stdio", action="store_true", help="serve the client that started this command instead")


def run(args: argparse.Namespace) -> int:
    from ..activity_ui import configure_logging
    from .workbench_file import load_server

    if args.stdio and (args.host is not None or args.port is not None):
        raise ConfigError("--stdio listens on no port. Remove --host and --port, or --stdio.")
    configure_logging()
    server = load_server(args)
    if args.stdio:
        asyncio.run(server.run_stdio())
    else:
        host = args.host or os.environ.get("HOST") or "127.0.0.1"
        port = _default_port() if args.port is None else args.port
        asyncio.run(server.run_http(host, port, on_ready=lambda url: print(_greeting(server, url), flush=True)))
    return 0


def _default_port() -> int:
    text = os.environ.get("PORT", "").strip() or "8000"
    if not text.isdecimal():
        raise ConfigError(f"PORT is {text!r}, which is not a port number.")
    return int(text)


def _greeting(server: CodeExecutionServer, url: str) -> str:
    from ..auth import is_real_auth

    name, isolation = server.server_config.name, server.core.host.describe()["isolation"]
    client: dict[str, Any] = {"type": "http", "url": f"{server.public_url()}/mcp"}
    if is_real_auth(server.auth_config):
        client["headers"] = {"Authorization": "Bearer YOUR_TOKEN"}
    return (
        f"\n{name} is ready.\n\n"
        f"MCP:       {url}/mcp\n"
        f"Activity:  {url}/ui\n"
        f"{isolation.get('summary') or 'Isolation: ' + isolation['level']}\n\n"
        f"Paste this into your MCP client's configuration:\n\n{json.dumps({'mcpServers': {name: client}}, indent=2)}\n"
    )
