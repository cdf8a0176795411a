"""The three interfaces that decide who is calling, and the settings that join them."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ..errors import ConfigError, WorkbenchError


class TokenValidationError(WorkbenchError):
    """A request is refused. The client sees `message` and `status_code`."""

    def __init__(self, message: str, status_code: int = 401) -> None:
        super().__init__(message)
        self.message = message
        self.status_code = status_code


class CredentialError(WorkbenchError):
    """No token could be had for a downstream `scope`."""

    def __init__(self, message: str, scope: str, original_error: Exception | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.scope = scope
        self.original_error = original_error


class AccessToken(NamedTuple):
    """A token for a downstream service, and when it expires, in seconds since the epoch."""

    token: str
    expires_on: int

    def __repr__(self) -> str:
        return f"AccessToken(token=<hidden>, expires_on={self.expires_on})"


class TokenValidator(ABC):
    """Checks the bearer token of every request to a closed route."""

    @abstractmethod
    async def validate(self, token: str, *, request_path: str = "/mcp", request_method: str = "POST") -> dict[str, Any]:
        """Return the token's claims, or raise `TokenValidationError`."""


class IdentityExtractor(ABC):
    """Names the user behind validated claims. Sessions, jobs and files belong to that name."""

    @abstractmethod
    def extract(self, claims: dict[str, Any]) -> str | None:
        """Return a name that is unique to the user and never changes, or `None` to refuse the request."""


class CredentialProvider(ABC):
    """Supplies tokens for downstream services, such as blob storage."""

    @abstractmethod
    async def get_token(self, scope: str) -> AccessToken:
        """Return a token for `scope`, or raise `CredentialError`."""

    async def close(self) -> None:  # noqa: B027
        """Release what the provider holds."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()


@dataclass
class AuthConfig:
    """How a server authenticates its callers, and how it reaches other services for them.

    Attributes:
        token_validator: Checks each request's bearer token.
        identity_extractor: Turns the token's claims into the user's name.
        credential_provider_factory: Called as `factory(user_token)`, with the caller's bearer token (`""` for work
            that no caller asked for, such as indexing), and returns a `CredentialProvider` that the server closes
            when it is done. A factory that takes no argument is called without one. Call it through
            `credential_provider()`.
        www_authenticate_value: Replaces the `WWW-Authenticate` challenge that the server works out by itself.
        require_authorization_header: If false, a request without the header reaches the validator with the token `""`.
        protected_resource_metadata: Served as it is, as the RFC 9728 document. It needs the key `resource`.
        operators: The users who may see everyone's activity.
    """

    token_validator: TokenValidator
    identity_extractor: IdentityExtractor
    credential_provider_factory: Callable[..., CredentialProvider] | None = None
    www_authenticate_value: str = ""
    require_authorization_header: bool = True
    protected_resource_metadata: dict[str, Any] | None = None
    operators: Collection[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.operators, str):  # `in` would match any part of the name
            self.operators = (self.operators,)
        if self.protected_resource_metadata is not None and not self.protected_resource_metadata.get("resource"):
            raise ConfigError("protected_resource_metadata needs the key 'resource': set it to the server's URL.")
        if not (self.www_authenticate_value.isascii() and self.www_authenticate_value.isprintable()):
            raise ConfigError("www_authenticate_value is sent as a header: use one line of printable ASCII.")

    def credential_provider(self, user_token: str | None = "") -> CredentialProvider | None:
        """A provider for downstream access on behalf of the token's owner, or `None` without a factory."""
        factory = self.credential_provider_factory
        if factory is None:
            return None
        return factory(user_token or "") if _takes_token(factory) else factory()


def _takes_token(factory: Callable[..., Any]) -> bool:
    try:
        parameters = list(inspect.signature(factory).parameters.values())
    except ValueError:  # some built-in callables have no signature
        return True
    if not parameters or parameters[0].kind in (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD):
        return False
    # A provider class may stand as its own factory, and its optional `client_id` is no place for a user's token.
    first = parameters[0]
    return first.default is first.empty or not inspect.isclass(factory) or first.name == "user_token"
