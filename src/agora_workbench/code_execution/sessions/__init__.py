"""Sessions: an owner, an id, a history, and a kernel or a snapshot of one."""

from ...auth import get_current_user_identity
from .config import SessionConfig, SessionContext, SessionManager
from .errors import MaxSessionsReachedError, SessionNotFound

__all__ = [
    "MaxSessionsReachedError",
    "SessionConfig",
    "SessionContext",
    "SessionManager",
    "SessionNotFound",
    "get_current_user_identity",
]
