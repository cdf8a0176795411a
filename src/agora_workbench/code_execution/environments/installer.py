"""Filling one new prefix from a recipe, and examining the result."""

import json
import os
import shutil
import stat
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anyio.to_thread
from uv import find_uv_bin

from ...errors import ConfigError, MissingExtraError
from . import requirements
from .environment import BuildError
from .recipe import KERNEL_REQUIREMENTS, Recipe, conda_name
from .steps import Report, StepError, run_step

_HERE = Path(__file__).parent
_PUBLIC_PYTHONS = "/var/cache/mcp-envs/.python"

# These would send an install to another environment, or make its packages look already installed.
_MISLEADING_VARIABLES = {
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONHOME", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "PYTHONOPTIMIZE"),
    *("PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_PYTHON", "PIP_REQUIRE_VIRTUALENV"),
    *("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT_ENVIRONMENT", "UV_LINK_MODE", "FORCE_COLOR"),
}


class Installer:
    """`scratch` is private: requirements can hold credentials, and kernels can read the prefix."""

    def __init__(self, recipe: Recipe, prefix: Path, scratch: Path, report: Report) -> None:
        self._recipe = recipe
        self._prefix = prefix
        self._python = prefix / "bin" / "python"
        self._scratch = scratch
        self._report = report
        self._env = {name: value for name, value in os.environ.items() if name not in _MISLEADING_VARIABLES}
        self._env.update(NO_COLOR="1", UV_NO_PROGRESS="1", PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_NO_INPUT="1")
        if recipe.commands:
            # A command that edits an installed file must not edit it in uv's cache too.
            self._env["UV_LINK_MODE"] = "copy"

    async def install(self) -> None:
        wheelhouse = find_wheelhouse()
        await (self._create_conda() if self._recipe.type == "conda" else self._create_venv())
        await self._install_requirements(wheelhouse)
        await self._run_commands(wheelhouse)
        # Kernels cannot write byte code, so each import would otherwise compile its modules again.
        packages = {path.resolve() for path in self._prefix.glob("lib/python*/site-packages")}
        compile_all = [self._python, "-I", "-W", "ignore", "-m", "compileall", "-qq", "-j", "0"]
        # Packages ship templates and samples that do not compile.
        with suppress(StepError):
            await self._step("Compiling byte code", [*compile_all, "-x", "site-packages/.+/tests/", *packages])
        await anyio.to_thread.run_sync(_open_to_everyone, self._prefix)

    async def examine(self) -> dict[str, Any]:
        """What `probe.py` finds. Raises `BuildError` if the environment cannot run kernels."""
        found = self._scratch / "facts.json"
        direct = json.dumps(self._recipe.direct_dependencies())
        command = [self._python, "-I", "-B", _HERE / "probe.py", self._prefix, direct, found]
        title = f"Examining {self._python}, which must be Python 3.9 or later,"
        await run_step(title, command, env=self._env, cwd=self._scratch, report=self._report)
        facts = json.loads(found.read_text(encoding="utf-8"))
        if facts.pop("python_version") < [3, 9]:
            raise BuildError(f"Kernels need Python 3.9 or later, and {self._python} is older.")
        if missing := facts.pop("missing"):
            raise BuildError(
                f"The environment {self._prefix} lacks {' and '.join(missing)}, which kernels need. "
                f"Run: uv pip install --python {self._python} {' '.join(KERNEL_REQUIREMENTS)}"
            )
        facts["variables"].update(self._recipe.variables)
        return facts

    async def _create_venv(self) -> None:
        python = self._recipe.python or os.environ.get("UV_PYTHON") or os.path.realpath(sys.executable)
        if not (self._recipe.public_python and await self._create_venv_for_other_uids()):
            await self._step("Creating the environment", self._uv_venv(python))
        # Without a pip of its own, `pip install` in a command would reach another environment.
        if self._recipe.type == "pip" or self._recipe.commands:
            bundled = Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl")
            same_version = (self._prefix / "lib" / f"python{sysconfig.get_python_version()}").is_dir()
            pip = next(bundled, "pip") if same_version else "pip"
            await self._step("Adding pip", [*self._uv_install(), "--quiet", pip])

    async def _create_venv_for_other_uids(self) -> bool:
        """Use a system interpreter, else one that uv installs outside root's home. False if there is neither."""
        version = self._recipe.python or sysconfig.get_python_version()
        env = {**self._env, "PATH": "/usr/local/bin:/usr/bin:/bin", "UV_PYTHON_INSTALL_DIR": _PUBLIC_PYTHONS}
        try:
            await self._step("Creating the environment, for other uids", self._uv_venv(version), env)
        except StepError as error:
            self._report(f"No Python {version} was found outside root's home. {error}")
            return False
        return True

    async def _create_conda(self) -> None:
        specs = list(self._recipe.conda_specs)
        specs += sorted({"python", "pip"} - set(map(conda_name, specs)))
        channels = self._recipe.channels
        if micromamba := shutil.which("micromamba"):
            options = ["--yes", "--override-channels", *(f"--channel={channel}" for channel in channels)]
            options += ["--always-copy"] if self._recipe.commands else []
            command = [micromamba, "create", "--prefix", self._prefix, *options, *specs]
        elif find_spec("rattler"):
            command = [sys.executable, "-P", _HERE / "rattler_create.py", self._prefix, json.dumps(channels), *specs]
        else:
            raise MissingExtraError("Without micromamba on PATH, a conda environment", "conda")
        await self._step(f"Installing conda packages with {'micromamba' if micromamba else 'py-rattler'}", command)

    async def _install_requirements(self, wheelhouse: Path | None) -> None:
        configured, added = self._recipe.configured, self._recipe.added
        # pip demands a hash of every requirement once one has it, and ours have none.
        for lines in [configured, added] if any("--hash" in line for line in configured) else [configured + added]:
            file = self._scratch / "requirements.txt"
            file.write_text("\n".join(lines) + "\n", encoding="utf-8")
            if self._recipe.type == "pip":
                command = [self._python, "-I", "-m", "pip", "install", "--no-compile", "--progress-bar=off", "-r", file]
            else:
                # uv reuses an old build of a folder, unless the folder is named on the command line.
                folders = [line for line in lines if requirements.is_installed_from_folder(line)]
                command = [*self._uv_install(), "-r", file, *folders]
            if wheelhouse:
                command += ["--find-links", wheelhouse.as_uri()]
                with suppress(StepError):
                    await self._step(f"Installing packages from {wheelhouse}", [*command, "--no-index"])
                    continue
                self._report("The wheelhouse alone is not enough, so the package index is used too")
            await self._step("Installing packages", command)

    async def _run_commands(self, wheelhouse: Path | None) -> None:
        if not self._recipe.commands:
            return
        path = [self._prefix / "bin", self._env.get("PATH", os.defpath), Path(find_uv_bin()).parent]
        env = {**self._env, "PATH": os.pathsep.join(map(str, path))}
        if wheelhouse:
            env.update(PIP_FIND_LINKS=wheelhouse.as_uri(), UV_FIND_LINKS=wheelhouse.as_uri())
        env.update((await self.examine())["variables"])
        for command in self._recipe.commands:
            await self._step(f"Running `{command.strip()}`", ["bash", "-c", command], env, Path.cwd())

    def _uv_venv(self, python: str) -> list[str | Path]:
        return [find_uv_bin(), "venv", "--quiet", "--no-project", "--python", python, self._prefix]

    def _uv_install(self) -> list[str | Path]:
        return [find_uv_bin(), "pip", "install", "--python", self._python]

    async def _step(
        self, title: str, command: list[Any], env: dict[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        await run_step(
            title, command, env=env or self._env, cwd=cwd or self._scratch, report=self._report, announce=True
        )


def find_wheelhouse() -> Path | None:
    """The folder that `MCP_WHEELHOUSE` names. Raises `ConfigError`."""
    if not (setting := os.environ.get("MCP_WHEELHOUSE")):
        return None
    folder = Path(setting).expanduser().absolute()
    if not folder.is_dir():
        raise ConfigError(f"MCP_WHEELHOUSE is {setting!r}, which is not a folder. Point it at wheels, or unset it.")
    return folder


def _open_to_everyone(prefix: Path) -> None:
    """Files that come from a package cache keep the modes they were given there, whatever our umask."""
    for folder, _, names in os.walk(prefix):
        for path in (folder, *(os.path.join(folder, name) for name in names)):
            mode = os.lstat(path).st_mode
            wanted = mode | 0o044 | (0o011 if mode & stat.S_IXUSR else 0)
            if wanted != mode and not stat.S_ISLNK(mode):
                os.chmod(path, stat.S_IMODE(wanted))
