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

# Python specialises a function, and so writes to its pages, after about eight calls.
_CELLS = (("sys", _PYTHON, 9), ("numpy", _NUMPY, 9), ("pandas", _PANDAS, 9), ("matplotlib.pyplot", _MATPLOTLIB, 1))


def run(runtime: Runtime) -> None:
    before, hooks = dict(runtime.namespace), (runtime.before_cell, runtime.after_cell)
    runtime.before_cell, runtime.after_cell = [], []
    runtime.folders = {"outputs": os.getcwd()}
    with open(os.devnull, "w", encoding="utf-8") as nowhere:
        for module, code, repeats in _CELLS:
            for _ in range(repeats if module in sys.modules else 0):
                streams = sys.stdout, sys.stderr
                sys.stdout = sys.stderr = nowhere
                execution.execute(runtime, {"code": code, "number": 0})
                sys.stdout, sys.stderr = streams
    runtime.namespace.clear()
    runtime.namespace.update(before)
    runtime.before_cell, runtime.after_cell = hooks
    runtime.folders = {}
    linecache.cache.pop(f"{tracebacks.CELL_PREFIX}0>", None)
