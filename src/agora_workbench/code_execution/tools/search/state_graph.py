"""Plan a workflow from the states that tools require and produce."""

from ....discovery.state_graph import StateGraph

__all__ = ["StateGraph"]
