"""`%pip install` for one session."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..hosts.packages import InstallError
from .feature import Feature

if TYPE_CHECKING:
    from ..core import Core
    from ..hosts.interface import Cell, KernelPlan
    from ..sessions.session import Session

MAX_REQUIREMENTS = 50
MAX_LAYERS = 100
INSTALLS_AT_ONCE = 4
_INSTALLING_IS_ON = "`%pip install NAME` adds a package to your session."
_INSTALLING_IS_OFF = (
    "Installing packages is off. The operator can add one to `dependencies` (or --with), or set `allow_install: true`."
)


class PackagesFeature(Feature):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._installing = asyncio.Semaphore(INSTALLS_AT_ONCE)
        core.answer("install", self._install)

    def plan(self, plan: KernelPlan) -> None:
        plan.extensions["packages"] = {"remedy": self.guidance() or _INSTALLING_IS_OFF}

    def guidance(self) -> str:
        return _INSTALLING_IS_ON if self.core.config.allow_install else ""

    async def prepare_cell(self, session: Session, cell: Cell) -> None:
        if session.record.package_layers:
            cell.extras["packages"] = list(session.record.package_layers)

    async def _install(self, session: Session, args: dict[str, Any]) -> dict[str, Any]:
        if not self.core.config.allow_install:
            raise InstallError(_INSTALLING_IS_OFF)
        words, layers = args.get("requirements"), session.record.package_layers
        if not isinstance(words, list) or not 0 < len(words) <= MAX_REQUIREMENTS:
            raise InstallError(f"Name 1 to {MAX_REQUIREMENTS} packages, as in: %pip install scipy 'xarray>=2024'")
        if len(layers) >= MAX_LAYERS:
            raise InstallError(f"A session can install {MAX_LAYERS} times. Use a new session.")
        requirements = [_plain_requirement(word) for word in words]
        async with self._installing:
            layer, added = await self.core.host.install_packages(session.place, requirements, layers)
        if layer:
            layers.append(layer)
            self.core.sessions.services.store.save(session.record)
        return {"layers": layers, "message": f"Installed {' '.join(added)}" if added else "Already installed."}


def _plain_requirement(word: object) -> str:
    """Written anew from its parts, so that no URL, path or option can reach the installer."""
    text = str(word)[:200]
    try:
        requirement = Requirement(text)
        if requirement.url or requirement.marker or "===" in text or text.endswith((".whl", ".gz", ".zip")):
            raise InvalidRequirement
    except InvalidRequirement:
        raise InstallError(
            f"{text!r} is refused: give only package names and versions, such as 'scipy>=1.11'. "
            "URLs, paths and options are not allowed."
        ) from None
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{canonicalize_name(requirement.name)}{extras}{requirement.specifier}"
