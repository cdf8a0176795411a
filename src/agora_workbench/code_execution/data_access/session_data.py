"""References on a server: whose manager and credential fetch them, and how the files reach a kernel."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from ...auth import Caller, acting_as, current_caller
from ...calling import close_quietly
from ...errors import WorkbenchError
from ...kernel.extensions.data_references import holds_reference, may_hold_reference
from ..sessions import SessionContext
from .cache import FileCache, holding_files
from .code_references import references_in
from .errors import BadLocationError, DataAccessError
from .fetchers import AssetFetcher, BlobFetcher, LocalFileFetcher
from .fetchers.dispatch import remote_fetchers
from .files import digest
from .locations import file_name_of
from .manager import DataLakeDataManager
from .scope import Reach, Scope, within

if TYPE_CHECKING:
    from ..core import Core
    from ..hosts.interface import Cell
    from ..sessions.session import Session

# The kernel asks for any more as it reaches them.
_FETCHED_AHEAD = 256
_AT_ONCE = 4
_KEPT_CREDENTIALS = 256


@dataclass
class _Held:
    """Something made for one token. It is closed once it has been replaced and nobody is using it."""

    token: str
    value: Any
    close: Callable[[], Awaitable[None]]
    users: int = 0
    retired: bool = False

    @asynccontextmanager
    async def used(self) -> AsyncIterator[Any]:
        self.users += 1
        try:
            yield self.value
        finally:
            self.users -= 1
            if self.retired:
                await self.retire()

    async def retire(self) -> None:
        self.retired = True
        if not self.users:
            with anyio.move_on_after(10, shield=True):
                await self.close()


class SessionData:
    def __init__(self, core: Core, fetchers: Sequence[AssetFetcher], reach: Reach) -> None:
        self.reach = reach
        # Whether kernels can open the server's readable files themselves, and cannot change them.
        self.in_place = False
        self._core = core
        self._fetchers = list(fetchers)
        self._remote = remote_fetchers()
        self._cache = FileCache(core.state_dir / "data-cache")
        self._credentials: OrderedDict[str, _Held] = OrderedDict()
        self._managers: dict[str, _Held] = {}

    async def prepare(self, session: Session, cell: Cell) -> None:
        """Fetch what the code refers to. Each input of a batch asks for its own files, so that it fails alone."""
        if may_hold_reference(cell.code):
            cell.extras["data"] = {"paths": await self._share_all(session, references_in(cell.code)[:_FETCHED_AHEAD])}
        elif holds_reference(cell.inputs):
            cell.extras["data"] = {"paths": {}}

    async def answer_kernel(self, session: Session, args: dict[str, Any]) -> str:
        reference = args.get("reference")
        if not isinstance(reference, str):
            raise BadLocationError("A reference is text, such as '<blob>id</blob>'.")
        return await self._share(session, reference, copy=bool(args.get("copy")))

    @asynccontextmanager
    async def fetching_for_tool(self, session_id: str | None) -> AsyncIterator[Callable[[str], Awaitable[Path]]]:
        """How the current MCP call fetches. It needs a session only where a program makes a manager for each."""
        session = await self._core.session_for(session_id) if self._core.session_config.data_manager_factory else None
        async with self._serving(current_caller(), session) as manager:
            yield lambda reference: self._cache_path(manager, reference)

    @asynccontextmanager
    async def credential(self, caller: Caller) -> AsyncIterator[tuple[Any, list[AssetFetcher]]]:
        """The caller's provider from `credential_provider_factory`, or None, and the fetchers that use it."""
        held, retired = self._credentials.get(caller.identity), []
        if held is None or held.token != caller.token:
            retired += [held] if held else []
            try:
                provider = self._core.server.auth_config.credential_provider(caller.token)
            except Exception as error:  # An operator's factory can raise anything.
                raise DataAccessError(f"Your storage credential could not be made: {error}") from error
            own = [] if provider is None else [BlobFetcher(provider)]
            fetchers = [*self._fetchers, *own, *self._remote]
            held = _Held(caller.token, (provider, fetchers), lambda: close_quietly(provider))
        self._credentials[caller.identity] = held
        self._credentials.move_to_end(caller.identity)
        if len(self._credentials) > _KEPT_CREDENTIALS:
            retired.append(self._credentials.popitem(last=False)[1])
        async with held.used() as value:
            for old in retired:
                await old.retire()
            yield value

    async def forget(self, session: Session) -> None:
        if held := self._managers.pop(session.id, None):
            await held.retire()

    async def close(self) -> None:
        held = [*self._managers.values(), *self._credentials.values()]
        self._managers.clear()
        self._credentials.clear()
        for each in held:
            await each.retire()
        for fetcher in self._fetchers:
            await close_quietly(fetcher)

    async def _share_all(self, session: Session, references: list[str]) -> dict[str, str]:
        paths: dict[str, str] = {}
        failures: list[WorkbenchError] = []
        turns = anyio.Semaphore(_AT_ONCE)

        async def share(reference: str) -> None:
            try:
                async with turns:
                    paths[reference] = await self._share(session, reference)
            except WorkbenchError as error:
                failures.append(error)
                tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            for reference in references:
                tasks.start_soon(share, reference)
        if failures:
            raise DataAccessError(f"A data reference could not be resolved. {failures[0]}") from failures[0]
        return paths

    async def _share(self, session: Session, reference: str, *, copy: bool = False) -> str:
        """A path at which the session's kernel can read the file."""
        with holding_files():
            async with self._serving(session.caller, session) as manager:
                with self._time_limit(reference):
                    if not copy and (path := await self._where_it_lies(manager, reference)):
                        return path
                cached = await self._cache_path(manager, reference)
            # One name for each version, so that a path that the code already holds keeps its content.
            name = f"{digest(str(cached))[:16]}/{file_name_of(cached.name)}"
            return await self._core.host.share_file(session.place, cached, name)

    async def _where_it_lies(self, manager: Any, reference: str) -> str | None:
        """A local file needs no copy, and so keeps the files beside it that its format may need."""
        if (
            not self.in_place
            or type(manager) is not DataLakeDataManager
            or self._core.session_config.data_manager_factory
        ):
            return None
        fetcher, uri = await manager.locate(reference)
        path = Path(uri)
        usable = type(fetcher) is LocalFileFetcher and self.reach.allows(path) and (path.is_file() or path.is_dir())
        return uri if usable else None

    @asynccontextmanager
    async def _serving(self, caller: Caller, session: Session | None) -> AsyncIterator[Any]:
        """A manager for the caller, inside their scope."""
        with acting_as(caller):
            async with self.credential(caller) as (credential, fetchers), self._manager(caller, session) as manager:
                with within(Scope(caller, self._cache, self.reach, fetchers, credential)):
                    yield manager

    @asynccontextmanager
    async def _manager(self, caller: Caller, session: Session | None) -> AsyncIterator[Any]:
        factory = self._core.session_config.data_manager_factory
        if factory is None or session is None:
            yield DataLakeDataManager()
            return
        held = old = self._managers.get(session.id)
        # A manager may hold the token that it was made with, which expires.
        if held is None or held.token != caller.token:
            try:
                manager = factory(SessionContext(session.id, caller.identity, caller.token, caller.claims))
            except Exception as error:  # An operator's factory can raise anything.
                raise DataAccessError(f"The server's data_manager_factory failed: {error}") from error
            if not hasattr(manager, "get_cache_path"):
                raise DataAccessError("The server's data_manager_factory must return a DataLakeDataManager.")
            held = self._managers[session.id] = _Held(caller.token, manager, lambda: self._close_manager(manager))
        async with held.used() as manager:
            if old and old is not held:
                await old.retire()
            yield manager

    async def _close_manager(self, manager: Any) -> None:
        if not any(held.value is manager for held in self._managers.values()):
            await close_quietly(manager)

    async def _cache_path(self, manager: Any, reference: str) -> Path:
        with self._time_limit(reference):
            try:
                return Path(await manager.get_cache_path(reference))
            except WorkbenchError:
                raise
            except Exception as error:  # A program's own manager can raise anything.
                raise DataAccessError(f"Could not fetch {reference[:200]}: {type(error).__name__}: {error}") from error

    @contextmanager
    def _time_limit(self, reference: str) -> Iterator[None]:
        """References are fetched before a cell has a deadline, and others who want the file wait behind the fetch."""
        seconds = self._core.server.max_timeout
        with anyio.move_on_after(seconds) as limit:
            yield
        if limit.cancelled_caught:
            raise DataAccessError(
                f"{reference[:200]} was not fetched within {seconds} s. Try again: a download from the web or cloud "
                "storage goes on where it stopped. The operator can raise max_timeout."
            )
