"""Installing wheels for one session. Each install is a new folder, a layer, that no kernel can write to."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

import anyio
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from ...errors import WorkbenchError
from ..code_execution_models import ServerConfig
from ..environments import Environment
from ..environments.installer import find_wheelhouse
from ..environments.recipe import Recipe
from ..environments.steps import StepError, run_step

INSTALL_TIMEOUT_S = 600

_INDEX_OPTION = re.compile(r"--extra-index-url|--find-links|--no-index|-f")
_MAIN_INDEX = re.compile(r"--index-url|-i")


class InstallError(WorkbenchError):
    """The packages could not be installed."""


async def install_layer(
    config: ServerConfig, environment: Environment, folder: Path, requirements: list[str], layers: list[str], room: int
) -> tuple[str | None, list[str]]:
    """Add what `requirements` need beyond the environment and `layers`. Returns the new layer and its pins."""
    present = await anyio.to_thread.run_sync(
        _versions, [*environment.prefix.glob("lib/python*/site-packages"), *layers]
    )
    index = await anyio.to_thread.run_sync(_index_options, config)
    layer = folder / secrets.token_hex(8)
    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)

        async def uv_install(lines: list[str], *options: str | Path) -> str:
            (scratch / "wanted.txt").write_text("\n".join(index + lines), encoding="utf-8")
            # Building a source package would run its code outside the sandbox.
            wheels_only = ["--python", environment.python, "--only-binary", ":all:"]
            command, said = [find_uv_bin(), "pip", "install", *wheels_only, *options, "-r", "wanted.txt"], []
            await run_step("The install", command, env=_uv_env(), cwd=scratch, report=said.append)
            return "\n".join(said)

        try:
            with anyio.fail_after(INSTALL_TIMEOUT_S):
                # What is already there may be imported, so it keeps its version.
                (scratch / "present.txt").write_text("\n".join(map("==".join, present.items())), encoding="utf-8")
                plan = await uv_install(requirements, "--dry-run", "--constraint", "present.txt")
                pins = re.findall(r"^\s*\+ ([\w.-]+)==(\S+)", plan, re.MULTILINE)
                new = [f"{name}=={version}" for name, version in pins if canonicalize_name(name) not in present]
                if not new:
                    return None, []
                # A hard link would let a kernel under the server's uid reach uv's cache.
                await uv_install(new, "--no-deps", "--link-mode=copy", "--compile-bytecode", "--target", layer)
            if await anyio.to_thread.run_sync(_size, layer) > room:
                raise InstallError("The packages do not fit in the session's disk space (`sandbox.disk_mb`).")
        except BaseException as error:
            shutil.rmtree(layer, ignore_errors=True)
            if isinstance(error, StepError):
                rule = "Only wheels can be installed, and installed packages keep their versions."
                raise InstallError(f"{error}\n{rule}") from error
            if isinstance(error, TimeoutError):
                raise InstallError(f"The install did not finish in {INSTALL_TIMEOUT_S} s.") from error
            raise
    return str(layer), new


def _index_options(config: ServerConfig) -> list[str]:
    """The lines that say where the environment's own packages came from."""
    lines = Recipe.from_config(config, ()).all_lines()
    # pip takes the last main index, and uv refuses a second.
    options = [*list(filter(_MAIN_INDEX.match, lines))[-1:], *filter(_INDEX_OPTION.match, lines)]
    if wheelhouse := find_wheelhouse():
        options.append(f"--find-links {wheelhouse.as_uri()}")
    return options


def _uv_env() -> dict[str, str]:
    env = {**os.environ, "NO_COLOR": "1"}
    if "PIP_INDEX_URL" in env and not {"UV_INDEX_URL", "UV_DEFAULT_INDEX"} & set(env):
        env["UV_DEFAULT_INDEX"] = env["PIP_INDEX_URL"]
    return env


def _versions(folders: Iterable[str | Path]) -> dict[str, str]:
    found = distributions(path=[str(folder) for folder in folders])
    return {canonicalize_name(package.name): package.version for package in found if package.name}


def _size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))
