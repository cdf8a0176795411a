"""Why a session cannot do what was asked. `error_type` is the word for it in a reply."""

from ...errors import WorkbenchError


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
