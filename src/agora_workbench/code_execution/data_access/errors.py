"""What can go wrong while data moves. Each error is also the built-in exception that a caller would expect."""

from ...errors import WorkbenchError


class DataAccessError(WorkbenchError):
    """A file could not be fetched, stored or sent."""


class SourceNotFoundError(DataAccessError, FileNotFoundError):
    """The source has no such file."""


class AccessDeniedError(DataAccessError, PermissionError):
    """The credential, or the server's settings, do not allow it."""


class BadLocationError(DataAccessError, ValueError):
    """A reference, address or name is malformed, or means nothing here."""


class TransientError(DataAccessError):
    """A failure that another attempt may not meet. `retry_after` is the wait that the source asked for."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
