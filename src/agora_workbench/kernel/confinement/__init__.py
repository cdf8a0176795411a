"""Confines a kernel's process before it runs any user code."""

from __future__ import annotations

import resource
from typing import Any


def confine(spec: dict[str, Any], fds: list[int]) -> list[int]:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return []


def sweep(spec: dict[str, Any]) -> None:
    pass
