"""Settings of a code server that can also come from environment variables. They are read once."""

import os
from dataclasses import dataclass
from pathlib import Path

from .. import environ
from .code_execution_models import ServerConfig

# With more than this in each stream, a reply could not stay under 1 MiB.
MAX_OUTPUT_CHARACTERS = 900_000


@dataclass(frozen=True)
class Settings:
    output_limit: int
    parallel_limit: int
    outputs_dir: Path
    asset_dir: Path

    @classmethod
    def read(cls, config: ServerConfig, state_dir: Path) -> "Settings":
        output = _number(config.output_truncation_threshold, "CODE_OUTPUT_TRUNCATION_THRESHOLD", 50_000)
        return cls(
            output_limit=min(output or MAX_OUTPUT_CHARACTERS, MAX_OUTPUT_CHARACTERS),
            parallel_limit=_number(config.parallel_max_concurrency, "PARALLEL_EXECUTE_MAX_CONCURRENCY", 0),
            outputs_dir=_folder("AGORA_OUTPUTS_BASE_DIR", state_dir / "outputs"),
            asset_dir=_folder("MCP_ASSET_CACHE_DIR", config.get_cache_dir()),
        )


def _number(configured: int | None, variable: str, default: int) -> int:
    return environ.whole_number(variable, default) if configured is None else configured


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().resolve()
