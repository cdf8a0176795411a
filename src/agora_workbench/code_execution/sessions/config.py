"""How many sessions there may be, and how long they last."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...errors import ConfigError


@dataclass(frozen=True)
class SessionContext:
    """What a `data_manager_factory` is told about a session."""

    session_id: str
    user_identity: str
    user_token: str = field(repr=False)
    token_claims: dict[str, Any] = field(default_factory=dict)
    session_type: str = "default"
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class SessionConfig:
    """The `sessions` section of `workbench.yaml`.

    Attributes:
        max_sessions: Live kernels. At the limit, idle sessions hibernate to make room.
        timeout_minutes: A session that is idle this long hibernates.
        cleanup_interval_seconds: The longest wait between two looks for idle and expired sessions.
        data_manager_factory: Makes a session's `DataLakeDataManager`. For Python programs only.
        max_sessions_per_user: One user's live kernels. With real authentication the default is half of
            `max_sessions`, and at least 10.
        retention_hours: A session that is unused this long is deleted, with its snapshot, files and links.
        snapshot_disk_mb: Disk space for all snapshots. Beyond it, the user who holds most loses their oldest.
        rollback: Keep a checkpoint of each session, to return to after a crash.
    """

    max_sessions: int = 100
    timeout_minutes: float = 30
    cleanup_interval_seconds: float = 300
    data_manager_factory: Callable[[SessionContext], Any] | None = None
    max_sessions_per_user: int | None = None
    retention_hours: float = 168
    snapshot_disk_mb: float = 20_480
    rollback: bool = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int | float) and name != "rollback" and not value > 0:
                raise ConfigError(f"sessions.{name} must be greater than 0, not {value}.")


class SessionManager:
    """Pass one to `CodeExecutionServer` to choose its `SessionConfig`."""

    def __init__(self, config: SessionConfig | None = None) -> None:
        self.config = config or SessionConfig()
