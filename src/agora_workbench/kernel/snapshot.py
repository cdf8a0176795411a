"""A session's variables in a file. Only a sandboxed kernel ever loads one.

Format 1 is a header line and two pickles: plain facts about the process, then all variables together, which keeps
aliases. Snapshots refer to the functions here by name, so those names are part of the format.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import io
import linecache
import marshal
import os
import pickle
import re
import sys
import types
from typing import IO, TYPE_CHECKING, Any

import cloudpickle

from . import library_state, salvage, tracebacks, variables

if TYPE_CHECKING:
    from .runtime import Runtime

HEADER = b"agora-snapshot 1\n"

_FUNCTION_FIELDS = ("__defaults__", "__kwdefaults__", "__dict__", "__annotations__", "__doc__", "__qualname__")
_LRU_CACHE = type(functools.lru_cache(len))
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_MAX_DEPTH = 10_000
_PYTHON = list(sys.version_info[:2])
_loading: dict[str, Any] = {}


def save(runtime: Runtime, fd: int) -> dict[str, Any]:
    """Write the snapshot, and return the variables that could not be saved, with reasons."""
    values = {name: value for name, value in variables.of_user(runtime) if not _is_bookkeeping(name)}
    skipped = {}
    # Under a limit that a cell raised, a deep structure would overflow the stack and take the kernel with it.
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(min(limit, _MAX_DEPTH))
    try:
        # `fd` is a pipe, which cannot take anything back, so there is a dry run first.
        if _problem(runtime, values):
            skipped = {name: problem for name, value in values.items() if (problem := _problem(runtime, value))}
        with open(fd, "wb", closefd=False) as file:
            _write(runtime, file, {name: value for name, value in values.items() if name not in skipped})
    finally:
        sys.setrecursionlimit(limit)
    return {"skipped": {name[:200]: reason for name, reason in {**skipped, **_duckdb_tables()}.items()}}


def load(runtime: Runtime, fd: int) -> dict[str, Any]:
    """Load every variable that still can be, and return the others, with reasons. Or say why none can be."""
    try:
        with open(fd, "rb", closefd=False) as file:
            if (header := file.readline(100)) != HEADER:
                if re.fullmatch(rb"agora-snapshot \d+\n", header):
                    return {"obstacle": "a newer Agora Workbench saved them"}
                return {"damage": f"the snapshot starts with {header[:40]!r}"}
            values, skipped = _read(runtime, file)
    except OSError as error:
        return {"obstacle": f"the snapshot could not be read ({error.strerror})"}
    except MemoryError:
        raise
    except Exception as error:
        return {"damage": tracebacks.summary(error)[:500]}
    runtime.namespace.update(values)
    return {"skipped": skipped, "variables": variables.outline(runtime)}


def _read(runtime: Runtime, file: IO[bytes]) -> tuple[dict[str, Any], dict[str, str]]:
    _restore_process(facts := pickle.load(file))
    _loading["runtime"] = runtime
    start = file.tell()
    try:
        loaded = pickle.load(file), {}
    except Exception:
        file.seek(start)
        loaded = salvage.load(file, runtime.namespace)
    # These come last, because loading imports libraries that may draw numbers or set a style.
    library_state.apply_plot_style(facts.get("plot_style", {}))
    # A fork or a batch input has other outputs, and must draw other numbers.
    if facts.get("outputs") == runtime.folders["outputs"]:
        library_state.resume_streams(facts["streams"])
    return loaded


def _problem(runtime: Runtime, value: Any) -> str | None:
    try:
        _Pickler(_Discard(), runtime).dump(value)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A panic in a Rust library is no `Exception`.
        return tracebacks.summary(error)[:200]
    return None


def _duckdb_tables() -> dict[str, str]:
    """`duckdb.sql` keeps its tables in a connection that no variable holds."""
    with contextlib.suppress(Exception):
        rows = sys.modules["duckdb"].sql("show tables").fetchall()
        return {f"DuckDB table {row[0]}": "in DuckDB's default connection" for row in rows[:100]}
    return {}


def _is_bookkeeping(name: str) -> bool:
    return name in ("_", "_exit_code", "_i", "_ii", "_iii", "___") or (name.startswith("__") and name.endswith("__"))


def _write(runtime: Runtime, file: IO[bytes], values: dict[str, Any]) -> None:
    packages = {value.__name__ for value in values.values() if isinstance(value, types.ModuleType)}
    facts = {
        "python": _PYTHON,
        "cwd": None,
        "outputs": runtime.folders["outputs"],
        "streams": library_state.streams(),
        "plot_style": library_state.plot_style(),
        "env": {name: value for name, value in os.environ.items() if runtime.initial_env.get(name) != value},
        "path": [str(entry) for entry in sys.path if entry not in runtime.initial_path],
        # `import a.b` binds only `a`.
        "submodules": [name for name in list(sys.modules) if name.partition(".")[0] in packages and "._" not in name],
        "sources": {
            name: "".join(linecache.getlines(name))
            for name in list(linecache.cache)
            if name.startswith(tracebacks.CELL_PREFIX)
        },
    }
    with contextlib.suppress(OSError):
        facts["cwd"] = os.getcwd()
    file.write(HEADER)
    pickle.dump(facts, file, protocol=5)
    _Pickler(file, runtime).dump(values)
    file.flush()


def _restore_process(facts: dict[str, Any]) -> None:
    with contextlib.suppress(OSError, TypeError):
        os.chdir(facts["cwd"])
    os.environ.update(facts["env"])
    sys.path[:0] = [entry for entry in facts["path"] if entry not in sys.path]
    for name, source in facts["sources"].items():
        tracebacks.remember_source(name, source)
    for name in facts["submodules"]:
        with contextlib.suppress(Exception):
            importlib.import_module(name)


class _Discard:
    def write(self, data: bytes) -> None:
        pass


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, runtime: Runtime) -> None:
        super().__init__(file, protocol=5)
        self._namespace = runtime.namespace
        self._provided = {id(value): name for name, value in runtime.provided.items()}

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if id(obj) in self._provided:
            return provided, (self._provided[id(obj)],)
        if kind is types.FunctionType and obj.__globals__ is self._namespace:
            # cloudpickle would give it a private copy of the globals that it uses.
            fields = {name: getattr(obj, name) for name in _FUNCTION_FIELDS}
            return cell_function, (obj.__code__, obj.__name__, obj.__closure__), fields, None, None, set_fields
        if kind is types.CodeType:
            # cloudpickle would drop its file name, and with it the source lines in tracebacks.
            return reduce_code(obj)
        if kind is types.CellType:
            try:
                return empty_cell, (), {"cell_contents": obj.cell_contents}, None, None, set_fields
            except ValueError:
                return empty_cell, ()
        if kind is _LRU_CACHE and obj.__module__ == "__main__":
            return cached_function, (obj.__wrapped__, obj.cache_parameters())
        if kind is functools.cached_property:
            # Before Python 3.12 it holds a lock.
            return kind, (obj.func,), {"attrname": obj.attrname}
        if isinstance(obj, enum.EnumMeta) and obj.__module__ == "__main__":
            return _with_member_fields(obj, super().reducer_override(obj))
        if isinstance(obj, _FILES) and obj.closed:
            # What `with open(...) as f` leaves behind. Nothing is lost with it, so it is not reported.
            return closed_file, ()
        if isinstance(obj, io.TextIOWrapper) and obj not in (sys.stdout, sys.stderr):
            raise TypeError("cannot save a file handle")
        return super().reducer_override(obj)


def _with_member_fields(kind: Any, reduced: Any) -> Any:
    """cloudpickle rebuilds an enum's members without what its `__init__` gave them."""
    create, arguments, state, _, _, set_state = reduced
    members = {
        name: {field: value for field, value in vars(member).items() if not (field[0] == field[-1] == "_")}
        for name, member in kind.__members__.items()
    }
    return create, arguments, (set_state, state, members), None, None, enum_setstate


def enum_setstate(kind: Any, parts: tuple[Any, Any, dict[str, dict[str, Any]]]) -> None:
    set_state, state, members = parts
    set_state(kind, state)
    for name, fields in members.items():
        vars(kind[name]).update(fields)


def provided(name: str) -> Any:
    return _loading["runtime"].provided[name]


def cell_function(code: types.CodeType, name: str, closure: Any) -> types.FunctionType:
    return types.FunctionType(code, _loading["runtime"].namespace, name, None, closure)


def reduce_code(code: types.CodeType) -> tuple[Any, tuple[Any, ...]]:
    return code_object, (_PYTHON, marshal.dumps(code))


def code_object(python: list[int], data: bytes) -> types.CodeType:
    # Bytecode from another Python can crash this one.
    if python != _PYTHON:
        raise ValueError("it holds a function or class from Python {}.{}, and this is {}.{}".format(*python, *_PYTHON))
    return marshal.loads(data)


def closed_file() -> IO[bytes]:
    with open(os.devnull, "rb") as file:
        return file


def empty_cell() -> types.CellType:
    return types.CellType()


def set_fields(target: Any, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(target, name, value)


def cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
