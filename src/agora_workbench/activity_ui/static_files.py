"""Serves the page's own files, each under the content security policy that it needs."""

import base64
import hashlib
import html
import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from .. import environ
from ..auth import AuthConfig, EntraTokenValidator
from ..auth.jwt import JwtValidator
from .web import RouteSpec, json_reply

_FOLDER = Path(__file__).with_name("static")
_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {"Cache-Control": "no-cache", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src {connect}; "
    "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; object-src 'none'; "
    "require-trusted-types-for 'script'"
)
# The frame has no origin and no network. The one script that may run in it is ours, which measures its height.
_FRAME_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
    "img-src data:; font-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)


@dataclass(frozen=True)
class Provider:
    """An identity provider at which the browser can sign in, as a public client with PKCE."""

    issuer: str
    client_id: str
    scope: str
    resource: str = ""


def sign_in_provider(auth_config: AuthConfig) -> Provider | None:
    """The server's own provider, once `ACTIVITY_UI_CLIENT_ID` says that the page is registered there."""
    validator, client_id = auth_config.token_validator, environ.text("ACTIVITY_UI_CLIENT_ID")
    if not client_id or not isinstance(validator, JwtValidator):
        return None
    scope = environ.text("ACTIVITY_UI_SCOPE")
    if isinstance(validator, EntraTokenValidator):
        return Provider(validator.issuers[0], client_id, scope or f"{validator.client_id}/.default")
    scope = scope or " ".join(["openid", *validator.required_scopes])
    return Provider(validator.issuers[0], client_id, scope, validator.audiences[0])


class StaticFiles:
    def __init__(self, provider: Provider | None) -> None:
        self._provider = provider

    def routes(self, prefix: str) -> list[RouteSpec]:
        pages = [(path, self._page, ["GET"], True) for path in (prefix, f"{prefix}/") if path]
        return [*pages, (f"{prefix}/static/{{name}}", self._file, ["GET"], True)]

    @cached_property
    def _template(self) -> str:
        settings = vars(self._provider) if self._provider else {}
        tags = (f'<meta name="sign-in-{name}" content="{html.escape(value)}">' for name, value in settings.items())
        return (_FOLDER / "index.html").read_text(encoding="utf-8").replace("<!-- sign-in -->", "".join(tags))

    async def _page(self, request: Request) -> Response:
        # Links are relative, so that the page also works under a proxy's path prefix.
        text = self._template.replace('="static/', '="static/' if request.url.path.endswith("/") else '="ui/static/')
        connect = "'self'"
        if self._provider:
            issuer = urlsplit(self._provider.issuer)
            connect += f" {issuer.scheme}://{issuer.netloc}"
        headers = {
            "Content-Security-Policy": _PAGE_POLICY.format(connect=connect),
            "Cross-Origin-Opener-Policy": "same-origin",
            "X-Frame-Options": "DENY",
        }
        return Response(text, 200, _HEADERS | headers, "text/html")

    async def _file(self, request: Request) -> Response:
        found = _files().get(request.path_params["name"])
        if found is None:
            return json_reply({"error": "The page has no such file."}, 404)
        content, media_type, headers = found
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(None, 304, headers)
        return Response(content, 200, headers, media_type)


@cache
def _files() -> dict[str, tuple[bytes, str, dict[str, str]]]:
    files = {}
    for path in _FOLDER.iterdir():
        if path.suffix in _MEDIA_TYPES and path.name != "index.html":
            content = path.read_text(encoding="utf-8").encode()
            policy = _frame_policy(content) if path.name == "frame.html" else "default-src 'none'"
            headers = {"Content-Security-Policy": policy, "ETag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}
            files[path.name] = (content, _MEDIA_TYPES[path.suffix], _HEADERS | headers)
    return files


def _frame_policy(frame: bytes) -> str:
    (script,) = re.findall(rb"<script>(.*)</script>", frame, re.DOTALL)
    return _FRAME_POLICY.format(digest=base64.b64encode(hashlib.sha256(script).digest()).decode())
