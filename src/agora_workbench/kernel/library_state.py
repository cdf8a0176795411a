"""What a cell set inside libraries, where no variable holds it: random streams and the plot style."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import random
import sys
from typing import Any

# Modules, and their functions that get and set the state of the global generator.
_STREAMS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch": ("get_rng_state", "set_rng_state"),
}


def reseed() -> None:
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(list(memoryview(os.urandom(32)).cast("I")))
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def streams() -> dict[str, bytes]:
    """Each state is its own pickle, so that one whose library has changed or gone costs only itself."""
    states = {}
    for name, (getter, _) in _STREAMS.items():
        with contextlib.suppress(Exception):
            states[name] = pickle.dumps(getattr(sys.modules[name], getter)())
    return states


def resume_streams(states: dict[str, bytes]) -> None:
    for name, state in states.items():
        with contextlib.suppress(Exception):
            getattr(importlib.import_module(name), _STREAMS[name][1])(pickle.loads(state))


def plot_style() -> dict[str, bytes]:
    """The settings that differ from those that matplotlib started with."""
    matplotlib: Any = sys.modules.get("matplotlib")
    changed = {}
    for key in getattr(matplotlib, "rcParams", ()):
        with contextlib.suppress(Exception):
            # Even reading the backend would choose and import one.
            if key != "backend" and matplotlib.rcParams[key] != matplotlib.rcParamsOrig[key]:
                changed[key] = pickle.dumps(matplotlib.rcParams[key])
    return changed


def apply_plot_style(changed: dict[str, bytes]) -> None:
    for key, value in changed.items():
        with contextlib.suppress(Exception):
            importlib.import_module("matplotlib").rcParams[key] = pickle.loads(value)
