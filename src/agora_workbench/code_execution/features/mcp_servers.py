"""Other MCP servers' tools as functions in the kernel."""

from .feature import Feature


class McpServersFeature(Feature):
    """Connects to `ServerConfig.mcp_servers` and answers kernels' calls to them."""
