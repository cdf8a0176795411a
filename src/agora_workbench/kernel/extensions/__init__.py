"""Additions to a kernel. Each module has `install(runtime, settings)`."""
