"""The script that starts a template or a spawned kernel in an environment where we are not installed."""

import importlib
import importlib.util
import os
import sys

# Snapshots record this name, so it can never change.
PACKAGE = "agora_kernel"


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
    spec = importlib.util.spec_from_file_location(
        PACKAGE, os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec and spec.loader
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])
    role, *descriptors = sys.argv[1:]
    # Code that parses its arguments should find none.
    sys.argv[:] = [""]
    importlib.import_module(f"{PACKAGE}.template").main(role, [int(fd) for fd in descriptors])


if __name__ == "__main__":
    main()
