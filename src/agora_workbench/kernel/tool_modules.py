"""Import the modules that hold tools, so that one which fails does not take the others with it."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import signal
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from . import tracebacks
from .tool_objects import callable_in

IMPORT_S = 120


class _ImportTimeout(BaseException):
    """Not an `Exception`, so that the module's own handlers let it through."""


class ToolModules:
    """Also an import finder, of last resort: a sandbox may read a tool's file but not list the folder around it."""

    def __init__(self, careful: bool) -> None:
        self._careful = careful
        self._locations: dict[str, str] = {}
        self._holding_tools: set[str] = set()
        self._failures: dict[str, str] = {}
        self._fatal: set[str] = set()
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        location = self._locations.get(name)
        if location is None:
            return None
        if not os.path.isdir(location):
            return importlib.util.spec_from_file_location(name, location)
        start = os.path.join(location, "__init__.py")
        if os.path.isfile(start):
            return importlib.util.spec_from_file_location(name, start, submodule_search_locations=[location])
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [location]
        return spec

    def add(self, locations: dict[str, str], with_tools: set[str], *, prefer_installed: bool) -> dict[str, str]:
        """Make uninstalled modules importable. Returns new names for those with tools whose own name is taken."""
        renamed = {}
        for name, location in locations.items():
            earlier = self._locations.get(name)
            if earlier == location or (prefer_installed and _is_taken(name, location)):
                continue
            if earlier and name not in self._holding_tools:
                # Each of two folders can have its own `helpers.py`.
                for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                    del sys.modules[loaded]
            elif earlier or (name in with_tools and _is_taken(name, location)):
                taken = name
                while name in self._locations or name == taken:
                    name += "_"
                renamed[taken] = name
            self._locations[name] = location
        self._holding_tools.update(renamed.get(name, name) for name in with_tools)
        return renamed

    def extend_path(self) -> None:
        """Let worker processes, which inherit `sys.path` but no finder, import the same modules."""
        folders = dict.fromkeys(os.path.dirname(location) for location in self._locations.values())
        sys.path += [folder for folder in folders if folder not in sys.path]

    def load(self, module: str, name: str, *, again: bool = False) -> Any:
        """The function `name` of `module`. Raises `ImportError` with the reason. `again` retries a failed import."""
        if again and module not in self._fatal:
            function = getattr(importlib.import_module(module), name, None)
        else:
            function = getattr(self._import_once(module), name, None)
        if isinstance(function, ModuleType):  # `package.name` is a module with a function of the same name.
            function = getattr(function, name, None)
        function = callable_in(function, name)
        if function is not None and not callable(function):
            raise ImportError(f"'{name}' in module '{module}' is a {type(function).__name__}, which cannot be called")
        if function is None:
            raise ImportError(f"module '{module}' has no function '{name}'")
        return function

    def variable(self, module: str, name: str) -> Any:
        """Whatever `module` calls `name`, or None. Raises `ImportError` if the module cannot be imported."""
        return getattr(self._import_once(module), name, None)

    def _import_once(self, module: str) -> ModuleType:
        if self._careful and module not in self._failures and module not in sys.modules:
            self._try_in_a_child(module)
        if module not in self._failures:
            try:
                with _time_limit():
                    return importlib.import_module(module)
            except _ImportTimeout:
                self._fatal.add(module)
                self._failures[module] = f"importing '{module}' took over {IMPORT_S} s; use a sidecar for that"
            except BaseException as error:
                self._failures[module] = reason_for(error)
        raise ImportError(self._failures[module])

    def _try_in_a_child(self, module: str) -> None:
        """Note a module that ends the process that imports it."""
        survived, report = os.pipe()
        if not (pid := os.fork()):
            with contextlib.suppress(BaseException), _time_limit():
                importlib.import_module(module)
            os.write(report, b"1")
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.write(report, b"0")
        if os.read(survived, 1) == b"0":
            self._fatal.add(module)
            ending = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            self._failures[module] = f"importing '{module}' ends the process ({ending})"
        os.close(survived)
        os.close(report)


def reason_for(error: BaseException) -> str:
    """Why a module could not be imported, and what its author can do."""
    advice = ""
    if isinstance(error, ModuleNotFoundError):
        advice = "add its package to the server's `dependencies`"
    elif isinstance(error, SystemExit):
        advice = 'put what the file does as a script under `if __name__ == "__main__":`'
    elif isinstance(error, FileNotFoundError) and not os.path.isabs(str(error.filename or "/")):
        advice = "open files beside the module by `Path(__file__).parent`, not from the working folder"
    return f"{tracebacks.summary(error)}; {advice}" if advice else tracebacks.summary(error)


def _is_taken(name: str, location: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return True
    return spec is not None and location not in (spec.origin, os.path.dirname(spec.origin or ""))


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    def expire(*_: Any) -> None:
        raise _ImportTimeout

    previous = signal.signal(signal.SIGALRM, expire)
    signal.alarm(IMPORT_S)
    try:
        yield
    finally:
        signal.alarm(0)
        if signal.getsignal(signal.SIGALRM) is expire:
            signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)
