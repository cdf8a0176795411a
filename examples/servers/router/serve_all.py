"""Start the three domain servers, then the router. Arguments, such as `--port`, go to the router."""

import os
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

HERE = Path(__file__).resolve().parent
PORTS = {"chemistry": 8020, "gis": 8021, "energy": 8022}


def start(*arguments: object, quiet: bool = False) -> subprocess.Popen:
    command = [sys.executable, "-m", "agora_workbench.cli", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL if quiet else None)


def is_ready(url: str) -> bool:
    without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with without_proxies.open(f"{url}/health", timeout=5):
            return True
    except OSError:
        return False


def main() -> int:
    urls = {name: os.environ.get(f"{name.upper()}_URL") or f"http://127.0.0.1:{port}" for name, port in PORTS.items()}
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit(0))
    running: dict[str, subprocess.Popen] = {}
    try:
        for name, url in urls.items():
            address = ["--host", "127.0.0.1", "--port", urlsplit(url).port]
            running[name] = start("serve", HERE.parent / name, *address, quiet=True)
        while not (ended := [name for name, process in running.items() if process.poll() is not None]):
            if "router" not in running and all(map(is_ready, urls.values())):
                running["router"] = start("connect", HERE / "router.yaml", *sys.argv[1:])
            time.sleep(0.2)
        print(f"{ended[0]} has stopped, so the others stop too.", file=sys.stderr)
        return running[ended[0]].returncode
    finally:
        for process in running.values():
            process.terminate()
        for process in running.values():
            process.wait()


if __name__ == "__main__":
    sys.exit(main())
