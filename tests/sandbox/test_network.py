"""`allow_hosts` and sidecars, against the test's own loopback servers."""

import json

import pytest

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

CLIENTS = """
import httpx, os, requests, ssl, urllib.request
context = ssl.create_default_context(cafile={ca!r})
def with_requests(url): return (r := requests.get(url, verify={ca!r})).raise_for_status() or r.text
def with_httpx(url): return httpx.get(url, verify=context).raise_for_status().text
def with_urllib(url): return urllib.request.urlopen(url, context=context).read().decode()
clients = [with_requests, with_httpx, with_urllib]
def refusals(url):
    for client in clients:
        try:
            print("reached", client(url))
        except Exception as error:
            print(str(error).splitlines()[0])
"""


@pytest.fixture
async def surfer(server, alice):
    await alice.output(CLIENTS.format(ca=str(server.folder / "shelf/ca.pem")))
    return alice


async def test_the_usual_clients_reach_allowed_hosts_and_sidecars_unchanged(server, surfer):
    ports = server.ports
    urls = [f"http://127.0.0.1:{ports['allowed']}/a?b=c", f"https://127.0.0.1:{ports['tls']}/a?b=c"]
    # A name may lead to loopback, since that address is listed for this port.
    for url in [*urls, f"http://localhost:{ports['allowed']}/a?b=c"]:
        assert await surfer.output(f"[client({url!r}) for client in clients]") == str(["/a?b=c 0"] * 3)
    assert await surfer.output(f"print(requests.post({urls[0]!r}, data=bytes(3_000_000)).text)") == "/a?b=c 3000000"
    assert not any("Proxy-Authorization" in headers for _, headers in server.web["allowed"].requests)
    assert await surfer.output("[client(os.environ['SIDECAR']) for client in clients]") == str(["sidecar"] * 3)


async def test_a_refusal_names_the_setting(server, surfer):
    for scheme in ("http", "https"):
        for host, site in (("127.0.0.1", "other"), ("localhost", "named")):
            lines = (await surfer.output(f"refusals('{scheme}://{host}:{server.ports[site]}/')")).splitlines()
            assert len(lines) == 3
            assert all("sandbox.allow_hosts" in line for line in lines), lines
            assert all(("private or local address" in line) == (site == "named") for line in lines)
    assert server.web["named"].requests == server.web["other"].requests == []


async def test_going_around_the_proxy_names_the_setting(server, alice):
    if server.level == "process":
        pytest.skip("nothing is refused")
    reply = await alice.run(f"import socket; socket.create_connection(('127.0.0.1', {server.ports['allowed']}))")
    assert not reply["success"]
    assert "sandbox.allow_hosts" in json.dumps(reply)


async def test_a_shared_proxy_wants_the_secret_of_a_live_sandbox(server, alice, bob):
    if server.level == "namespaces":
        pytest.skip("each sandbox has a listener of its own")
    reply = await bob.run("import os; print(os.environ['HTTP_PROXY'])")
    theirs, ours = reply["stdout"].strip(), await alice.output("import os; print(os.environ['HTTP_PROXY'])")
    assert theirs != ours
    await bob.call("{n}_close_session", session_id=reply["session_id"])
    code = f"""
import httpx
proxies = {[ours, theirs, "http://" + ours.partition("@")[2]]}
[httpx.get('http://127.0.0.1:{server.ports["allowed"]}', proxy=proxy).status_code for proxy in proxies]
"""
    assert await alice.output(code) == "[200, 407, 407]"
