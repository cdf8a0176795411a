"""Where a server keeps what it stores."""

import os
from pathlib import Path

import platformdirs


def state_folder(server_name: str, state_dir: Path | str | None = None) -> Path:
    """The server's own subfolder of `state_dir`, else of `AGORA_STATE_DIR`, else of the user's state folder."""
    base = state_dir or os.environ.get("AGORA_STATE_DIR") or platformdirs.user_state_dir("agora-workbench")
    return Path(base).expanduser().resolve() / server_name
