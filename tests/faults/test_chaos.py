"""A seeded run that under load kills kernels, the template, a sidecar, upstreams and the server, and fills the disk."""

import asyncio
import contextlib
import itertools
import random
import sys
from pathlib import Path

import anyio
import httpx2
import psutil
import pytest

from tests.connector.support import ORDINARY_PROGRAM
from tests.faults.small_disk import filled, small_disk
from tests.support.running import is_running
from tests.support.servers import connect, router_process, server_process
from tests.support.services import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]

CLIENTS = 4
HANG_S = 90

# Everything recovers between incidents. Within one, each fault lands on the restart or rollback that the last began.
# `kernel` is one session's throughout, and `fork` is any process of the template's: a kernel, a standby or a spare.
INCIDENTS = [
    *["kernel", "fork"] * 3,
    *["kernel kernel", "kernel fork fork", "template kernel", "template template"],
    *["sidecar", "sidecar sidecar", "program", "program program"],
    *["server kernel template", "kernel server"],
    *["disk sidecar", "disk kernel", "kernel disk"],
]

SIDECAR = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.send_header("Content-Length", len(self.path) - 1); self.end_headers()
        self.wfile.write(self.path[1:].encode())
    def log_message(self, *_): pass
http.server.ThreadingHTTPServer((os.environ["SIDECAR_HOST"], int(os.environ["SIDECAR_PORT"])), Handler).serve_forever()
"""

# `count` is only in memory, so it shows what became of the variables. A second of work earns a session a checkpoint.
STEP = """
count = globals().get("count", 0) + 1
import ctypes, http.client, os, time, urllib.request
ctypes.CDLL(None).prctl(15, b"{name}")  # PR_SET_NAME, by which the test finds this kernel.
time.sleep({work_s} if count == 1 else 0)
try:
    from_sidecar = urllib.request.urlopen(os.environ["ECHO_URL"] + "/{step}", timeout=20).read().decode()
except (OSError, http.client.HTTPException):
    from_sidecar = "down"
try:
    from_program = program.echo("{step}")
except McpToolError:
    from_program = "down"
with open(agora_output("{step}.txt"), "w") as file:
    file.write("{step}")
print("{step}", count, from_sidecar, from_program, sep=",")
"""


class Worker:
    """One client's session, and what it has been promised. `kills` lists those so far that can cost it variables."""

    def __init__(self, url, name, kills, work_s=0):
        self.url, self.name, self.kills, self.work_s = url, name, kills, work_s
        self.outputs, self.uploads, self.states = [], [], set()
        self.steps = self.last_whole_step = self.kills_accounted_for = 0
        # What `count` can be, given all that the replies have said.
        self.least = self.most = 0
        self.missed_a_reply = False

    async def ask(self, request):
        """The reply, or None if the call visibly failed. Only a hang is an error."""
        with anyio.fail_after(HANG_S), contextlib.suppress(Exception):
            async with connect(self.url, session=self.name) as agent:
                return await request(agent)

    async def run(self, code):
        return await self.ask(lambda agent: agent.run(code))

    async def keep_working(self, stop):
        while not stop.is_set():
            self.steps += 1
            step = f"{self.name}-{self.steps}"
            if all([await self.execute(step), await self.upload(step)]):
                self.last_whole_step = self.steps
            else:
                await anyio.sleep(0.1)

    async def execute(self, step):
        """Whether it succeeded, with a real echo from both the sidecar and the program."""
        kills = len(self.kills)
        reply = await self.run(STEP.format(name=self.name, step=step, work_s=self.work_s))
        if not reply or "state" not in reply:
            self.most, self.missed_a_reply = self.most + 1, True
            return False
        self.states.add(reply["state"])
        if reply["state"] == "lost":
            self.least = self.most = 0
        elif reply["state"] == "rolled_back":
            self.least = 1
        elif self.missed_a_reply and "server" in self.kills[self.kills_accounted_for + 1 :]:
            # The server may have died while it sent word of an earlier kill.
            self.least = 0
        if not reply["success"]:
            # A cell that raised, as on a full disk, has counted. After any other failure it may have.
            self.least += reply["error_type"] == "exception"
            self.most += 1
            return False
        printed, count, *echoes = reply["stdout"].strip().split(",")
        assert printed == step and len(echoes) == 2 and set(echoes) <= {step, "down"}, reply
        assert self.least < int(count) <= self.most + 1, (reply, self.kills)
        self.least = self.most = int(count)
        self.kills_accounted_for, self.missed_a_reply = kills, False
        self.outputs.append(step)
        return "down" not in echoes

    async def upload(self, step):
        async def in_the_call(agent):
            return await agent.call("{n}_upload", name=step, text=step)

        async def by_link(agent):
            link = (await agent.call("{n}_upload", name=step))["upload_url"]
            async with httpx2.AsyncClient(verify=False, trust_env=False, timeout=None) as http:
                return (await http.put(link, content=step)).json()

        reply = await self.ask(by_link if self.steps % 2 else in_the_call)
        if acknowledged := bool(reply and reply.get("success")):
            self.uploads.append(step)
        return acknowledged

    async def check_files(self):
        for names, path in ((self.outputs, "agora_output(n + '.txt')"), (self.uploads, "n")):
            reply = await self.run(f"[n for n in {names} if open({path}).read() != n]")
            assert reply and reply["stdout"] == "[]", reply


def processes_of(server, disk):
    """Oldest first. Forks that outlive their template are not the server's descendants, but they work on its disk."""
    orphans = (each for each in psutil.process_iter(["cwd"]) if Path(each.info["cwd"] or "").is_relative_to(disk))
    alive = filter(is_running, {server, *server.children(recursive=True), *orphans})
    return sorted(alive, key=lambda process: (process.create_time(), process.pid))


def by_role(processes, server, session):
    roles = {"kernel": [], "fork": [], "template": [], "sidecar": [], "program": []}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if "template" in words:
                roles["template" if process.ppid() == server.pid else "fork"].append(process)
                # A standby has the same name, and is younger.
                if process.name() == session and not roles["kernel"]:
                    roles["kernel"].append(process)
            elif words[1:2] == ["-c"] and "ThreadingHTTPServer" in words[2]:
                roles["sidecar"].append(process)
            elif words[1:] == [ORDINARY_PROGRAM]:
                roles["program"].append(process)
    return roles


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", [1])
async def test_no_call_hangs_or_lies_no_file_is_lost_and_nothing_is_left(tmp_path, seed):
    chooser, port, seen, kills, stop = random.Random(seed), free_port(), set(), [], asyncio.Event()
    settings = {
        "sidecars": [{"name": "echo", "command": ["-c", SIDECAR], "url_env_var": "ECHO_URL", "port": free_port()}],
        "mcp_servers": {"program": {"command": sys.executable, "args": [ORDINARY_PROGRAM]}},
    }

    with contextlib.ExitStack() as stack:
        disk = stack.enter_context(small_disk(tmp_path / "state", megabytes=128, files=20_000))

        def start():
            process, _ = stack.enter_context(server_process(tmp_path, port=port, **settings))
            return psutil.Process(process.pid)

        async def all_have_worked():
            """Each in a step that began after now, and of which every part succeeded."""
            begun = {worker: worker.steps for worker in workers}
            await eventually(lambda: all(worker.last_whole_step > begun[worker] for worker in workers), 120)

        async def all_have_tried():
            begun = {worker: worker.steps for worker in workers}
            await eventually(lambda: all(worker.steps > begun[worker] + 2 for worker in workers), 120)

        async def victims(role, session):
            async def found():
                processes = by_role(processes_of(server, disk), server, session)[role]
                if not processes and role == "template":
                    # A dead template comes back only when a kernel is needed.
                    group.start_soon(Worker(direct, f"new{next(numbers)}", kills).run, "1")
                    await anyio.sleep(0.1)
                return processes

            return await eventually(found, HANG_S)

        async def kill(role, session):
            victim = server if role == "server" else chooser.choice(await victims(role, session))
            seen.update(processes_of(server, disk))
            if role not in ("sidecar", "program"):
                kills.append(role)
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
            await eventually(lambda: not any(map(is_running, seen if role == "server" else [victim])))

        numbers = itertools.count()
        server, direct = start(), f"http://127.0.0.1:{port}"
        _, routed = stack.enter_context(router_process(tmp_path, {"test": direct}))
        workers = [
            Worker(routed if number % 2 else direct, f"w{number}", kills, work_s=1 if number < CLIENTS / 2 else 0)
            for number in range(CLIENTS)
        ]
        # Drawn beforehand, since the number of processes to choose from differs between runs.
        plan = [(incident, chooser.choice(workers).name) for incident in chooser.sample(INCIDENTS, len(INCIDENTS))]
        async with anyio.create_task_group() as group:
            for worker in workers:
                group.start_soon(worker.keep_working, stop)
            await all_have_worked()
            for incident, session in plan:
                print(f"{incident} ({session})")
                with contextlib.ExitStack() as until_its_end:
                    for fault in incident.split():
                        if fault == "disk":
                            until_its_end.enter_context(filled(disk))
                            await all_have_tried()
                        else:
                            await kill(fault, session)
                        if fault == "server":
                            server = await anyio.to_thread.run_sync(start)
                    if "disk" in incident:
                        await all_have_tried()
                await all_have_worked()
            stop.set()

        for worker in workers:
            assert await worker.execute(f"{worker.name}-last")
            await worker.check_files()
        assert set().union(*(worker.states for worker in workers)) == {"kept", "rolled_back", "lost"}
        seen.update(processes_of(server, disk))
    await eventually(lambda: not any(map(is_running, seen)))
