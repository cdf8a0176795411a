"""A server with one of everything, and ways to put work on a chosen node."""

import secrets
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.support.running import new_session
from tests.support.servers import server_process
from tests.support.services import eventually, free_port

NODE = "__import__('os').environ.get('NODE')"
# Says where it runs, then waits for the test to make the file `gate`.
HELD = f"import os, time\nprint({NODE})\nwhile not os.path.exists(gate): time.sleep(0.02)\n"
_TOOLS = 'def double(x: int) -> int:\n    """Twice a number."""\n    return 2 * x\n'


@contextmanager
def site(folder, cluster=None, *, full=False, host=None, **fields):
    """A server process, on `cluster` if there is one. Sessions can read `shelf`."""
    shelf = folder / "shelf"
    shelf.mkdir(exist_ok=True)
    fields["sandbox"] = {"readable_paths": [str(shelf)], "pass_env": ["NODE"], **fields.get("sandbox", {})}
    env = {"MCP_ASSET_CACHE_DIR": str(folder / "assets")}
    if cluster:
        own = cluster.disks / folder.name
        env = {**cluster.env, "MCP_ASSET_CACHE_DIR": str(own / "assets")}
        fields.update(kernel_host=cluster.host(**host or {}), state_dir=str(own / "state"))
    if full:
        (folder / "tools.py").write_text(_TOOLS)
        (folder / "weights.txt").write_text("0.5")
        service = str(Path(__file__).parent.parent / "sidecars" / "service.py")
        sidecar = {"name": "model", "command": [sys.executable, service], "use_env_python": False}
        fields.update(
            tools=["tools.py"],
            assets=[{"name": "weights", "source": str(folder / "weights.txt"), "destination": "weights.txt"}],
            sidecars=[{**sidecar, "url_env_var": "MODEL_URL", "port": free_port(), "env": {"NOTE": "from the model"}}],
            allow_install=True,
        )
    with server_process(folder, env=env, **fields) as (process, url):
        yield SimpleNamespace(url=url, process=process, folder=folder, shelf=shelf, cluster=cluster)


async def session_on(agent, node):
    """A new session on `node`. Each goes to the least loaded node, so it takes a few tries."""
    misplaced = []

    async def placed():
        session_id = await new_session(agent)
        if await agent.output(f"print({NODE})", execution_session_id=session_id) == node.address:
            return session_id
        misplaced.append(session_id)
        if len(misplaced) > 20:
            await agent.call("{n}_close_session", session_id=misplaced.pop(0))

    session_id = await eventually(placed, 200)
    for other in misplaced:
        await agent.call("{n}_close_session", session_id=other)
    return session_id


async def held_batch(agent, server, nodes, code, *, inputs=None, **arguments):
    """Start a batch, and wait until each of `nodes` holds an input. Returns their indexes, and how to let them go."""
    gate = server.shelf / secrets.token_hex(4)
    inputs = [{"gate": str(gate), **each} for each in inputs or [{"i": i} for i in range(len(nodes) + 2)]]
    batch = await agent.call("{n}_parallel_execute", code=HELD + code, inputs=inputs, **arguments)
    assert batch["success"], batch

    async def holding():
        printed = [(await agent.call("{n}_check_job", job_id=job["job_id"]))["stdout"].strip() for job in batch["jobs"]]
        return {node.address for node in nodes} <= set(printed) and printed

    async def release():
        gate.touch()
        return await finished(agent, batch["batch_id"])

    printed = await eventually(holding, 120)
    return {node.address: printed.index(node.address) for node in nodes}, release


async def finished(agent, batch_id):
    async def done():
        report = await agent.call("{n}_check_batch", batch_id=batch_id, wait=20)
        return report["status"] != "running" and report

    return await eventually(done, 180)
