"""A seeded run that kills kernels, the template, a sidecar and a router's upstream, and fills the disk, under load."""

import asyncio
import contextlib
import itertools
import random

import anyio
import psutil
import pytest

from tests.faults.small_disk import filled, small_disk
from tests.support.running import is_running
from tests.support.servers import connect, router_process, server_process
from tests.support.services import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]

CLIENTS = 4
HANG_S = 90

SIDECAR = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(self.path.encode())
    def log_message(self, *_): pass
http.server.ThreadingHTTPServer((os.environ["SIDECAR_HOST"], int(os.environ["SIDECAR_PORT"])), Handler).serve_forever()
"""

# `count` is only in memory, so a reply that says `kept` must show that no step was lost.
STEP = """
import os, urllib.request
count = globals().get("count", 0) + 1
try:
    assert urllib.request.urlopen(os.environ["ECHO_URL"] + "/{step}", timeout=20).read() in (b"/{step}", b"")
except (OSError, __import__("http.client").client.HTTPException):
    pass
with open(agora_output("{step}.txt"), "w") as file:
    file.write("{step}")
print("{step}", count)
"""


class Worker:
    """One client's session, and what it has been promised."""

    def __init__(self, url, name):
        self.url, self.name = url, name
        self.acknowledged, self.count, self.steps = [], 0, 0

    async def run(self, code):
        """The reply, or None if the call visibly failed. Only a hang is an error."""
        with anyio.fail_after(HANG_S), contextlib.suppress(Exception):
            async with connect(self.url, session=self.name) as agent:
                return await agent.run(code)

    async def keep_working(self, stop):
        while not stop.is_set():
            self.steps += 1
            step = f"{self.name}-{self.steps}"
            reply = await self.run(STEP.format(step=step))
            if not (reply and reply["success"]):
                self.count = None
                await anyio.sleep(0.1)
                continue
            printed, count = reply["stdout"].split()
            assert printed == step
            assert self.count is None or reply["state"] != "kept" or int(count) == self.count + 1, reply
            self.count = int(count)
            self.acknowledged.append(step)


def processes_by_role(server, seen):
    """Kernels that have outlived their template are no longer the server's descendants, but have been seen."""
    roles = {"kernel": [], "template": [], "sidecar": []}
    for process in filter(is_running, {*seen, *server.children(recursive=True)}):
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if "template" in words:
                roles["template" if process.ppid() == server.pid else "kernel"].append(process)
            elif words[1:2] == ["-c"] and "ThreadingHTTPServer" in words[2]:
                roles["sidecar"].append(process)
    return roles


@pytest.mark.parametrize("seed", [1])
async def test_no_call_hangs_or_lies_no_file_is_lost_and_nothing_is_left(tmp_path, seed):
    chooser, port, seen, stop = random.Random(seed), free_port(), set(), asyncio.Event()
    sidecar = {"name": "echo", "command": ["-c", SIDECAR], "url_env_var": "ECHO_URL", "port": free_port()}
    faults = chooser.sample(["kernel"] * 10 + ["template", "sidecar", "server", "disk"] * 2, 18)

    with contextlib.ExitStack() as stack:
        disk = stack.enter_context(small_disk(tmp_path / "state", megabytes=128, files=20_000))

        def start():
            process, _ = stack.enter_context(server_process(tmp_path, port=port, sidecars=[sidecar]))
            return psutil.Process(process.pid)

        async def all_have_worked():
            done = [len(worker.acknowledged) for worker in workers]
            await eventually(lambda: all(len(w.acknowledged) > n + 1 for w, n in zip(workers, done, strict=True)), 120)

        async def all_have_tried():
            tried = [worker.steps for worker in workers]
            await eventually(lambda: all(w.steps > n + 3 for w, n in zip(workers, tried, strict=True)), 120)

        async def victims(role):
            with anyio.fail_after(HANG_S):
                while not (found := processes_by_role(server, seen)[role]):
                    # A dead template comes back only when a kernel is needed.
                    await Worker(direct, f"new{next(numbers)}").run("1")
            return sorted(found, key=lambda process: process.pid)

        numbers = itertools.count()
        server, direct = start(), f"http://127.0.0.1:{port}"
        _, routed = stack.enter_context(router_process(tmp_path, {"test": direct}))
        workers = [Worker(routed if number % 2 else direct, f"w{number}") for number in range(CLIENTS)]
        async with anyio.create_task_group() as group:
            for worker in workers:
                group.start_soon(worker.keep_working, stop)
            for fault in faults:
                await all_have_worked()
                seen |= {server, *server.children(recursive=True)}
                if fault == "server":
                    doomed = [server, *server.children(recursive=True)]
                    server.kill()
                    await eventually(lambda doomed=doomed: not any(map(is_running, doomed)))
                    server = await anyio.to_thread.run_sync(start)
                elif fault == "disk":
                    with filled(disk):
                        await all_have_tried()
                else:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        chooser.choice(await victims(fault)).kill()
            await all_have_worked()
            stop.set()

        for worker in workers:
            check = f"[n for n in {worker.acknowledged} if open(agora_output(n + '.txt')).read() != n]"
            assert (await worker.run(check))["stdout"] == "[]"
        seen |= {server, *server.children(recursive=True)}
    await eventually(lambda: not any(map(is_running, seen)))
