"""The smallest real server, for tests of hosting and authentication. As a program: `small_server.py stdio|PORT...`."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from agora_workbench.auth import create_noop_auth_config, current_caller
from agora_workbench.base import BaseMCPServer
from agora_workbench.errors import WorkbenchError


class SmallServer(BaseMCPServer):
    def __init__(self, state_dir, auth_config=None, name="small", **settings):
        super().__init__(
            name=name,
            mcp_name=f"{name}-executor",
            instructions="Answers small questions.",
            auth_config=auth_config or create_noop_auth_config(),
            state_dir=Path(state_dir) / name,
            **settings,
        )
        self.steps = []
        self.may_start = asyncio.Event()
        self.may_start.set()
        self.starting = asyncio.Event()
        self.startup_error = None
        self.holding = asyncio.Event()
        self.release = asyncio.Event()

        @self.mcp.tool
        async def whoami() -> str:
            await self.ready()
            return current_caller().identity

        @self.mcp.tool
        async def link() -> str:
            return self.public_url()

        @self.mcp.tool
        async def hold() -> str:
            await self.ready()
            self.note("holding")
            self.holding.set()
            await self.release.wait()
            return "shut down" if "shutdown" in self.steps else "finished"

        @self.mcp.tool
        async def be_noisy() -> str:
            print("a stray print")
            return subprocess.run("echo a child; cat", shell=True, timeout=30).args

    def note(self, step):
        self.steps.append(step)

    async def _startup(self):
        self.note("startup")
        self.startup_task = asyncio.current_task()
        self.starting.set()
        await self.may_start.wait()
        if self.startup_error:
            raise self.startup_error

    async def _shutdown(self):
        self.note("shutdown")
        self.shutdown_task = asyncio.current_task()
        self.release.set()

    async def _health_payload(self):
        return {"status": "healthy"}

    async def _catalog_payload(self):
        return {"server_name": "small", "tools": []}


class ReportingServer(SmallServer):
    def note(self, step):
        super().note(step)
        print(step, file=sys.stderr, flush=True)


async def main(*targets):
    servers = [ReportingServer(os.environ["AGORA_STATE_DIR"], name=f"small{n}") for n in range(len(targets))]
    if os.environ.get("STARTUP") == "endless":
        servers[0].may_start.clear()
    elif os.environ.get("STARTUP") == "fails":
        servers[0].startup_error = WorkbenchError("No such package: nonesuch.")
    await asyncio.gather(
        *(
            server.run_stdio() if target == "stdio" else server.run_http(port=int(target), on_ready=server.note)
            for server, target in zip(servers, targets, strict=True)
        )
    )


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
