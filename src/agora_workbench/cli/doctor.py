"""`agora-workbench doctor`: what this machine supports, and how to mend what it lacks."""

import argparse
import contextlib
import importlib.util
import json
import os
import platform
import shutil
import sys
import tempfile
import textwrap
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..errors import ConfigError
from ..reach import closed_folders, is_contained_root, nearest_existing
from .server_options import FILE_HELP

if TYPE_CHECKING:
    from .workbench_file import WorkbenchFile

_EXTRAS = {
    "azure": "azure.identity",
    "conda": "rattler",
    "copilot-sdk": "copilot",
    "geo": "rasterio",
    "openai-agents": "agents",
    "ray": "ray",
    "semantic": "onnxruntime",
}
_LOW_DISK = 2 << 30


@dataclass
class Check:
    """A `problem` keeps the server from starting. A `note` does not."""

    name: str
    found: str
    status: Literal["ok", "note", "problem"] = "ok"
    advice: list[str] = field(default_factory=list)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help=FILE_HELP)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    import anyio

    from ..auth.settings import replaced_sections
    from ..paths import SERVING_KEYS, state_folder
    from .workbench_file import read_settings

    # Whether there is authentication decides what the sandbox must do.
    unused = [key for key in SERVING_KEYS if key != "auth"] + replaced_sections()
    settings, home = read_settings(args, unused)
    state_dir = state_folder(settings.name, settings.state_dir)
    checks = [
        Check("System", f"{platform.system()} {platform.release()} on {platform.machine()}, as uid {os.geteuid()}"),
        Check("Python", f"{platform.python_version()} at {sys.executable}"),
        *anyio.run(_isolation, settings, home, state_dir),
        _folder("State", state_dir, "state_dir or AGORA_STATE_DIR", needed=True),
        _folder("Environment", settings.get_build_dir(), "build_dir", needed=not settings.get_python_path().exists()),
        _conda(needed=settings.type == "conda"),
        _extras(),
    ]
    print(json.dumps([asdict(check) for check in checks], indent=2) if args.json else _as_text(checks))
    return int(any(check.status == "problem" for check in checks))


async def _isolation(settings: "WorkbenchFile", home: Path, state_dir: Path) -> list[Check]:
    from ..code_execution.hosts.sandbox import Isolation

    python, readable = _interpreter(settings)
    # A scratch folder where the state folder would be, so that nothing is left and a running server is not disturbed.
    parent = nearest_existing(state_dir.parent)
    with tempfile.TemporaryDirectory(
        prefix=".agora-doctor-", dir=parent if os.access(parent, os.W_OK) else None
    ) as scratch:
        async with Isolation.open(
            settings.sandbox,
            authenticated=False,
            python=python,
            readable=[*readable, *_shared_files(settings, home, state_dir)],
            hidden=[],
            state_dir=Path(scratch),
            sidecars=[(sidecar.host, sidecar.port) for sidecar in settings.sidecars],
            survey=True,
        ) as isolation:
            found = isolation.describe()
            refusal = isolation.refusal(
                authenticated=settings.auth.type != "none" or bool(os.environ.get("AGORA_AUTH"))
            )
    summary, *higher = (line.strip() for line in found["summary"].splitlines())
    limits, abi = found["limits"], found["landlock_abi"]
    polled = limits["enforced_by"] == "polling"
    checks = [
        Check("Isolation", summary.removeprefix("Isolation: "), "note" if higher else "ok", higher + found["gaps"]),
        Check("Landlock", f"version {abi}" if abi else "not available", "ok" if abi else "note"),
        Check("Network", "not restricted" if found["level"] == "process" else found["network"]),
        Check(
            "Limits",
            f"{limits['memory_mb']:,} MB of memory, {limits['max_processes']:,} processes and "
            f"{limits['disk_mb']:,} MB of disk for each session, by {limits['enforced_by']}",
            advice=["For exact limits on Linux, start the server with systemd's Delegate=yes."] if polled else [],
        ),
    ]
    if refusal:
        checks.append(Check("Start-up", "refused", "problem", [line.strip() for line in refusal.splitlines()]))
    return checks


def _shared_files(settings: "WorkbenchFile", home: Path, state_dir: Path) -> list[Path]:
    """The tools, skills, assets and data that serving would show to sessions. The level can depend on each."""
    from ..code_execution.data_access.catalog.config import find_catalog_config
    from ..code_execution.data_access.locations import local_path
    from ..code_execution.settings import Settings
    from ..discovery.skills import discover_skills, skill_folder

    paths = [Path(tool) for tool in settings.tools if os.path.isabs(tool)]
    paths += [Settings.read(settings, state_dir).asset_dir / asset.destination for asset in settings.assets]
    for folder in filter(Path.exists, settings.skills):
        paths += filter(None, map(skill_folder, discover_skills(folder)))
    with contextlib.suppress(ConfigError):  # It may need secrets that only serving has.
        if catalog := find_catalog_config(settings.catalog, home):
            paths += [Path(path) for source in catalog.sources if (path := local_path(source.path))]
    return paths


def _interpreter(settings: "WorkbenchFile") -> tuple[Path, list[Path]]:
    """The Python that kernels have or will have, and the folders that it needs."""
    python = settings.get_python_path()
    if python.exists():
        return python, [settings.get_build_dir(), python.resolve().parents[1]]
    python = Path(sys.executable).resolve()
    if is_contained_root() and closed_folders(python):
        # The environment will be built on one that other uids can reach.
        public = shutil.which("python3", path="/usr/local/bin:/usr/bin:/bin")
        python = Path(public).resolve() if public else python
    return python, [settings.get_build_dir(), python.parents[1]]


def _folder(name: str, path: Path, setting: str, *, needed: bool) -> Check:
    existing = nearest_existing(path)
    if needed and not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Check(name, f"{path} cannot be written", "problem", [f"Make {existing} writable, or set {setting}."])
    free = shutil.disk_usage(existing).free
    found = f"{path} ({free / (1 << 30):.1f} GB free)"
    return (
        Check(name, found, "note", [f"Free some space, or set {setting}."]) if free < _LOW_DISK else Check(name, found)
    )


def _conda(*, needed: bool) -> Check:
    if builder := shutil.which("micromamba") or (_installed("rattler") and "py-rattler"):
        return Check("Conda", builder)
    advice = ["For `type: conda`, install micromamba or the 'conda' extra."]
    return Check("Conda", "no builder", "problem" if needed else "note", advice)


def _extras() -> Check:
    missing = [extra for extra, module in _EXTRAS.items() if not _installed(module)]
    found = ", ".join(extra for extra in _EXTRAS if extra not in missing) or "none"
    command = "scripts/install --no-default-groups --extra NAME"
    advice = f"Not installed: {', '.join(missing)}. To add one, run in the checkout: {command}"
    return Check("Extras", found, advice=[advice] if missing else [])


def _installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _as_text(checks: list[Check]) -> str:
    lines = []
    for check in checks:
        lines.append(f"{check.status:<8}{check.name + ':':<13}{check.found}")
        # Not wrapped, so that a command can be copied whole.
        lines += [textwrap.indent(sentence, " " * 8 + "- ") for sentence in check.advice]
    return "\n".join(lines)
