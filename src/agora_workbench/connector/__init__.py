"""Servers that forward MCP calls to other servers: a router, a gateway and a dispatcher."""

from .models import (
    BridgeEdge,
    DispatcherConfig,
    GatewayConfig,
    GatewayPolicy,
    RouterConfig,
    UpstreamConfig,
    WorkerConfig,
)

__all__ = [
    "BridgeEdge",
    "DispatcherConfig",
    "GatewayConfig",
    "GatewayPolicy",
    "RouterConfig",
    "UpstreamConfig",
    "WorkerConfig",
]
