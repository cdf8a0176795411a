"""What a server may be called, where it keeps what it stores, and the names of its settings files."""

import os
import re
from pathlib import Path

import platformdirs

from .reach import reachable_default

WORKBENCH_FILES = ("workbench.yaml", "workbench.yml")
# The keys in it that only serving uses. An image is built, and a machine examined, without their secrets.
SERVING_KEYS = ("auth", "publishers", "sidecars", "mcp_servers", "peer_registry", "entra_client_id", "entra_tenant_id")
CATALOG_FILE = "catalog.yaml"
_SETTINGS_FILES = frozenset({*WORKBENCH_FILES, CATALOG_FILE, "catalog.yml"})


def checked_server_name(name: str) -> str:
    """A server's name goes into its tools' names and its folders'. Raises `ValueError`."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError(f"{name!r} cannot be part of a tool name: use up to 64 letters, digits, '_', '-' and '.'")
    return name


def is_private_name(name: str) -> bool:
    """Whether a file can hold secrets, so that sessions must not get it with its folder: `.env`, our own settings."""
    return name.startswith(".") or name in _SETTINGS_FILES


def state_folder(server_name: str, state_dir: Path | str | None = None) -> Path:
    """The server's own subfolder of `state_dir`, else of `AGORA_STATE_DIR`, else of the user's state folder."""
    base = state_dir or os.environ.get("AGORA_STATE_DIR") or _default_state_dir()
    return Path(base).expanduser().resolve() / server_name


def _default_state_dir() -> Path:
    return reachable_default(Path(platformdirs.user_state_dir("agora-workbench")), Path("/var/lib/agora-workbench"))
