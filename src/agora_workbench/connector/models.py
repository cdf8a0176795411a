"""The settings of a router, a gateway and a dispatcher."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from ..http_clients import is_http_url
from ..paths import checked_server_name


def _require_http_url(url: str) -> str:
    if not is_http_url(url.strip()):
        raise ValueError("give an http or https URL, such as http://127.0.0.1:8000")
    return url.strip()


def _require_distinct(names: Iterable[str], kind: str) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two {kind} are named {name!r}: give each its own name")
        seen.add(name)


_Name = Annotated[str, AfterValidator(checked_server_name)]
_Url = Annotated[str, AfterValidator(_require_http_url)]
# One that was read from a file often ends in a line break.
_Token = Annotated[str, AfterValidator(str.strip)]


class UpstreamConfig(BaseModel):
    """A server behind a connector: a workbench server or an ordinary MCP server."""

    name: _Name = Field(description="Its name in `/health` and errors, and the prefix of tool names that clash.")
    url: _Url | None = Field(default=None, description="Its URL, with or without `/mcp`.")
    expose_tools: list[str] | None = Field(
        default=None, description="Glob patterns of the tools to list. Default: all."
    )
    tool_aliases: dict[str, str] = Field(default={}, description="A tool's own name, and the name to list it under.")

    type: Literal["auto", "workbench", "mcp"] = Field(
        default="auto", description="Only a `workbench` upstream gets callers' tokens. `auto` asks its `/health`."
    )
    token: _Token | None = Field(
        default=None,
        repr=False,
        description="The connector's own bearer token: for discovery, and for all calls to `mcp`.",
    )
    headers: dict[str, str] = Field(default={}, repr=False, description="More headers for every request.")
    timeout: float | None = Field(
        default=None, gt=0, description="Seconds that a call may take. Default: 600, but code keeps its own `timeout`."
    )

    command: str | None = Field(default=None, description="In place of `url`: a program that serves MCP over stdio.")
    args: list[str] = Field(default=[], description="The program's arguments.")
    env: dict[str, str] = Field(default={}, repr=False, description="The program's environment variables.")
    cwd: Path | None = Field(default=None, description="The program's working folder.")

    @model_validator(mode="after")
    def _require_one_address(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError(f"upstream {self.name!r} needs either `url` or `command`")
        if self.command and self.type == "workbench":
            raise ValueError(f"upstream {self.name!r} is a workbench server, so give its `url` in place of `command`")
        _require_distinct(self.tool_aliases.values(), f"aliases of upstream {self.name!r}")
        return self


class BridgeEdge(BaseModel):
    """A step from one upstream's state to another's, which no single tool makes."""

    from_state: str = Field(description="A state that some tool produces.")
    to_state: str = Field(description="A state that some tool requires.")
    description: str = Field(default="", description="What the agent does to get from one to the other.")


class _ConnectorSettings(BaseModel):
    name: _Name = Field(description="Appears in tool names, as in `search_{name}_tools`.")
    description: str = Field(default="", description="The MCP instructions.")
    health_check_interval: float = Field(default=10.0, gt=0, description="Seconds between checks of each upstream.")
    state_dir: Path | None = Field(
        default=None,
        description="Activity and the audit log. Default: `AGORA_STATE_DIR`, else the user's state folder.",
    )
    entra_client_id: str | None = Field(default=None, description="The Entra application, for OAuth metadata.")
    entra_tenant_id: str | None = Field(default=None, description="The Entra tenant, for OAuth metadata.")


def common_settings(config: _ConnectorSettings) -> dict[str, Any]:
    """What every kind of connector passes on to `ConnectorServer`."""
    return {name: getattr(config, name) for name in _ConnectorSettings.model_fields}


class RouterConfig(_ConnectorSettings):
    """Several servers behind one address."""

    upstreams: list[UpstreamConfig] = Field(min_length=1, description="The servers.")
    bridges: list[BridgeEdge] = Field(default=[], description="Steps between upstreams, for the workflow planner.")

    @model_validator(mode="after")
    def _require_distinct_upstreams(self) -> Self:
        _require_distinct((upstream.name for upstream in self.upstreams), "upstreams")
        return self


ConnectorConfig = RouterConfig


class GatewayPolicy(BaseModel):
    """What a gateway lets through. Names are those of MCP tools or of domain tools, and may be glob patterns."""

    allowed_tools: list[str] | None = Field(default=None, description="Only these tools. Default: all.")
    blocked_tools: list[str] = Field(default=[], description="Never these tools, even if they are allowed.")
    max_calls_per_minute: int | None = Field(
        default=None, ge=1, description="Tool calls for each user in any 60 seconds."
    )


class GatewayConfig(_ConnectorSettings):
    """One server behind a policy."""

    upstream: UpstreamConfig = Field(description="The server.")
    policy: GatewayPolicy = Field(default_factory=GatewayPolicy, description="What is let through.")
    audit_log: Path | None = Field(
        default=None,
        description="A JSON-lines file of every call. Default: `audit.jsonl` in the gateway's state folder.",
    )


class WorkerConfig(BaseModel):
    """One of a dispatcher's identical code servers, or all those behind a DNS name."""

    name: _Name = Field(description="Its name in `/health` and errors. Named sessions are placed by it, so keep it.")
    url: _Url = Field(description="Its URL, with or without `/mcp`.")
    weight: int = Field(default=1, ge=1, description="Its share of new sessions.")
    dns: bool = Field(default=False, description="Every address of the URL's host name is a worker.")
    token: _Token | None = Field(
        default=None, repr=False, description="The dispatcher's own bearer token, for discovery."
    )


class DispatcherConfig(_ConnectorSettings):
    """Identical code servers behind one address."""

    workers: list[WorkerConfig] = Field(min_length=1, description="The servers.")
    strategy: Literal["round_robin", "least_loaded", "sticky_session"] = Field(
        default="round_robin", description="Where a new session goes."
    )
    session_affinity: bool = Field(
        default=True, description="False gives each call that names no session a new placement."
    )
    worker_failure_policy: Literal["error", "reroute"] = Field(
        default="error",
        description="When a session's worker is down: fail, or run on another and say that state was lost.",
    )

    @model_validator(mode="after")
    def _require_consistency(self) -> Self:
        _require_distinct((worker.name for worker in self.workers), "workers")
        if self.strategy == "sticky_session" and not self.session_affinity:
            raise ValueError("the strategy 'sticky_session' needs session_affinity: turn it on, or choose another")
        return self
