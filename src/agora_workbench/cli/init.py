"""`agora-workbench init`: write a small server that runs as it is."""

import argparse
import os
import re
import shlex
from pathlib import Path

from ..errors import ConfigError
from ..paths import checked_server_name

_STARTER = Path(__file__).with_name("starter")
# The starter's files carry a suffix, so that packaging and linters leave them alone.
_SUFFIX = ".in"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="where to write; created if need be")
    parser.add_argument("--name", help="the server's name (default: the folder's)")


def run(args: argparse.Namespace) -> int:
    folder = Path(os.path.abspath(args.folder.expanduser()))
    name = _server_name(args.name, folder)
    sources = {
        Path(str(source.relative_to(_STARTER)).removesuffix(_SUFFIX)): source
        for source in sorted(_STARTER.rglob(f"*{_SUFFIX}"))
    }
    if taken := [str(relative) for relative in sources if os.path.lexists(folder / relative)]:
        raise ConfigError(f"{folder} already has {', '.join(taken)}. Nothing was written; choose another folder.")
    try:
        for relative in sources:
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        for relative, source in sources.items():
            (folder / relative).write_text(source.read_text("utf-8").replace("{{name}}", name), "utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {error.filename}: {error.strerror}. Choose another folder.") from error
    print(f"Wrote the server '{name}' to {folder}:", *(f"  {relative}" for relative in sources), sep="\n")
    print(f"\nStart it with:\n  agora-workbench serve {shlex.quote(str(args.folder / 'workbench.yaml'))}")
    return 0


def _server_name(given: str | None, folder: Path) -> str:
    if given is None:
        return re.sub(r"[^a-z0-9]+", "_", folder.name.lower())[:32].strip("_") or "workbench"
    try:
        return checked_server_name(given)
    except ValueError as error:
        raise ConfigError(f"--name: {error}.") from None
