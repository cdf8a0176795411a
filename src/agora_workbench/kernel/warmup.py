"""Common work, done once in the template. Sessions then share its lazy imports, caches and specialised bytecode."""

from __future__ import annotations

import linecache
import os
import sys
from typing import TYPE_CHECKING

from . import execution, tracebacks

if TYPE_CHECKING:
    from .runtime import Runtime

_PYTHON = """
values = {str(i): [i, i / 3] for i in range(5)}
print(f"{len(values):>4}", sorted(values))
values
"""

_NUMPY = """
import numpy as np
a = np.random.default_rng(0).normal(size=(4, 3))
print(a.mean(axis=0), np.arange(6).reshape(2, 3).sum(), np.random.rand())
a
"""

_PANDAS = """
import io
import pandas as pd
table = pd.read_csv(io.StringIO("day,site,depth,count\\n2020-01-01,n,1.5,3\\n2020-01-02,s,,4\\n2020-02-01,n,2.5,5\\n"))
other = pd.DataFrame({"site": ["n", "s"], "height": [10, 20], "share": [0.25, 0.75]})
table["day"] = pd.to_datetime(table["day"])
joined = table[table["count"] > 0].merge(other, on="site").sort_values("depth")
print(joined.groupby("site")["depth"].mean(), joined.groupby("height")["count"].sum().to_dict())
joined.groupby("site").agg({"count": "max", "share": "sum"}).reset_index().head()
"""

_MATPLOTLIB = """
import matplotlib.pyplot as plt
plt.figure(figsize=(1, 1)).add_subplot().plot([0, 1])
"""

_CELLS = {"sys": _PYTHON, "numpy": _NUMPY, "pandas": _PANDAS}
# Python specialises a function, and so writes to its pages, after about eight calls.
_REPEATS = 9

# Stays empty in a template that had to leave the warm-up out.
_safe_cells: list[str] = []


def run(runtime: Runtime) -> None:
    _safe_cells[:] = [code for module, code in _CELLS.items() if module in sys.modules]
    figure = [_MATPLOTLIB] if "matplotlib.pyplot" in sys.modules else []
    _run_unseen(runtime, [code for code in _safe_cells for _ in range(_REPEATS)] + figure)


def run_again(runtime: Runtime) -> None:
    """A fork copies each page that it writes to. In a spare, this does much of that ahead of the first cell."""
    _run_unseen(runtime, _safe_cells)


def _run_unseen(runtime: Runtime, cells: list[str]) -> None:
    before, folders = dict(runtime.namespace), runtime.folders
    hooks = runtime.before_cell, runtime.after_cell
    runtime.before_cell, runtime.after_cell = [], []
    runtime.folders = folders or {"outputs": os.getcwd()}
    with open(os.devnull, "w", encoding="utf-8") as nowhere:
        for code in cells:
            streams = sys.stdout, sys.stderr
            sys.stdout = sys.stderr = nowhere
            execution.execute(runtime, {"code": code, "number": 0})
            sys.stdout, sys.stderr = streams
    runtime.namespace.clear()
    runtime.namespace.update(before)
    runtime.before_cell, runtime.after_cell = hooks
    runtime.folders, runtime.reported_variables = folders, None
    linecache.cache.pop(f"{tracebacks.CELL_PREFIX}0>", None)
