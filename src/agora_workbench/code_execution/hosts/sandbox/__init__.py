"""The server's side of confinement: finding the level, and each sandbox's uid, limits and connections."""

from .folders import SandboxFolders
from .isolation import Isolation
from .sandbox import Entry, Sandbox

__all__ = ["Entry", "Isolation", "Sandbox", "SandboxFolders"]
