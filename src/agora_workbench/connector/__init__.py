"""Servers that forward MCP calls to other servers: a router, a gateway and a dispatcher."""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from .base import ConnectorServer
    from .dispatcher import DispatcherServer
    from .gateway import GatewayServer
    from .models import (
        BridgeEdge,
        DispatcherConfig,
        GatewayConfig,
        GatewayPolicy,
        RouterConfig,
        UpstreamConfig,
        WorkerConfig,
    )
    from .router import RouterServer

__all__ = [
    "BridgeEdge",
    "ConnectorServer",
    "DispatcherConfig",
    "DispatcherServer",
    "GatewayConfig",
    "GatewayPolicy",
    "GatewayServer",
    "RouterConfig",
    "RouterServer",
    "UpstreamConfig",
    "WorkerConfig",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        ".base": "ConnectorServer",
        ".dispatcher": "DispatcherServer",
        ".gateway": "GatewayServer",
        ".models": "BridgeEdge DispatcherConfig GatewayConfig GatewayPolicy RouterConfig UpstreamConfig WorkerConfig",
        ".router": "RouterServer",
    },
)
