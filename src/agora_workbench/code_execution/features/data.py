"""Data in and out of a code server."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .feature import Feature

if TYPE_CHECKING:
    from ..core import Core


class DataFeature(Feature):
    def __init__(self, core: Core, *, publishers: Sequence[Any] | None, fetchers: Sequence[Any] | None) -> None:
        super().__init__(core)
        self.publishers = list(publishers or ())
        self.fetchers = list(fetchers or ())
