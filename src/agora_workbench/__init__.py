"""Give an AI agent a scientist's tools and data."""

from typing import TYPE_CHECKING

from ._lazy import lazy_exports

if TYPE_CHECKING:
    from .base import BaseMCPServer
    from .code_execution import (
        AssetSpec,
        CodeExecutionResult,
        CodeExecutionServer,
        ReturnSpec,
        SandboxConfig,
        ServerConfig,
        SidecarConfig,
        Skill,
        State,
        StateTransition,
        ToolDefinition,
        ToolParameter,
        ToolRegistry,
        discover_skills,
    )
    from .connector import (
        ConnectorServer,
        DispatcherConfig,
        DispatcherServer,
        GatewayConfig,
        GatewayPolicy,
        GatewayServer,
        RouterConfig,
        RouterServer,
        UpstreamConfig,
        WorkerConfig,
    )
    from .errors import WorkbenchError

__all__ = [
    "AssetSpec",
    "BaseMCPServer",
    "CodeExecutionResult",
    "CodeExecutionServer",
    "ConnectorServer",
    "DispatcherConfig",
    "DispatcherServer",
    "GatewayConfig",
    "GatewayPolicy",
    "GatewayServer",
    "ReturnSpec",
    "RouterConfig",
    "RouterServer",
    "SandboxConfig",
    "ServerConfig",
    "SidecarConfig",
    "Skill",
    "State",
    "StateTransition",
    "ToolDefinition",
    "ToolParameter",
    "ToolRegistry",
    "UpstreamConfig",
    "WorkbenchError",
    "WorkerConfig",
    "discover_skills",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        ".base": "BaseMCPServer",
        ".code_execution": "AssetSpec CodeExecutionResult CodeExecutionServer ReturnSpec SandboxConfig ServerConfig "
        "SidecarConfig Skill State StateTransition ToolDefinition ToolParameter ToolRegistry discover_skills",
        ".connector": "ConnectorServer DispatcherConfig DispatcherServer GatewayConfig GatewayPolicy GatewayServer "
        "RouterConfig RouterServer UpstreamConfig WorkerConfig",
        ".errors": "WorkbenchError",
    },
)
