"""Laying out the template's heap so that its forks copy few pages."""

from __future__ import annotations

import ctypes
import gc

_SMALL_SIZES = range(16, 513, 16)
_MALLOC_SIZES = (65536, 16384, 4096, 1024, 520, 256, 64, 24)
# This many bytes of neighbouring blocks mean that an allocator has no holes left, and is cutting up fresh memory.
_FRESH_RUN = 8192
_MAX_BLOCKS = 200_000


def freeze() -> None:
    """Take all objects out of the collector's sight, and fill the holes between them.

    A fork copies each page that it writes to. Its new objects would otherwise go into holes all over the heap.
    """
    gc.freeze()
    small, large = ctypes.pythonapi.PyObject_Malloc, ctypes.CDLL(None).malloc
    for allocate, sizes in ((small, _SMALL_SIZES), (large, _MALLOC_SIZES)):
        allocate.restype, allocate.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
        for size in sizes:
            previous = run = 0
            for _ in range(_MAX_BLOCKS):
                address = allocate(size)
                run = run + size if 0 < address - previous <= size + 16 else 0
                previous = address
                if run >= max(_FRESH_RUN, 4 * size):
                    break
