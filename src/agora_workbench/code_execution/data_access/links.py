"""Links by which a session's files go to the user's browser, and the user's files come to the session."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

from fastmcp.server.dependencies import get_http_request
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from ...base.session_headers import PUBLIC_URL_HEADER
from ...errors import WorkbenchError
from .attachments import attachment
from .incoming import Body, refusal, size_refusal, status_for
from .link_store import Kind, Link, LinkStore
from .steady_reading import read_unchanged

if TYPE_CHECKING:
    from ..core import Core
    from ..sessions.session import Session

_PUBLIC_URL = re.compile(r"https?://[\w.:\[\]-]{1,260}(/[\w.~%/-]{0,1024})?", re.ASCII)


class Links:
    """Knowing a link is the permission to use it. Each lasts for the retention period, or until its session ends."""

    def __init__(self, core: Core, public_url: Callable[[], str]) -> None:
        self.store = LinkStore(core.state_dir / "links.db")
        self._core = core
        self._public_url = public_url
        self._uploading: set[str] = set()
        add_route = core.server.add_route
        add_route("/artifacts/{session_id}/{token}/{filename:path}", self._download, methods=["GET"], open=True)
        add_route("/uploads/{token}", self._upload, methods=["PUT"], open=True)

    def download_url(self, session: Session, path: str, filename: str | None = None) -> str:
        """The link to `path` in the session's outputs. A browser saves it as `filename`."""
        link = self._add("download", session, path, (filename or path).rpartition("/")[2])
        return f"{self._base()}/artifacts/{session.id}/{link.token}/{quote(link.filename, safe='')}"

    def upload_url(self, session: Session, name: str) -> str:
        return f"{self._base()}/uploads/{self._add('upload', session, name, name).token}"

    def _add(self, kind: Kind, session: Session, path: str, filename: str) -> Link:
        life_s = self._core.session_config.retention_hours * 3600
        return self.store.add(self._core.id_prefix, kind, session.owner, session.id, path, filename, life_s)

    def _base(self) -> str:
        with suppress(RuntimeError):  # Outside a request.
            # A connector says where its caller reaches it.
            if _PUBLIC_URL.fullmatch(base := get_http_request().headers.get(PUBLIC_URL_HEADER, "")):
                return base.rstrip("/")
        return self._public_url().rstrip("/")

    def _open(self, kind: Kind, request: Request) -> tuple[Link, Session] | None:
        if link := self.store.find(kind, request.path_params["token"]):
            with suppress(WorkbenchError):
                return link, self._core.sessions.of(link.owner).get(link.session_id)
        return None

    async def _download(self, request: Request) -> Response:
        link, session = self._open("download", request) or (None, None)
        named = request.path_params["session_id"], request.path_params["filename"]
        if link is None or session is None or named != (link.session_id, link.filename):
            return JSONResponse({"error": "This link is unknown or has expired. Ask for the file again."}, 404)
        host, place = self._core.host, session.place
        try:
            file = await host.stat_file(place, "outputs", link.path)
        except WorkbenchError:
            return JSONResponse({"error": "The file has been removed from its session. Ask for it again."}, 404)
        return attachment(
            request,
            filename=link.filename,
            size=file.size_bytes,
            mime_type=file.mime_type,
            etag=f'"{file.modified_ns:x}-{file.size_bytes:x}"',
            read=lambda start, end: read_unchanged(host, place, "outputs", file, start, end, called=link.filename),
        )

    async def _upload(self, request: Request) -> Response:
        link, session = self._open("upload", request) or (None, None)
        if link is None or session is None:
            return refusal(404, "This upload link is unknown, used or expired. Ask for a new one.")
        if link.token in self._uploading:
            return refusal(409, "A file is being uploaded to this link. Wait for it, or ask for a new link.")
        if request.headers.get("content-type", "").startswith("multipart/form-data"):
            return refusal(415, "Send the file itself as the body, not a form: curl -T FILE URL")
        if too_large := size_refusal(request, self._core):
            return too_large
        session.touch()
        body = Body(request.stream())
        self._uploading.add(link.token)
        try:
            await self._core.host.write_file(session.place, "work", link.path, body)
            self.store.remove(link)
        except ClientDisconnect:
            return refusal(400, "The upload was cut short and nothing was kept. Send it again to the same link.")
        except WorkbenchError as error:
            return refusal(status_for(error), str(error))
        finally:
            self._uploading.discard(link.token)
        return JSONResponse({"success": True, "name": link.path, "session_id": session.id, "size_bytes": body.size})
