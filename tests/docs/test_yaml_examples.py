"""Every YAML block goes through the loader of its file. A fragment first gets the keys that the file requires."""

import re

import pytest
import yaml

from agora_workbench.cli.workbench_file import load_server
from agora_workbench.code_execution.data_access.catalog import CatalogConfig
from agora_workbench.connector.connector_file import load_connector
from tests.docs.pages import to_run

pytestmark = pytest.mark.unit


@pytest.mark.parametrize("block", to_run("yaml"), ids=str)
def test_the_example_loads(block, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", block.code):
        monkeypatch.setenv(name, "https://example.org" if name.endswith("URL") else f"the-secret-value-of-{name}")
    keys = yaml.safe_load(re.sub(r"\$\{\w+\}", "value", block.code))
    (tmp_path / "tools.py").write_text("def tool(): ...\n")
    (tmp_path / "skills").mkdir()
    file, name = tmp_path / "example.yaml", keys.get("name", "example")
    text = block.code if "name" in keys else f"{block.code}name: {name}\n"

    if keys.keys() & {"sources", "search", "libraries"}:
        file.write_text(block.code)
        assert CatalogConfig.from_yaml(file).model_fields_set == keys.keys()
    elif keys.keys() & {"upstreams", "upstream", "workers", "bridges"}:
        file.write_text(text + ("upstreams: [{name: one, command: one}]" if keys.keys() == {"bridges"} else ""))
        assert load_connector(file).name == name
    else:
        file.write_text(text)
        assert load_server(file).server_config.name == name
