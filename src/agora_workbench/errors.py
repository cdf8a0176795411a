"""The root of our errors. A message says what failed and what to do next, and is shown as it is."""

import sys
from collections.abc import Callable, Mapping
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


def causes_of(error: BaseException) -> list[BaseException]:
    """The errors inside task groups' wrappers."""
    if isinstance(error, BaseExceptionGroup):
        return [cause for inner in error.exceptions for cause in causes_of(inner)]
    return [error]


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a program's work. An error of ours is shown as one line, and Ctrl-C as none."""
    try:
        return command() or 0
    except BaseException as error:
        causes = causes_of(error)
        if any(isinstance(cause, KeyboardInterrupt) for cause in causes):
            return 130
        if not all(isinstance(cause, WorkbenchError) for cause in causes):
            raise
        print(f"error: {causes[0]}", file=sys.stderr)
        return 1
