"""The server that runs an agent's Python, and what configures it."""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from .code_execution_models import AssetSpec, CodeExecutionResult, SandboxConfig, ServerConfig, SidecarConfig
    from .data_access.publishers import ServerPublisher
    from .server import CodeExecutionServer
    from .skills import Skill, discover_skills
    from .tool_registry import ReturnSpec, State, StateTransition, ToolDefinition, ToolParameter, ToolRegistry

__all__ = [
    "AssetSpec",
    "CodeExecutionResult",
    "CodeExecutionServer",
    "ReturnSpec",
    "SandboxConfig",
    "ServerConfig",
    "ServerPublisher",
    "SidecarConfig",
    "Skill",
    "State",
    "StateTransition",
    "ToolDefinition",
    "ToolParameter",
    "ToolRegistry",
    "discover_skills",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        ".code_execution_models": "AssetSpec CodeExecutionResult SandboxConfig ServerConfig SidecarConfig",
        ".data_access.publishers": "ServerPublisher",
        ".server": "CodeExecutionServer",
        ".skills": "Skill discover_skills",
        ".tool_registry": "ReturnSpec State StateTransition ToolDefinition ToolParameter ToolRegistry",
    },
)
