"""The seam between sessions and the machine that runs their kernels. Only plain data and byte streams cross it."""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from ...errors import WorkbenchError
from ..code_execution_models import ServerConfig
from .report import CellReport, SnapshotReport

# A kernel can write to the first three. It can only read `inputs`, which the server fills.
Area = Literal["work", "outputs", "tmp", "inputs"]


class KernelError(WorkbenchError):
    """A kernel could not be started, or could not do what it was asked."""


class KernelDiedError(KernelError):
    """The kernel's process ended before it answered."""

    def __init__(self, exit: "KernelExit", message: str = "") -> None:
        # Only `args` cross from a node to the server.
        super().__init__(exit, message or f"The kernel died: {exit.cause}.")

    def __str__(self) -> str:
        return self.args[1]

    @property
    def exit(self) -> "KernelExit":
        return self.args[0]


class NodeDiedError(KernelDiedError):
    """The machine that ran the kernel has left the cluster."""


class SnapshotDamagedError(KernelError):
    """The snapshot is gone or cannot be unpickled. Trying again would not help."""


class SnapshotUnavailableError(KernelError):
    """Nothing is known to be wrong with the snapshot: it cannot be read just now, or not by this version."""


class SessionFileError(WorkbenchError):
    """A session's file is missing, is not a plain file, or cannot be written."""


class DiskLimitError(SessionFileError):
    """A file does not fit in what is left of `sandbox.disk_mb`."""


@dataclass
class KernelPlan:
    """What every kernel of one server is made from. Features add to it before the host starts."""

    config: ServerConfig
    state_dir: Path
    outputs_dir: Path
    asset_dir: Path
    # The folder of the server's program or `workbench.yaml`.
    home: Path
    id_prefix: str = ""
    authenticated: bool = False
    fetchers: Sequence[Any] = ()
    working_dir: Path | None = None
    # Installed into the environment beside the configured dependencies.
    requirements: list[str] = field(default_factory=list)
    # The built environment's folder, once the host is warm. A cluster's server has one only if it needs one.
    environment_dir: Path | None = None
    # Files and folders that every session may read, and paths beneath them that none may.
    readable: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    # The name of a module in `kernel/extensions`, and the JSON settings for its `install`.
    extensions: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Start every kernel as a fresh process, as on macOS.
    spawn: bool = False


@dataclass(frozen=True)
class Place:
    """Whose folders. A session and its branches share a sandbox id; each has its own outputs."""

    sandbox_id: str
    session_id: str
    # A batch input writes to this subfolder of its session's outputs.
    subfolder: str = ""


@dataclass(frozen=True)
class FileInfo:
    name: str
    size_bytes: int
    mime_type: str
    # Only from `stat_file`.
    modified_ns: int = 0


@dataclass
class Cell:
    """Code to run. `extras` reaches kernel extensions, under each one's name."""

    code: str
    number: int
    job_id: str
    extras: dict[str, Any] = field(default_factory=dict)
    # What `preprocess_code` put in front. It is compiled apart, so that the code keeps its line numbers.
    prelude: str = ""
    # Output longer than this many characters is also saved to a file.
    output_limit: int = 50_000
    # For a batch input: variables to bind first, the variable to report, and the size over which it goes to a file.
    variables: dict[str, Any] | None = None
    result_variable: str | None = None
    result_limit: int = 0
    # All of a batch's inputs, while features prepare its one cell.
    inputs: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class KernelExit:
    """How a kernel's process ended. `cause` reads like "signal SIGSEGV" or "exit code 3"."""

    cause: str
    limit: str | None = None  # "memory", "disk" or "processes", when the sandbox ended it
    advice: str = ""
    node_died: bool = False


@dataclass(frozen=True)
class Output:
    """One stream of a cell. Its middle is missing from `text` when `cut`. `saved_as` is a path in the kernel."""

    text: str = ""
    total_bytes: int = 0
    cut: bool = False
    saved_as: str | None = None
    saved_bytes: int = 0


@dataclass
class Outcome:
    """The end of a cell. `exit` is set when the kernel died; `report` is then empty."""

    stdout: Output = Output()
    stderr: Output = Output()
    report: CellReport = field(default_factory=CellReport)
    # What the sandbox has to say, such as the setting that would have allowed a refused connection.
    advice: str = ""
    files: list[FileInfo] = field(default_factory=list)
    exit: KernelExit | None = None


class HostListener(Protocol):
    """What a host tells, and asks of, the sessions above it."""

    def kernel_exited(self, kernel_id: str, exit: KernelExit) -> None: ...

    async def kernel_request(self, kernel_id: str, op: str, args: dict[str, Any]) -> Any:
        """Answer a kernel's request with JSON data. A `WorkbenchError` becomes an exception in the kernel."""


class KernelHost(Protocol):
    """Environments, sandboxes, kernels and session files, on this machine or on others."""

    async def warm(self, plan: KernelPlan, *, serving: bool = False) -> Path | None:
        """Build the environment and fetch the assets. When `serving`, only as `auto_build` and `auto_provision` say.

        Returns the environment's folder, if there is one on this machine.
        """

    def running(self, plan: KernelPlan, listener: HostListener) -> AbstractAsyncContextManager[None]:
        """After `warm`: start the sidecars and the template. Leaving the context ends every process."""
        ...

    def describe(self) -> dict[str, Any]:
        """`isolation`, `python`, `start_method`, `cores`, `sidecars`, and under `extensions` what each reported."""
        ...

    async def remove_all_but(self, sandbox_ids: set[str], snapshot_ids: set[str]) -> None:
        """Remove what a killed server left behind: the folders and snapshots with our prefix that no record names."""

    async def new_place(self) -> Place:
        """A place for a new session, with an unguessable id that starts with the plan's prefix."""
        ...

    async def start_kernel(self, place: Place, env: dict[str, str]) -> str:
        """Start an empty kernel and return its id."""
        ...

    async def fork_kernel(self, kernel_id: str, place: Place) -> str | None:
        """Copy an idle kernel, for `place` in the same sandbox. None means that forking it is unsafe."""

    async def execute(self, kernel_id: str, cell: Cell) -> Outcome:
        """Run one cell to its end, or to the kernel's."""
        ...

    async def peek(self, kernel_id: str) -> tuple[str, str]:
        """The running cell's stdout and stderr so far."""
        ...

    async def call(self, kernel_id: str, op: str, args: dict[str, Any]) -> Any:
        """Ask an idle kernel for one operation. The answer is untrusted JSON. Raises `KernelError`."""

    async def interrupt(self, kernel_id: str) -> None: ...

    async def stop_kernel(self, kernel_id: str) -> None:
        """Kill a kernel and wait for its end. Harmless for one that is gone."""

    async def save(self, kernel_id: str, snapshot_id: str, max_bytes: int) -> SnapshotReport:
        """Write a snapshot atomically. Raises `KernelError`."""
        ...

    async def load(self, kernel_id: str, snapshot_id: str) -> SnapshotReport:
        """Load a snapshot into a kernel. Raises `SnapshotDamagedError`, `SnapshotUnavailableError` or `KernelError`."""
        ...

    async def delete_snapshot(self, snapshot_id: str) -> None: ...

    async def install_packages(
        self, place: Place, requirements: list[str], layers: list[str]
    ) -> tuple[str | None, list[str]]:
        """Install wheels that the environment and `layers` lack into a new layer. Returns its path and their pins."""
        ...

    async def memory_pressure(self) -> bool:
        """Whether memory is short enough that checkpoints should go."""
        ...

    async def stat_file(self, place: Place, area: Area, name: str) -> FileInfo:
        """Raises `SessionFileError`. No file method follows a link or leaves the area."""
        ...

    async def list_files(self, place: Place, area: Area) -> list[FileInfo]: ...

    def read_file(
        self, place: Place, area: Area, name: str, start: int = 0, end: int | None = None
    ) -> AsyncIterator[bytes]: ...

    async def write_file(self, place: Place, area: Area, name: str, chunks: AsyncIterable[bytes]) -> str:
        """Write a whole file or none of it. Returns its path as the kernel sees it."""
        ...

    async def share_file(self, place: Place, source: Path, name: str) -> str:
        """Put one of the server's files in `inputs`, so that the kernel cannot change it. Returns the kernel's path."""
        ...

    async def delete_file(self, place: Place, area: Area, name: str) -> None: ...

    async def delete_place(self, place: Place, *, whole_sandbox: bool) -> None:
        """Remove a session's own folders, and with `whole_sandbox` the shared ones too."""


class Cluster(Protocol):
    """What a `KernelHost` with several nodes offers besides."""

    @property
    def has_shared_store(self) -> bool:
        """Whether snapshots and files outlive their node. A standby never does."""
        ...

    def nodes(self) -> dict[str, int]:
        """The cores of each working node. A node that comes back has a new name."""
        ...

    def node_of(self, kernel_id: str) -> str: ...

    async def take_loss(self, place: Place) -> bool:
        """Whether the session's files and snapshot were lost with their node. True only once for each loss."""
        ...

    async def open_guest(self, place: Place, snapshot_id: str, node: str) -> Place:
        """Copy a sandbox and a snapshot to `node`. What cells write there is copied back. Deleting it ends it."""
        ...
