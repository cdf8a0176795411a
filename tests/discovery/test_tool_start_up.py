"""Where tools come from, and what is reported when some cannot be used."""

import pytest

from agora_workbench import ToolDefinition, ToolRegistry
from tests.discovery.files import write
from tests.support.servers import serve
from tests.support.wheels import write_wheel

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def test_broken_and_clashing_tools_are_reported_and_the_rest_work(tmp_path, caplog):
    files = {
        "one/a_missing.py": "import not_installed\ndef needs_package(): ...",
        "one/b_exits.py": "raise SystemExit(3)\ndef exits(): ...",
        "one/c_crashes.py": "import os\nos.abort()\ndef crashes(): ...",
        "one/d_syntax.py": "def unparsable(:",
        "one/statistics.py": "from _shared import N\ndef twin(): return 1\ndef first(): return N\ndef filter(): ...",
        "one/_shared.py": "N = 'one'",
        "two/statistics.py": "from _shared import N\ndef twin(): return 2\ndef second(): return N\n"
        "def agora_output(): ...",
        "two/_shared.py": "N = 'two'",
    }
    write(tmp_path, files)
    registry = ToolRegistry(package="absent")
    registry.register_tool(ToolDefinition(name="declared", description="Not installed."))
    async with serve(tmp_path, tools=["one", "two/statistics.py"], options={"tool_registry": registry}) as agent:
        code = "import statistics\nprint(first(), second(), twin(), statistics.mean([1, 3]))"
        assert await agent.output(code) == "one two 2 2"
        for name, reason in [("needs_package", "not_installed"), ("crashes", "SIGABRT"), ("exits", "SystemExit")]:
            error = (await agent.run(f"{name}()"))["error"]
            assert error.startswith(f"ImportError: The tool '{name}'") and reason in error
        assert "Unavailable" in (await agent.call("search_{n}_tools", query="declared"))["tools"][0]["to_access"]
    for name in ("needs_package", "exits", "crashes", "declared", "unparsable"):
        assert f"cannot be imported: {name}." in caplog.text
    assert "'filter' of statistics hides the Python builtin" in caplog.text
    assert "'twin' of statistics hides the tool of the same name" in caplog.text
    assert "'agora_output' of statistics has the name of a kernel helper" in caplog.text
    assert [tool.name for tool in registry.tools] == ["declared"]


async def test_a_tool_reads_the_file_beside_it_and_the_operator_hears_of_the_rest(tmp_path, caplog):
    source = """
        from pathlib import Path
        HERE = Path(__file__).parent
        def slope(): return float((HERE / "slope.txt").read_text())
        def run(name): return (HERE / "runs" / name).read_text(), (HERE / "open" / name).read_text()
        def offset(): return open("offset.txt").read()
        """
    data = dict.fromkeys(["slope.txt", "offset.txt", "runs/a", "open/a"], "2")
    write(tmp_path, {"fit.py": source, "constants.py": "G = float(9.8)", **data})
    sandbox = {"readable_paths": [tmp_path / "open"]}
    async with serve(tmp_path, tools=["fit.py", "constants.py"], sandbox=sandbox) as agent:
        assert await agent.output("slope()") == "2.0"
    assert f"uses {tmp_path}/runs, which sessions cannot read" in caplog.text and f"{tmp_path}/open" not in caplog.text
    assert "Write Path(__file__).parent / 'offset.txt'" in caplog.text
    assert "constants.py has no public functions" in caplog.text


async def test_a_large_registry_is_left_to_search(tmp_path):
    write(tmp_path, {"many.py": "\n".join(f"def step_{n}(): return {n}" for n in range(60))})
    async with serve(tmp_path, tools=["many.py"]) as agent:
        tools = {tool.name: tool.description for tool in await agent.client.list_tools()}
        assert "step_" not in tools["execute_test_code"] and "search_test_tools" in tools["execute_test_code"]
        assert not {"plan_test_workflow", "load_test_skill"} & tools.keys()
        assert len((await agent.call("search_{n}_tools", query="", top=100))["tools"]) == 60


async def test_a_module_that_starts_a_thread_still_gives_tools(tmp_path):
    source = "import threading, time\nt = threading.Thread(target=time.sleep, args=(999,), daemon=True)\nt.start()\n"
    write(tmp_path, {"busy.py": f"{source}def is_running(): return t.is_alive()"})
    async with serve(tmp_path, tools=["busy.py"]) as agent:
        assert await agent.output("is_running()") == "True"


async def test_objects_from_a_tool_survive_a_restart(tmp_path):
    source = "class Box:\n    size = 1\ndef make(): return Box()\ndef is_box(value): return isinstance(value, Box)"
    write(tmp_path, {"json.py": source})
    async with serve(tmp_path, tools=["json.py"]) as agent:
        await agent.output("box, alias = make(), is_box")
    async with serve(tmp_path, tools=["json.py"]) as agent:
        reply = await agent.run("alias(box)")
    assert (reply["stdout"].strip(), [call["tool_name"] for call in reply["tool_calls"]]) == ("True", ["is_box"])


@pytest.mark.slow
async def test_installable_packages_give_tools(tmp_path):
    wheel = write_wheel(tmp_path, "from-wheel", files={"wheeled/__init__.py": "def a():\n 'Produces: x.y'\n return 1"})
    named = write_wheel(tmp_path, "by-name", files={"other_name.py": "def b(): return 2"})
    part = write_wheel(tmp_path, "big", files={"big/__init__.py": "def no(): ...", "big/part.py": "def c(): return 3"})
    project = {
        "pyproject.toml": '[project]\nname = "my-project"\nversion = "1"\ndependencies = ["six"]',
        "src/mine/__init__.py": "",
        "src/mine/core.py": "def d():\n    import six\n    return 4",
    }
    write(tmp_path / "my project", project)
    tools = [wheel.name, "by-name>=1", "big.part", "my project"]
    settings = {"dependencies": [str(named), str(part)], "build_dir": str(tmp_path / "env/uv")}
    async with serve(tmp_path, tools=tools, **settings) as agent:
        assert await agent.output("a(), b(), c(), d(), 'no' in globals()") == "(1, 2, 3, 4, False)"
        assert (await agent.call("plan_{n}_workflow", mode="tool", tool_name="a"))["produces"] == ["x.y"]
        assert {hit["name"] for hit in (await agent.call("search_{n}_tools", query=""))["tools"]} == set("abcd")
