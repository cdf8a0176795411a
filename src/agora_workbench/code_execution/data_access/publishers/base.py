"""The publisher interface, and the base of the built-in publishers."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....errors import ConfigError
from ..errors import SourceNotFoundError
from ..files import read_chunks
from ..locations import checked_name

_TAG_NAME = r"\w[\w.-]*"
_TAG = re.compile(rf"<({_TAG_NAME})>([^<>]+)(?:</\1>)?")


def parse_destination_tag(destination: str) -> tuple[str, str] | None:
    """`"<blob>a.csv</blob>"` gives `("blob", "a.csv")`. The closing tag is optional. None for anything else."""
    match = _TAG.fullmatch(destination.strip())
    return (match[1], match[2].strip()) if match and match[2].strip() else None


class AssetPublisher(ABC):
    """A destination for files. Implement `can_handle`, and `publish` in either of its two forms."""

    credential: Any = None
    # A plain word that `to` may be in place of a tag. Subclasses give it as an attribute or as a property.
    destination_name: Any = None

    def __init__(self, credential: Any = None) -> None:
        self.credential = credential

    @abstractmethod
    def can_handle(self, destination: str, /) -> bool:
        """Whether this publisher takes the agent's `to`."""

    @abstractmethod
    async def publish(self, *args: Any, **kwargs: Any) -> str:
        """Store a file and return its URL or reference.

        Write it as `publish(source, destination, metadata)` or as `publish(local_path, name, session_id)`.
        The path is a private copy, deleted afterwards.
        """

    async def close(self) -> None:  # noqa: B027
        """Release what the publisher holds. The server calls it at shutdown."""


@dataclass(frozen=True)
class Outgoing:
    """A file on its way out. `read` streams it from its start. `credential` is the caller's own, for Azure."""

    name: str
    session_id: str
    size: int
    read: Callable[[], AsyncIterator[bytes]]
    credential: Any = None

    @property
    def key(self) -> str:
        return checked_name(f"{self.session_id}/{self.name}" if self.session_id else self.name)


class StreamingPublisher(AssetPublisher):
    """A publisher that takes a stream, so that the server needs no copy of the file."""

    def __init__(self, destination_name: str, credential: Any = None) -> None:
        super().__init__(credential)
        if not re.fullmatch(_TAG_NAME, destination_name):
            raise ConfigError(f"{destination_name!r} cannot name a destination: use letters, digits, '_', '-' and '.'.")
        self._name = destination_name

    @property
    def destination_name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._name

    def can_handle(self, destination: str) -> bool:
        tag = parse_destination_tag(destination)
        return (tag[0] if tag else destination) == self.destination_name

    @abstractmethod
    async def store(self, file: Outgoing) -> str:
        """Store the whole file or none of it, and return where it is. Raises `DataAccessError`."""

    async def publish(
        self,
        local_path: Path | str | None = None,
        name: str | None = None,
        session_id: str | Mapping[str, Any] | None = None,
        *,
        source: Path | str | None = None,
        destination: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Publish a local file. Both forms of the arguments work, by position or by keyword."""
        path = Path(local_path or source or "")
        if not path.is_file():
            raise SourceNotFoundError(f"{path} is not a file, so it cannot be published.")
        if isinstance(session_id, Mapping):
            destination, metadata, name, session_id = name, session_id, None, None
        metadata = metadata or {}
        given = name or destination or ""
        if tag := parse_destination_tag(given):
            given = tag[1]
        elif name is None and given == self.destination_name:
            given = ""
        name = checked_name(metadata.get("name") or given or path.name)
        session_id = session_id or metadata.get("session_id") or ""
        return await self.store(Outgoing(name, str(session_id), path.stat().st_size, lambda: read_chunks(path)))
