"""Choosing a publisher, and calling it whichever way it was written."""

import inspect
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anyio

from ....calling import call
from ....errors import ConfigError, WorkbenchError
from ..errors import BadLocationError, DataAccessError
from ..files import write_chunks
from .base import AssetPublisher, Outgoing, StreamingPublisher


def name_of(publisher: AssetPublisher) -> str | None:
    return getattr(publisher, "destination_name", None) or None


def require_distinct_names(publishers: Sequence[AssetPublisher]) -> None:
    names = [name for name in map(name_of, publishers) if name]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ConfigError(f"Duplicate destination name {repeated!r}: give each publisher its own destination_name.")


def choose_publisher(publishers: Sequence[AssetPublisher], to: str) -> AssetPublisher:
    """The publisher that is called `to`, else the first that can handle it."""
    for publisher in publishers:
        if name_of(publisher) == to:
            return publisher
    for publisher in publishers:
        try:
            if publisher.can_handle(to):
                return publisher
        except Exception as error:  # An operator's publisher can raise anything.
            raise DataAccessError(f"{type(publisher).__name__}.can_handle failed on {to!r}: {error}") from error
    names = ", ".join(name for name in map(name_of, publishers) if name)
    raise BadLocationError(f"No publisher or peer takes the destination {to!r}. Available: {names}.")


def streams(publisher: AssetPublisher) -> bool:
    """Whether it publishes our way, as a subclass does until it overrides `publish`."""
    return getattr(publisher.publish, "__func__", None) is StreamingPublisher.publish


async def publish(
    publisher: AssetPublisher, file: Outgoing, to: str, metadata: dict[str, Any], staging: Path, seconds: float
) -> str:
    """Raises `DataAccessError`.

    A custom publisher gets `seconds` to finish, and a copy in `staging`: a kernel could swap its own for a link.
    """
    if isinstance(publisher, StreamingPublisher) and streams(publisher):
        return await publisher.store(file)
    staging.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=staging, ignore_cleanup_errors=True) as folder:
        copy = Path(folder, file.name.rpartition("/")[2])
        await write_chunks(copy, file.read())
        with anyio.move_on_after(seconds):
            return await _ask_custom(publisher, copy, file, to, metadata)
    raise DataAccessError(
        f"{type(publisher).__name__} did not finish within {seconds:g} s. Check whether {file.name!r} arrived before "
        "you send it again. The operator can raise max_timeout."
    )


async def _ask_custom(publisher: AssetPublisher, copy: Path, file: Outgoing, to: str, metadata: dict[str, Any]) -> str:
    try:
        if _takes_session_id(publisher):
            address = await call(publisher.publish, local_path=copy, name=file.name, session_id=file.session_id)
        else:
            address = await call(publisher.publish, copy, to, metadata)
        return to if address is None else str(address)
    except WorkbenchError:
        raise
    except Exception as error:  # An operator's publisher can raise anything.
        raise DataAccessError(f"{type(publisher).__name__} failed: {type(error).__name__}: {error}") from error


def _takes_session_id(publisher: AssetPublisher) -> bool:
    """Whether `publish` has the form `(local_path, name, session_id)`, which is called by keyword."""
    try:
        inspect.signature(publisher.publish).bind(local_path=None, name=None, session_id=None)
    except TypeError:
        return False
    return True
