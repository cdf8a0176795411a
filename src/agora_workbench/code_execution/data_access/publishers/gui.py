"""The publisher that hands files to the user."""

from collections.abc import Awaitable, Callable

from ..errors import DataAccessError
from .base import Outgoing, StreamingPublisher, parse_destination_tag


class GuiPublisher(StreamingPublisher):
    """Gives the user a download link, on the base that `public_url_fn` returns. Every server has one, first."""

    def __init__(self, public_url_fn: Callable[[], str]) -> None:
        super().__init__("user")
        self.public_url_fn = public_url_fn
        # Set by the server that serves the links.
        self.offer: Callable[[Outgoing], Awaitable[str]] | None = None

    def can_handle(self, destination: str) -> bool:
        tag = parse_destination_tag(destination)
        return (tag[0] if tag else destination) in ("gui", "user")

    async def store(self, file: Outgoing) -> str:
        if self.offer is None:
            raise DataAccessError("A GuiPublisher's links are served by a server. Pass it in publishers=[...].")
        return await self.offer(file)
