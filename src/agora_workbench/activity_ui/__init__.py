"""What a server is doing, for people: events, their history, the web page, logs, metrics and traces."""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from .logs import configure_logging
    from .page import ActivityPage as ActivityPage
    from .publisher import ActivityPublisher as ActivityPublisher

__all__ = ["configure_logging"]

__getattr__, __dir__ = lazy_exports(
    __name__, {".logs": "configure_logging", ".page": "ActivityPage", ".publisher": "ActivityPublisher"}
)
