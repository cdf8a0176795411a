"""What the owner of a session can do from the page."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from .events import storable
from .history import History
from .viewer import Viewer
from .web import RequestError, RouteSpec, answering_errors, json_reply, read_json

# Called with a session's owner, its id, and the job, batch or file to act on. A `WorkbenchError` is shown as it is.
Action = Callable[[str, str, str], Awaitable[dict[str, Any]]]

# Whoever can see a session's output can fetch its files. All else is for its owner alone.
_FOR_EVERY_VIEWER = ("download",)
_MAX_BODY_BYTES = 8192


def action_route(
    prefix: str, actions: Mapping[str, Action], history: History, current_viewer: Callable[[], Awaitable[Viewer]]
) -> RouteSpec:
    async def act(request: Request) -> Response:
        viewer, name = await current_viewer(), request.path_params["name"]
        body = await read_json(request, _MAX_BODY_BYTES)
        if name not in actions:
            raise RequestError(404, f"This server has no such action. It has: {', '.join(actions) or 'none'}.")
        session_id, target = (body.get("session_id"), body.get("target", "")) if isinstance(body, dict) else (None, "")
        if not (isinstance(session_id, str) and isinstance(target, str)):
            raise RequestError(422, "Send an object with the strings session_id and, if needed, target.")
        owner = await history.read(viewer.scope, lambda view: view.owner_of(storable(session_id)))
        if owner is None:
            raise RequestError(404, "There is no such session.")
        if name not in _FOR_EVERY_VIEWER and not viewer.may_act_for(owner):
            raise RequestError(403, "Only the session's owner can do this.")
        return json_reply(await actions[name](owner, session_id, target))

    return (f"{prefix}/api/actions/{{name}}", answering_errors(act), ["POST"], False)
