"""One server with plain functions, a registry, skills and states, used as an agent would."""

import json
import sys
from pathlib import Path

import anyio
import httpx2
import nbformat
import pytest
from nbclient import NotebookClient

from agora_workbench import State, StateTransition, ToolDefinition, ToolParameter, ToolRegistry, discover_skills
from tests.discovery.files import write
from tests.support.servers import connect, make_server

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

SKILL = "---\nname: calibrate\ndescription: Calibrate a thermometer.\nmetadata:\n  states: lab.opened\n---\n# Steps\n"
FILES = {
    "lab_tools.py": '''
        import asyncio

        class Probe:
            readings = 0

        class ProbeError(Exception): ...

        def open_probe(label: str = "a") -> Probe:
            """Connect to a thermometer.

            Produces: lab.opened
            """
            return Probe()

        def read_probe(probe: Probe, *, scale: float = 1.0) -> dict:
            """Take one reading.

            Args:
                scale: Multiplies the Kelvin value.

            Requires: lab.opened
            Produces: lab.read
            """
            probe.readings += 1
            return {"value": probe.readings * scale}

        def echo(value):
            return value

        def _logged(function):
            return lambda *args, **kwargs: function(*args, **kwargs)

        @_logged
        def shake(times=1): ...

        def jam():
            raise ProbeError("the probe is stuck")

        def from_neighbour():
            import lab_helper
            return lab_helper.ANSWER

        async def settle(seconds=0):
            await asyncio.sleep(seconds)
            return "settled"
        ''',
    "lab_helper.py": "ANSWER = 42",
    "lab_declared.py": "def crop(*, size, box, out):\n    return [size, box, out]",
    "skills/calibrate/SKILL.md": SKILL,
    "skills/calibrate/references/offsets.csv": "offset\n0.25\n",
    "skills/calibrate/.env": "PASSWORD=dummy",
    "skills/calibrate/catalog.yml": "search: {api_key: dummy}",
    "catalog.yaml": "libraries: [{name: pint, description: Arithmetic with physical units}]\n"
    "tools: [{name: echo, description: Parrot}, {name: lab_clock, description: Tell the hour}]",
}


@pytest.fixture(scope="module")
async def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    write(folder, FILES)
    registry = ToolRegistry()
    registry.register_tool(
        ToolDefinition(
            name="crop",
            description="Cut an image down.",
            module="lab_declared",
            required_parameters=[ToolParameter(name="size", type=int, description="In pixels")],
            optional_parameters=[
                ToolParameter(name="box", type=tuple, default=(1, 2)),
                ToolParameter(name="out", type=Path, default=Path("a.png")),
            ],
            state_transition=StateTransition(requires={"lab.read"}, produces={"lab.cropped"}),
        )
    )
    states = [State("lab.opened", "A live probe", ["plug in the sensor"])]
    options = {"tool_registry": registry, "skills": discover_skills(folder / "skills"), "states": states}
    server = make_server(folder, tools=["lab_tools.py"], options=options)
    async with server.serving() as url:
        yield server, url, folder


@pytest.fixture
async def agent(served, request):
    async with connect(served[1], session=request.function.__name__) as agent:
        yield agent


async def test_tools_are_functions_that_pass_live_objects(agent):
    reply = await agent.run(
        "probe = open_probe()\nread_probe(probe)\nprint(read_probe(probe, scale=2.5), probe.readings)"
    )
    assert reply["stdout"].strip() == "{'value': 5.0} 2"
    assert [(call["tool_name"], call["args"], call["result"], call["success"]) for call in reply["tool_calls"]] == [
        ("open_probe", {}, "<Probe@1>", True),
        ("read_probe", {"probe": "<Probe@1>"}, {"value": 1.0}, True),
        ("read_probe", {"probe": "<Probe@1>", "scale": 2.5}, {"value": 5.0}, True),
    ]
    assert (await agent.run("1"))["tool_calls"] == []
    assert not {"lab_tools", "lab_helper", "lab_declared"} & sys.modules.keys()


async def test_signatures_help_and_the_listing(agent):
    code = "import inspect\nprint(inspect.isfunction(crop), inspect.signature(read_probe), inspect.signature(crop))"
    # Python 3.13 alone has Path in a private module.
    assert (await agent.output(code)).replace("._local", "") == (
        "True (probe: lab_tools.Probe, *, scale: float = 1.0) -> dict "
        "(size: int, box: tuple = (1, 2), out: pathlib.Path = PosixPath('a.png'))"
    )
    shown = await agent.output("help(read_probe); help(crop)")
    assert "Multiplies the Kelvin value" in shown and "size (int): In pixels" in shown
    assert "open_probe(label: str = 'a') -> Probe\n    Connect to a thermometer." in await agent.output("list_tools()")


async def test_a_declared_tool_gets_every_parameter_by_keyword(agent):
    reply = await agent.run("print(crop(3))")
    assert reply["stdout"].strip() == "[3, (1, 2), PosixPath('a.png')]"
    assert reply["tool_calls"][0]["args"] == {"size": 3, "box": [1, 2], "out": "<PosixPath@1>"}


async def test_errors_can_be_caught_and_are_traced(agent):
    reply = await agent.run("import lab_tools\ntry:\n    jam()\nexcept lab_tools.ProbeError as e:\n    print(e)")
    assert reply["success"] and reply["stdout"].strip() == "the probe is stuck"
    assert [(c["success"], c["error"]) for c in reply["tool_calls"]] == [(False, "ProbeError: the probe is stuck")]
    reply = await agent.run("jam()")
    assert 'raise ProbeError("the probe is stuck")' in reply["stderr"] and "tool_trace" not in reply["stderr"]


@pytest.mark.parametrize(
    ("code", "parts"),
    [
        ("read_probe(prob=1)", ["'prob'", "probe", "scale"]),
        ("crop(sise=1)", ["'sise'", "size", "box", "out"]),
        ("shake(tims=2)", ["'tims'", "shake(times=1)"]),
        ("crop()", ["missing", "size"]),
        ("crop(1, size=2)", ["multiple values", "box"]),
        ("await settle(secs=1)", ["'secs'", "seconds"]),
    ],
)
async def test_a_wrong_argument_lists_the_right_ones(agent, code, parts):
    error = (await agent.run(code))["error"]
    assert error.startswith("TypeError") and all(part in error for part in parts)


async def test_a_tools_own_type_error_is_left_alone(agent):
    assert "unsupported operand" in (await agent.run("read_probe(open_probe(), scale=None)"))["error"]


async def test_any_value_is_traced(agent):
    code = """
class Hostile(dict):
    def __iter__(self): raise OSError
    def __repr__(self): raise OSError
loop = []
loop.append(loop)
for value in [None, float("nan"), 10**5000, "\\ud800", {(1, 2): b"x"}, loop, Hostile(a=1)]:
    echo(value)
await settle()
"""
    reply = await agent.run(code)
    results = [call["result"] for call in reply["tool_calls"]]
    assert results[:4] == [None, "nan", "<int@1>", "?"] and results[-1] == "settled" and len(results) == 8


async def test_long_loops_and_huge_arguments_leave_the_reply_small(agent):
    reply = await agent.run("for i in range(100_000): echo(i)\njam()")
    *listed, failure, rest = reply["tool_calls"]
    assert (failure["tool_name"], failure["success"]) == ("jam", False)
    assert len(listed) + rest["result"]["calls_not_listed"] == 100_000 and len(json.dumps(reply)) < 12_000
    huge = "big = {'text': 'é' * 10**7, 'rows': [list(range(1000))] * 10**5}\nfor _ in range(200): kept = echo(big)"
    assert len(json.dumps(await agent.run(huge))) < 20_000


async def test_tools_work_in_threads_and_worker_processes(agent):
    code = """
import joblib, multiprocessing
from concurrent.futures import ThreadPoolExecutor
with multiprocessing.Pool(1) as pool, ThreadPoolExecutor(2) as threads:
    print(pool.map(echo, [1]), list(threads.map(echo, [2])))
"""
    assert await agent.output(code) == "[1] [2]"


async def test_a_tool_imports_its_neighbour_inside_the_sandbox(agent):
    assert await agent.output("from_neighbour()") == "42"


async def test_tools_are_not_listed_as_variables(agent):
    session_id = (await agent.run("x = 1"))["session_id"]
    assert list((await agent.call("{n}_inspect_session", session_id=session_id))["namespace"]) == ["x"]


async def test_an_exported_notebook_has_the_tools(agent, served, tmp_path):
    reply = await agent.run("list_tools()\nprint(read_probe(open_probe()), crop(3), from_neighbour())")
    exported = await agent.call("{n}_export_session", session_id=reply["session_id"])
    (path,) = served[2].glob(f"state/*/outputs/*/{exported['name']}")
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=120, resources={"metadata": {"path": str(tmp_path)}})
    await anyio.to_thread.run_sync(client.execute)
    printed = "".join(output.text for output in notebook.cells[-1].outputs)
    assert printed.endswith("{'value': 1.0} [3, (1, 2), PosixPath('a.png')] 42\n")


async def test_a_small_registry_is_summarised_and_is_no_mcp_tool(agent):
    tools = {tool.name: tool for tool in await agent.client.list_tools()}
    assert "open_probe(label: str = 'a') -> Probe: Connect to a thermometer." in tools["execute_test_code"].description
    assert "open_probe" not in tools and tools["search_test_tools"].annotations.read_only_hint


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("kelvin", "read_probe"),
        ("plug in a sensor", "open_probe"),
        ("parrot", "echo"),
        ("physical units", "pint"),
        ("hour", "lab_clock"),
    ],
)
async def test_search_covers_parameters_states_and_the_catalog_file(agent, query, name):
    assert (await agent.call("search_{n}_tools", query=query))["tools"][0]["name"] == name


async def test_a_hit_is_enough_to_call_the_tool_or_load_the_skill(agent):
    result = await agent.client.call_tool("search_test_tools", {"query": "thermometer", "top": 1})
    assert result.structured_content == {"result": result.content[0].text}
    reply = json.loads(result.content[0].text)
    assert reply["tools"][0].pop("score") > 0
    assert reply["tools"] == [
        {
            "name": "open_probe",
            "server_name": "test",
            "description": "Connect to a thermometer.",
            "execution_type": "mcp",
            "type": "tool",
            "to_access": "Call it from code in execute_test_code",
            "state_requires": [],
            "state_produces": ["lab.opened"],
            "signature": "open_probe(label: str = 'a') -> Probe",
        }
    ]
    assert [(hit["execution_type"], hit["to_access"]) for hit in reply["skills"]] == [
        ("skill", "load_test_skill(skill_name='calibrate')")
    ]


async def test_a_skill_loads_and_code_reads_its_files(agent, served):
    text, note = (
        block.text for block in (await agent.client.call_tool("load_test_skill", {"skill_name": "calibrate"})).content
    )
    folder = served[2] / "skills/calibrate"
    assert text == SKILL and note.endswith(f"{folder}: references/offsets.csv")
    assert await agent.output(f"print(open('{folder}/references/offsets.csv').read())") == "offset\n0.25"
    assert (await agent.call("load_{n}_skill", skill_name="../x"))["available_skills"] == ["calibrate"]


@pytest.mark.parametrize("name", [".env", "catalog.yml"])
async def test_dot_files_and_settings_beside_a_skill_stay_private(agent, served, name):
    if served[0]._core.health()["isolation"] == "process":
        pytest.skip("this machine cannot confine a kernel")
    assert "dummy" not in (await agent.run(f"print(open('{served[2]}/skills/calibrate/{name}').read())"))["stdout"]


async def test_planning_spans_plain_and_declared_tools(agent):
    reply = await agent.call("plan_{n}_workflow", mode="path", current_state="lab.opened", target_state="lab.cropped")
    assert [step["tool"] for step in reply["path"]] == ["read_probe", "crop"]
    assert reply["relevant_skills"][0]["name"] == "calibrate"
    assert (await agent.call("plan_{n}_workflow"))["domains"][0]["states"]["lab.opened"] == "A live probe"


async def test_the_catalog_route_lists_tools_and_skills(served):
    async with httpx2.AsyncClient(trust_env=False) as http:
        catalog = (await http.get(f"{served[1]}/catalog")).json()
    tools = {tool["name"]: tool for tool in catalog["tools"]}
    assert tools["read_probe"]["required_parameters"][0]["type"] == "lab_tools.Probe"
    assert tools["crop"].keys() == {*ToolDefinition.model_fields, "signature"} - {"module_override"}
    assert [(skill["name"], skill["states"]) for skill in catalog["skills"]] == [("calibrate", ["lab.opened"])]


async def test_searching_loading_and_planning_are_activity_events(agent, served, monkeypatch):
    events = []
    monkeypatch.setattr(served[0].activity_publisher, "publish_nowait", events.append)
    await agent.call("search_{n}_tools", query="kelvin")
    await agent.call("load_{n}_skill", skill_name="missing")
    await agent.call("plan_{n}_workflow", mode="tool", tool_name="crop")
    search, skill, plan = (
        {event["type"]: event for event in events}[kind] for kind in ("tool_search", "skill_loaded", "workflow_planned")
    )
    assert (search["query"], search["matched_tools"], search["success"]) == ("kelvin", ["read_probe"], True)
    assert (skill["skill_name"], skill["success"]) == ("missing", False)
    assert (plan["mode"], plan["tool_name"], plan["success"]) == ("tool", "crop", True)
