"""What all the sessions of one server share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...tasks import Tasks

if TYPE_CHECKING:
    from ..code_execution_models import CodeExecutionResult
    from ..hosts.interface import Cluster, KernelHost
    from .capacity import Capacity
    from .config import SessionConfig
    from .session import Session
    from .store import SessionStore


@dataclass
class Services:
    config: SessionConfig
    host: KernelHost
    store: SessionStore
    capacity: Capacity
    emit: Callable[..., None]
    postprocess: Callable[[CodeExecutionResult], CodeExecutionResult]
    pass_user_token: bool
    cluster: Cluster | None = None
    tasks: Tasks = field(default_factory=Tasks)
    # The session for which each kernel works: its own, its standby, and those of its batches.
    session_of: dict[str, Session] = field(default_factory=dict)
