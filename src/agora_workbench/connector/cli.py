"""`mcp-connector-server`: a connector that is configured by environment variables, for containers."""

import argparse
import asyncio
import os
import sys
from collections.abc import Callable

from ..activity_ui import configure_logging
from ..auth import AuthConfig
from ..errors import WorkbenchError
from .kinds import build_connector
from .variables import VARIABLES_HELP, address_from, auth_from, config_from

__all__ = ["main"]


def main(auth_config_factory: Callable[[], AuthConfig] | None = None) -> None:
    """Serve until SIGINT or SIGTERM. Exits with status 1 on a bad setting, or unless auth is configured or waived."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        formatter = argparse.RawDescriptionHelpFormatter
        argparse.ArgumentParser("mcp-connector-server", None, VARIABLES_HELP, formatter_class=formatter).print_help()
        return
    try:
        configure_logging()
        auth_config = auth_from(os.environ, auth_config_factory)
        server = build_connector(config_from(os.environ), auth_config)
        asyncio.run(server.run_http(*address_from(os.environ)))
    except WorkbenchError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
