"""A dispatcher in front of real code servers."""

import socket
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from fastmcp.exceptions import ToolError

from agora_workbench.auth import create_static_auth_config
from agora_workbench.connector import DispatcherConfig, DispatcherServer, WorkerConfig
from tests.support.servers import connect
from tests.support.services import eventually, free_port

from .support import TOKENS, code_server, health, http_client, tool_names, wait_for_state

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

ALICE, BOB = TOKENS.values()


def worker(folder, **fields):
    return code_server(folder, "py", auth_config=create_static_auth_config(TOKENS), **fields)


@pytest.fixture(scope="module")
async def workers(tmp_path_factory):
    async with (
        worker(tmp_path_factory.mktemp("a")).serving() as a,
        worker(tmp_path_factory.mktemp("b")).serving() as b,
    ):
        yield {"a": a, "b": b}


@pytest.fixture(scope="module")
async def home_of(workers):
    """The name of the worker that an id belongs to."""
    names = {(await health(url))["instance"]: name for name, url in workers.items()}
    return lambda identifier: names.get(identifier.partition("-")[0], "c")


@asynccontextmanager
async def dispatcher(workers, weights=None, dns=False, **fields):
    listed = [WorkerConfig(name=n, url=url, weight=(weights or {}).get(n, 1), dns=dns) for n, url in workers.items()]
    server = DispatcherServer(
        DispatcherConfig(name="pool", workers=listed, **fields), create_static_auth_config(TOKENS)
    )
    async with server.serving() as url:
        yield url


async def run(url, code, *, token=ALICE, session=None, **arguments):
    """One call, on a connection of its own."""
    async with connect(url, token=token, session=session) as agent:
        return await agent.call("execute_code", code=code, **arguments)


async def new_session(agent):
    return (await agent.call("py_new_session"))["session_id"]


async def test_it_lists_execute_code_and_the_workers_other_tools(workers):
    async with (
        dispatcher(workers) as url,
        connect(url, token=ALICE) as through,
        connect(workers["a"], token=ALICE) as direct,
    ):
        assert await tool_names(through) == await tool_names(direct) - {"execute_py_code"} | {"execute_code"}
        assert (await health(url))["upstreams"] == {"a": "connected", "b": "connected"}


async def test_workers_whose_ids_cannot_be_told_apart_are_named_in_health(workers):
    async with dispatcher({"a": workers["a"], "copy": workers["a"]}) as url:
        report = await health(url)
    assert report["status"] == "degraded" and "the prefix of 'a'" in report["problems"]["copy"]


async def test_a_dispatcher_that_has_reached_no_worker_says_so():
    async with dispatcher({"a": f"http://127.0.0.1:{free_port()}"}) as url:
        with pytest.raises(ToolError, match=r"a \(it is not accepting connections\). The call was not run"):
            await run(url, "1")


async def test_round_robin_places_new_sessions_by_weight_and_then_keeps_them(workers, home_of):
    async with dispatcher(workers, {"a": 2}) as url, connect(url, token=ALICE) as agent:
        assert "".join([home_of(await new_session(agent)) for _ in range(6)]) == "abaaba"
        homes = []
        for _ in range(3):
            async with connect(url, token=ALICE, mode="legacy") as connection:
                first, second = [await connection.call("execute_code", code=code) for code in ("x = 1", "x")]
            assert second["stdout"].strip() == "1"
            homes.append(home_of(first["session_id"]))
    assert homes == ["a", "b", "a"]


async def test_its_activity_page_names_the_worker_that_answered(workers, home_of):
    async with dispatcher(workers) as url, connect(url, token=ALICE) as agent, http_client() as http:
        homes = [home_of(await new_session(agent)) for _ in range(2)]
        events = await http.get(f"{url}/ui/events/recent?limit=2", headers={"Authorization": f"Bearer {ALICE}"})
    assert [event["upstream"] for event in events.json()] == homes == ["a", "b"]


async def test_least_loaded_avoids_a_worker_with_a_background_job(workers, home_of):
    async with dispatcher(workers, strategy="least_loaded") as url, connect(url, token=ALICE) as agent:
        job = await run(url, "import time; time.sleep(600)", session="busy", background=True)
        homes = {home_of(await new_session(agent)) for _ in range(3)}
        assert (await agent.call("py_cancel_job", job_id=job["job_id"]))["status"] != "running"
    assert homes == {"a", "b"} - {home_of(job["job_id"])}


async def test_sticky_keeps_a_users_sessions_together(workers, home_of):
    async with dispatcher(workers, strategy="sticky_session") as url, connect(url, token=BOB) as agent:
        homes = {home_of(await new_session(agent)) for _ in range(3)}
        assert homes == {home_of((await run(url, "1", token=BOB))["session_id"])}


async def test_without_affinity_each_call_is_placed_anew(workers, home_of):
    async with dispatcher(workers, session_affinity=False) as url, connect(url, token=ALICE, mode="legacy") as agent:
        assert [home_of((await agent.call("execute_code", code="1"))["session_id"]) for _ in range(2)] == ["a", "b"]


async def test_sessions_jobs_batches_and_files_are_found_through_any_dispatcher(workers, home_of):
    names = [None, *(f"name-{number}" for number in range(4))]
    async with dispatcher(workers) as first, connect(first, token=BOB, session="name-0") as agent:
        ids = [(await run(first, f"x = {name!r}", token=BOB, session=name))["session_id"] for name in names]
        job = await agent.call("execute_code", code="open(agora_output('a.txt'), 'w').write(x)", background=True)
        await agent.call("py_check_job", job_id=job["job_id"], wait=60)
        link = (await agent.call("py_send", data_ref="a.txt", to="user"))["remote_uri"]
        batch = await agent.call("py_parallel_execute", code="result = x * n", inputs=[{"n": 1}, {"n": 2}])
    assert {home_of(session_id) for session_id in ids} == {"a", "b"}

    reordered = dict(reversed(workers.items()))
    async with dispatcher(reordered, strategy="least_loaded") as second, connect(second, token=BOB) as agent:
        for name, session_id in zip(names, ids, strict=True):
            assert (await run(second, "print(x)", token=BOB, session=name))["stdout"].strip() == str(name)
            assert "x" in (await agent.call("py_inspect_session", session_id=session_id))["namespace"]
            assert not (await run(second, "x", token=ALICE, execution_session_id=session_id))["success"]
        assert (await agent.call("py_check_job", job_id=job["job_id"]))["status"] == "completed"
        done = await agent.call("py_check_batch", batch_id=batch["batch_id"], wait=60)
        assert [item["result"] for item in done["jobs"]] == ["name-0", "name-0name-0"]
        fork = (await agent.call("py_new_session", from_session_id=ids[2]))["session_id"]
        assert (await agent.call("execute_code", code="print(x)", execution_session_id=fork))["stdout"] == "name-1\n"
        listed = (await agent.call("py_list_sessions"))["sessions"]
        assert {(i, home_of(i)) for i in ids} <= {(session["session_id"], session["worker"]) for session in listed}
        assert not (await agent.call("py_check_job", job_id="00000000-j1"))["success"]
        async with http_client() as http:
            assert (await http.get(link.replace(first, second))).text == "name-0"


async def test_a_named_session_stays_where_it_is_when_workers_are_added(workers):
    names = [f"old-{number}" for number in range(3)]
    async with dispatcher({"a": workers["a"]}) as url:
        ids = [(await run(url, "1", session=name))["session_id"] for name in names]
    async with dispatcher(workers, {"b": 1000}) as url:
        assert [(await run(url, "1", session=name))["session_id"] for name in names] == ids


@pytest.mark.slow
async def test_calls_are_spread_when_workers_have_no_default_session(tmp_path):
    async with (
        worker(tmp_path / "a", default_session="none").serving() as a,
        worker(tmp_path / "b", default_session="none").serving() as b,
        dispatcher({"a": a, "b": b}) as url,
    ):
        prefixes = Counter([(await run(url, "1"))["session_id"].partition("-")[0] for _ in range(4)])
    assert list(prefixes.values()) == [2, 2]


@pytest.mark.slow
async def test_the_failure_policies_and_a_workers_return(workers, home_of, tmp_path):
    port = free_port()
    pool, weights = {"a": workers["a"], "c": f"http://127.0.0.1:{port}"}, {"c": 1000}
    async with AsyncExitStack() as stack:
        strict = await stack.enter_async_context(dispatcher(pool, weights, health_check_interval=600))
        lenient = await stack.enter_async_context(dispatcher(pool, weights, worker_failure_policy="reroute"))
        connection = await stack.enter_async_context(connect(lenient, token=ALICE, mode="legacy"))
        async with worker(tmp_path).serving(port=port):
            await wait_for_state(lenient, "c", "connected")
            kept, moved = [(await run(strict, "x = 1", session=name))["session_id"] for name in ("kept", "moved")]
            own = (await connection.call("execute_code", code="x = 1"))["session_id"]
            assert {home_of(kept), home_of(moved), home_of(own)} == {"c"}

        for arguments in ({"session": "kept"}, {"execution_session_id": kept}):
            refusal = await run(strict, "x", **arguments)
            assert refusal["error_type"] == "upstream_unavailable" and "'c'" in refusal["error"]
        async with connect(strict, token=ALICE) as agent:
            assert home_of(await new_session(agent)) == "a"
            assert (await agent.call("py_list_sessions"))["unavailable_workers"] == ["c"]

        code = "had_x = 'x' in globals(); x = 2; had_x"
        for reply in (
            await run(lenient, code, session="moved"),
            await run(lenient, code, execution_session_id=kept),
            await connection.call("execute_code", code=code),
        ):
            assert (reply["stdout"].strip(), reply["state"], reply["rerouted"]) == ("False", "lost", True)
            assert "state was lost" in reply["note"] and home_of(reply["session_id"]) == "a"
        assert "rerouted" not in await run(lenient, "x", session="moved")
        assert (await run(lenient, "x", execution_session_id=kept))["stdout"].strip() == "2"

        async with worker(tmp_path).serving(port=port):
            assert (await run(strict, "1", session="kept"))["session_id"] == kept
            await wait_for_state(lenient, "c", "connected")
            # The session that was rerouted does not go back to its older self.
            for url in (lenient, strict):
                assert (await run(url, "x", session="moved"))["stdout"].strip() == "2"


@pytest.mark.slow
async def test_workers_are_found_by_dns_name(tmp_path, monkeypatch):
    """Only the resolver's answer is made up."""
    addresses, port, resolve = ["127.0.0.2"], free_port(), socket.getaddrinfo

    def getaddrinfo(host, *args, **options):
        hosts = addresses if host in ("workers.test", b"workers.test") else [host]
        return [entry for each in hosts for entry in resolve(each, *args, **options)]

    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.2", 0))
        except OSError:
            pytest.skip("this system has only one loopback address")
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    async with dispatcher({"pods": f"http://workers.test:{port}"}, dns=True, health_check_interval=0.2) as url:
        async with worker(tmp_path / "a").serving("127.0.0.2", port):
            first = (await run(url, "1", session="one"))["session_id"]
        async with worker(tmp_path / "b").serving("127.0.0.3", port):
            addresses[:] = ["127.0.0.3"]
            await wait_for_state(url, "pods@127.0.0.3", "connected")
            assert (await run(url, "1", session="one"))["error_type"] == "upstream_unavailable"
            # The first comes back at another address, with its volume.
            async with worker(tmp_path / "a").serving("127.0.0.4", port), connect(url, token=ALICE) as agent:
                addresses.append("127.0.0.4")

                async def settled():
                    return (await health(url))["upstreams"] == {f"pods@{each}": "connected" for each in addresses}

                await eventually(settled)
                assert (await run(url, "1", session="one"))["session_id"] == first
                assert len({(await new_session(agent)).partition("-")[0] for _ in range(2)}) == 2


async def test_session_tools_without_an_id_reach_the_current_session(workers):
    async with dispatcher(workers) as url:
        for options in [{}, {"mode": "legacy"}, *({"session": f"mine-{number}"} for number in range(6))]:
            async with connect(url, token=BOB, **options) as agent:
                session_id = (await agent.call("execute_code", code="x = 1"))["session_id"]
                for tool in ("py_get_session_info", "py_inspect_session", "py_export_session"):
                    reply = await agent.call(tool)
                    assert reply.get("session", reply).get("session_id") == session_id, reply
