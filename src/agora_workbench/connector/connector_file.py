"""A connector's YAML file: the fields of its settings, plus `mode` and `auth`."""

from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from ..auth import AuthSettings
from ..auth.settings import replaced_sections
from ..errors import ConfigError
from ..yaml_files import load_yaml_model
from .base import ConnectorServer
from .kinds import build_connector
from .models import DispatcherConfig, GatewayConfig, RouterConfig, UpstreamConfig

_DISPATCHER_KEYS = {"workers", "worker", "strategy", "session_affinity", "worker_failure_policy"}
_GATEWAY_KEYS = {"upstream", "policy", "audit_log"}


class _Mode(BaseModel):
    mode: Literal["router", "gateway", "dispatcher"] | None = None


class _Outline(_Mode):
    model_config = ConfigDict(extra="allow")


class _FileKeys(_Mode):
    auth: AuthSettings = AuthSettings.model_validate({})


class _RouterFile(RouterConfig, _FileKeys):
    pass


class _GatewayFile(GatewayConfig, _FileKeys):
    pass


class _DispatcherFile(DispatcherConfig, _FileKeys):
    pass


def load_connector(path: Path | str) -> ConnectorServer:
    """The server that a file describes. Without `mode`, its keys tell the kind. Raises `ConfigError`."""
    load = partial(load_yaml_model, path, unused=replaced_sections())
    outline = load(_Outline)
    keys = outline.model_extra or {}
    home = Path(path).absolute().parent
    # Beside `upstreams`, another kind's key is the mistake. Without it, any key of a kind tells that kind.
    hints = keys.keys() & {"workers", "upstream", "policy"} if "upstreams" in keys else keys.keys()
    if outline.mode == "dispatcher" or (outline.mode is None and hints & _DISPATCHER_KEYS):
        settings = load(_DispatcherFile)
    elif outline.mode == "gateway" or (outline.mode is None and hints & _GATEWAY_KEYS):
        settings = load(_GatewayFile)
        if settings.policy.allowed_tools is None and "allowed_tools" in settings.policy.model_fields_set:
            raise ConfigError(
                f"{path}: policy.allowed_tools has no items. Write [] to allow no domain tool, or remove it for all."
            )
        settings.audit_log = settings.audit_log and home / settings.audit_log.expanduser()
        _anchor(settings.upstream, home)
    else:
        settings = load(_RouterFile)
        for upstream in settings.upstreams:
            _anchor(upstream, home)
    settings.state_dir = settings.state_dir and home / settings.state_dir.expanduser()
    return build_connector(settings, settings.auth.build())


def _anchor(upstream: UpstreamConfig, home: Path) -> None:
    if upstream.command:
        upstream.cwd = home / (upstream.cwd or Path()).expanduser()
