"""`agora-workbench run`: run code as an agent would, through an MCP client."""

import argparse
import asyncio
import logging
import os
import sys
import tokenize
from pathlib import Path

from ..errors import ConfigError
from .server_options import FILE_HELP, add_server_options


def configure(parser: argparse.ArgumentParser) -> None:
    code = parser.add_mutually_exclusive_group(required=True)
    code.add_argument("script", nargs="?", metavar="SCRIPT", help="a Python file, or - for standard input")
    code.add_argument("-c", "--code", help="the code itself")
    server = parser.add_mutually_exclusive_group()
    server.add_argument("--url", help="a running server (default: start one for this run)")
    server.add_argument("--config", dest="file", metavar="FILE", help=FILE_HELP)
    add_server_options(parser)
    parser.add_argument("--session", metavar="NAME", help="with --url, a named session instead of your default one")
    parser.add_argument("--token", help="with --url, a bearer token (default: AGORA_TOKEN)")
    parser.add_argument("--timeout", type=int, metavar="SECONDS", help="how long the code may run")
    parser.add_argument(
        "-o", "--output-dir", type=Path, default=Path(), metavar="DIR", help="where figures are saved (default: here)"
    )


def run(args: argparse.Namespace) -> int:
    from ..activity_ui import configure_logging
    from . import run_client

    if args.url and (args.packages or args.tools or args.data):
        raise ConfigError("--with, --tools and --data cannot change the server at --url. Give them to `serve`.")
    code = _read_code(args.script) if args.code is None else args.code
    configure_logging("WARNING", default_format="text")
    if not os.environ.get("LOG_LEVEL"):
        logging.getLogger("agora_workbench.code_execution.environments").setLevel(logging.INFO)
    succeeded = asyncio.run((run_client.run_remotely if args.url else run_client.run_locally)(args, code))
    return 0 if succeeded else 1


def _read_code(script: str) -> str:
    from ..code_execution.submission import MAX_CODE_CHARACTERS

    if script.endswith((".yaml", ".yml")):
        raise ConfigError(f"{script} is not Python. To run code on that server, use: run --config {script} -c CODE")
    try:
        with sys.stdin if script == "-" else tokenize.open(script) as file:
            code = file.read(MAX_CODE_CHARACTERS + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {script}: {error.strerror}. For code itself, use -c.") from None
    except (SyntaxError, UnicodeDecodeError):
        raise ConfigError(f"{script} is not UTF-8 text. Save it as UTF-8.") from None
    if len(code) > MAX_CODE_CHARACTERS:
        raise ConfigError(f"{script} is larger than the limit of {MAX_CODE_CHARACTERS:,} characters for code.")
    return code
