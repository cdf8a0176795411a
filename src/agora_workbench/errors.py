"""The root of our errors. A message says what failed and what to do next, and is shown as it is."""

from collections.abc import Mapping
from typing import Any


class WorkbenchError(Exception):
    """A failure that an operator or an agent can act on."""


class ConfigError(WorkbenchError, ValueError):
    """A setting, or a file of settings, cannot be used."""


class MissingExtraError(WorkbenchError, ImportError):
    """A feature needs an optional extra that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra. In the Agora Workbench checkout, run: "
            f'scripts/install --no-default-groups --extra {extra} (or: pip install ".[{extra}]").'
        )


def reason_of(problem: Mapping[str, Any]) -> str:
    """The message of one of a pydantic error's `errors()`, as our own validator wrote it."""
    return problem["msg"].removeprefix("Value error, ")
