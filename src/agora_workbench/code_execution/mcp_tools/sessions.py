"""Tools that list, inspect, open and close the caller's sessions."""

import contextlib
from typing import Any

from ...auth import current_caller
from ..core import Core
from ..sessions.errors import SessionNotFound
from ..sessions.owned import OwnedSessions
from ..sessions.session import Session
from .execute import SessionId

MAX_LISTED_SESSIONS = 1000


def register(core: Core) -> None:
    n = core.config.name

    def mine() -> OwnedSessions:
        return core.sessions.of(current_caller().identity)

    def described(sessions: list[Session], *, full: bool) -> list[dict[str, Any]]:
        current = core.current_session(current_caller().identity)
        return [{**each.describe(full=full), **({"current": True} if each is current else {})} for each in sessions]

    @core.tool(f"{n}_list_sessions", "List your sessions, most recently used first.", read_only=True)
    async def list_sessions(summary_only: bool = True) -> dict[str, Any]:
        sessions = sorted(mine().list(), key=lambda session: -session.record.last_used_at)
        listed = described(sessions[:MAX_LISTED_SESSIONS], full=not summary_only)
        return {"success": True, "count": len(sessions), "sessions": listed}

    @core.tool(f"{n}_get_session_info", "Get a session's status and age.", read_only=True)
    async def get_session_info(session_id: SessionId = None) -> dict[str, Any]:
        return {"success": True, "session": described([core.existing_session(session_id)], full=True)[0]}

    @core.tool(f"{n}_inspect_session", "List a session's variables. Answers at once while it is busy.", read_only=True)
    async def inspect_session(session_id: SessionId = None) -> dict[str, Any]:
        session = core.existing_session(session_id)
        session.touch(current_caller())
        return {"success": True, **await session.inspect()}

    @core.tool(
        f"{n}_new_session",
        "Open an empty session, or fork one to try something on a copy of its variables (working files are shared). "
        "Pass the session_id as execution_session_id.",
    )
    async def new_session(from_session_id: str | None = None) -> dict[str, Any]:
        caller = current_caller()
        if from_session_id:
            session = await mine().fork(await core.session_for(from_session_id), caller)
        else:
            session = await mine().new(caller)
        notices = session.record.notices
        return {"success": True, "session_id": session.id, **({"note": " ".join(notices)} if notices else {})}

    @core.tool(f"{n}_close_session", "Delete a session with its variables and files.", destructive=True)
    async def close_session(session_id: str) -> dict[str, Any]:
        message = "You have no such session, so nothing was closed."
        with contextlib.suppress(SessionNotFound):
            await mine().delete(mine().get(session_id))
            message = f"Session {session_id} closed."
        return {"success": True, "message": message, "remaining_sessions": len(mine().list())}
