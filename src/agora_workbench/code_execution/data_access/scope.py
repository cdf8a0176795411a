"""What a server lends to a data manager for the length of one caller's request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...auth import Caller
    from ..features.catalog import CatalogFeature
    from .cache import FileCache
    from .fetchers import AssetFetcher
    from .session_data import SessionData

# On a code server, for the public classes that are given one.
SERVER_ATTRIBUTE = "_session_data"


def server_data(server: object) -> SessionData:
    return getattr(server, SERVER_ATTRIBUTE)


@dataclass(frozen=True)
class Reach:
    """The server's files that a reference may name. All paths are real ones, with no link or `..` in them."""

    home: Path
    catalog: CatalogFeature
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()

    def allows(self, path: Path, more_roots: Sequence[Path] = ()) -> bool:
        """`more_roots` are a program's own. They do not open the hidden folders either, which hold users' sessions."""
        if self.catalog.is_indexed(path):
            return True
        # The nearest rule wins: a readable folder may hold a hidden one, and the other way round.
        hiding = [folder for folder in self.hidden if path.is_relative_to(folder)]
        return any(
            path.is_relative_to(root) and not any(folder.is_relative_to(root) for folder in hiding)
            for root in (*self.readable, *more_roots)
        )


@dataclass(frozen=True)
class Scope:
    caller: Caller
    cache: FileCache
    reach: Reach
    # The server's `fetchers`, then the built-in ones with the caller's credential.
    fetchers: Sequence[AssetFetcher]
    credential: Any = None


_current: ContextVar[Scope | None] = ContextVar("agora_data_scope", default=None)


def current_scope() -> Scope | None:
    return _current.get()


@contextmanager
def within(scope: Scope) -> Iterator[None]:
    """Not an argument, because a program's own manager may wrap ours, or serve several callers at once."""
    outer = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(outer)
