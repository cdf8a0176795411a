"""`agora-workbench serve`: one code server, over HTTP or stdio."""

import argparse
import gc

from .hosting import add_hosting_options, host
from .server_options import FILE_HELP, add_server_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help=FILE_HELP)
    add_server_options(parser)
    add_hosting_options(parser)


def run(args: argparse.Namespace) -> int:
    # What the imports make lives for good, and searching it for garbage takes a fifth of their time.
    gc.disable()
    try:
        from ..activity_ui import configure_logging
        from .workbench_file import load_server

        configure_logging()
        server = load_server(args)
        gc.freeze()
    finally:
        gc.enable()

    def details(url: str) -> str:
        return f"Activity:  {url}/ui\n{server._core.host.describe()['isolation']['summary']}"

    host(server, server.server_config.name, args, details)
    return 0
