"""The environment variables that affect hosting."""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from .. import environ
from ..errors import ConfigError


@dataclass(frozen=True)
class HostingSettings:
    """Read once, when a server starts."""

    links_url: str | None = None
    resource_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    shutdown_wait_s: float = 3.0
    require_auth: bool = False

    @classmethod
    def from_environment(cls) -> Self:
        links_url, resource_url = _url("SERVER_PUBLIC_URL"), _url("PUBLIC_BASE_URL")
        public = [urlsplit(url) for url in (links_url, resource_url) if url]
        # Azure Container Apps names the app under this suffix, and it cannot be known before the first deployment.
        platform = [f"*.{suffix}" for suffix in environ.words("CONTAINER_APP_ENV_DNS_SUFFIX")]
        return cls(
            links_url=links_url or resource_url,
            resource_url=resource_url or links_url,
            allowed_hosts=(*environ.words("AGORA_ALLOWED_HOSTS"), *(url.netloc for url in public), *platform),
            allowed_origins=(
                *environ.words("AGORA_ALLOWED_ORIGINS"),
                *(f"{url.scheme}://{url.netloc}" for url in public),
            ),
            shutdown_wait_s=environ.number("AGORA_SHUTDOWN_WAIT", cls.shutdown_wait_s),
            require_auth=environ.flag("AGORA_REQUIRE_AUTH"),
        )


def _url(variable: str) -> str | None:
    url = environ.text(variable).rstrip("/")
    if url and not re.fullmatch(r"https?://(\[[0-9a-f:.]+\]|[\w.-]+)(:\d+)?(/[\w.~%+/-]*)?", url, re.ASCII | re.I):
        raise ConfigError(f"{variable} must be the server's base URL, such as https://workbench.example.org.")
    return url.removesuffix("/mcp") if urlsplit(url).path.endswith("/mcp") else url or None
