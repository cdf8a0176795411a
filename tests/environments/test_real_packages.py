"""Builds from the real package index and from conda-forge."""

import os
import shutil
import subprocess

import pytest

from agora_workbench.code_execution.environments import BuildError, build_environment
from tests.support.services import unavailable
from tests.support.wheels import write_wheel

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]

CONDA_FILE = """
name: ignored
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.9
  - pyyaml
  - pip:
      - six
variables:
  LEVEL: 3
"""
ADD_ACTIVATION_SCRIPT = """
mkdir -p "$CONDA_PREFIX/etc/conda/activate.d"
echo 'export SAMPLE_DATA="$CONDA_PREFIX/share" COPIED="$SERVER_SECRET"' > "$CONDA_PREFIX/etc/conda/activate.d/sample.sh"
"""


def output_of(python, code):
    return subprocess.check_output([python, "-c", code], text=True).strip()


@pytest.fixture(params=["micromamba", "py-rattler"])
def conda_tool(request, monkeypatch):
    if request.param == "py-rattler":
        which = shutil.which
        monkeypatch.setattr(shutil, "which", lambda name: None if name == "micromamba" else which(name))
    elif not shutil.which("micromamba"):
        unavailable("micromamba is not on PATH")
    return request.param


async def test_a_conda_environment_has_its_python_packages_and_activation(configure, conda_tool, monkeypatch):
    monkeypatch.setenv("SERVER_SECRET", "hunter2")
    config = configure(type="conda", dependency_file=CONDA_FILE, additional_commands=[ADD_ACTIVATION_SCRIPT])
    progress = []
    environment = await build_environment(config, report=progress.append)

    check = "import sys, yaml, six, IPython, cloudpickle; print(sys.version_info[:2])"
    assert output_of(environment.python, check) == output_of(config.get_python_path(), check) == "(3, 9)"
    assert environment.modules == ["yaml", "six"]
    prefix = str(environment.prefix)
    assert environment.variables == {
        "CONDA_PREFIX": prefix,
        "SAMPLE_DATA": f"{prefix}/share",
        "COPIED": "",
        "LEVEL": "3",
    }
    assert f"Installing conda packages with {conda_tool}" in progress


async def test_an_unknown_conda_package_is_named(configure, conda_tool):
    with pytest.raises(BuildError, match="agora-no-such-package") as raised:
        await build_environment(configure("agora-no-such-package", type="conda"))
    assert "Traceback" not in str(raised.value)


async def test_a_partial_wheelhouse_is_completed_from_the_index(configure, tmp_path, monkeypatch):
    write_wheel(tmp_path, "agora-sample")
    monkeypatch.setenv("MCP_WHEELHOUSE", str(tmp_path))
    environment = await build_environment(configure("agora-sample"))
    assert output_of(environment.python, "import agora_sample, IPython; print(IPython.version_info > (8,))") == "True"


async def test_a_local_project_is_rebuilt_when_edited_unless_it_is_editable(configure, tmp_path, wheels, monkeypatch):
    project = tmp_path / "my project"
    (project / "tides").mkdir(parents=True)
    (project / "pyproject.toml").write_text('[project]\nname = "tides"\nversion = "1"\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MCP_WHEELHOUSE", str(wheels))
    built = {"./my project": [], "-e ./my project": []}
    for height in (1, 22):
        (project / "tides" / "__init__.py").write_text(f"HEIGHT = {height}\n")
        for line, environments in built.items():
            environments.append(await build_environment(configure(line)))
            assert output_of(environments[-1].python, "import tides; print(tides.HEIGHT)") == str(height)
            assert environments[-1].modules == ["tides"]

    copied, editable = built.values()
    assert copied[0] != copied[1] == await build_environment(configure("./my project"))
    assert editable[0] == editable[1]
    assert any(os.path.samefile(path, project / "tides") for path in editable[0].readable)
