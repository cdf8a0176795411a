"""`agora-workbench connect`: a router, gateway or dispatcher from YAML."""

import argparse

from .hosting import add_hosting_options, host


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a YAML file with `upstreams`, `upstream` or `workers`")
    add_hosting_options(parser)


def run(args: argparse.Namespace) -> int:
    from ..activity_ui import configure_logging
    from ..connector.connector_file import load_connector

    configure_logging()
    server = load_connector(args.file)
    host(server, server.name, args, lambda url: f"Health:    {url}/health")
    return 0
