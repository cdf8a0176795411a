"""Adapters for agent SDKs. Each gives one conversation a session of its own, and waits as long as code may run."""

from ._adapters import copilot_server, openai_agents_server

__all__ = ["copilot_server", "openai_agents_server"]
