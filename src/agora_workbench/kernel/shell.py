"""IPython without a terminal, a history or zmq."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .displays import IMAGE_TYPES, Displays


class Publisher(DisplayPublisher):
    """Sends `display()` to the running cell: its text to stdout, the rest to its displays."""

    displays: Displays | None = None

    def publish(self, data: dict[str, Any], *_: Any, **__: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        if text := self.keep(data):
            print(text)

    def keep(self, bundle: dict[str, Any]) -> str:
        """Keep a bundle's rich forms, and return the text that stands for it."""
        text = str(bundle.get("text/plain", ""))
        if text.startswith("<IPython.core.display.") and not any(kind in bundle for kind in IMAGE_TYPES):
            text = next((str(bundle[k]) for k in ("text/markdown", "text/latex", "text/html") if k in bundle), text)
        if self.displays:
            self.displays.add(bundle, text)
        return text

    def clear_output(self, wait: bool = False) -> None:
        """Nothing is on a screen to clear."""


class Shell(InteractiveShell):
    # An error that a magic caught and would only have printed. It still fails the cell.
    caught: BaseException | None = None

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        self.caught = (exc_tuple or sys.exc_info())[1]

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def system(self, cmd: str, expand: bool = True) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Run `!cmd` without a pty, which a sandbox lacks, and without swallowing an interrupt."""
        command = self.var_expand(cmd, depth=1) if expand else cmd
        self.user_ns["_exit_code"] = subprocess.call(command, shell=True, executable=shutil.which("bash"))

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        try:
            return super().run_cell_magic(magic_name, line, cell)
        finally:
            self._stop_script_loop()

    def _stop_script_loop(self) -> None:
        """`%%bash` and its kin leave a thread behind, which would cost the session its fast fork."""
        scripts: Any = self.magics_manager and self.magics_manager.registry.get("ScriptMagics")
        loop = getattr(scripts, "event_loop", None)
        if loop is None or scripts.bg_processes:
            return
        scripts.event_loop = None
        threads = [thread for thread in threading.enumerate() if getattr(thread, "_target", None) == loop.run_forever]
        loop.call_soon_threadsafe(loop.stop)
        for thread in threads:
            thread.join()
            loop.close()

    def enable_gui(self, gui: Any = None) -> None:
        """`%matplotlib inline` asks for this; there is no window loop to run."""

    def init_virtualenv(self) -> None:
        """We already run the environment's own interpreter."""

    def _tee(self, channel: str) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        """IPython would keep a copy of all output in memory."""
        return contextlib.nullcontext()


def make_shell() -> Shell:
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.cache_size = 0
    config.InteractiveShell.colors = "nocolor"
    home = os.path.join(os.environ["HOME"], ".ipython")
    os.makedirs(home, exist_ok=True)
    shell = Shell.instance(config=config, ipython_dir=home, display_pub_class=Publisher)
    shell.set_hook("show_in_pager", _print_page)
    sys.excepthook = sys.__excepthook__
    return shell


def _print_page(_: Shell, data: Any, *__: Any, **___: Any) -> None:
    print(data.get("text/plain", "") if isinstance(data, dict) else data)
