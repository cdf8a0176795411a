"""The server treats a kernel as hostile: whatever arrives on the control socket harms that kernel alone."""

import json

import psutil
import pytest

from tests.support.servers import connect, make_server

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

# The control socket is the only one that a new kernel holds.
PREPARE = """
import json, os, socket, stat, time
def is_socket(fd):
    try:
        return stat.S_ISSOCK(os.fstat(fd).st_mode)
    except OSError:
        return False
control = socket.socket(fileno=os.dup(next(fd for fd in range(3, 200) if is_socket(fd))))
def frame(body):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return len(body).to_bytes(4, 'big') + body
"""
FATAL = {
    "huge_length": "control.sendall(b'\\xff' * 4)",
    "huge_body": "control.sendall(frame(b'\"' + b'x' * (64 << 20) + b'\"'))",
    "not_json": "control.sendall(frame(b'\\x80\\x04pickle.'))",
    "empty": "control.sendall(frame(b''))",
    "not_an_object": "control.sendall(frame([1]))",
    "deeply_nested": "control.sendall(frame(b'[' * 500_000))",
    "long_number": "control.sendall(frame(b'{\"re\": ' + b'9' * 500_000 + b'}'))",
    "foreign_reply": "control.sendall(frame({'re': -5, 'result': {}}))",
    "wrong_types": "control.sendall(frame({'id': [], 'op': {}, 'args': 3}))",
    "second_greeting": "control.sendall(frame({'op': 'hello', 'args': {'pid': 1}}))",
    "hang_up": "control.shutdown(socket.SHUT_RDWR)",
    "unread_answers": "while True: control.sendall(frame({'id': 10**6, 'op': 'unknown', 'args': {}}) * 50)",
}


@pytest.fixture(scope="module")
async def url(tmp_path_factory):
    async with make_server(tmp_path_factory.mktemp("frames")).serving() as url, connect(url, session="other") as other:
        await other.output("kept = 42")
        yield url
        assert await other.output("kept") == "42"


@pytest.mark.parametrize("name", FATAL)
async def test_a_bad_frame_ends_only_its_sender(url, name):
    async with connect(url, session=name) as agent:
        reply = await agent.run(f"{PREPARE}\n{FATAL[name]}\ntime.sleep(200)", timeout=120)
        assert (reply["success"], reply["error_type"]) == (False, "kernel_died"), reply
        assert len(json.dumps(reply)) < 10_000
        assert await agent.output("1 + 1") == "2"


async def test_bad_frames_end_only_their_sender_at_each_level(alice, bob):
    await bob.output("kept = 42")
    for name in ("huge_length", "not_json"):
        reply = await alice.run(f"{PREPARE}\n{FATAL[name]}\ntime.sleep(200)", timeout=120)
        assert reply["error_type"] == "kernel_died", reply
    assert (await alice.output("1 + 1"), await bob.output("kept")) == ("2", "42")


@pytest.mark.slow
async def test_half_a_frame_runs_into_the_timeout(url):
    async with connect(url, session="half") as agent:
        await agent.output(PREPARE)
        reply = await agent.run("control.sendall((1 << 20).to_bytes(4, 'big'))", timeout=1)
        assert not reply["success"]
        assert await agent.output("1 + 1") == "2"


async def test_descriptors_that_a_kernel_sends_are_not_kept(url):
    async with connect(url, session="descriptors") as agent:
        await agent.output(PREPARE)
        before = psutil.Process().num_fds()
        request = "frame({'id': 10**6, 'op': 'unknown', 'args': {}, 'fds': 50})"
        await agent.run(f"for _ in range(20): socket.send_fds(control, [{request}], [0] * 50)")
        assert psutil.Process().num_fds() < before + 50
