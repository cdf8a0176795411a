"""A script that tries a spec for real. It reads a request as JSON, and prints what went wrong, if anything did."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from typing import Any


def main() -> None:
    sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    confinement = importlib.import_module("confinement")
    request = json.load(sys.stdin)
    confinement.linux.prctl(confinement.linux.PR_SET_CHILD_SUBREAPER, 1)
    lifeline, held = os.pipe()
    answer, writer = os.pipe()
    if os.fork() == 0:
        try:
            os.close(held)
            confinement.confine(request["spec"], [lifeline])
            _look_around(request)
            os.write(writer, b"ok")
        except BaseException as error:
            os.write(writer, str(error).encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(writer)
    result = os.read(answer, 4096).decode(errors="replace") or "the confined process was killed"
    os.close(held)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    print(result)


def _look_around(request: dict[str, Any]) -> None:
    with open(os.path.join(request["work"], "written"), "wb") as file:
        file.write(b"x")
    with contextlib.suppress(OSError), open(request["canary"], "rb"):
        raise RuntimeError("a file outside the sandbox could be read")
    _, status = os.waitpid(os.posix_spawn(sys.executable, [sys.executable, "-I", "-S", "-c", ""], os.environ), 0)
    if status:
        raise RuntimeError(
            f"{sys.executable} does not run inside the sandbox; list what it needs in sandbox.readable_paths"
        )


if __name__ == "__main__":
    main()
