"""How a client learns where to sign in: RFC 9728 metadata and the 401 challenge that points to it."""

from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from ..auth import AuthConfig, EntraTokenValidator, TokenValidationError, is_real_auth
from ..auth.entra import PUBLIC_AUTHORITY
from ..auth.jwt import JwtValidator

RESOURCE_PATH = "/.well-known/oauth-protected-resource"
AUTHORIZATION_SERVER_PATH = "/.well-known/oauth-authorization-server"


class OAuthMetadata:
    """The well-known documents and refusals of one server."""

    def __init__(
        self, auth_config: AuthConfig, public_url: str | None, entra_client_id: str | None, entra_tenant_id: str | None
    ) -> None:
        self._auth_config = auth_config
        self._public_url = public_url
        self._issuer: str | None = None
        self._scopes: list[str] = []
        validator = auth_config.token_validator
        if isinstance(validator, EntraTokenValidator):
            self._issuer = validator.issuers[0]
            self._scopes = [
                f"api://{validator.client_id}/{scope}" for scope in validator.required_scopes or [".default"]
            ]
        elif isinstance(validator, JwtValidator):
            self._issuer, self._scopes = validator.issuers[0], list(validator.required_scopes)
        elif entra_client_id and entra_tenant_id:
            self._issuer = f"{PUBLIC_AUTHORITY}/{entra_tenant_id}/v2.0"
            self._scopes = [f"api://{entra_client_id}/.default"]

    async def protected_resource(self, request: Request) -> Response:
        if self._auth_config.protected_resource_metadata is not None:
            return JSONResponse(self._auth_config.protected_resource_metadata)
        if self._issuer is None and self._auth_config.require_authorization_header:
            return _no_sign_in()
        base_url = self._base_url(request)
        # RFC 9728 section 3.3: `resource` is the URL from which the client worked out this document's address.
        document: dict[str, Any] = {
            "resource": base_url + request.url.path.removeprefix(RESOURCE_PATH),
            "authorization_servers": [self._issuer or base_url],
            "bearer_methods_supported": ["header"],
        }
        if self._scopes:
            document["scopes_supported"] = self._scopes
        return JSONResponse(document)

    async def authorization_server(self, request: Request) -> Response:
        """A placeholder for clients that insist on finding this document before they use an open server."""
        if self._auth_config.require_authorization_header:
            if self._issuer is None:
                return _no_sign_in()
            return JSONResponse({"error": f"Tokens for this server are issued by {self._issuer}."}, 404)
        base_url = self._base_url(request)
        return JSONResponse(
            {
                "issuer": base_url,
                "authorization_endpoint": f"{base_url}/authorize",
                "token_endpoint": f"{base_url}/token",
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code"],
            }
        )

    def refusal(self, request: Request, error: TokenValidationError, *, had_token: bool) -> Response:
        headers = {"Cache-Control": "no-store"}
        if error.status_code == 503:
            headers["Retry-After"] = "5"
        elif error.status_code in (401, 403):
            headers["WWW-Authenticate"] = self._auth_config.www_authenticate_value or self._challenge(
                request, error.status_code, had_token
            )
        return PlainTextResponse(str(error), error.status_code, headers)

    def _challenge(self, request: Request, status: int, had_token: bool) -> str:
        resource = "/mcp" if request.scope["path"].rstrip("/") == "/mcp" else ""
        challenge = f'Bearer resource_metadata="{self._base_url(request)}{RESOURCE_PATH}{resource}"'
        if had_token:  # RFC 6750 section 3.1: a request that had no token gets no error code
            challenge += f', error="{"invalid_token" if status == 401 else "insufficient_scope"}"'
        if self._scopes and is_real_auth(self._auth_config):
            challenge += f', scope="{" ".join(self._scopes)}"'
        return challenge

    def _base_url(self, request: Request) -> str:
        return self._public_url or requested_base_url(request)


def requested_base_url(request: Request) -> str:
    """The server's URL as this client wrote it. The Host header has been checked by then."""
    behind_tls = request.headers.get("x-forwarded-proto", "").lower().startswith("https")
    return f"{'https' if behind_tls else 'http'}://{request.headers['host']}"


def _no_sign_in() -> Response:
    return JSONResponse({"error": "This server has no OAuth sign-in. Ask its operator for a token."}, 404)
