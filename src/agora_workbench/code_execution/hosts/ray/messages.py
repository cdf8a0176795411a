"""What the server and a node's agent say to each other, beyond the plain data of `KernelHost`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..interface import KernelExit

# Bytes of a file in one message.
CHUNK = 2**20


@dataclass(frozen=True)
class Failure:
    """One of our errors as a value. Ray would wrap a raised one, and put a traceback in its message."""

    kind: type[Exception]
    args: tuple[Any, ...]

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        return cls(type(error), error.args)

    def error(self) -> Exception:
        # Not every error's constructor takes its own message.
        error = self.kind.__new__(self.kind)
        error.args = self.args
        return error


class Exited(NamedTuple):
    kernel_id: str
    exit: KernelExit


class Asked(NamedTuple):
    number: int
    kernel_id: str
    op: str
    args: dict[str, Any]


class Withdrawn(NamedTuple):
    number: int


class Logged(NamedTuple):
    level: int
    text: str


Event = Exited | Asked | Withdrawn | Logged


class Status(NamedTuple):
    description: dict[str, Any]
    short_of_memory: bool


class Holdings(NamedTuple):
    """What a node's disk holds for this server. Each sandbox comes with the time at which it was made."""

    sandboxes: dict[str, float]
    snapshots: set[str]
