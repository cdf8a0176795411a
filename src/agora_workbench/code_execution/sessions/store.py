"""Session records on disk.

`instances/N/` belongs to whichever server holds its lock, so that several servers of one name can share a state
folder. It holds `instance.json`, and for each session `ID.json` and `ID.cells.jsonl`.
"""

import contextlib
import fcntl
import itertools
import logging
import os
import secrets
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ...disk import try_flock
from ...errors import ConfigError
from ..code_execution_models import VariablesState

logger = logging.getLogger(__name__)

FORMAT = 1
MAX_DELETED_NAMES = 1000


class Versioned(BaseModel):
    format: int = FORMAT


class Instance(Versioned):
    prefix: str
    # Owners and names of deleted sessions, so that the next call by that name can be told.
    deleted_names: list[tuple[str, str]] = []


class Snapshot(BaseModel):
    id: str
    after_cell: int
    size_bytes: int
    # The variables that it lacks, with reasons.
    skipped: dict[str, str] = {}


class SessionRecord(Versioned):
    id: str
    sandbox_id: str
    owner: str
    name: str | None = None
    parent_id: str | None = None
    created_at: float
    last_used_at: float
    snapshot: Snapshot | None = None
    # Folders of installed packages, as the kernel sees them. A branch starts with its parent's.
    package_layers: list[str] = []
    # Why the variables are no longer in memory, when that was not planned.
    loss: str | None = None
    # What the session's next reply must tell the agent.
    notices: list[str] = []
    state: VariablesState = "kept"


Stored = TypeVar("Stored", bound=Versioned)


class SessionStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._instance = _read(folder / "instance.json", Instance) or self._recover() or self._begin()
        self.prefix = self._instance.prefix
        # False once a record could not be read: files that no record names may then still be someone's.
        self.complete = True

    @classmethod
    @contextlib.contextmanager
    def open(cls, state_dir: Path) -> Iterator["SessionStore"]:
        for number in itertools.count():
            folder = state_dir / "instances" / str(number)
            with contextlib.ExitStack() as stack:
                try:
                    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    if not try_flock(stack.enter_context((folder / "lock").open("w")).fileno(), fcntl.LOCK_EX):
                        continue
                    store = cls(folder)
                except OSError as error:
                    raise ConfigError(
                        f"Cannot write to the state folder {state_dir}: {error.strerror}. "
                        "Set `state_dir` or AGORA_STATE_DIR to another."
                    ) from error
                yield store
                return

    def records(self) -> Iterator[SessionRecord]:
        for path in sorted(self._folder.glob(f"{self.prefix}-*.json")):
            if record := _read(path, SessionRecord):
                with contextlib.suppress(FileNotFoundError):
                    record.last_used_at = max(record.last_used_at, self.history_path(record.id).stat().st_mtime)
                yield record
            else:
                logger.warning("%s is damaged, and is left as it is.", path)
                self.complete = False

    def write(self, record: SessionRecord) -> None:
        """Raises `OSError`."""
        _write(self._folder / f"{record.id}.json", record)

    def save(self, record: SessionRecord) -> bool:
        """A full disk must not stop a live session, so a failure is logged and returned."""
        try:
            self.write(record)
        except OSError as error:
            logger.warning("Cannot save a session's record: %s", error.strerror)
            return False
        return True

    def delete(self, record: SessionRecord) -> None:
        (self._folder / f"{record.id}.json").unlink(missing_ok=True)
        self.history_path(record.id).unlink(missing_ok=True)
        if record.name:
            names = self._instance.deleted_names
            names[:] = [*names[1 - MAX_DELETED_NAMES :], (record.owner, record.name)]
            self._save_instance()

    def take_deleted_name(self, owner: str, name: str) -> bool:
        """Whether this name belonged to a session that was deleted. True only once."""
        if (owner, name) not in self._instance.deleted_names:
            return False
        self._instance.deleted_names.remove((owner, name))
        self._save_instance()
        return True

    def history_path(self, session_id: str) -> Path:
        return self._folder / f"{session_id}.cells.jsonl"

    def _recover(self) -> Instance | None:
        """The names of the records start with the prefix too. Under a new one, they would never be read again."""
        prefixes = Counter(path.name.partition("-")[0] for path in self._folder.glob("*-s*.json"))
        if not prefixes:
            return None
        logger.warning("%s is damaged or missing. Its sessions are kept.", self._folder / "instance.json")
        return Instance(prefix=prefixes.most_common(1)[0][0])

    def _begin(self) -> Instance:
        instance = Instance(prefix=secrets.token_hex(4))
        _write(self._folder / "instance.json", instance)
        return instance

    def _save_instance(self) -> None:
        with contextlib.suppress(OSError):
            _write(self._folder / "instance.json", self._instance)


def _read(path: Path, model: type[Stored]) -> Stored | None:
    try:
        text = path.read_bytes()
        if (found := Versioned.model_validate_json(text).format) > FORMAT:
            raise ConfigError(
                f"{path} is in format {found}, from a newer Agora Workbench. Upgrade, or set another `state_dir`."
            )
        return model.model_validate_json(text)
    except (FileNotFoundError, ValidationError):
        return None


def _write(path: Path, value: BaseModel) -> None:
    # A fixed name, which the lock makes safe: the next write takes up what a killed server left.
    partial = path.with_suffix(".partial")
    partial.write_text(value.model_dump_json(), encoding="utf-8")
    os.replace(partial, path)
