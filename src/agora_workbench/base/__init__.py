"""What every server shares: hosting, authentication and a lifetime."""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from .server import BaseMCPServer

__all__ = ["BaseMCPServer"]

__getattr__, __dir__ = lazy_exports(__name__, {".server": "BaseMCPServer"})
