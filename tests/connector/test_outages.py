"""Upstreams that are killed, restarted and frozen while calls are running."""

import signal
from collections import Counter
from contextlib import ExitStack

import anyio
import anyio.to_thread
import pytest

from agora_workbench.connector import DispatcherConfig, DispatcherServer, WorkerConfig, upstream
from tests.support.servers import connect, server_process
from tests.support.services import eventually, free_port

from .support import code_server, health, lines, router, serve_ordinary, tool_names, wait_for_state

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def start(stack, folder, port):
    """A code server as a process, started without blocking the servers in this one."""
    process, _ = await anyio.to_thread.run_sync(stack.enter_context, server_process(folder, port=port, name="py"))
    return process


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["router", "dispatcher"])
async def test_no_call_runs_twice_while_an_upstream_is_killed_under_load(kind, tmp_path):
    port, replies, stop = free_port(), [], anyio.Event()
    (tmp_path / "victim").mkdir()

    async def keep_calling(url, tool, session):
        async with connect(url, session=session) as agent:
            for number in range(10**6):
                call_id = f"{session}.{number}"
                code = f"with open(agora_output('calls.txt'), 'a') as f: print({call_id!r}, file=f)"
                code += "\nimport time; time.sleep(0.2)"
                replies.append((call_id, await agent.call(tool, code=code)))
                if stop.is_set():
                    return
                await anyio.sleep(0 if replies[-1][1]["success"] else 0.3)

    async def wait_for_successes(prefix):
        since = len(replies)
        await eventually(lambda: sum(r.get("session_id", "").startswith(prefix) for _, r in replies[since:]) > 10)

    with ExitStack() as stack:
        process = await start(stack, tmp_path / "victim", port)
        async with code_server(tmp_path / "steady", "steady").serving() as steady:
            urls = {"victim": f"http://127.0.0.1:{port}", "steady": steady}
            prefixes = {name: (await health(url))["instance"] for name, url in urls.items()}
            server, tools = router(urls), ["execute_py_code", "execute_steady_code"] * 3
            if kind == "dispatcher":
                workers = [WorkerConfig(name=name, url=url) for name, url in urls.items()]
                server, tools = DispatcherServer(DispatcherConfig(name="pool", workers=workers)), ["execute_code"] * 6
            async with server.serving() as url, anyio.create_task_group() as tasks:
                for number, tool in enumerate(tools):
                    tasks.start_soon(keep_calling, url, tool, f"user{number}")
                for end in (signal.SIGKILL, signal.SIGTERM):
                    await wait_for_successes(prefixes["victim"])
                    process.send_signal(end)
                    await anyio.to_thread.run_sync(process.wait)
                    await wait_for_state(url, "victim", "unavailable")
                    await wait_for_successes(prefixes["steady"])
                    process = await start(stack, tmp_path / "victim", port)
                await wait_for_successes(prefixes["victim"])
                stop.set()

    runs = Counter(line for file in tmp_path.rglob("calls.txt") for line in lines(file))
    allowed_runs = {None: {1}, "upstream_unavailable": {0}}
    for call_id, reply in replies:
        assert runs[call_id] in allowed_runs.get(reply["error_type"], {0, 1}), reply
        assert reply["success"] or reply.get("upstream") == "victim" or prefixes["victim"] in reply["session_id"]
    assert {reply["error_type"] for _, reply in replies} >= allowed_runs.keys()


@pytest.mark.slow
async def test_a_frozen_upstream_affects_only_its_own_tools_and_rejoins(tmp_path, monkeypatch):
    port = free_port()
    with ExitStack() as stack:
        process = await start(stack, tmp_path, port)
        async with (
            serve_ordinary() as plain,
            router({"py": f"http://127.0.0.1:{port}", "plain": plain}, health_check_interval=0.2).serving() as url,
            connect(url, name="py") as agent,
        ):
            await agent.output("x = 1")
            process.send_signal(signal.SIGSTOP)
            try:
                with monkeypatch.context() as patch:
                    patch.setattr(upstream, "CHECK_S", 1.0)
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(wait_for_state, url, "py", "unavailable")
                        assert not (await agent.run("pass"))["success"]
                assert {"execute_py_code", "echo"} <= await tool_names(agent)
                assert (await agent.client.call_tool("echo", {"text": "a"})).data == "a"
                assert "not answering. The call was not run" in (await agent.run("x = 2"))["error"]
            finally:
                process.send_signal(signal.SIGCONT)
            await wait_for_state(url, "py", "connected")
            assert await agent.output("x") == "1"
