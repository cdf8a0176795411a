"""A code server's settings, and the result of an execution."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from ..loopback import is_loopback
from ..paths import checked_server_name
from ..reach import reachable_default

# From the strongest to the weakest.
IsolationLevel = Literal["namespaces", "uid", "landlock", "process"]
# What became of a session's variables, from the best to the worst.
VariablesState = Literal["kept", "rolled_back", "lost"]


class AssetSpec(BaseModel):
    """A file that is fetched once, before serving, and that every session can read."""

    name: str = Field(description="A label for logs and errors.")
    source: str = Field(description="A URL (`https`, `abfss`, `az`, `s3`, `gs`, `file`) or a path.")
    destination: str = Field(description="Where the file goes, relative to `MCP_ASSET_CACHE_DIR`.")
    size_hint_mb: float | None = Field(default=None, description="The expected size, for progress.")
    checksum: str | None = Field(default=None, description="SHA-256 in hex, with or without `sha256:`.")


class SidecarConfig(BaseModel):
    """A helper process that all sessions share over loopback HTTP."""

    name: str = Field(description="A label for logs and errors.")
    command: list[str] = Field(min_length=1, description="The arguments to run.")
    url_env_var: str = Field(min_length=1, description="The variable in which kernels find the sidecar's URL.")
    port: int = Field(ge=1, le=65535, description="The port that it listens on, given to it as `SIDECAR_PORT`.")
    use_env_python: bool = Field(default=True, description="Put the kernel environment's Python before `command`.")
    host: str = Field(default="127.0.0.1", description="A loopback address, given to it as `SIDECAR_HOST`.")
    health_path: str = Field(default="/health", description="Answers 2xx once the sidecar is ready.")
    readiness_timeout_s: float = Field(default=120.0, gt=0, description="How long to wait for that answer.")
    liveness_timeout_s: float | None = Field(
        default=600.0, gt=0, description="Restart it if `health_path` later gives no answer for this long. Null: never."
    )
    env: dict[str, str] = Field(default={}, description="More environment variables for the sidecar.")

    @field_validator("host")
    @classmethod
    def _require_loopback(cls, host: str) -> str:
        if not is_loopback(host):
            raise ValueError(f"a sidecar listens on loopback only, so use 127.0.0.1 instead of {host!r}")
        return host

    def base_url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    def health_url(self) -> str:
        return f"{self.base_url()}/{self.health_path.lstrip('/')}"


class SandboxConfig(BaseModel):
    """What a session may use and reach."""

    minimum: IsolationLevel | None = Field(
        default=None,
        description="Refuse to start below this level. Default: `uid` with real authentication, else `process`.",
    )
    memory_mb: int | None = Field(
        default=None, gt=0, description="Memory for a session and its forks. Default: half of the machine's."
    )
    max_processes: int = Field(default=1024, gt=0, description="Processes and threads for a session and its forks.")
    disk_mb: int = Field(default=10_240, gt=0, description="Disk space for a session's files.")
    network: Literal["none", "host"] = Field(
        default="none", description="`host` gives kernels the server's whole network."
    )
    allow_hosts: list[str] = Field(
        default=[], description="Hosts that kernels may reach: `name`, `*.suffix`, `name:port`."
    )
    readable_paths: list[Path] = Field(default=[], description="Files and folders that every session may read.")
    devices: list[str] = Field(default=[], description="Device files to pass through, such as `/dev/nvidia*`.")
    pass_env: list[str] = Field(default=[], description="The server's environment variables that kernels also get.")
    pass_user_token: bool = Field(
        default=False, description="Give kernels the caller's token as `USER_ASSERTION_TOKEN`."
    )


class RayHostConfig(BaseModel):
    """A Ray cluster whose nodes run the kernels."""

    type: Literal["ray"] = "ray"
    address: str = Field(default="auto", description="The cluster's address, as `ray.init` takes it.")
    resources: dict[str, float] = Field(default={}, description="Ray resources that a node must have to run kernels.")
    shared_store: Path | None = Field(
        default=None, description="A folder that all nodes mount. With it, sessions survive the death of their node."
    )


class ServerConfig(BaseModel):
    """Everything that describes one code server. `workbench.yaml` takes the same fields."""

    name: str = Field(description="Appears in tool names, as in `execute_{name}_code`.")
    description: str = Field(default="", description="What the server is for. Agents read it in the execute tool.")
    server_description: str | None = Field(default=None, description="The MCP instructions. Default: `description`.")

    type: Literal["uv", "conda", "pip"] = Field(default="uv", description="How the kernel environment is built.")
    dependency_file: str = Field(
        default="", description="The text of a requirements file, or of a conda `environment.yml`."
    )
    dependencies: list[str] = Field(default=[], description="Requirements, as a list. They add to `dependency_file`.")
    additional_commands: list[str] = Field(
        default=[], description="Run in bash, with the environment active, after a build."
    )
    auto_build: bool = Field(
        default=True, description="Build the environment at start-up when it is missing or outdated."
    )
    build_dir: Path | None = Field(
        default=None, description="The environment. Default: `~/.cache/mcp-envs/{name}/{type}`."
    )
    preload: list[str] | None = Field(
        default=None,
        description="Modules imported once for all sessions. Default: those of the dependencies and tools.",
    )

    tools: list[str] = Field(default=[], description="Files, folders or packages whose public functions become tools.")
    tool_search_backend: Literal["bm25", "hybrid", "azure_ai_search"] = Field(
        default="bm25", description="Ranks tools."
    )
    mcp_servers: dict[str, dict[str, Any]] = Field(
        default={},
        description="Other MCP servers, in the `mcpServers` shape, whose tools become functions in the kernel.",
    )
    sidecars: list[SidecarConfig] = Field(default=[], description="Helper processes that all sessions share.")

    assets: list[AssetSpec] = Field(default=[], description="Files to fetch before serving.")
    auto_provision: bool = Field(default=True, description="Fetch `assets` at start-up.")
    catalog: Path | None = Field(
        default=None, description="A `catalog.yaml`. Default: the one beside the server's file."
    )
    peer_registry: dict[str, str] = Field(
        default={}, description="Names and URLs of servers that variables can be sent to."
    )

    execution_mode: Literal["sync", "async_only", "adaptive"] = Field(
        default="sync",
        description="Whether a call waits for its code, returns a job at once, or waits for a while first.",
    )
    promotion_threshold_s: float = Field(default=60.0, gt=0, description="How long an `adaptive` call waits.")
    default_timeout: int = Field(
        default=300, gt=0, description="Seconds that code may run when the call names no timeout."
    )
    max_timeout: int = Field(default=600, gt=0, description="The longest timeout that a call can have.")
    output_truncation_threshold: int | None = Field(
        default=None,
        ge=0,
        description="Characters of each output stream in a reply. Default 50,000; 0 means all that fit.",
    )
    parallel_max_concurrency: int | None = Field(
        default=None, ge=0, description="Batch inputs that run at once. Default: one for each core."
    )

    sandbox: SandboxConfig = Field(default_factory=SandboxConfig, description="What a session may use and reach.")
    allow_install: bool = Field(default=False, description="Let `%pip install` add wheels to one session.")
    default_session: Literal["per_user", "none"] = Field(
        default="per_user", description="The session of a call that names none: the caller's default, or a new one."
    )
    state_dir: Path | None = Field(
        default=None,
        description="Sessions, outputs, catalog and activity. Default: `AGORA_STATE_DIR`, else the user's.",
    )
    kernel_host: Literal["local"] | RayHostConfig = Field(default="local", description="Where kernels run.")

    entra_client_id: str | None = Field(default=None, description="The Entra application, for OAuth metadata.")
    entra_tenant_id: str | None = Field(default=None, description="The Entra tenant, for OAuth metadata.")

    @field_validator("name")
    @classmethod
    def _require_plain_name(cls, name: str) -> str:
        return checked_server_name(name)

    @model_validator(mode="after")
    def _require_distinct_sidecars(self) -> Self:
        for field in ("name", "port", "url_env_var"):
            values = [getattr(sidecar, field) for sidecar in self.sidecars]
            if repeated := next((value for value in values if values.count(value) > 1), None):
                raise ValueError(f"two sidecars have the {field} {repeated!r}: give each its own")
        return self

    def get_build_dir(self) -> Path:
        """The folder of the kernel environment."""
        if self.build_dir:
            return self.build_dir.expanduser().absolute()
        usual = Path("~/.cache/mcp-envs").expanduser()
        return reachable_default(usual, Path("/var/cache/mcp-envs")) / self.name / self.type

    def get_cache_dir(self) -> Path:
        """The folder that assets are fetched into."""
        return self.get_build_dir().parent

    def get_python_path(self) -> Path:
        """The kernel environment's interpreter."""
        return self.get_build_dir() / "bin" / "python"


class ToolCallRecord(BaseModel):
    """One call of a domain tool from an agent's code."""

    tool_name: str
    args: dict[str, Any] = {}
    result: Any = {}
    duration_ms: float = 0.0
    success: bool = True
    error: str | None = None
    timestamp: float = 0.0


class CodeExecutionResult(BaseModel):
    """What one execution produced. `postprocess_result` receives it and returns it."""

    description: str = ""
    stdout: str = ""
    stderr: str = ""
    execution_time: float = 0.0
    success: bool = True
    error: str | None = None
    error_type: str | None = None
    state: VariablesState = "kept"
    tool_calls: list[ToolCallRecord] = []
    displays: list[dict[str, Any]] = []
    artifacts: list[dict[str, Any]] = []
