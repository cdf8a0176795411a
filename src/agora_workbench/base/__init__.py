"""What every server shares: hosting, authentication and a lifetime."""

from .server import BaseMCPServer

__all__ = ["BaseMCPServer"]
