"""Tools that bring files into a session, and send results out of it."""

import binascii
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any

from pydantic import Field

from ..core import Core
from ..data_access.errors import BadLocationError, DataAccessError
from ..data_access.links import Links
from ..data_access.locations import checked_name
from ..data_access.sending import Sender
from .execute import SessionId

_UPLOAD = (
    "Put a file in your session's working folder, from text or base64 (up to 3 MB). With neither, returns an "
    "upload_url that takes one PUT of a large file: curl -T FILE URL."
)


def register(core: Core, sender: Sender, links: Links) -> None:
    n = core.config.name

    @core.tool(
        f"{n}_send",
        "Send a variable or an output file out of your session. Publish only when the user asks for it. A variable is "
        f"saved in the format of its name (.csv, .parquet, .json, ...). Destinations: {sender.describe()}.",
    )
    async def send(
        data_ref: Annotated[str, Field(description="A variable, else a file saved with agora_output.")],
        to: Annotated[str, Field(description="A destination, or a tag with a name: <gui>table.csv</gui>.")],
        name: Annotated[str, Field(description="The name there. Default: data_ref.")] = "",
        path: Annotated[str, Field(description="As name; may have folders.")] = "",
        session_id: Annotated[
            str, Field(description="For a peer, the session there; else as execution_session_id.")
        ] = "",
        execution_session_id: SessionId = None,
    ) -> dict[str, Any]:
        return await sender.send(data_ref, to, path or name, session_id, execution_session_id)

    @core.tool(f"{n}_upload", _UPLOAD)
    async def upload(
        name: str, text: str | None = None, base64: str | None = None, execution_session_id: SessionId = None
    ) -> dict[str, Any]:
        name, content = checked_name(name), _content(text, base64)
        if content is None and not core.server.serves_http:
            raise DataAccessError("This server has no HTTP port, so it has no upload links. Pass text or base64.")
        session = await core.session_for(execution_session_id)
        reply = {"success": True, "name": name, "session_id": session.id}
        if content is None:
            return {**reply, "upload_url": links.upload_url(session, name)}
        await core.host.write_file(session.place, "work", name, _once(content))
        return {**reply, "size_bytes": len(content)}


def _content(text: str | None, base64: str | None) -> bytes | None:
    if text and base64:
        raise BadLocationError("Pass text or base64, not both.")
    try:
        if not base64:
            return text.encode() if text is not None else None if base64 is None else b""
        # Line breaks, a data: prefix, the URL-safe alphabet and missing padding all leave no doubt about the bytes.
        bare = "".join(re.sub(r"\Adata:[^,]*;base64,", "", base64).split()).replace("-", "+").replace("_", "/")
        return binascii.a2b_base64(bare + "=" * (-len(bare) % 4), strict_mode=True)
    except ValueError as error:
        raise BadLocationError(
            f"The {'base64' if base64 else 'text'} is not valid: {error}. Nothing was written."
        ) from None


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content
