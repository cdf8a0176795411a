"""Lines of a requirements file: what they name, and which local files they depend on."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from ...yaml_files import read_text_file

_NAME = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]*)\s*(?:$|[\[(<>=!~;@]|--)")
_PATH_OPTION = re.compile(r"(-[rcef]|--requirement|--constraint|--editable|--find-links)[\s=]*")
_DIRECT_REFERENCE = re.compile(r"[A-Za-z0-9][\w.-]*\s*(?:\[[^\]]*\])?\s*@\s*")
_EXTRAS_AND_MARKER = re.compile(r"(?:\[[^\]]*\])?(?:\s*;.*|\s+--hash.*)?$")
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_INCLUDES = ("-r", "--requirement")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCE_SUFFIXES = (".py", ".pyx", ".pxd", ".c", ".h", ".cc", ".cpp", ".hpp", ".rs", ".f", ".f90", ".toml", ".cfg")
_BUILD_PRODUCTS = ("build", "dist", "target", "node_modules", "__pycache__")


def logical_lines(text: str) -> list[str]:
    """Without comments and blank lines, and with continued lines joined."""
    joined = re.sub(r"\\\r?\n", " ", text.lstrip("\ufeff"))
    return [line for raw in joined.splitlines() if (line := re.sub(r"(^|\s)#.*", "", raw).strip())]


def project_name(line: str) -> str | None:
    """The normalised name that a line requires, if it gives one."""
    match = _NAME.match(line)
    if match is None or match[1].endswith(_ARCHIVES):
        return None
    return canonicalize_name(match[1])


def local_path(line: str) -> Path | None:
    """The file or folder on this machine that a line points to."""
    return _split_at_path(line)[1]


def anchor(line: str, folder: Path) -> str:
    """The line with its relative path, if it has one, resolved against `folder`."""
    before, path, after = _split_at_path(line)
    if path is None or path.is_absolute():
        return line
    absolute = Path(os.path.normpath(folder / path.expanduser()))
    # After an option only a URL survives spaces; without one, pip reads extras only after a plain path.
    return f"{before}{absolute.as_uri() if before else absolute}{after.replace(';', ' ;', 1)}"


def flatten(lines: Iterable[str], folder: Path, seen: tuple[Path, ...] = ()) -> Iterator[str]:
    """Anchored lines, with each `-r FILE` followed by the lines of that file."""
    for line in lines:
        yield (line := anchor(line, folder))
        path = local_path(line)
        if line.startswith(_INCLUDES) and path is not None and path not in seen and path.is_file():
            yield from flatten(logical_lines(read_text_file(path)), path.parent, (*seen, path))


def is_installed_from_folder(line: str) -> bool:
    path = local_path(line)
    return path is not None and not line.startswith("-") and path.is_dir()


def source_digests(lines: Iterable[str]) -> dict[str, str]:
    """A digest for each local file or project that the lines install from, and that exists."""
    digests = {}
    for line in lines:
        path = local_path(line)
        if path is None or not path.exists() or line.startswith(("-f", "--find-links")):
            continue
        if path.is_file():
            files = [path]
        elif line.startswith("-"):
            # An editable project's code is read in place; only its metadata is installed.
            files = [path / name for name in _PROJECT_FILES]
        else:
            files = sorted(_project_sources(path))
        digest = hashlib.sha256()
        for file in filter(Path.is_file, files):
            with file.open("rb") as stream:
                digest.update(os.fsencode(file) + hashlib.file_digest(stream, "sha256").digest())
        digests[str(path)] = digest.hexdigest()
    return digests


def _project_sources(project: Path) -> Iterator[Path]:
    """Code anywhere in a project, and data inside its packages."""
    packages: set[str] = set()
    for folder, subfolders, names in os.walk(project):
        if "pyvenv.cfg" in names or "conda-meta" in subfolders:
            subfolders.clear()
            continue
        if "__init__.py" in names or os.path.dirname(folder) in packages:
            packages.add(folder)
        skipped = ("__pycache__",) if folder in packages else _BUILD_PRODUCTS
        subfolders[:] = [
            name for name in subfolders if name not in skipped and name[0] != "." and not name.endswith(".egg-info")
        ]
        for name in names:
            if name[0] != "." and (folder in packages or name.endswith(_SOURCE_SUFFIXES)):
                yield Path(folder, name)


def _split_at_path(line: str) -> tuple[str, Path | None, str]:
    option = _PATH_OPTION.match(line)
    lead = option or _DIRECT_REFERENCE.match(line)
    before, rest = (lead[0], line[lead.end() :]) if lead else ("", line)
    target = _EXTRAS_AND_MARKER.sub("", rest, count=1)
    after = rest[len(target) :]
    if target.startswith("file://"):
        return before, Path(unquote(urlsplit(target).path)), after
    if "://" in target or "${" in target or target.startswith("-"):
        return line, None, ""
    if lead or target.startswith((".", "~")) or "/" in target or target.endswith(_ARCHIVES):
        return before, Path(target.strip("\"'")), after
    return line, None, ""
