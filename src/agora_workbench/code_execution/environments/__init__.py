"""Building and finding the Python environments that kernels run in."""

from .build import build_environment
from .environment import BuildError, Environment

__all__ = ["BuildError", "Environment", "build_environment"]
