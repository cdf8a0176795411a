"""What every route of the page shares: reply headers, bounded input, and the refusal of other sites."""

import json
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ..errors import WorkbenchError
from .database import HistoryError

Handler = Callable[[Request], Awaitable[Response]]
# A path, its handler, its methods, and whether it is open without a token.
RouteSpec = tuple[str, Handler, list[str], bool]

PRIVATE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class RequestError(WorkbenchError):
    """A request that is answered with `status` and this message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def json_reply(content: object, status: int = 200) -> Response:
    return raw_json_reply(json.dumps(content), status)


def raw_json_reply(text: str, status: int = 200) -> Response:
    return Response(text, status, PRIVATE_HEADERS, JSONResponse.media_type)


def answering_errors(handler: Handler) -> Handler:
    @wraps(handler)
    async def answer(request: Request) -> Response:
        try:
            return await handler(request)
        except RequestError as error:
            return json_reply({"error": str(error)}, error.status)
        except WorkbenchError as error:
            return json_reply({"error": str(error)}, 503 if isinstance(error, HistoryError) else 409)

    return answer


async def read_json(request: Request, max_bytes: int) -> Any:
    """The body of a POST that no other site's page can have made."""
    origin, host = request.headers.get("origin"), request.headers.get("host")
    # Behind a proxy Host may be rewritten, so the browser's own verdict comes first.
    site = request.headers.get("sec-fetch-site")
    if site not in ("same-origin", "none") and (site or (origin and origin.partition("://")[2] != host)):
        raise RequestError(403, "Only the activity page itself can do this.")
    # A form cannot send this type, and a script elsewhere would need a preflight, which is never granted.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise RequestError(415, "Send the header 'Content-Type: application/json'.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise RequestError(413, f"The body is larger than {max_bytes:,} bytes.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise RequestError(422, "The body is not valid JSON.") from None


def whole_number(name: str, text: str | None) -> int | None:
    if not text:
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise RequestError(400, f"{name} must be a whole number.")
    return int(text)
