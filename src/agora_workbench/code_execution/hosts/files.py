"""Sessions' folders on this machine. A kernel can put anything in them, so no link in them is ever followed."""

import contextlib
import errno
import fcntl
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from ...media_types import guess_media_type
from ..ids import kind_of
from .interface import Area, FileInfo, Place, SessionFileError
from .sandbox import SandboxFolders

MAX_LISTED_FILES = 20_000
MAX_DEPTH = 16

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FICLONE = 0x40049409
_IGNORED = (".pyc", ".pyo", "__pycache__")

# A file's size and time, by its name.
Listing = dict[str, tuple[int, int]]
Adopt = Callable[[int], None]


class SessionFiles:
    """Blocking operations. `adopt` hands a new file or folder to the sandbox's user."""

    def __init__(self, sandboxes_dir: Path, outputs_dir: Path) -> None:
        self.sandboxes_dir = sandboxes_dir
        self._outputs_dir = outputs_dir

    def folders(self, sandbox_id: str) -> SandboxFolders:
        root = self.sandboxes_dir / sandbox_id
        inner = {name: root / name for name in ("work", "tmp", "branches", "inputs", "packages")}
        return SandboxFolders(root=root, outputs=self._outputs_dir / sandbox_id, **inner)

    def create(self, sandbox_id: str, links_to: Path | None) -> SandboxFolders:
        """Make the folders that are missing. A new working folder starts with links to what `links_to` holds."""
        folders = self.folders(sandbox_id)
        is_new = not folders.root.exists()
        for folder in (folders.root, folders.outputs):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (folders.work, folders.tmp, folders.branches, folders.inputs, folders.packages):
            folder.mkdir(exist_ok=True)
        for entry in links_to.iterdir() if links_to and is_new else ():
            (folders.work / entry.name).symlink_to(entry)
        return folders

    def path(self, place: Place, area: Area, name: str = "") -> str:
        """As the kernel sees it. The server must not open this path: it may lead through a link."""
        anchor, parts = self._locate(place, area)
        return "/".join([anchor, *parts, *([name] if name else [])])

    def open_for_reading(self, place: Place, area: Area, name: str) -> int:
        with self._parent(place, area, name) as (folder, leaf):
            # A FIFO would block an ordinary open.
            fd = os.open(leaf, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise SessionFileError(f"{name!r} is not a plain file. To move a folder, put it in an archive first.")
        return fd

    def stat(self, place: Place, area: Area, name: str) -> FileInfo:
        with open(self.open_for_reading(place, area, name), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
        return file_info("/".join(_split(name)), status.st_size, status.st_mtime_ns)

    @contextlib.contextmanager
    def creating(self, place: Place, area: Area, name: str, adopt: Adopt | None) -> Iterator[int]:
        """A descriptor to write to. The file takes its name only if the block ends well."""
        with self._parent(place, area, name, create=True, adopt=adopt) as (folder, leaf):
            partial = f".partial-{secrets.token_hex(8)}"
            fd = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644 if adopt else 0o444, dir_fd=folder)
            try:
                if adopt:
                    adopt(fd)
                else:
                    os.fchmod(fd, 0o444)  # The sandbox's uid must read it, whatever the umask.
                yield fd
                os.rename(partial, leaf, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                os.close(fd)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(partial, dir_fd=folder)

    def share(self, place: Place, source: Path, name: str, *, may_link: bool) -> None:
        """Make `source` a file in `inputs`: a hard link where that is safe, else a clone or a copy."""
        with open(source, "rb") as original:
            wanted = os.fstat(original.fileno())
            with self._parent(place, "inputs", name, create=True) as (folder, leaf):
                with contextlib.suppress(FileNotFoundError):
                    present = os.stat(leaf, dir_fd=folder, follow_symlinks=False)
                    if (present.st_size, present.st_mtime_ns) == (wanted.st_size, wanted.st_mtime_ns):
                        return
                    os.unlink(leaf, dir_fd=folder)
                if may_link and wanted.st_mode & stat.S_IROTH:
                    with contextlib.suppress(OSError):
                        return os.link(source, leaf, dst_dir_fd=folder)
            with self.creating(place, "inputs", name, None) as fd, open(fd, "wb", closefd=False) as copy:
                try:
                    fcntl.ioctl(fd, _FICLONE, original.fileno())
                except OSError:
                    shutil.copyfileobj(original, copy, 2**20)
                    copy.flush()
                os.utime(fd, ns=(wanted.st_atime_ns, wanted.st_mtime_ns))

    def delete(self, place: Place, area: Area, name: str) -> None:
        with contextlib.suppress(SessionFileError), self._parent(place, area, name) as (folder, leaf):
            os.unlink(leaf, dir_fd=folder)

    def scan(
        self, place: Place, area: Area, at_most: int = MAX_LISTED_FILES, *, with_batches: bool = True
    ) -> tuple[Listing, bool]:
        """An area's files, and whether that is all of them: it stops after `at_most` entries."""
        listing: Listing = {}

        def visit(folder: int, prefix: str) -> None:
            nonlocal at_most
            with os.scandir(folder) as entries:
                for entry in entries:
                    if (at_most := at_most - 1) < 0:
                        return
                    if entry.name.startswith(".") or entry.name.endswith(_IGNORED):
                        continue
                    with contextlib.suppress(OSError):
                        if entry.is_file(follow_symlinks=False):
                            status = entry.stat(follow_symlinks=False)
                            listing[prefix + entry.name] = (status.st_size, status.st_mtime_ns)
                        elif not (with_batches or prefix) and kind_of(entry.name) == "b":
                            continue
                        elif entry.is_dir(follow_symlinks=False) and prefix.count("/") < MAX_DEPTH:
                            with _closing(os.open(entry.name, _FOLDER, dir_fd=folder)) as inner:
                                visit(inner, f"{prefix}{entry.name}/")

        with contextlib.suppress(OSError), _closing(_descend(*self._locate(place, area))) as top:
            visit(top, "")
        return listing, at_most >= 0

    def remove(self, place: Place, *, whole_sandbox: bool) -> None:
        folders = self.folders(place.sandbox_id)
        if whole_sandbox:
            for folder in (folders.outputs, folders.root):
                with contextlib.suppress(OSError), _closing(os.open(folder.parent, os.O_RDONLY)) as parent:
                    _remove_tree(parent, folder.name)
        elif place.subfolder:
            # A batch input's files stay; only an empty folder goes.
            anchor, parts = self._locate(place, "outputs")
            with contextlib.suppress(OSError), _closing(_descend(anchor, parts[:-1])) as parent:
                os.rmdir(parts[-1], dir_fd=parent)
        else:
            anchor, parts = self._locate(place, "outputs")
            # The anchor itself stays: the session's branches have it mounted.
            with contextlib.suppress(OSError), _closing(_descend(anchor, [])) as parent:
                for name in parts or os.listdir(parent):
                    _remove_tree(parent, name)

    def _locate(self, place: Place, area: Area) -> tuple[str, list[str]]:
        """A folder that no kernel can replace, and the names below it that lead to the area."""
        root = f"{self.sandboxes_dir}/{place.sandbox_id}"
        if area != "outputs":
            return f"{root}/{area}", []
        below = place.subfolder.split("/") if place.subfolder else []
        if place.session_id == place.sandbox_id:
            return f"{self._outputs_dir}/{place.sandbox_id}", below
        return f"{root}/branches", [place.session_id, *below]

    @contextlib.contextmanager
    def _parent(
        self, place: Place, area: Area, name: str, *, create: bool = False, adopt: Adopt | None = None
    ) -> Iterator[tuple[int, str]]:
        anchor, parts = self._locate(place, area)
        *folders, leaf = _split(name)
        try:
            with _closing(_descend(anchor, parts + folders, create, adopt)) as folder:
                yield folder, leaf
        except OSError as error:
            if error.errno == errno.ENOENT:
                raise SessionFileError(f"There is no file {name!r} in the session's {area} folder.") from error
            if error.errno in (errno.ELOOP, errno.ENOTDIR):
                raise SessionFileError(f"{name!r} leads through a link or a file. Copy the file instead.") from error
            raise SessionFileError(f"Cannot use {name!r}: {error.strerror or error}.") from error


def file_info(name: str, size: int, modified_ns: int = 0) -> FileInfo:
    return FileInfo(name, size, guess_media_type(name), modified_ns)


def _split(name: str) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if not parts or name.startswith("/") or ".." in parts or "\0" in name or len(parts) > MAX_DEPTH + 1:
        raise SessionFileError(f"{name[:200]!r} is not a file name. Use a relative one, such as 'results/table.csv'.")
    return parts


@contextlib.contextmanager
def _closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def _descend(anchor: str, parts: list[str], create: bool = False, adopt: Adopt | None = None) -> int:
    folder = os.open(anchor, _FOLDER)
    for part in parts:
        with _closing(folder) as parent:
            made = False
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, 0o755, dir_fd=parent)
                    made = True
            folder = os.open(part, _FOLDER, dir_fd=parent)
        if made and adopt:
            adopt(folder)
        elif made:
            os.fchmod(folder, 0o755)
    return folder


def _remove_tree(parent: int, name: str) -> None:
    """Remove a tree of any depth, also where the kernel took away our permissions."""
    if not _remove_entry(parent, name):
        return
    with _closing(_force_open(parent, name)) as top:
        # Subfolders are moved up to the top and emptied there, so depth costs neither stack nor descriptors.
        while pending := [entry for entry in os.listdir(top) if _remove_entry(top, entry)]:
            for entry in pending:
                with _closing(_force_open(top, entry)) as folder:
                    for inner in os.listdir(folder):
                        if _remove_entry(folder, inner):
                            os.close(_force_open(folder, inner))
                            os.rename(inner, secrets.token_hex(8), src_dir_fd=folder, dst_dir_fd=top)
    os.rmdir(name, dir_fd=parent)


def _remove_entry(parent: int, name: str) -> bool:
    """Remove a file, link or empty folder. True means that it is a folder with something in it."""
    try:
        if stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
            os.rmdir(name, dir_fd=parent)
        else:
            os.unlink(name, dir_fd=parent)
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return True
    return False


def _force_open(parent: int, name: str) -> int:
    try:
        folder = os.open(name, _FOLDER, dir_fd=parent)
    except PermissionError:
        if sys.platform == "linux":
            with _closing(os.open(name, os.O_PATH | _FOLDER, dir_fd=parent)) as handle:
                os.chmod(f"/proc/self/fd/{handle}", 0o700)
        else:
            os.chmod(name, 0o700, dir_fd=parent, follow_symlinks=False)
        folder = os.open(name, _FOLDER, dir_fd=parent)
    with contextlib.suppress(OSError):
        os.fchmod(folder, 0o700)
    return folder
