import pytest

from agora_workbench import Skill, State
from agora_workbench.code_execution.tools import StateGraph
from agora_workbench.code_execution.tools.tool_search import ToolInfo
from tests.discovery.files import write

pytestmark = pytest.mark.unit


def step(name, requires, produces, server="chem"):
    return ToolInfo(name, f"Does {name}", server, (), tuple(requires.split()), tuple(produces.split()))


@pytest.fixture
def graph():
    tools = [
        step("parse", "", "chem.parsed"),
        step("clean", "chem.parsed", "chem.clean"),
        step("reparse", "chem.clean", "chem.parsed"),
        step("describe_clean", "chem.clean", "chem.described"),
        step("describe", "chem.parsed", "chem.described"),
        step("compare", "chem.described chem.reference", "chem.compared"),
        step("map", "gis.points", "gis.mapped", "gis"),
        step("version", "", ""),
    ]
    skills = [Skill("screening", "Screen molecules", "chem", ["chem.described"])]
    described = {"chem.parsed": State("chem.parsed", "A molecule", ["read SMILES"]), "chem.clean": "No salts"}
    return StateGraph(tools, skills=skills, state_descriptions=described)


def test_overview_groups_by_domain(graph):
    chem, gis = graph.overview()["domains"]
    assert gis == {
        "domain": "gis",
        "states": {"gis.mapped": "mapped", "gis.points": "points"},
        "edges": [{"from": "gis.points", "to": "gis.mapped", "tool": "map"}],
        "affordances": {},
        "skills": [],
    }
    assert {"from": "(start)", "to": "chem.parsed", "tool": "parse"} in chem["edges"]
    assert (chem["states"]["chem.clean"], chem["affordances"]) == ("No salts", {"chem.parsed": ["read SMILES"]})
    assert chem["skills"] == [{"name": "screening", "description": "Screen molecules", "states": ["chem.described"]}]
    assert graph.overview("gis")["domains"] == [gis]
    assert graph.overview("bio")["available_domains"] == ["chem", "gis"]


def test_next_steps(graph):
    reply = graph.from_state("chem.parsed")
    assert [tool["name"] for tool in reply["tools_from_here"]] == ["clean", "describe"]
    assert [tool["name"] for tool in reply["tools_that_produce_this_state"]] == ["parse", "reparse"]
    assert (reply["next_states"], reply["affordances"]) == (["chem.clean", "chem.described"], ["read SMILES"])
    assert [tool["name"] for tool in graph.from_state("(start)")["tools_from_here"]] == ["parse"]
    assert "hint" in graph.from_state("gis.mapped")


def test_the_path_is_the_shortest_and_names_what_else_a_step_needs(graph):
    reply = graph.plan("path", target_state="chem.compared")
    assert [each["tool"] for each in reply["path"]] == ["parse", "describe", "compare"]
    assert reply["path"][0] == {"tool": "parse", "server": "chem", "from_state": "(start)", "to_state": "chem.parsed"}
    assert reply["path"][2]["also_requires"] == ["chem.reference"]
    assert [skill["name"] for skill in reply["relevant_skills"]] == ["screening"]
    assert graph.path("chem.clean", "chem.clean")["path"] == []


def test_a_search_through_a_cycle_ends(graph):
    reply = graph.path("chem.parsed", "gis.mapped")
    assert reply["path"] is None and "No tools lead" in reply["hint"]


@pytest.mark.parametrize("typed", ["chem.parsd", "parsed", "CHEM.PARSED"])
def test_an_unknown_state_suggests_the_nearest(graph, typed):
    for reply in (graph.from_state(typed), graph.path(typed, "chem.clean"), graph.path("chem.clean", typed)):
        assert typed in reply["error"] and reply["hint"].startswith("Nearest: chem.parsed")


def test_tool_lookup(graph):
    assert graph.tool_lookup("map") == {
        "name": "map",
        "server": "gis",
        "description": "Does map",
        "requires": ["gis.points"],
        "produces": ["gis.mapped"],
    }
    assert graph.tool_lookup("prase")["hint"].startswith("Nearest: parse")


@pytest.mark.parametrize("mode", ["next_steps", "path", "tool", "other"])
def test_a_mode_without_its_argument_is_an_error(graph, mode):
    assert graph.plan(mode).keys() == {"error", "hint"}


def test_bridges_join_servers(graph):
    bridge = {"from_state": "chem.described", "to_state": "gis.points", "description": "Send the table"}
    graph.inject_bridges([bridge, bridge])
    assert graph.overview()["bridges"] == [
        {"from": "chem.described", "to": "gis.points", "description": "Send the table"}
    ]
    steps = [(each["tool"], each["server"]) for each in graph.path("chem.parsed", "gis.mapped")["path"]]
    assert steps == [("describe", "chem"), ("bridge:chem.described→gis.points", "(bridge)"), ("map", "gis")]
    with pytest.raises(ValueError, match="no tool requires 'gis.mapped'"):
        graph.inject_bridges([{**bridge, "to_state": "gis.mapped"}])


def test_skills_can_come_from_folders(tmp_path):
    names = ["domains/chem/skills/a", "domains/gis/skills/b", "extra/c"]
    write(tmp_path, {f"{name}.md": f"---\nname: {name[-1]}\nstates: [chem.parsed]\n---" for name in names})
    graph = StateGraph([step("parse", "", "chem.parsed")], tmp_path / "domains", [tmp_path / "extra"], "chem")
    assert [skill["name"] for skill in graph.from_state("chem.parsed")["relevant_skills"]] == ["a", "c"]
