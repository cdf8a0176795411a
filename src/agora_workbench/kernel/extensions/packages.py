"""`%pip install`, which the server carries out, and the versions of the packages in use."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import re
import shlex
import site
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..runtime import Runtime

_PIP = r"\s*(?:\S*python[\d.]*\s+-m\s+|uv\s+)?pip[\d.]*\s+"
# What agents append to keep an install quiet. With any other second command, the line goes to the shell as it is.
_QUIETENING = r"(?:\s*(?:2>&1|[12&]?>\s*/dev/null|\|\s*(?:tail|head|grep)\b[^|&;]*))*\s*"
_SHELL_INSTALL = re.compile(rf"{_PIP}(install\s[^|&;]*?){_QUIETENING}")
# The environment has no pip, and the system's would list the wrong packages.
_SHELL_LIST = re.compile(rf"{_PIP}(?:list|freeze)\s*(?:2>\S+\s*)?(\|.*)?")
_PIP_IN_ERROR = re.compile(r"CalledProcessError: .*pip\W+install|ModuleNotFoundError: No module named 'pip'")
# A dotted name means that the package is there. pandas and its kin put an ImportError in the place of the first.
_MISSING_PACKAGE = re.compile(r"ModuleNotFoundError: No module named '\w+'|ImportError: Missing optional dependency")
# These change nothing about what is installed, and agents add them out of habit.
_HARMLESS_FLAGS = {"-q", "-qq", "-qqq", "--quiet"}


def install(runtime: Runtime, settings: dict[str, Any]) -> None:
    shell, run_in_shell = runtime.shell, runtime.shell.system
    in_use: set[str] = set()

    def use(layers: list[str]) -> None:
        for layer in layers:
            if layer not in in_use:
                in_use.add(layer)
                site.addsitedir(layer)
                # Not as the user's change: a snapshot would carry this PATH into a rebuilt environment.
                for env in (os.environ, runtime.initial_env):
                    for name, folder in (("PYTHONPATH", layer), ("PATH", os.path.join(layer, "bin"))):
                        env[name] = os.pathsep.join(filter(None, [env.get(name), folder]))
                importlib.invalidate_caches()

    def pip(line: str) -> None:
        """`%pip install NAME ...` adds packages to this session. `%pip list` shows what there is."""
        command, *words = shlex.split(line, comments=True) or [""]
        if command in ("list", "freeze"):
            print(_listing())
        elif command == "install":
            answer = runtime.ask("install", {"requirements": [word for word in words if word not in _HARMLESS_FLAGS]})
            use(answer["layers"])
            print(answer["message"])
        else:
            raise ValueError("Use `%pip install NAME ...` or `%pip list`.")

    def system(cmd: str) -> None:
        command = shell.var_expand(cmd, depth=1)
        if match := _SHELL_INSTALL.fullmatch(command):
            return pip(match[1])
        if match := _SHELL_LIST.fullmatch(command):
            command = f"echo {shlex.quote(_listing())} {match[1] or ''}"
        run_in_shell(command, expand=False)

    def advise(report: dict[str, Any]) -> None:
        error = report.get("error", "")
        if _PIP_IN_ERROR.match(error):
            problem = "pip cannot run here."
        elif error.startswith(("ModuleNotFound", "ImportError")) and _MISSING_PACKAGE.search(
            report.get("traceback", error)
        ):
            problem = "`%pip list` shows the packages that there are."
        else:
            return
        report["note"] = f"{report['note']} {problem} {settings['remedy']}".strip()

    def unsupported(line: str) -> None:
        raise ValueError("Use `%pip install NAME ...` instead.")

    shell.system = system  # pyright: ignore[reportAttributeAccessIssue]
    shell.register_magic_function(pip, "line", "pip")  # pyright: ignore
    for name in ("conda", "mamba", "micromamba", "uv"):
        shell.register_magic_function(unsupported, "line", name)  # pyright: ignore
    runtime.before_cell.append(lambda extras: use(extras.get("packages", ())))
    runtime.after_cell.append(advise)
    runtime.handle("versions", lambda _: {"python": sys.version.split()[0], "packages": _installed()})


def _listing() -> str:
    return "\n".join(f"{name}=={version}" for name, version in _installed().items())


def _installed() -> dict[str, str]:
    found = {str(package.metadata["Name"]): package.version for package in importlib.metadata.distributions()}
    return dict(sorted(found.items(), key=lambda item: item[0].lower()))
