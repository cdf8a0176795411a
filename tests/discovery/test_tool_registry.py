import json
from enum import Enum
from importlib import import_module
from pathlib import Path

import pytest

from agora_workbench import ReturnSpec, State, StateTransition, ToolDefinition, ToolParameter, ToolRegistry
from agora_workbench.discovery.tool_schema import catalog_entry
from agora_workbench.discovery.tool_search import tool_info

pytestmark = pytest.mark.unit


def tool(name, **fields):
    return ToolDefinition(name=name, description=f"Does {name}", **fields)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("skills", "Skill discover_skills"),
        ("sidecar", "SidecarManager"),
        ("tool_registry", "ToolRegistry ToolDefinition ToolParameter ReturnSpec State StateTransition"),
        ("tool_registry.tool_registry", "ToolRegistry"),
        ("tool_registry.tool_schema", "ToolDefinition ToolParameter ReturnSpec State StateTransition"),
        ("tools", "BM25ToolSearchBackend StateGraph create_tool_search_backend"),
        ("tools.search", "AzureAIToolSearchBackend BM25ToolSearchBackend StateGraph create_tool_search_backend"),
        ("tools.search.state_graph", "StateGraph"),
        ("tools.tool_search", "ToolSearchBackend ToolInfo ToolSearchResult SearchCategory ToolKey"),
    ],
)
def test_documented_import_paths(module, names):
    assert set(names.split()) <= vars(import_module(f"agora_workbench.code_execution.{module}")).keys()


def test_lookups_by_name_id_and_server():
    registry = ToolRegistry(package="chem")
    first, second = tool("parse"), tool("draw", server_name="lab")
    registry.register_tool(first)
    registry.register_tool(second)
    assert registry.tools == [first, second]
    assert (registry.get_id_by_name("parse"), registry.get_name_by_id(1)) == (0, "draw")
    assert registry.get_tool_by_id(1) is registry.get_tool_by_server_and_name("lab", "draw") is second


def test_removal_leaves_other_ids_alone():
    registry = ToolRegistry(package="chem")
    for name in "abc":
        registry.register_tool(tool(name))
    registry.remove_tool_by_name("a")
    registry.remove_tool_by_id(2)
    registry.register_tool(tool("d"))
    assert [(each.name, each.id) for each in registry.tools] == [("b", 1), ("d", 3)]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *[(name, ["x"]) for name in ("get_tool_by_name", "get_id_by_name", "remove_tool_by_name")],
        *[(name, [7]) for name in ("get_tool_by_id", "get_name_by_id", "remove_tool_by_id")],
        ("get_tool_by_server_and_name", ["s", "x"]),
    ],
)
def test_a_miss_is_a_value_error(method, arguments):
    with pytest.raises(ValueError, match="[Nn]o tool"):
        getattr(ToolRegistry(), method)(*arguments)


def test_module_precedence():
    registry = ToolRegistry(package="chem")
    for each in (tool("a", module="m", module_override="o"), tool("b", module="m"), tool("c")):
        registry.register_tool(each)
    assert [each.module for each in registry.tools] == ["o", "m", "chem.c"]
    with pytest.raises(ValueError, match="module="):
        ToolRegistry().register_tool(tool("d"))


@pytest.mark.parametrize("written", [Path, "pathlib.Path", "pathlib:Path"])
def test_a_type_can_be_named(written):
    assert ToolParameter(name="p", type=written).type is ReturnSpec(name="r", type=written).type is Path


@pytest.mark.parametrize("written", ["no.such.Type", "os.getcwd", "", 3])
def test_a_bad_type_is_refused(written):
    with pytest.raises(ValueError, match="module.Class"):
        ToolParameter(name="p", type=written)


def test_states_equal_their_tokens():
    class Stage(Enum):
        DONE = "x.done"

    state = State("x.ready", "Ready", ["start"])
    assert state == "x.ready" and {"x.ready": 1}[state] == 1 and state != State("x.other")
    with pytest.raises(AttributeError):
        state.token = "other"
    transition = StateTransition(requires={state, "x.raw"}, produces=[Stage.DONE])
    assert (transition.requires, transition.produces) == (frozenset({"x.ready", "x.raw"}), frozenset({"x.done"}))
    assert StateTransition(requires="x.raw").requires == {"x.raw"}


def test_catalog_entry_is_json_and_reads_back():
    definition = tool(
        "fit",
        module="m",
        module_override="o",
        required_parameters=[ToolParameter(name="rows", type=list[int], description="The data")],
        optional_parameters=[
            ToolParameter(name="limit", type=float, default=float("inf")),
            ToolParameter(name="out", type=Path, default=Path("a")),
        ],
        state_transition=StateTransition(requires={"b", "a"}),
    )
    entry = json.loads(json.dumps(catalog_entry(definition), allow_nan=False))
    assert "module_override" not in entry
    assert entry["required_parameters"] == [
        {"name": "rows", "type": "builtins.list", "description": "The data", "default": None}
    ]
    assert entry["state_transition"] == {"requires": ["a", "b"], "produces": []}
    assert tool_info(entry, "s").signature == "fit(rows: list[int], limit: float = inf, out: Path = PosixPath('a'))"
    del entry["signature"]
    assert tool_info(entry, "s").signature.startswith("fit(rows: list, limit: float = ")
