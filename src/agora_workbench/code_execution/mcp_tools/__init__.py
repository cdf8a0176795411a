"""One thin module for each group of MCP tools."""
