"""A router in front of real code servers."""

import json

import anyio
import pytest

from agora_workbench.auth import create_static_auth_config
from agora_workbench.connector import BridgeEdge, GatewayConfig, GatewayServer, UpstreamConfig
from tests.support.servers import connect
from tests.support.services import eventually, free_port

from .support import TOKENS, health, http_client, router, tool_names

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

BRIDGE = BridgeEdge(from_state="lab.weighed", to_state="maps.located", description="Send the table to maps")
ALICE, BOB = TOKENS.values()


@pytest.fixture(scope="module")
async def hub(lab, maps):
    server = router({"lab": lab, "maps": f"{maps}/mcp"}, create_static_auth_config(TOKENS), bridges=[BRIDGE])
    async with server.serving() as url:
        yield url


async def test_an_upstream_that_needs_a_token_is_discovered_with_a_callers(hub, lab):
    async with connect(hub, token=ALICE) as through, connect(lab, token=ALICE) as direct:
        assert (await through.client.call_tool("motto")).content[0].text == "a custom tool"
        listed = {tool.name: tool for tool in await through.client.list_tools()}
        for tool in await direct.client.list_tools():
            assert listed[tool.name] == tool
    assert {"execute_maps_code", "search_hub_tools", "load_hub_skill", "plan_hub_workflow"} <= listed.keys()
    assert (await health(hub))["status"] == "healthy"


@pytest.mark.parametrize("name", ["lab", "maps"])
async def test_each_caller_has_their_own_sessions(hub, name):
    async with (
        connect(hub, name=name, token=ALICE) as default,
        connect(hub, name=name, token=ALICE, session="notes") as named,
        connect(hub, name=name, token=ALICE, mode="legacy") as first_connection,
        connect(hub, name=name, token=ALICE, mode="legacy") as second_connection,
        connect(hub, name=name, token=BOB) as bob,
        connect(hub, name=name, token=BOB, session="notes") as bob_named,
    ):
        agents = [default, named, first_connection, second_connection, bob, bob_named]
        ids = [(await agent.run(f"mine = {number}"))["session_id"] for number, agent in enumerate(agents)]
        assert [await agent.output("mine") for agent in agents] == list("012345")
        assert await named.output("mine", execution_session_id=ids[0]) == "0"
        assert not (await bob.run("mine", execution_session_id=ids[0]))["success"]
        assert {session["session_id"] for session in (await bob.call("{n}_list_sessions"))["sessions"]} == {*ids[4:]}
    async with connect(hub, name=name, token=ALICE, session="notes", mode="legacy") as again:
        assert await again.output("mine") == "1"


async def test_a_session_is_the_same_directly_and_through_the_router(hub, lab):
    for session in (None, "shared", "a b/c"):
        async with (
            connect(hub, name="lab", token=ALICE, session=session) as through,
            connect(lab, name="lab", token=ALICE, session=session) as direct,
        ):
            assert (await through.run("1"))["session_id"] == (await direct.run("1"))["session_id"]
    async with connect(hub, name="lab", token=ALICE, session="x" * 201) as agent:
        assert "200 characters" in (await agent.run("1"))["error"]


async def test_figures_progress_and_cancellation_pass_through(hub):
    updates = []

    async def on_progress(progress, total, message):
        updates.append(message)

    async with connect(hub, name="maps", token=ALICE, session="long") as agent:
        code = "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()"
        result = await agent.client.call_tool("execute_maps_code", {"code": code})
        assert [block.type for block in result.content] == ["text", "image"] and result.structured_content is None

        code = "import time\ntry:\n    print('working'); time.sleep(600)\nfinally:\n    stopped = True"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                lambda: agent.client.call_tool("execute_maps_code", {"code": code}, progress_handler=on_progress)
            )
            await eventually(lambda: any("working" in (message or "") for message in updates))
            tasks.cancel_scope.cancel()
        assert await agent.output("stopped") == "True"

    async with http_client() as http:
        events = (await http.get(f"{hub}/ui/events/recent", headers={"Authorization": f"Bearer {ALICE}"})).json()
    drawn, cancelled = (next(e for e in events if text in (e["code"] or "")) for text in ("plt.plot", "sleep(600)"))
    assert [display["data"] for display in drawn["displays"]] == [result.content[1].data]
    assert (cancelled["success"], cancelled["error_type"]) == (False, "cancelled")


async def test_links_lead_through_every_connector(hub, tmp_path):
    content = bytes(range(256)) * 20_000
    config = GatewayConfig(name="door", upstream=UpstreamConfig(name="hub", url=hub), state_dir=tmp_path)
    async with (
        GatewayServer(config, create_static_auth_config(TOKENS)).serving() as door,
        connect(door, name="lab", token=ALICE, session="files") as agent,
        http_client() as http,
    ):

        async def pieces():
            for start in range(0, len(content), 100_000):
                yield content[start : start + 100_000]

        for body in (content, pieces()):
            upload_url = (await agent.call("lab_upload", name="in.bin"))["upload_url"]
            assert upload_url.startswith(f"{door}/uploads/")
            assert (await http.put(upload_url, content=body)).json()["size_bytes"] == len(content)
        await agent.output("import shutil; shutil.copy('in.bin', agora_output('résumé #1 100%.bin'))")
        link = (await agent.call("lab_send", data_ref="résumé #1 100%.bin", to="user"))["remote_uri"]
        assert link.startswith(f"{door}/artifacts/")

        whole = await http.get(link)
        assert whole.content == content and whole.headers["content-disposition"].startswith("attachment")
        part = await http.get(link, headers={"Range": "bytes=10-19"})
        assert (part.status_code, part.content) == (206, content[10:20])
        assert (await http.head(link)).headers["content-length"] == str(len(content))
        prefix = link.rsplit("/", 2)[0]
        for wrong in (f"{prefix}/token/a", f"{prefix}/%2e%2e/%2e%2e/health", f"{door}/artifacts/0-s1/token/a"):
            assert (await http.get(wrong)).status_code == 404


async def test_one_search_covers_all_tools_and_skills(hub):
    async with connect(hub, token=ALICE) as agent, http_client() as http:
        hit = (await agent.call("search_hub_tools", query="draw a map"))["tools"][0]
        everything = await agent.call("search_hub_tools", query="", top=50)
        assert (await http.get(f"{hub}/catalog")).status_code == 401
        catalog = (await http.get(f"{hub}/catalog", headers={"Authorization": f"Bearer {ALICE}"})).json()
    assert (hit["name"], hit["server_name"]) == ("draw_map", "maps")
    assert "execute_maps_code" in hit["to_access"] and hit["signature"].startswith("draw_map(title: str)")
    assert {hit["name"] for hit in everything["tools"]} == {"weigh", "wipe", "draw_map"}
    skills = {(hit["server_name"], hit["name"]) for hit in everything["skills"]}
    assert skills == {("lab", "weighing"), ("lab", "safety"), ("maps", "safety")}
    assert all(hit["to_access"] == f"load_hub_skill(skill_name={hit['name']!r})" for hit in everything["skills"])
    assert catalog["server_name"] == "hub" and len(catalog["tools"]) == 3


async def test_a_skill_is_loaded_from_the_upstream_that_has_it(hub):
    async with connect(hub, token=ALICE) as agent:

        async def load(**arguments):
            return (await agent.client.call_tool("load_hub_skill", arguments)).data

        assert "# weighing at lab" in await load(skill_name="weighing")
        assert "# safety at maps" in await load(skill_name="safety", upstream="maps")
        assert [match["upstream"] for match in json.loads(await load(skill_name="safety"))["matches"]] == [
            "lab",
            "maps",
        ]
        assert json.loads(await load(skill_name="x"))["available_skills"] == ["safety", "weighing"]
        assert json.loads(await load(skill_name="safety", upstream="x"))["available_upstreams"] == ["lab", "maps"]


async def test_a_plan_crosses_a_bridge(hub):
    async with connect(hub, token=ALICE) as agent:
        plan = await agent.call(
            "plan_hub_workflow", mode="path", current_state="lab.weighed", target_state="maps.drawn"
        )
    assert [(step["server"], step["tool"]) for step in plan["path"]] == [
        ("(bridge)", "bridge:lab.weighed→maps.located"),
        ("maps", "draw_map"),
    ]


async def test_a_bad_bridge_stops_start_up_unless_an_upstream_is_yet_to_be_heard(lab, maps):
    upstreams = {"lab": {"url": lab, "token": BOB}, "maps": maps}
    bridges = [BridgeEdge(from_state="lab.weighted", to_state="maps.located")]
    with pytest.raises(ValueError, match="no tool produces 'lab.weighted'.*lab.weighed"):
        async with router(upstreams, bridges=bridges).serving():
            pass
    async with router({**upstreams, "late": f"http://127.0.0.1:{free_port()}"}, bridges=bridges).serving() as url:
        assert (await health(url))["unusable_bridges"] == 1


async def test_the_discovery_token_is_not_used_for_calls(lab):
    async with router({"lab": {"url": lab, "token": BOB}}).serving() as url, connect(url, name="lab") as anonymous:
        assert "execute_lab_code" in await tool_names(anonymous)
        assert "HTTP 401" in (await anonymous.run("1"))["error"]


async def test_domain_tools_can_be_hidden_and_renamed(lab):
    upstream = {"url": lab, "expose_tools": ["we*"], "tool_aliases": {"weigh": "measure"}}
    async with router({"lab": upstream}).serving() as url, connect(url, name="lab", token=ALICE) as agent:
        (hit,) = (await agent.call("search_hub_tools", query="", category="tools"))["tools"]
        assert hit["name"] == "measure" and hit["signature"].startswith("weigh(")
        assert [hit["name"] for hit in (await agent.call("search_lab_tools", query="balance"))["tools"]] == ["measure"]
        assert await agent.output("wipe('a')") == "'wiped a'"


async def test_a_connections_made_up_name_is_not_its_sessions_title(maps):
    async with router({"maps": maps}).serving() as url, connect(url, name="maps", mode="legacy") as agent:
        session_id = (await agent.run("1", description="Count the bridges"))["session_id"]
    async with http_client() as http:
        sessions = (await http.get(f"{maps}/ui/api/overview")).json()["sessions"]
    assert [session["title"] for session in sessions if session["session_id"] == session_id] == ["Count the bridges"]


async def test_two_servers_of_one_name_are_told_apart(maps):
    async with router({"east": maps, "west": maps}).serving() as url, connect(url, name="west") as agent:
        assert {"execute_east_code", "east_check_job", "west_check_job"} <= await tool_names(agent)
        assert await agent.output("6 * 7") == "42"
