"""A usable environment, as the rest of the server sees it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...errors import WorkbenchError


class BuildError(WorkbenchError, RuntimeError):
    """The kernel environment cannot be built or used."""


@dataclass(frozen=True)
class Environment:
    """A ready environment. Its files stay in place for as long as this process lives."""

    prefix: Path
    python: Path
    # What activation sets, apart from PATH.
    variables: dict[str, str]
    # What a kernel must be able to read: the prefix, the base interpreter and editable sources.
    readable: list[Path]
    # The top-level modules of the direct dependencies.
    modules: list[str]

    @classmethod
    def from_facts(cls, prefix: Path, facts: dict[str, Any]) -> Self:
        """`facts` is what `probe.py` found."""
        return cls(
            prefix=prefix,
            python=prefix / "bin" / "python",
            variables=facts["variables"],
            readable=[Path(path) for path in facts["readable"]],
            modules=facts["modules"],
        )
