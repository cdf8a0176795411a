"""The code servers that these tests share."""

import pytest

from agora_workbench.auth import create_static_auth_config

from .support import LAB_TOOLS, MAPS_TOOLS, TOKENS, code_server


@pytest.fixture(scope="module")
async def lab(tmp_path_factory):
    """Checks tokens."""
    auth_config = create_static_auth_config(TOKENS)
    server = code_server(tmp_path_factory.mktemp("lab"), "lab", LAB_TOOLS, ["weighing", "safety"], auth_config)
    server.mcp.tool(lambda: "a custom tool", name="motto")
    async with server.serving() as url:
        yield url


@pytest.fixture(scope="module")
async def maps(tmp_path_factory):
    """Has no authentication."""
    async with code_server(tmp_path_factory.mktemp("maps"), "maps", MAPS_TOOLS, ["safety"]).serving() as url:
        yield url
