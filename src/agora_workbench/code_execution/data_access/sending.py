"""Sending a session's variable or output file to a destination."""

from __future__ import annotations

import keyword
import secrets
import shutil
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread

from ...auth import current_caller
from ...errors import WorkbenchError
from ..hosts.interface import Area, FileInfo, KernelDiedError, KernelError, SessionFileError
from .errors import BadLocationError, DataAccessError, SourceNotFoundError
from .files import write_chunks
from .links import Links
from .locations import MAX_NAME_BYTES, checked_name, scheme_of
from .publishers import AssetPublisher, GuiPublisher, ServerPublisher, parse_destination_tag
from .publishers.base import Outgoing
from .publishers.dispatch import choose_publisher, name_of, publish, streams
from .publishers.peer import Envelope
from .session_data import SessionData
from .steady_reading import read_unchanged

if TYPE_CHECKING:
    from ..core import Core
    from ..sessions.session import Session

# A dot folder, so that what is kept for a link is not listed among the files that the code saved.
_KEPT_FOR_LINKS = ".sent"
_MAX_TEXT = 2 * MAX_NAME_BYTES
_NOTES = {
    "pickled": "Saved as a Python pickle. A name that ends in .csv, .parquet or .json gives that format.",
    "lost_index": "Its unnamed index was taken for row numbers and left out. To keep it, name it with rename_axis.",
}


def is_variable_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and len(name) <= 255


@dataclass(frozen=True)
class _Source:
    area: Area
    file: FileInfo
    note: str = ""


class Sender:
    def __init__(self, core: Core, publishers: Sequence[AssetPublisher], links: Links, data: SessionData) -> None:
        self.publishers = publishers
        self._core = core
        self._links = links
        self._data = data
        self._staging = core.state_dir / "sending"
        self._handed_over = core.state_dir / "downloads"

    def describe(self) -> str:
        """The destinations, for the tool's description."""
        peers = [each.server_name for each in self.publishers if isinstance(each, ServerPublisher)]
        others = [name_of(each) or type(each).__name__ for each in self.publishers[1:]]
        files = ", ".join(["user (a download link)", *(name for name in others if name not in peers)])
        return f"{files}; peer servers, whose session gets the variable: {', '.join(peers)}" if peers else files

    async def send(
        self, data_ref: str, to: str, name: str, session_id: str, execution_session_id: str | None
    ) -> dict[str, Any]:
        """The reply of the send tool. `session_id` names a peer's session, or for other destinations the source."""
        if max(map(len, (data_ref, to, name, session_id))) > _MAX_TEXT:
            raise BadLocationError(f"Arguments are names, of up to {_MAX_TEXT} characters; not the data itself.")
        data_ref, to = data_ref.strip(), to.strip()
        publisher = choose_publisher(self.publishers, to)
        peer = publisher if isinstance(publisher, ServerPublisher) else None
        session = await self._core.session_for(execution_session_id or (None if peer else session_id or None))
        data_ref = _relative_to_outputs(data_ref, session)
        name = name or _name_in(to) or data_ref
        transfer_id = str(uuid.uuid4())
        facts = {"data_ref": data_ref, "destination": to, "name": name, "transfer_id": transfer_id}

        def emit(**outcome: Any) -> None:
            kind, description = "object_sent" if peer else "artifact_published", f"Send {data_ref} to {to}"
            self._core.emit(
                kind, owner=session.owner, session_id=session.id, description=description, **facts, **outcome
            )

        try:
            if peer:
                envelope = Envelope(current_caller().token, self._core.config.name, transfer_id, session_id)
                result = await self._to_peer(peer, session, data_ref, name, envelope)
            else:
                result = await self._to_publisher(publisher, session, data_ref, checked_name(name), facts)
        except WorkbenchError as error:
            emit(success=False, error=str(error))
            raise
        emit(success=True, remote_uri=result["remote_uri"])
        return {"success": True, **facts, **result}

    async def offer(self, file: Outgoing) -> str:
        """A link to a file of the server's, which is first copied into the current caller's session."""
        session = self._core.sessions.of(current_caller().identity).get(file.session_id)
        path = f"{_KEPT_FOR_LINKS}/{secrets.token_hex(8)}/{PurePosixPath(file.name).name}"
        await self._core.host.write_file(session.place, "outputs", path, file.read())
        return self._links.download_url(session, path)

    async def clear_staging(self) -> None:
        """Remove the copies that a killed server left."""
        await _remove(self._staging)

    async def forget(self, session: Session) -> None:
        await _remove(self._handed_over / session.id)

    async def _to_publisher(
        self, publisher: AssetPublisher, session: Session, data_ref: str, name: str, facts: dict[str, str]
    ) -> dict[str, Any]:
        for_user = isinstance(publisher, GuiPublisher) and streams(publisher)
        linked = for_user and self._core.server.serves_http
        async with self._source(session, data_ref, name, keep=linked, for_user=for_user) as source:
            file = self._outgoing(session, source, name)
            if linked:
                address = self._links.download_url(session, source.file.name, name)
            elif for_user:
                # Over stdio the user is on this machine, and no link would lead anywhere.
                await write_chunks(self._handed_over / file.key, file.read())
                address = (self._handed_over / file.key).as_uri()
            else:
                about = {"session_id": session.id, "user_identity": session.owner, "size_bytes": file.size}
                metadata = {**facts, **about, "name": name, "content_type": source.file.mime_type}
                async with self._data.credential(current_caller()) as (credential, _):
                    file = replace(file, credential=credential)
                    address = await self._publish(publisher, file, facts["destination"], metadata)
        return {"remote_uri": address, **({"note": source.note} if source.note else {})}

    async def _to_peer(
        self, peer: ServerPublisher, session: Session, variable: str, name: str, envelope: Envelope
    ) -> dict[str, Any]:
        peer.check_address()
        if not is_variable_name(variable):
            raise BadLocationError(f"A peer takes variables only, and {variable!r} is not one. Load it into one first.")
        if not is_variable_name(name):
            raise BadLocationError(f"{name!r} cannot name a variable on the peer. Give a Python identifier as name.")
        async with self._exported(session, variable, None, "tmp") as source:
            if source is None:
                raise SourceNotFoundError(f"The session has no variable {variable!r}. A peer takes variables only.")
            file = self._outgoing(session, source, name)
            if not streams(peer):
                target = replace(file, session_id=envelope.session_id)
                return {"remote_uri": await self._publish(peer, target, peer.server_name, {"name": name})}
            remote_session = await peer.deliver(file, replace(envelope, session_name=session.name or ""))
        return {"remote_uri": peer.address_of(remote_session, name), "remote_session_id": remote_session}

    async def _publish(self, publisher: AssetPublisher, file: Outgoing, to: str, metadata: dict[str, Any]) -> str:
        return await publish(publisher, file, to, metadata, self._staging, self._core.server.max_timeout)

    @asynccontextmanager
    async def _source(
        self, session: Session, data_ref: str, name: str, *, keep: bool, for_user: bool
    ) -> AsyncIterator[_Source]:
        """The variable `data_ref` as a file, else the output file of that name."""
        # A person wants a file that they can open, so a variable goes to them only under a name with a format.
        unnamed = for_user and not PurePosixPath(name).suffix
        if is_variable_name(data_ref) and not unnamed:
            async with self._exported(session, data_ref, name, "outputs" if keep else "tmp") as source:
                if source:
                    yield source
                    return
        try:
            file = await self._core.host.stat_file(session.place, "outputs", checked_name(data_ref))
        except (SessionFileError, BadLocationError) as error:
            if unnamed and is_variable_name(data_ref):
                raise SourceNotFoundError(
                    f"There is no output file {data_ref!r}. To send a variable to the user, "
                    f"give a name with a format, such as name='{data_ref}.csv'."
                ) from error
            raise SourceNotFoundError(
                f"{data_ref!r} is neither a variable nor an output file. {error} "
                "Save files to agora_output(name), or copy one there from the working folder."
            ) from error
        yield _Source("outputs", file)

    @asynccontextmanager
    async def _exported(
        self, session: Session, variable: str, name: str | None, area: Area
    ) -> AsyncIterator[_Source | None]:
        """Have the kernel write a variable: for a peer, or in `name`'s format. A file in `outputs` is kept."""
        suffixes = "".join(PurePosixPath(name or "").suffixes[-2:])[-40:].lower()
        path, kept = f"{_KEPT_FOR_LINKS}/{secrets.token_hex(8)}{suffixes}", False
        request = {"variable": variable, "name": name, "area": area, "file": path}
        try:
            try:
                answer = await session.call("data.export", request, timeout=self._core.config.max_timeout)
            except KernelDiedError:
                raise
            except KernelError as error:
                missing = "No module named" in str(error) or "optional dependency" in str(error)
                advice = " Choose another format, such as .csv." if missing else ""
                reason = str(error).rstrip(".")
                raise DataAccessError(f"The variable {variable!r} could not be saved: {reason}.{advice}") from error
            if not isinstance(answer, dict) or not answer.get("found"):
                yield None
                return
            note = " ".join(text for key, text in _NOTES.items() if answer.get(key))
            yield _Source(area, await self._core.host.stat_file(session.place, area, path), note)
            kept = area == "outputs"
        finally:
            if not kept:
                with anyio.CancelScope(shield=True), suppress(WorkbenchError):
                    await self._core.host.delete_file(session.place, area, path)

    def _outgoing(self, session: Session, source: _Source, name: str) -> Outgoing:
        host, size = self._core.host, source.file.size_bytes
        read = partial(read_unchanged, host, session.place, source.area, source.file, 0, size, called=name)
        return Outgoing(name, session.id, size, read)


def _relative_to_outputs(data_ref: str, session: Session) -> str:
    """`agora_output` gives whole paths, and agents pass them on. The folder's name is the session's id."""
    _, found, inside = data_ref.partition(f"/{session.id}/")
    return inside if found and data_ref.startswith("/") else data_ref


def _name_in(to: str) -> str:
    if tag := parse_destination_tag(to):
        return tag[1]
    last = to.partition("://")[2].partition("/")[2].rpartition("/")[2] if scheme_of(to) else ""
    return last if PurePosixPath(last).suffix else ""


async def _remove(folder: Path) -> None:
    if folder.exists():
        await anyio.to_thread.run_sync(lambda: shutil.rmtree(folder, ignore_errors=True))
