"""Who made the request that is being served."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Caller:
    """A user's name, the bearer token that they sent (`""` if none) and its validated claims."""

    identity: str
    token: str = field(default="", repr=False)
    claims: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)


LOCAL_CALLER = Caller("dev-user@dev-tenant", "", {"oid": "dev-user", "tid": "dev-tenant"})

# The caller on an open route of an authenticated server. No user has an empty name, so it owns nothing.
NOBODY = Caller("")

caller_variable: ContextVar[Caller] = ContextVar("agora_caller", default=LOCAL_CALLER)


def current_caller() -> Caller:
    """The caller of this MCP call or route. Over stdio and in-memory clients it is the one local user."""
    return caller_variable.get()


def get_current_user_identity() -> str:
    """The name of the user whose request is being served."""
    return caller_variable.get().identity


@contextmanager
def acting_as(caller: Caller) -> Iterator[None]:
    """Make `caller` the current one, for work done on a user's behalf outside their request."""
    previous = caller_variable.set(caller)
    try:
        yield
    finally:
        caller_variable.reset(previous)
