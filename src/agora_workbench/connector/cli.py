"""`mcp-connector-server`: a connector that is configured by environment variables, for containers."""

import argparse
import asyncio
import sys
from collections.abc import Callable

from ..activity_ui import configure_logging
from ..auth import AuthConfig
from ..errors import exit_status
from .kinds import build_connector
from .variables import VARIABLES_HELP, read_address, read_auth, read_config

__all__ = ["main"]


def main(auth_config_factory: Callable[[], AuthConfig] | None = None) -> None:
    """Serve until SIGINT or SIGTERM. Exits with status 1 on a bad setting, or unless auth is configured or waived."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        formatter = argparse.RawDescriptionHelpFormatter
        argparse.ArgumentParser("mcp-connector-server", None, VARIABLES_HELP, formatter_class=formatter).print_help()
        return

    def serve() -> None:
        configure_logging()
        auth_config = read_auth(auth_config_factory)
        server = build_connector(read_config(), auth_config)
        asyncio.run(server.run_http(*read_address()))

    if status := exit_status(serve):
        sys.exit(status)
