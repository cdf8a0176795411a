"""Kernels on the nodes of a Ray cluster. Ray itself is imported only when a server starts."""

from .host import RayKernelHost

__all__ = ["RayKernelHost"]
