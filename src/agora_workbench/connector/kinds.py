"""The server that goes with each kind of settings."""

from ..auth import AuthConfig
from .base import ConnectorServer
from .dispatcher import DispatcherServer
from .gateway import GatewayServer
from .models import DispatcherConfig, GatewayConfig, RouterConfig
from .router import RouterServer

AnyConfig = RouterConfig | GatewayConfig | DispatcherConfig


def build_connector(config: AnyConfig, auth_config: AuthConfig) -> ConnectorServer:
    match config:
        case RouterConfig():
            return RouterServer(config, auth_config)
        case GatewayConfig():
            return GatewayServer(config, auth_config)
        case DispatcherConfig():
            return DispatcherServer(config, auth_config)
