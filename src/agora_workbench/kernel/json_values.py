"""JSON forms of values that `json` does not know. It imports none of the libraries that they come from."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import os
import sys
import uuid
from typing import Any


class NoJsonFormError(TypeError):
    """JSON has nothing that stands for the value."""


def is_a(value: Any, module: str, *names: str) -> bool:
    """`isinstance` that imports nothing."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in names))


def simplified(value: Any) -> Any:
    """One step towards JSON data, as `json.dumps` wants of its `default`. Raises `NoJsonFormError`."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if is_a(value, "numpy", "ndarray", "generic"):
        return from_numpy(value)
    if isinstance(value, (set, frozenset, range)):
        return list(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, (datetime.timedelta, decimal.Decimal, uuid.UUID)):
        return str(value)
    if is_a(value, "pandas", "Period", "Interval"):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, type):
        raise NoJsonFormError("JSON has no form for a class")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # Those of Arrow, polars, pandas and pydantic. A table's comes before a column's.
    for method in ("to_pylist", "as_py", "to_dicts", "tolist", "to_list", "model_dump"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    if hasattr(value, "__geo_interface__"):
        return value.__geo_interface__
    raise NoJsonFormError(f"JSON has no form for a {type(value).__name__}")


def from_numpy(value: Any) -> Any:
    """An array or a scalar as Python values. Times become text: `tolist` turns those in nanoseconds into integers."""
    if not _holds_times(value.dtype):
        plain = value.tolist()
        # A long double has no Python type, and stays what it is.
        return float(plain) if type(plain) is type(value) else plain
    if value.ndim:
        return [from_numpy(item) for item in value]
    if value.dtype.names:
        fields = (value[name] for name in value.dtype.names)
        return tuple(from_numpy(field) if is_a(field, "numpy", "ndarray", "generic") else field for field in fields)
    return None if str(value) == "NaT" else str(value)


def _holds_times(dtype: Any) -> bool:
    return dtype.base.kind in "mM" or any(_holds_times(dtype[name]) for name in dtype.names or ())
