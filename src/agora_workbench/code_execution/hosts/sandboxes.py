"""The sandboxes that are open on this machine. Each lasts as long as something holds it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from .files import SessionFiles
from .sandbox import Isolation, Sandbox


@dataclass
class _Slot:
    sandbox: Sandbox | None = None
    holders: int = 0
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)


class OpenSandboxes:
    def __init__(self, isolation: Isolation, files: SessionFiles, working_dir: Path | None) -> None:
        self._isolation = isolation
        self._files = files
        self._working_dir = working_dir
        self._slots: dict[str, _Slot] = {}

    async def acquire(self, sandbox_id: str) -> Sandbox:
        slot = self._slots.setdefault(sandbox_id, _Slot())
        slot.holders += 1
        try:
            async with slot.changing:
                if slot.sandbox is None:
                    slot.sandbox = await self._isolation.create(self._files.create(sandbox_id, self._working_dir))
                return slot.sandbox
        except BaseException:
            await asyncio.shield(self.release(sandbox_id))
            raise

    async def release(self, sandbox_id: str) -> None:
        slot = self._slots[sandbox_id]
        slot.holders -= 1
        async with slot.changing:
            if not slot.holders and slot.sandbox:
                sandbox, slot.sandbox = slot.sandbox, None
                await sandbox.close()
        if not slot.holders and not slot.sandbox and self._slots.get(sandbox_id) is slot:
            del self._slots[sandbox_id]

    @contextlib.asynccontextmanager
    async def holding(self, sandbox_id: str) -> AsyncIterator[Sandbox]:
        sandbox = await self.acquire(sandbox_id)
        try:
            yield sandbox
        finally:
            await asyncio.shield(self.release(sandbox_id))
