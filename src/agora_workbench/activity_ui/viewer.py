"""Who is looking at the page, and whose events they may see."""

from dataclasses import dataclass
from typing import Self

from ..auth import AuthConfig, current_caller, is_real_auth
from .events import number
from .web import RequestError


@dataclass(frozen=True)
class Viewer:
    identity: str
    signed_in: bool
    is_operator: bool
    expires_at: float | None

    @classmethod
    def of_request(cls, auth_config: AuthConfig) -> Self:
        """Without real authentication anyone can claim any name, so everyone sees everything."""
        caller = current_caller()
        if not is_real_auth(auth_config):
            return cls(caller.identity, signed_in=False, is_operator=True, expires_at=None)
        if not caller.identity:
            raise RequestError(401, "Sign in to see activity.")
        is_operator = caller.identity in auth_config.operators
        return cls(caller.identity, True, is_operator, number(caller.claims.get("exp")) or None)

    @property
    def scope(self) -> str | None:
        """The owner whose events the viewer sees, or None for everyone's."""
        return None if self.is_operator else self.identity

    def may_act_for(self, owner: str) -> bool:
        return not self.signed_in or owner == self.identity
