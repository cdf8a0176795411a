"""Options of 0.2.0 that no documented example uses still do what they did."""

import pytest

from agora_workbench.code_execution.data_access import DataLakeDataManager, SearchIndexArtifactResolver
from tests.compatibility.test_signatures import find
from tests.support.servers import make_server, serve
from tests.support.services import free_port

pytestmark = pytest.mark.anyio

READ_ASSET = """
import os, pathlib
path = pathlib.Path(os.environ["MCP_ASSET_CACHE_DIR"], "model.txt")
print(path.read_text() if path.exists() else "missing")
"""


@pytest.mark.integration
async def test_without_auto_provision_only_warm_fetches_assets(tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_ASSET_CACHE_DIR", str(tmp_path / "assets"))
    (source := tmp_path / "source.txt").write_text("weights")
    asset = {"name": "model", "source": str(source), "destination": "model.txt"}
    settings = {"assets": [asset], "auto_provision": False}
    async with serve(tmp_path, **settings) as agent:
        assert await agent.output(READ_ASSET) == "missing"
    assert not (tmp_path / "assets/model.txt").exists()

    await make_server(tmp_path, **settings).warm()
    async with serve(tmp_path, **settings) as agent:
        assert await agent.output(READ_ASSET) == "weights"


@pytest.mark.unit
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {}),
        ({"domains_dir": "domains"}, {"chem": ["titrate"], "gis": ["project"]}),
        ({"domains_dir": "domains", "domain_name": "gis"}, {"gis": ["project"]}),
        ({"extra_skill_dirs": ["one", "two"], "domain_name": "chem"}, {"chem": ["dilute", "weigh"]}),
        (
            {"domains_dir": "domains", "extra_skill_dirs": ["two"], "domain_name": "chem"},
            {"chem": ["titrate", "weigh"]},
        ),
    ],
)
def test_a_state_graph_lists_the_skills_in_its_folders(tmp_path, monkeypatch, options, expected):
    monkeypatch.chdir(tmp_path)
    for name in ("domains/chem/skills/titrate", "domains/gis/skills/project", "one/dilute", "two/weigh"):
        (folder := tmp_path / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: How to do it\n---\n")
    tools = [find("ToolInfo")(name, "", name, state_produces=(f"{name}.ready",)) for name in ("chem", "gis")]
    domains = find("StateGraph")(tools, **options).overview()["domains"]
    listed = {each["domain"]: [skill["name"] for skill in each["skills"]] for each in domains}
    assert listed == {"chem": [], "gis": [], **expected}


@pytest.mark.unit
@pytest.mark.parametrize("cause", ["no managed identity", RuntimeError("no managed identity")], ids=["text", "error"])
async def test_why_a_credential_could_not_be_made_reaches_whoever_asks_for_an_artifact(cause):
    endpoint = f"http://127.0.0.1:{free_port()}"
    resolver = SearchIndexArtifactResolver(None, endpoint, credential_init_error=cause)
    assert "no managed identity" in resolver.unavailable_reason
    with pytest.raises(ValueError, match="no managed identity"):
        await resolver.resolve("7")
    manager = DataLakeDataManager(artifact_resolver=resolver)
    try:
        with pytest.raises(ValueError, match="no managed identity"):
            await manager.get_cache_path("<blob>7</blob>")
    finally:
        await manager.aclose()
    assert SearchIndexArtifactResolver("key", endpoint, credential_init_error=cause).unavailable_reason is None
