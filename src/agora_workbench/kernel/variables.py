"""The user's variables, as distinct from IPython's and ours."""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .runtime import Runtime

MAX_LISTED = 500
MAX_REPR = 300

_MISSING = object()


class _Short(reprlib.Repr):
    """reprlib renders all of a value that it does not know, and a gigabyte of bytes cannot even be interrupted."""

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, (bytes, bytearray)):
            return repr(x[:MAX_REPR])
        if isinstance(x, dict) and len(x) > MAX_REPR:
            x = dict(itertools.islice(x.items(), MAX_REPR))
        elif isinstance(x, (set, frozenset)) and len(x) > MAX_REPR:
            x = set(itertools.islice(x, MAX_REPR))
        return super().repr1(x, level)


_short = _Short()
_short.maxstring = _short.maxother = _short.maxlong = 10 * MAX_REPR
_short.maxlist = _short.maxtuple = _short.maxset = _short.maxdict = 100
_short.maxlevel = 3


def of_user(runtime: Runtime) -> Iterator[tuple[str, Any]]:
    hidden = runtime.shell.user_ns_hidden
    return (
        (name, value)
        for name, value in list(runtime.namespace.items())
        if isinstance(name, str) and hidden.get(name, _MISSING) is not value
    )


def outline(runtime: Runtime) -> dict[str, str]:
    """Names and types. Cheap enough to follow every cell, so the server can list them while the next one runs."""
    return {name[:200]: type(value).__name__[:200] for name, value in _listed(runtime)}


def inspect(runtime: Runtime, _: dict[str, Any]) -> dict[str, dict[str, str]]:
    return {name[:200]: {"type": type(value).__name__[:200], "repr": _repr(value)} for name, value in _listed(runtime)}


def _listed(runtime: Runtime) -> Iterator[tuple[str, Any]]:
    return itertools.islice((item for item in of_user(runtime) if not item[0].startswith("_")), MAX_LISTED)


def _repr(value: Any) -> str:
    try:
        text = _short.repr(value)
    except Exception as error:
        text = f"<repr failed: {type(error).__name__}>"
    return text if len(text) <= MAX_REPR else text[: MAX_REPR - 3] + "..."
