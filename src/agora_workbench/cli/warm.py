"""`agora-workbench warm`: do the slow, networked part of start-up ahead of time."""

import argparse

from .server_options import FILE_HELP, add_server_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help=FILE_HELP)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    import anyio

    from ..activity_ui import configure_logging
    from ..auth import AuthSettings
    from .workbench_file import load_server

    configure_logging(default_format="text")
    # An image is built without the secrets that only serving needs.
    serving_only = {"auth": AuthSettings(), "publishers": [], "sidecars": [], "mcp_servers": {}, "peer_registry": {}}
    server = load_server(args, **serving_only, entra_client_id=None, entra_tenant_id=None)
    anyio.run(server.warm)
    print(f"{server.server_config.name} is ready to serve, from {server.server_config.get_build_dir()}")
    return 0
