"""The activity page of one server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from .publisher import ActivityPublisher


class ActivityPage:
    def __init__(self, server_name: str, state_dir: Path, auth_config: Any) -> None:
        self.publisher = ActivityPublisher(server_name)

    def routes(self) -> list[tuple[str, Any, list[str], bool]]:
        return []

    def end_streams(self) -> None: ...

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.publisher.start()
        try:
            yield
        finally:
            await self.publisher.stop()
