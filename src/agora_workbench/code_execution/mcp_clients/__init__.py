"""The MCP servers that a code server calls for its kernels."""
