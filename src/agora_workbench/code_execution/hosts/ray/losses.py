"""The sandboxes that began again empty, and which of their sessions have been told."""

import contextlib
import logging
from collections.abc import Set
from pathlib import Path

from ..interface import Place

logger = logging.getLogger(__name__)

FORMAT = 1


class Losses:
    """A file for each sandbox lists those sessions, since one may not be used again until after a restart."""

    def __init__(self, state_dir: Path, id_prefix: str) -> None:
        self._folder = state_dir / f"losses-{FORMAT}" / id_prefix
        self._told = {file.name: set(file.read_text(errors="replace").split()) for file in self._folder.glob("*")}

    @property
    def sandbox_ids(self) -> Set[str]:
        return self._told.keys()

    def add(self, sandbox_id: str) -> None:
        self._write(sandbox_id, set())

    def is_untold(self, place: Place) -> bool:
        return place.sandbox_id in self._told and place.session_id not in self._told[place.sandbox_id]

    def take(self, place: Place) -> bool:
        if is_untold := self.is_untold(place):
            self._write(place.sandbox_id, self._told[place.sandbox_id] | {place.session_id})
        return is_untold

    def forget(self, sandbox_id: str) -> None:
        if self._told.pop(sandbox_id, None) is not None:
            with contextlib.suppress(OSError):
                (self._folder / sandbox_id).unlink()

    def _write(self, sandbox_id: str, told: set[str]) -> None:
        self._told[sandbox_id] = told
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._folder / sandbox_id).write_text("\n".join(told))
        except OSError as error:
            logger.warning("Cannot record that a session's files were lost: %s", error.strerror)
