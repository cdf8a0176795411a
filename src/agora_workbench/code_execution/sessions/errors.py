"""Why a session cannot do what was asked. `error_type` is the word for it in a reply."""

import logging

from ...errors import WorkbenchError

logger = logging.getLogger(__name__)


class SessionError(WorkbenchError):
    error_type = "invalid_request"


class SessionNotFound(SessionError):
    """Unknown, expired and other users' ids all look the same."""

    error_type = "not_found"


class SessionBusyError(SessionError):
    error_type = "busy"


class SessionClosedError(SessionError):
    error_type = "session_closed"


class MaxSessionsReachedError(SessionError):
    error_type = "max_sessions_reached"


class ServerError(SessionError):
    error_type = "server_error"

    @classmethod
    def of(cls, error: Exception) -> "ServerError":
        """For a fault of the machine, such as a full disk. The log gets the paths; the agent gets the cause."""
        logger.warning("A call failed: %s", error)
        cause = getattr(error, "strerror", None) or type(error).__name__
        return cls(f"The server could not do this: {cause}. Try again later, or tell its operator.")
