"""A connector's settings, read from environment variables."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from .. import environ
from ..auth import AuthConfig, AuthSettings, auth_from_environment, create_entra_auth_config, create_noop_auth_config
from ..errors import ConfigError, reason_of
from .kinds import AnyConfig
from .models import DispatcherConfig, GatewayConfig, GatewayPolicy, RouterConfig, UpstreamConfig, WorkerConfig

VARIABLES_HELP = """\
Serve a router, gateway or dispatcher. It takes no arguments, only these environment variables:

  CONNECTOR_MODE       router (default), gateway or dispatcher
  CONNECTOR_NAME       default: connector
  CONNECTOR_HOST       default: HOST, else 127.0.0.1
  CONNECTOR_PORT       default: MCP_SERVER_PORT, else 8000
  UPSTREAM_<NAME>_URL  each upstream of a router, or the one of a gateway; also _TOKEN and _TYPE
  WORKER_<NAME>_URL    each worker of a dispatcher; also _WEIGHT, _DNS and _TOKEN
  GATEWAY_ALLOWED_TOOLS, GATEWAY_BLOCKED_TOOLS, GATEWAY_MAX_CALLS_PER_MINUTE, GATEWAY_AUDIT_LOG
  DISPATCHER_STRATEGY, DISPATCHER_FAILURE_POLICY, DISPATCHER_HEALTH_CHECK_INTERVAL

Authentication, the first that is set:

  AGORA_AUTH                           an `auth` section, as YAML or JSON
  CONNECTOR_AUTH_FACTORY               module:function, which returns an AuthConfig
  ENTRA_CLIENT_ID and ENTRA_TENANT_ID  Microsoft Entra
  CONNECTOR_ALLOW_NOOP_AUTH=1          none
"""

Model = TypeVar("Model", bound=BaseModel)

_COMMON = {
    "name": "CONNECTOR_NAME",
    "description": "CONNECTOR_DESCRIPTION",
    "entra_client_id": "ENTRA_CLIENT_ID",
    "entra_tenant_id": "ENTRA_TENANT_ID",
}


def read_auth(factory: Callable[[], AuthConfig] | None) -> AuthConfig:
    if factory is not None:
        auth_config = factory()
        if not isinstance(auth_config, AuthConfig):
            raise ConfigError(f"auth_config_factory must return an AuthConfig, not {type(auth_config).__name__}.")
        return auth_config
    if auth_config := auth_from_environment():
        return auth_config
    if reference := environ.text("CONNECTOR_AUTH_FACTORY"):
        return AuthSettings.model_validate({"factory": reference}).build()
    client_id, tenant_id = environ.text("ENTRA_CLIENT_ID"), environ.text("ENTRA_TENANT_ID")
    if client_id and tenant_id:
        return create_entra_auth_config(client_id, tenant_id)
    if environ.flag("CONNECTOR_ALLOW_NOOP_AUTH"):
        return create_noop_auth_config()
    raise ConfigError(
        "No authentication is configured. Set AGORA_AUTH, CONNECTOR_AUTH_FACTORY, or both ENTRA_CLIENT_ID and "
        "ENTRA_TENANT_ID. To let anyone who can reach the port use it, set CONNECTOR_ALLOW_NOOP_AUTH=1."
    )


def read_address() -> tuple[str, int]:
    variable = "CONNECTOR_PORT" if environ.text("CONNECTOR_PORT") else "MCP_SERVER_PORT"
    return environ.text("CONNECTOR_HOST") or environ.text("HOST") or "127.0.0.1", environ.port(variable, 8000)


def read_config() -> AnyConfig:
    mode = environ.text("CONNECTOR_MODE").lower() or "router"
    if mode == "dispatcher":
        variables = {
            "strategy": "DISPATCHER_STRATEGY",
            "health_check_interval": "DISPATCHER_HEALTH_CHECK_INTERVAL",
            "worker_failure_policy": "DISPATCHER_FAILURE_POLICY",
        }
        workers = _servers(WorkerConfig, "WORKER", ("url", "weight", "dns", "token"))
        return _read(DispatcherConfig, _COMMON | variables, name="connector", workers=workers)
    if mode not in ("router", "gateway"):
        raise ConfigError(f"CONNECTOR_MODE is {mode!r}. Use router, gateway or dispatcher.")
    upstreams = _servers(UpstreamConfig, "UPSTREAM", ("url", "type", "token"))
    if mode == "router":
        return _read(RouterConfig, _COMMON, name="connector", upstreams=upstreams)
    if len(upstreams) > 1:
        names = ", ".join(upstream.name for upstream in upstreams)
        raise ConfigError(f"A gateway takes exactly one UPSTREAM_<NAME>_URL, but there are {len(upstreams)}: {names}.")
    policy = _read(
        GatewayPolicy,
        {"max_calls_per_minute": "GATEWAY_MAX_CALLS_PER_MINUTE"},
        allowed_tools=environ.words("GATEWAY_ALLOWED_TOOLS") or None,
        blocked_tools=environ.words("GATEWAY_BLOCKED_TOOLS"),
    )
    variables = _COMMON | {"audit_log": "GATEWAY_AUDIT_LOG"}
    return _read(GatewayConfig, variables, name="connector", upstream=upstreams[0], policy=policy)


def _servers(model: type[Model], prefix: str, fields: tuple[str, ...]) -> list[Model]:
    names = sorted(
        match[1] for key in os.environ if (match := re.fullmatch(rf"{prefix}_(.+)_URL", key)) and environ.text(key)
    )
    if not names:
        raise ConfigError(f"Set at least one {prefix}_<NAME>_URL, such as {prefix}_MAIN_URL=http://127.0.0.1:8001.")
    return [
        _read(model, {field: f"{prefix}_{name}_{field.upper()}" for field in fields}, name=name.lower())
        for name in names
    ]


def _read(model: type[Model], variables: dict[str, str], **defaults: Any) -> Model:
    """`variables` maps a field to its variable, which an error then names."""
    given = {field: value for field, variable in variables.items() if (value := environ.text(variable))}
    try:
        return model.model_validate(defaults | given)
    except ValidationError as error:
        problem = error.errors()[0]
        variable = variables.get(str(problem["loc"][0]) if problem["loc"] else "") or variables.get("url", "A setting")
        raise ConfigError(f"{variable} cannot be used: {reason_of(problem)}.") from None
