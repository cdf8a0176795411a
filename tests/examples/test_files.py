"""What can be checked of the examples without building their environments."""

import re
import shutil
import subprocess
import sys

import pytest

from agora_workbench.cli.workbench_file import load_server
from tests.examples.support import EXAMPLES, ROOT, SERVERS, run

pytestmark = pytest.mark.unit

FINGERPRINT = "fingerprint_type='morgan', radius=2, n_bits=2048"
# Agents' saved code and prompts from version 0.2.0 call these.
KEPT_TOOLS = {
    "chemistry": [
        "parse_molecule(smiles)",
        "enumerate_functional_groups(smiles)",
        "compute_descriptors(smiles, descriptors=None)",
        "filter_drug_candidates(smiles_list, rules='lipinski')",
        f"compute_fingerprints(smiles_list, {FINGERPRINT})",
        f"find_similar_molecules(query_smiles, candidate_smiles_list, threshold=0.7, {FINGERPRINT})",
        f"cluster_molecules(smiles_list, cutoff=0.5, {FINGERPRINT})",
    ],
    "energy": [
        "define_network(name, snapshots=24, start='2025-01-01', freq='h')",
        "add_components(network, buses=None, generators=None, loads=None, lines=None, storage_units=None)",
        "add_time_series(network, profiles)",
        "run_power_flow(network, method='ac')",
        "run_optimal_power_flow(network)",
        "run_capacity_expansion(network)",
        "analyze_costs(network)",
        "analyze_topology(network)",
    ],
    "gis": [],
}


def signature(tool):
    required = [parameter.name for parameter in tool.required_parameters]
    optional = [f"{parameter.name}={parameter.default!r}" for parameter in tool.optional_parameters]
    return f"{tool.name}({', '.join(required + optional)})"


@pytest.mark.parametrize("name", KEPT_TOOLS)
def test_a_domain_server_has_its_tools_a_skill_and_a_readme_that_lists_them(name):
    server = load_server(SERVERS / name)
    tools, readme = server.tool_registry.tools, (SERVERS / name / "README.md").read_text()

    assert server.server_config.name == name
    assert {signature(tool) for tool in tools} >= set(KEPT_TOOLS[name])
    assert tools and all(f"`{tool.name}`" in readme for tool in tools)
    assert all(each.description for tool in tools for each in tool.required_parameters + tool.optional_parameters)
    produced = {state for tool in tools if tool.state_transition for state in tool.state_transition.produces}
    [skill] = server.skills
    assert skill.states and set(skill.states) <= produced


@pytest.mark.parametrize("name", KEPT_TOOLS)
def test_every_data_file_is_described_and_credited(name):
    folder = SERVERS / name
    for file in (folder / "data").iterdir():
        assert f"{file.name}:" in (folder / "catalog.yaml").read_text()
        assert f"`{file.name}`" in (folder / "README.md").read_text()


def test_the_paths_that_the_pages_name_exist():
    pages = [*EXAMPLES.rglob("README.md"), ROOT / "docs/examples.md", ROOT / "docs/clients.md"]
    paths = {path for page in pages for path in re.findall(r"(?<![\w/])examples/[\w/.]*\w", page.read_text())}
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_launcher_installs_the_extra_and_passes_the_arguments_on(tmp_path):
    for name in ("examples", "scripts", ".venv/bin"):
        (tmp_path / name).mkdir(parents=True)
    launcher = shutil.copy(EXAMPLES / "run", tmp_path / "examples")
    (tmp_path / "scripts/install").symlink_to(shutil.which("echo"))
    (tmp_path / ".venv/bin/python").symlink_to(sys.executable)
    (program := tmp_path / "my program.py").write_text("import sys; print(sys.argv[1:])")

    assert run(launcher, "--extra", "geo", program, "a b") == "--no-default-groups --extra geo\n['a b']\n"
    assert run(launcher, program) == "--no-default-groups\n[]\n"
    assert "usage" in subprocess.run([launcher, "--extra"], capture_output=True, text=True).stderr


def test_every_program_compiles():
    for file in EXAMPLES.rglob("*.py"):
        assert compile(file.read_text(), str(file), "exec")
