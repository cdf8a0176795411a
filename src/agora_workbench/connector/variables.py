"""A connector's settings, read from environment variables."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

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
Variables = Mapping[str, str]

_COMMON = {
    "name": "CONNECTOR_NAME",
    "description": "CONNECTOR_DESCRIPTION",
    "entra_client_id": "ENTRA_CLIENT_ID",
    "entra_tenant_id": "ENTRA_TENANT_ID",
}


def auth_from(env: Variables, factory: Callable[[], AuthConfig] | None) -> AuthConfig:
    if factory is not None:
        auth_config = factory()
        if not isinstance(auth_config, AuthConfig):
            raise ConfigError(f"auth_config_factory must return an AuthConfig, not {type(auth_config).__name__}.")
        return auth_config
    if auth_config := auth_from_environment():
        return auth_config
    if reference := _get(env, "CONNECTOR_AUTH_FACTORY"):
        return AuthSettings.model_validate({"factory": reference}).build()
    client_id, tenant_id = _get(env, "ENTRA_CLIENT_ID"), _get(env, "ENTRA_TENANT_ID")
    if client_id and tenant_id:
        return create_entra_auth_config(client_id, tenant_id)
    if _get(env, "CONNECTOR_ALLOW_NOOP_AUTH").lower() in ("1", "true", "yes", "on"):
        return create_noop_auth_config()
    raise ConfigError(
        "No authentication is configured. Set AGORA_AUTH, CONNECTOR_AUTH_FACTORY, or both ENTRA_CLIENT_ID and "
        "ENTRA_TENANT_ID. To let anyone who can reach the port use it, set CONNECTOR_ALLOW_NOOP_AUTH=1."
    )


def address_from(env: Variables) -> tuple[str, int]:
    variable = "CONNECTOR_PORT" if _get(env, "CONNECTOR_PORT") else "MCP_SERVER_PORT"
    port = _get(env, variable) or "8000"
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ConfigError(f"{variable} is {port!r}, which is not a port number.")
    return _get(env, "CONNECTOR_HOST") or _get(env, "HOST") or "127.0.0.1", int(port)


def config_from(env: Variables) -> AnyConfig:
    mode = _get(env, "CONNECTOR_MODE").lower() or "router"
    if mode == "dispatcher":
        variables = {
            "strategy": "DISPATCHER_STRATEGY",
            "health_check_interval": "DISPATCHER_HEALTH_CHECK_INTERVAL",
            "worker_failure_policy": "DISPATCHER_FAILURE_POLICY",
        }
        workers = _servers(env, WorkerConfig, "WORKER", ("url", "weight", "dns", "token"))
        return _read(env, DispatcherConfig, _COMMON | variables, name="connector", workers=workers)
    if mode not in ("router", "gateway"):
        raise ConfigError(f"CONNECTOR_MODE is {mode!r}. Use router, gateway or dispatcher.")
    upstreams = _servers(env, UpstreamConfig, "UPSTREAM", ("url", "type", "token"))
    if mode == "router":
        return _read(env, RouterConfig, _COMMON, name="connector", upstreams=upstreams)
    if len(upstreams) > 1:
        names = ", ".join(upstream.name for upstream in upstreams)
        raise ConfigError(f"A gateway takes exactly one UPSTREAM_<NAME>_URL, but there are {len(upstreams)}: {names}.")
    policy = _read(
        env,
        GatewayPolicy,
        {"max_calls_per_minute": "GATEWAY_MAX_CALLS_PER_MINUTE"},
        allowed_tools=_list(env, "GATEWAY_ALLOWED_TOOLS") or None,
        blocked_tools=_list(env, "GATEWAY_BLOCKED_TOOLS"),
    )
    variables = _COMMON | {"audit_log": "GATEWAY_AUDIT_LOG"}
    return _read(env, GatewayConfig, variables, name="connector", upstream=upstreams[0], policy=policy)


def _servers(env: Variables, model: type[Model], prefix: str, fields: tuple[str, ...]) -> list[Model]:
    names = sorted(match[1] for key in env if (match := re.fullmatch(rf"{prefix}_(.+)_URL", key)) and _get(env, key))
    if not names:
        raise ConfigError(f"Set at least one {prefix}_<NAME>_URL, such as {prefix}_MAIN_URL=http://127.0.0.1:8001.")
    return [
        _read(env, model, {field: f"{prefix}_{name}_{field.upper()}" for field in fields}, name=name.lower())
        for name in names
    ]


def _read(env: Variables, model: type[Model], variables: dict[str, str], **defaults: Any) -> Model:
    """`variables` maps a field to its variable, which an error then names."""
    given = {field: value for field, variable in variables.items() if (value := _get(env, variable))}
    try:
        return model.model_validate(defaults | given)
    except ValidationError as error:
        problem = error.errors()[0]
        variable = variables.get(str(problem["loc"][0]) if problem["loc"] else "") or variables.get("url", "A setting")
        raise ConfigError(f"{variable} cannot be used: {reason_of(problem)}.") from None


def _get(env: Variables, variable: str) -> str:
    return env.get(variable, "").strip()


def _list(env: Variables, variable: str) -> list[str]:
    return _get(env, variable).replace(",", " ").split()
