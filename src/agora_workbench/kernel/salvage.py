"""Loading what is left of a pickle when part of it no longer loads, as after a package has changed."""

from __future__ import annotations

import gc
import pickle
import sys
import types
from collections.abc import Callable
from typing import IO, Any, ClassVar

from . import tracebacks


class _Broken:
    """Stands where an object could not be built, and absorbs the items that the pickle goes on to add."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def _ignore(self, *_: Any) -> None:
        pass

    append = extend = add = __setitem__ = _ignore


def _tolerant(opcode: bytes, operands: int) -> Callable[[Any], None]:
    """An opcode that takes `operands` items from the stack and leaves one, which is `_Broken` if it fails."""
    original: Any = pickle._Unpickler.dispatch[opcode[0]]  # pyright: ignore[reportAttributeAccessIssue]

    def load(self: _Unpickler) -> None:
        depth, taken = len(self.stack) - operands, self.stack[-operands:]
        arguments = taken[-1] if type(taken[-1]) is tuple else ()
        reason = next((item.reason for item in (*taken, *arguments) if isinstance(item, _Broken)), None)
        if reason is None:
            try:
                return original(self)
            except Exception as error:
                reason = tracebacks.summary(error)[:200]
        # State is set on an object that others may already refer to: by BUILD, or by a setter such as `set_fields`.
        if opcode == pickle.BUILD:
            self.spoiled[id(taken[0])] = (taken[0], reason)
        elif arguments and getattr(taken[0], "__name__", "").endswith(("set_fields", "setstate")):
            self.spoiled[id(arguments[0])] = (arguments[0], reason)
        self.stack[depth:] = [taken[0] if opcode == pickle.BUILD else _Broken(reason)]

    return load


class _Unpickler(pickle._Unpickler):  # pyright: ignore[reportAttributeAccessIssue]
    stack: list[Any]
    dispatch: ClassVar[dict[int, Any]] = {  # pyright: ignore[reportIncompatibleVariableOverride]
        **pickle._Unpickler.dispatch,  # pyright: ignore[reportAttributeAccessIssue]
        pickle.STACK_GLOBAL[0]: _tolerant(pickle.STACK_GLOBAL, 2),
        pickle.REDUCE[0]: _tolerant(pickle.REDUCE, 2),
        pickle.NEWOBJ[0]: _tolerant(pickle.NEWOBJ, 2),
        pickle.NEWOBJ_EX[0]: _tolerant(pickle.NEWOBJ_EX, 3),
        pickle.BUILD[0]: _tolerant(pickle.BUILD, 2),
    }

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.spoiled: dict[int, tuple[Any, str]] = {}


def load(file: IO[bytes], namespace: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Load a pickled dict of variables. Returns those that are whole, and the reason for each of the others."""
    unpickler = _Unpickler(file)
    values = unpickler.load()
    outside = {id(namespace), *(id(getattr(module, "__dict__", None)) for module in list(sys.modules.values()))}
    damage = {name: _damage(value, unpickler.spoiled, set(outside)) for name, value in values.items()}
    skipped = {name: reason for name, reason in damage.items() if reason}
    return {name: value for name, value in values.items() if name not in skipped}, skipped


def _damage(value: Any, spoiled: dict[int, tuple[Any, str]], seen: set[int]) -> str | None:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, _Broken):
            return item.reason
        if id(item) in spoiled:
            return spoiled[id(item)][1]
        imported = isinstance(item, types.ModuleType) or (isinstance(item, type) and item.__module__ != "__main__")
        if id(item) in seen or imported:
            continue
        seen.add(id(item))
        pending += gc.get_referents(item)
        # The collector does not look inside numpy's arrays.
        if type(item).__name__ == "ndarray" and item.dtype == object:
            pending += list(item.flat)
    return None
