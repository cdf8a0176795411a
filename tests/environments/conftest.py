import pytest

from agora_workbench import ServerConfig
from tests.support.wheels import write_wheel


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """Sample packages, and empty stand-ins for what kernels need. The installers are real."""
    folder = tmp_path_factory.mktemp("wheels")
    write_wheel(folder, "ipython", files={"IPython/__init__.py": ""})
    for name in ("cloudpickle", "matplotlib-inline", "agora-helper"):
        write_wheel(folder, name)
    for version in ("1", "2", "3", "4", "5"):
        write_wheel(folder, "agora-sample", version)
    files = {"rain/__init__.py": "", "_rain_core.py": "", "tests/__init__.py": ""}
    write_wheel(folder, "agora-rain", files=files, requires=["agora-helper"])
    return folder


@pytest.fixture
def offline(wheels, monkeypatch, tmp_path):
    monkeypatch.setenv("MCP_WHEELHOUSE", str(wheels))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("PIP_NO_INDEX", "1")


@pytest.fixture
def configure(tmp_path):
    return lambda *dependencies, **settings: ServerConfig(
        **{"name": "sample", "build_dir": tmp_path / "env", "dependencies": list(dependencies), **settings}
    )
