"""`agora-workbench warm`: do the slow, networked part of start-up ahead of time."""

import argparse

from .server_options import FILE_HELP, add_server_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help=FILE_HELP)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    import anyio

    from ..activity_ui import configure_logging
    from ..paths import SERVING_KEYS
    from .workbench_file import WorkbenchFile, load_server

    configure_logging(default_format="text")
    blank = WorkbenchFile.model_validate({})
    server = load_server(args, **{key: getattr(blank, key) for key in SERVING_KEYS})
    anyio.run(server.warm)
    print(f"{server.server_config.name} is ready to serve, from {server.server_config.get_build_dir()}")
    return 0
