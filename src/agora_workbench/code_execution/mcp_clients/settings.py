"""One entry of `mcp_servers`, in the shape that MCP clients use."""

import difflib
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from ...errors import ConfigError, reason_of

# Keys of particular clients, which come along when an entry is copied from one.
_IGNORED_KEYS = ("autoApprove", "alwaysAllow", "description", "icon", "trust")


class McpServerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    type: Literal["stdio", "http", "streamable-http", "streamable_http", "streamableHttp", "sse"] | None = Field(
        default=None, validation_alias=AliasChoices("type", "transport")
    )
    command: str | None = None
    args: list[str] = Field(default=[], repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: Path | None = None
    url: str | None = Field(default=None, repr=False, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = Field(default={}, repr=False)
    timeout: float = Field(default=600.0, gt=0)
    disabled: bool = False

    @model_validator(mode="before")
    @classmethod
    def _tolerate_copied_entries(cls, entry: dict[str, Any]) -> dict[str, Any]:
        entry = {key: value for key, value in entry.items() if key not in _IGNORED_KEYS and value is not None}
        if isinstance(env := entry.get("env"), dict):  # YAML reads `DEBUG: true` as a boolean.
            entry["env"] = {name: str(value).lower() if type(value) is bool else value for name, value in env.items()}
        return entry

    @model_validator(mode="after")
    def _require_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"the type {self.type!r} needs `{'url' if self.command else 'command'}`")
        if self.url and (
            (url := urlsplit(self.url)).scheme not in ("http", "https") or not url.hostname or url.port == 0
        ):
            raise ValueError("`url` must start with http:// or https://")
        return self

    @property
    def uses_sse(self) -> bool:
        return self.type == "sse" if self.type else urlsplit(self.url or "").path.rstrip("/").endswith("/sse")


def read_settings(entries: dict[str, dict[str, Any]]) -> dict[str, McpServerSettings]:
    """The servers that are not disabled. Raises `ConfigError`."""
    servers: dict[str, McpServerSettings] = {}
    # A client's whole file, pasted in, has the servers one level down.
    for name, entry in (entries["mcpServers"] if entries.keys() == {"mcpServers"} else entries).items():
        if not isinstance(entry, dict):
            raise ConfigError(f"mcp_servers.{name} must be settings such as `command` or `url`.")
        try:
            servers[name] = McpServerSettings.model_validate(entry)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(["mcp_servers", name, *map(str, problem["loc"])])
            if problem["type"] == "extra_forbidden":
                nearest = difflib.get_close_matches(str(problem["loc"][0]), McpServerSettings.model_fields, 1, 0)
                raise ConfigError(f"{place} is an unknown key. Did you mean {nearest[0]!r}?") from None
            raise ConfigError(f"{place}: {reason_of(problem)}.") from None
    return {name: settings for name, settings in servers.items() if not settings.disabled}
