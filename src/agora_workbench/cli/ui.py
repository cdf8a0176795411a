"""`agora-workbench ui`: the standalone activity page."""

import argparse
import asyncio
import os
from pathlib import Path

from pydantic import BaseModel, Field

from .. import environ
from ..activity_ui import configure_logging
from ..activity_ui.standalone import StandalonePage, auth_is_disabled, entra_from_environment
from ..auth import AuthConfig, AuthSettings, auth_from_environment, create_noop_auth_config, is_real_auth
from ..base.listener import Listener
from ..base.process import stop_signals
from ..base.settings import HostingSettings
from ..errors import ConfigError
from ..paths import state_folder
from ..yaml_files import load_yaml_model

# No server can have this name, so no server's folder is the page's.
STATE_FOLDER = "@activity"


class _PageFile(BaseModel):
    auth: AuthSettings = Field(description="How viewers sign in, as in workbench.yaml.")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host",
        default=os.environ.get("ACTIVITY_UI_HOST") or "127.0.0.1",
        help="the address to listen on (default: ACTIVITY_UI_HOST, else 127.0.0.1)",
    )
    parser.add_argument(
        "--port",
        type=int,
        default=os.environ.get("ACTIVITY_UI_PORT") or "8030",
        help="the port to listen on (default: ACTIVITY_UI_PORT, else 8030)",
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="a YAML file with an `auth` section, as in workbench.yaml"
    )


def run(args: argparse.Namespace) -> int:
    configure_logging()
    asyncio.run(_serve(args.host, args.port, _auth_config(args.config)))
    return 0


def _auth_config(file: Path | None) -> AuthConfig:
    if auth_is_disabled():
        return create_noop_auth_config()
    configured = auth_from_environment() or (load_yaml_model(file, _PageFile).auth.build() if file else None)
    auth_config = configured or entra_from_environment()
    operators = environ.words("ACTIVITY_UI_OPERATORS")
    auth_config.operators = (*auth_config.operators, *operators)
    return auth_config


async def _serve(host: str, port: int, auth_config: AuthConfig) -> None:
    writer_token = "" if auth_is_disabled() else environ.text("ACTIVITY_UI_TOKEN")
    page = StandalonePage(state_folder(STATE_FOLDER), auth_config, writer_token=writer_token)
    hosting = HostingSettings.from_environment()
    with stop_signals() as stop, Listener(host, port) as listener:
        may_be_open = not hosting.require_auth and (auth_is_disabled() or listener.loopback_only)
        if not (is_real_auth(auth_config) or may_be_open):
            waiver = "" if hosting.require_auth else " To allow it, set ACTIVITY_UI_AUTH_DISABLED=true."
            raise ConfigError(
                f"On {host}, anyone could read every session. Give --config a file with an `auth` section, "
                f"or set ACTIVITY_UI_CLIENT_ID and ENTRA_TENANT_ID.{waiver}"
            )
        async with page.running(), listener.serving(page.app, hosting):
            print(f"Activity page: {listener.url}/")
            print(f"Start each server with ACTIVITY_UI_URL={listener.url}", flush=True)
            await stop.asked.wait()
