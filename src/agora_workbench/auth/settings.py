"""The `auth:` section of a YAML file, and the variable that stands in for it."""

import sys
from dataclasses import replace
from importlib import import_module
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator, model_validator

from .. import environ
from ..errors import ConfigError, reason_of
from .entra import create_entra_auth_config
from .interfaces import AuthConfig
from .noop import create_noop_auth_config
from .oidc import create_oidc_auth_config
from .static import create_static_auth_config

_GRANTS = ("required_scopes", "required_roles")
# For each type, the keys that it needs and the further keys that it takes.
_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "none": ((), ()),
    "static": (("tokens",), ()),
    "oidc": (("issuer", "audience"), ("jwks_uri", "algorithms", "identity_claim", *_GRANTS)),
    "entra": ((), ("client_id", "tenant_id", "authority", "jwks_uri", *_GRANTS)),
    "custom": (("factory",), ()),
}
_TELLING_KEYS = {"tokens": "static", "issuer": "oidc", "client_id": "entra", "tenant_id": "entra", "factory": "custom"}


class AuthSettings(BaseModel):
    """Selects and configures one kind of authentication. `build()` turns it into an `AuthConfig`."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    type: Literal["none", "static", "oidc", "entra", "custom"] = Field(
        default="none", description="The kind of authentication. Default: the one that the other keys belong to."
    )
    tokens: dict[str, SecretStr] | None = Field(default=None, description="static: each user's name, and their token.")
    issuer: str | None = Field(default=None, description="oidc: the provider's URL, as in the `iss` claim.")
    audience: str | list[str] | None = Field(
        default=None, description="oidc: the `aud` of tokens issued for this server."
    )
    algorithms: list[str] | None = Field(
        default=None, description="oidc: allowed signatures. Default: RS256, PS256, ES256."
    )
    identity_claim: str | None = Field(default=None, description="oidc: the claim that names a user. Default: `sub`.")
    client_id: str | None = Field(default=None, description="entra: the application ID. Default: `ENTRA_CLIENT_ID`.")
    tenant_id: str | None = Field(default=None, description="entra: the tenant ID. Default: `ENTRA_TENANT_ID`.")
    authority: str | None = Field(default=None, description="entra: the sign-in URL of a national cloud.")
    jwks_uri: str | None = Field(
        default=None, description="oidc, entra: where the keys are, if not where the provider says."
    )
    required_scopes: list[str] | None = Field(
        default=None, description="oidc, entra: scopes that a token must all have."
    )
    required_roles: list[str] | None = Field(
        default=None, description="oidc, entra: `roles` that a token must all have."
    )
    factory: str | None = Field(default=None, description="custom: `module:function`, which returns an `AuthConfig`.")
    operators: list[str] = Field(default=[], description="The users who may see everyone's activity.")

    @model_validator(mode="before")
    @classmethod
    def _settle_type(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"type": data}
        if isinstance(data, dict) and "type" not in data:
            # A key counts even when left empty: `tokens:` with nothing under it must not mean an open server.
            return {**data, "type": next((kind for key, kind in _TELLING_KEYS.items() if key in data), "none")}
        return data

    @field_validator("tokens", mode="before")
    @classmethod
    def _require_values(cls, tokens: Any) -> Any:
        # `{ann:TOKEN}` is one key with no value, and the usual message would quote that key.
        if isinstance(tokens, dict) and None in tokens.values():
            raise ValueError("a user has no token. Write `NAME: TOKEN`, with a space after the colon")
        return tokens

    @field_validator("algorithms", *_GRANTS, mode="before")
    @classmethod
    def _split_words(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _require_keys_of_type(self) -> Self:
        needed, optional = _KEYS[self.type]
        if missing := [key for key in needed if not getattr(self, key)]:
            raise ValueError(f"auth of type {self.type} needs {' and '.join(missing)}")
        if foreign := sorted(self._given().keys() - {*needed, *optional}):
            owners = " or ".join(kind for kind, keys in _KEYS.items() if foreign[0] in (*keys[0], *keys[1]))
            raise ValueError(
                f"{foreign[0]} belongs to auth of type {owners}, not {self.type}: set `type`, or remove it"
            )
        return self

    def _given(self) -> dict[str, Any]:
        return {key: value for key, value in self if key not in ("type", "operators") and value is not None}

    def build(self) -> AuthConfig:
        """The `AuthConfig` that these settings describe. Raises `ConfigError`; contacts no provider."""
        auth_config = self._build_type()
        return replace(auth_config, operators=(*auth_config.operators, *self.operators))

    def _build_type(self) -> AuthConfig:
        match self.type:
            case "none":
                return create_noop_auth_config()
            case "static":
                tokens = self.tokens or {}
                return create_static_auth_config({user: token.get_secret_value() for user, token in tokens.items()})
            case "oidc":
                return create_oidc_auth_config(**self._given())
            case "entra":
                return create_entra_auth_config(**self._given())
            case "custom":
                return _call_factory(self.factory or "")


def replaced_sections() -> list[str]:
    """With `AGORA_AUTH`, a settings file's `auth` is not used, so its secrets need not be set."""
    return ["auth"] if environ.text("AGORA_AUTH") else []


def auth_from_environment() -> AuthConfig | None:
    """What `AGORA_AUTH` describes: an `auth:` section as YAML or JSON. It can never turn authentication off."""
    text = environ.text("AGORA_AUTH")
    if not text:
        return None
    import yaml

    from ..yaml_text import load_yaml_text

    form = "AGORA_AUTH must hold an `auth` section, such as {tokens: {NAME: TOKEN}} or {issuer: URL, audience: NAME}"
    try:
        # A token of digits stays text. The parser's own message would quote the token.
        settings = AuthSettings.model_validate(load_yaml_text(text))
    except yaml.YAMLError:
        raise ConfigError(f"{form}. It is not valid YAML.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        key = f"{problem['loc'][0]}: " if problem["loc"] and problem["loc"][0] in AuthSettings.model_fields else ""
        raise ConfigError(f"{form}. {key}{reason_of(problem)}.") from None
    if settings.type == "none":
        raise ConfigError(f"{form}. To serve without authentication, unset it.")
    return settings.build()


def apply_environment(auth_config: AuthConfig) -> AuthConfig:
    """`AGORA_AUTH` decides who gets in, if it is set. The server's own downstream credentials stay."""
    override = auth_from_environment()
    if override is None:
        return auth_config
    factory = auth_config.credential_provider_factory or override.credential_provider_factory
    return replace(override, credential_provider_factory=factory)


def _call_factory(reference: str) -> AuthConfig:
    module, _, function = reference.partition(":")
    if not module or module.startswith(".") or not function:
        raise ConfigError(f"The auth factory {reference!r} must have the form module:function.")
    try:
        factory = getattr(import_module(module), function)
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"Cannot load the auth factory {reference!r}: {error}. Install it for {sys.executable}, or set PYTHONPATH."
        ) from None
    auth_config = factory()
    if not isinstance(auth_config, AuthConfig):
        raise ConfigError(
            f"The auth factory {reference!r} must return an AuthConfig, not {type(auth_config).__name__}."
        )
    return auth_config
