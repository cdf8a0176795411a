"""The steps that turn a bare interpreter into one that is ready for a session."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import sys
from typing import Any

from . import tracebacks, warmup
from .runtime import Runtime


def import_extensions(steps: list[dict[str, Any]]) -> None:
    """Our own source is out of a sandbox's sight, so all of it is imported before."""
    for step in steps:
        if step["kind"] == "extension":
            importlib.import_module(f".extensions.{step['name']}", __package__)


def new_runtime() -> Runtime:
    # Only forked workers can run a function that was defined in a cell.
    multiprocessing.set_start_method("fork", force=True)
    return Runtime()


def run_step(runtime: Runtime, step: dict[str, Any], reports: dict[str, Any]) -> None:
    """Run a `preload`, an `extension` or the `warmup`, and note in `reports` what it has to say."""
    name = step["name"]
    if step["kind"] == "extension":
        module = importlib.import_module(f".extensions.{name}", __package__)
        reports.setdefault("extensions", {})[name] = module.install(runtime, step["settings"])
    elif step["kind"] == "warmup":
        warmup.run(runtime)
    else:
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            reports.setdefault("failed_preloads", {})[name] = tracebacks.summary(error)


def enter_working_folder(folder: str) -> None:
    os.chdir(folder)
    # As in IPython, the working folder's modules can be imported but cannot shadow the standard library.
    first_installed = next((i for i, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
    sys.path.insert(first_installed, "")
