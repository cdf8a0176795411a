import logging

import httpx2
import pytest
from starlette.responses import PlainTextResponse

from agora_workbench.auth import create_static_auth_config
from agora_workbench.base import listener
from agora_workbench.base.host_guard import HostGuard
from agora_workbench.base.settings import HostingSettings
from tests.base.small_server import SmallServer

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def status(host, origin=None, *, loopback_only):
    guard = HostGuard(PlainTextResponse("in"), HostingSettings.from_environment(), loopback_only=loopback_only)
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(guard)) as client:
        headers = {"Host": host} | ({"Origin": origin} if origin else {})
        return (await client.get("http://127.0.0.1/", headers=headers)).status_code


@pytest.mark.parametrize(
    ("host", "on_loopback", "on_a_network"),
    [
        ("127.0.0.1:8000", 200, 200),
        ("LOCALHOST:8000", 200, 200),
        ("[::1]:8000", 200, 200),
        ("192.0.2.7:8000", 421, 200),
        ("chemistry-server:8000", 421, 200),
        ("bench.default.svc.cluster.local", 421, 200),
        ("other.example", 421, 421),
        ("other.example.:8000", 421, 421),
        ("localhost.other.example", 421, 421),
        ("127.0.0.1.other.example", 421, 421),
        ('localhost"', 421, 421),
        ("", 421, 421),
    ],
)
async def test_only_names_that_a_stranger_cannot_own_are_answered(host, on_loopback, on_a_network):
    assert await status(host, loopback_only=True) == on_loopback
    assert await status(host, loopback_only=False) == on_a_network


@pytest.mark.parametrize(
    ("host", "origin", "expected"),
    [
        ("127.0.0.1:8000", "http://localhost:6274", 200),
        ("192.0.2.7:8000", "http://192.0.2.7:8000", 200),
        ("192.0.2.7:8000", "http://192.0.2.7:9000", 403),
        ("127.0.0.1:8000", "https://other.example", 403),
        ("127.0.0.1:8000", "http://localhost.other.example", 403),
        ("127.0.0.1:8000", "null", 403),
    ],
)
async def test_only_our_own_and_local_pages_may_call(host, origin, expected):
    assert await status(host, origin, loopback_only=False) == expected


async def test_the_operator_can_allow_more(monkeypatch):
    monkeypatch.setenv("SERVER_PUBLIC_URL", "https://lab.example.org:443/bench")
    monkeypatch.setenv("AGORA_ALLOWED_HOSTS", "*.tunnel.example, One.example:8443")
    monkeypatch.setenv("AGORA_ALLOWED_ORIGINS", "https://app.example/")
    for host in ("lab.example.org", "a.tunnel.example", "one.example"):
        assert await status(host, loopback_only=True) == 200
    for origin in ("https://lab.example.org", "https://app.example"):
        assert await status("localhost", origin, loopback_only=True) == 200
    assert await status("two.example", loopback_only=True) == 421


async def test_a_real_server_checks_every_route_and_names_the_setting(tmp_path):
    async with SmallServer(tmp_path).serving() as url, httpx2.AsyncClient(base_url=url) as client:
        for path in ("/mcp", "/health", "/catalog"):
            by_host = await client.get(path, headers={"Host": "other.example"})
            assert (by_host.status_code, "AGORA_ALLOWED_HOSTS" in by_host.text) == (421, True)
            by_origin = await client.get(path, headers={"Origin": "https://other.example"})
            assert (by_origin.status_code, "AGORA_ALLOWED_ORIGINS" in by_origin.text) == (403, True)


@pytest.mark.parametrize(
    ("exposed", "auth_config", "warns"),
    [(True, None, True), (False, None, False), (True, create_static_auth_config({"ann": "t" * 32}), False)],
)
async def test_an_open_server_beyond_loopback_warns(tmp_path, monkeypatch, caplog, exposed, auth_config, warns):
    # The socket stays on loopback; only the verdict on its address is changed.
    monkeypatch.setattr(listener, "is_loopback", lambda address: not exposed)
    with caplog.at_level(logging.WARNING):
        async with SmallServer(tmp_path, auth_config).serving():
            assert ("NO AUTHENTICATION" in caplog.text) == warns
