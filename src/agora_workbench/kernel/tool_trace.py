"""The record of a cell's tool calls. It stays small, and costs almost nothing once it is full."""

from __future__ import annotations

import functools
import inspect
import itertools
import json
import math
import numbers
import time
from collections.abc import Callable
from typing import Any

from . import tracebacks

MAX_CALLS = 50
MAX_CHARACTERS = 10_000
# Failures matter most, so a few are listed even when the record is full.
_MAX_LATE_FAILURES = 3
_MAX_COUNTED_TOOLS = 20
_VALUE_CHARACTERS = 600
_STRING_CHARACTERS = 200
_MAX_ITEMS = 20
_MAX_DEPTH = 4


class Trace:
    """Lists the first calls, and counts the rest for each tool."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.full = False
        # For each tool: calls, failures and seconds.
        self.counts: dict[str, list[float]] = {}
        self._records: list[dict[str, Any]] = []
        self._characters = 0
        self._late_failures = 0
        self._objects: dict[tuple[int, type], int] = {}

    def drain_into(self, report: dict[str, Any]) -> None:
        records = list(self._records)
        for name, (calls, failures, seconds) in list(self.counts.items())[:_MAX_COUNTED_TOOLS]:
            result = {"calls_not_listed": calls, "failed": failures}
            records.append(_record(name, {}, result, seconds, f"{failures} of these failed" if failures else None))
        self._clear()
        if records:
            report["tool_calls"] = records

    def add(self, name: str, args: Any, result: Any, seconds: float, error: BaseException | None) -> None:
        message = _printable(tracebacks.summary(error))[:_VALUE_CHARACTERS] if error is not None else None
        record = _record(name, args, {} if error is not None else self.summarise(result), seconds, message)
        self._records.append(record)
        self._late_failures += self.full
        self._characters += len(json.dumps(record))
        self.full = len(self._records) >= MAX_CALLS or self._characters >= MAX_CHARACTERS

    def has_room_for_failure(self) -> bool:
        return self._late_failures < _MAX_LATE_FAILURES

    def summarise(self, value: Any) -> Any:
        """A small JSON likeness of any value. It never calls `repr`, which can be slow or fail."""
        try:
            return self._shrink(value, [_VALUE_CHARACTERS], 0)
        except Exception:
            return self._placeholder(value)

    def _shrink(self, value: Any, budget: list[int], depth: int) -> Any:
        budget[0] -= 8
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            text = _printable(value[:_STRING_CHARACTERS])
            budget[0] -= len(text)
            return text if len(value) <= _STRING_CHARACTERS else f"{text}... ({len(value):,} characters)"
        if isinstance(value, numbers.Integral) and int(value).bit_length() <= 64:
            return int(value)
        if isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational):
            return float(value) if math.isfinite(value) else str(float(value))
        if not isinstance(value, (dict, list, tuple)) or depth >= _MAX_DEPTH:
            return self._placeholder(value)
        keys = itertools.takewhile(lambda _: budget[0] > 0, itertools.islice(value, _MAX_ITEMS))
        if isinstance(value, dict):
            fields = {str(self._shrink(k, budget, _MAX_DEPTH)): self._shrink(value[k], budget, depth + 1) for k in keys}
            return {**fields, "...": f"{len(value) - len(fields):,} more"} if len(fields) < len(value) else fields
        items = [self._shrink(item, budget, depth + 1) for item in keys]
        return [*items, f"... {len(value) - len(items):,} more"] if len(items) < len(value) else items

    def _placeholder(self, value: Any) -> str:
        """The number lets a reader follow one object from a result into a later call."""
        number = self._objects.setdefault((id(value), type(value)), len(self._objects) + 1)
        return f"<{type(value).__name__[:80]}@{number}>"


class _TracedCall:
    def __init__(self, trace: Trace, name: str, function: Callable[..., Any], defaults: dict[str, Any]) -> None:
        self._trace = trace
        self._name = name
        self._function = function
        self._defaults = defaults
        self.signature = signature_of(function)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker process that is sent a tool has no trace to write to.
        return functools.partial, (self._function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Taken first, because a tool may change its arguments.
        shown = None if self._trace.full else self._show(args, kwargs)
        started = time.perf_counter()
        try:
            result = self._function(*args, **kwargs)
        except BaseException as error:
            self._fail(shown, args, kwargs, started, error)
            raise
        self._finish(shown, result, started, None)
        return result

    def _fail(self, shown: Any, args: Any, kwargs: Any, started: float, error: BaseException) -> None:
        if type(error) is TypeError and self.signature:
            try:
                self.signature.bind(*args, **kwargs)
            except TypeError as mismatch:
                error.args = (wrong_arguments(self._name, self.signature, kwargs, str(mismatch)),)
        if shown is None and self._trace.has_room_for_failure():
            shown = self._show(args, kwargs)
        self._finish(shown, None, started, error)

    def _finish(self, shown: Any, result: Any, started: float, error: BaseException | None) -> None:
        seconds = time.perf_counter() - started
        # Calls that run at once can all begin while there is still room.
        if shown is not None and (not self._trace.full or (error is not None and self._trace.has_room_for_failure())):
            self._trace.add(self._name, shown, result, seconds, error)
            return
        counts = self._trace.counts.get(self._name) or self._trace.counts.setdefault(self._name, [0, 0, 0.0])
        counts[0] += 1
        counts[1] += error is not None
        counts[2] += seconds

    def _show(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        parameters = self.signature.parameters.values() if self.signature else ()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        named = {**dict(zip(names, args)), **kwargs}
        if len(args) > len(names):
            named[next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")] = args[len(names) :]
        named.update({name: value for name, value in self._defaults.items() if name not in named})
        return {
            _printable(name[:80]): self._trace.summarise(value)
            for name, value in itertools.islice(named.items(), _MAX_ITEMS)
        }


class _TracedAsyncCall(_TracedCall):
    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        shown = None if self._trace.full else self._show(args, kwargs)
        started = time.perf_counter()
        try:
            result = await self._function(*args, **kwargs)
        except BaseException as error:
            self._fail(shown, args, kwargs, started, error)
            raise
        self._finish(shown, result, started, None)
        return result


def wrap(trace: Trace, name: str, function: Callable[..., Any], defaults: dict[str, Any]) -> Callable[..., Any]:
    """An ordinary function with the signature and docstring of `function`. `defaults` are recorded with each call."""
    is_async = inspect.iscoroutinefunction(function)
    call = (_TracedAsyncCall if is_async else _TracedCall)(trace, name, function, defaults)

    def tool(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    async def async_tool(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper: Any = functools.update_wrapper(async_tool if is_async else tool, function, updated=())
    # `pickle` looks a function up by these two, and `multiprocessing` needs that to find this very one.
    wrapper.__module__, wrapper.__qualname__ = "__main__", name
    wrapper.__name__ = name.rpartition(".")[2]
    return wrapper


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def wrong_arguments(name: str, signature: inspect.Signature, kwargs: dict[str, Any], problem: str) -> str:
    """Say what is wrong with a call, and list the right arguments."""
    parameters = signature.parameters
    unknown = [key for key in kwargs if key not in parameters]
    # Python would first complain of the missing argument that the misspelt one was meant to be.
    if unknown and not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        problem = f"got an unexpected keyword argument {unknown[0]!r}"
    return f"{name}() {problem}. Call it as: {name}{signature}"


def _record(name: str, args: Any, result: Any, seconds: float, error: str | None) -> dict[str, Any]:
    return {
        "tool_name": name,
        "args": args,
        "result": result,
        "duration_ms": round(seconds * 1000, 3),
        "success": error is None,
        "error": error,
        "timestamp": round(time.time() - seconds, 3),
    }


def _printable(text: str) -> str:
    return text.encode("utf-8", "replace").decode("utf-8")
