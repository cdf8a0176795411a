"""A variable as a file for another server's kernel, whose libraries may be of other versions.

Format 1 is a header line and a pickle. pandas' own pickles hold its internals, which differ between versions, so its
objects are taken apart into arrays and rebuilt through its public constructors. Files refer to the `_make_*`
functions and to `snapshot.code_object` by name, so those names are part of the format.
"""

from __future__ import annotations

import pickle
import sys
import types
from typing import Any

import cloudpickle

from ..snapshot import reduce_code

MAGIC = b"agora-variable "
FORMAT = 1


def dump(value: Any, path: str) -> None:
    with open(path, "wb") as file:
        file.write(MAGIC + b"%d\n" % FORMAT)
        _Pickler(file, protocol=5).dump(value)


def load(path: str) -> Any:
    with open(path, "rb") as file:
        header = file.readline(40)
        if not header.startswith(MAGIC):
            raise ValueError("this is not a variable from an Agora Workbench server")
        if header != MAGIC + b"%d\n" % FORMAT:
            raise ValueError("the variable is in a newer format than this server reads; upgrade this server")
        return _Unpickler(file).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            if not module.startswith("numpy._core"):
                raise
        return super().find_class(module.replace("._core", ".core", 1), name)  # Its name before numpy 2.


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.CodeType:
            return reduce_code(obj)
        pandas = sys.modules.get("pandas")
        if pandas and type(obj).__module__.startswith("pandas") and (parts := _take_apart(obj, pandas)):
            return parts
        return super().reducer_override(obj)


def _take_apart(obj: Any, pandas: Any) -> tuple[Any, tuple[Any, ...]] | None:
    kind = type(obj)
    if kind is pandas.DataFrame:
        columns = [_values(obj.iloc[:, position], pandas) for position in range(obj.shape[1])]
        return _make_frame, (columns, obj.index, obj.columns, dict(obj.attrs))
    if kind is pandas.Series:
        return _make_series, (_values(obj, pandas), obj.index, obj.name, dict(obj.attrs))
    if kind is pandas.RangeIndex:
        return _make_range_index, (obj.start, obj.stop, obj.step, obj.name)
    if kind is pandas.MultiIndex:
        return _make_multi_index, (list(obj.levels), list(obj.codes), list(obj.names))
    if isinstance(obj, pandas.Index):
        stepped = kind in (pandas.DatetimeIndex, pandas.TimedeltaIndex)
        return _make_index, (_values(obj, pandas), obj.name, _offset(obj.freq) if stepped and obj.freq else None)
    if kind is pandas.Timestamp:
        return _make_timestamp, (obj.to_datetime64(), _zone(obj.tz))
    if kind is pandas.Timedelta:
        return _make_timedelta, (obj.to_timedelta64(),)
    if isinstance(obj, pandas.api.extensions.ExtensionArray) and (parts := _array_parts(obj, pandas)):
        return _make_array, parts
    return None


def _values(column: Any, pandas: Any) -> Any:
    """A numpy array, or an extension array, which is taken apart in its turn."""
    return column.array if isinstance(column.dtype, pandas.api.extensions.ExtensionDtype) else column.to_numpy()


def _array_parts(array: Any, pandas: Any) -> tuple[Any, ...] | None:
    dtype, arrays = array.dtype, pandas.arrays
    if isinstance(dtype, pandas.CategoricalDtype):
        return "category", array.codes, array.categories, bool(array.ordered)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return "zoned", array.tz_convert(None).to_numpy(), _zone(dtype.tz)
    if isinstance(dtype, pandas.PeriodDtype):
        return "period", array.asi8, _offset(array.freq)
    if isinstance(dtype, pandas.IntervalDtype):
        return "interval", array.left, array.right, array.closed
    if isinstance(dtype, pandas.StringDtype):
        return "string", array.to_numpy(dtype=object, na_value=None), dtype.na_value is pandas.NA
    if isinstance(dtype, pandas.SparseDtype):
        return "sparse", array.to_dense(), dtype.fill_value
    if isinstance(array, (arrays.IntegerArray, arrays.FloatingArray, arrays.BooleanArray)):
        return "masked", array.to_numpy(dtype=dtype.numpy_dtype, na_value=0), array.isna(), type(array).__name__
    if isinstance(dtype, getattr(pandas, "ArrowDtype", ())):
        return "arrow", array.__arrow_array__()
    return None


def _zone(zone: Any) -> Any:
    """A named zone by its name, since one pandas uses pytz and another zoneinfo."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or zone


def _offset(frequency: Any) -> tuple[str, int, dict[str, Any]]:
    """A frequency by its class, since the short names have changed."""
    return type(frequency).__name__, frequency.n, {k: v for k, v in frequency.kwds.items() if k != "calendar"}


def _make_offset(name: str, n: int, keywords: dict[str, Any]) -> Any:
    import pandas

    return getattr(pandas.offsets, name)(n, **keywords)


def _make_frame(columns: list[Any], index: Any, names: Any, attrs: dict[str, Any]) -> Any:
    import pandas

    rows = pandas.RangeIndex(len(index))
    frame = pandas.DataFrame({position: _make_series(values, rows) for position, values in enumerate(columns)}, rows)
    frame.index, frame.columns = index, names
    frame.attrs.update(attrs)
    return frame


def _make_series(values: Any, index: Any, name: Any = None, attrs: dict[str, Any] | None = None) -> Any:
    import pandas

    # The type is named so that none is inferred, and the values are copied because they may arrive read-only.
    series = pandas.Series(values, index, values.dtype, name, copy=True)
    series.attrs.update(attrs or {})
    return series


def _make_range_index(start: int, stop: int, step: int, name: Any) -> Any:
    import pandas

    return pandas.RangeIndex(start, stop, step, name=name)


def _make_multi_index(levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    import pandas

    return pandas.MultiIndex(levels=levels, codes=codes, names=names)


def _make_index(values: Any, name: Any, frequency: tuple[str, int, dict[str, Any]] | None) -> Any:
    import pandas

    index: Any = pandas.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    try:
        return type(index)(index, freq=_make_offset(*frequency)) if frequency else index
    except (AttributeError, TypeError, ValueError):
        return index  # The labels are right even where this pandas does not know their step.


def _make_timestamp(moment: Any, zone: Any) -> Any:
    import pandas

    naive = pandas.Timestamp(moment)
    return naive if zone is None else naive.tz_localize("UTC").tz_convert(zone)


def _make_timedelta(span: Any) -> Any:
    import pandas

    return pandas.Timedelta(span)


def _make_array(kind: str, values: Any, *details: Any) -> Any:
    import numpy
    import pandas

    if kind == "category":
        return pandas.Categorical.from_codes(values.copy(), details[0], details[1])
    if kind == "zoned":
        return pandas.DatetimeIndex(values).tz_localize("UTC").tz_convert(details[0]).array
    if kind == "period":
        return pandas.arrays.PeriodArray(values.copy(), dtype=pandas.PeriodDtype(_make_offset(*details[0])))
    if kind == "interval":
        return pandas.arrays.IntervalArray.from_arrays(values, details[0], details[1])
    if kind == "sparse":
        return pandas.arrays.SparseArray(values, fill_value=details[0])
    if kind == "masked":
        return getattr(pandas.arrays, details[1])(values, details[0], copy=True)
    if kind == "arrow":
        return pandas.arrays.ArrowExtensionArray(values)
    if details[0]:
        return pandas.array(values, dtype="string")
    # Ordinary text takes this pandas' ordinary type: `str` from version 3, `object` before.
    values = numpy.where(pandas.isna(values), numpy.nan, values)
    return pandas.array(values, dtype="str") if int(pandas.__version__.partition(".")[0]) >= 3 else values
