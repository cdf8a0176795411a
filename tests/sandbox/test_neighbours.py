"""What one session can do to another and to the server. docs/security.md gives the same table."""

import os
import secrets
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest

from agora_workbench.kernel.confinement import landlock
from tests.sandbox.deployments import attempts, is_gone, start_sleeper, web_server
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def test_what_each_level_leaves_open(server, alice, bob):
    work = await bob.output("import os; open('mine', 'w').close(); print(os.getcwd())")
    victim = (await start_sleeper(server, bob)).pid
    with ExitStack() as stack:
        abstract, path = "\0agora-test-" + secrets.token_hex(8), str(server.folder / "server.sock")
        for address in (abstract, path):
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        stack.callback(os.unlink, path)
        os.chmod(path, 0o777)
        datagrams = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        datagrams.bind(("127.0.0.1", 0))
        stack.enter_context(web_server("127.0.0.2", server.ports["sidecar"]))
        other = ("127.0.0.1", server.ports["other"])
        tries = {
            "read_file": f"open('{work}/mine').read()",
            "stat_file": f"os.stat('{work}/mine')",
            "chmod_file": f"os.chmod('{work}/mine', 0o600)",
            "signal": f"os.kill({victim}, 0)",
            "prlimit": f"resource.prlimit({victim}, resource.RLIMIT_CORE, (0, 0))",
            "neighbour_environ": f"open('/proc/{victim}/environ').read()",
            "server_environ": f"open('/proc/{server.process.pid}/environ').read()",
            "server_argv": f"open('/proc/{server.process.pid}/cmdline').read()",
            "server_port": f"socket.create_connection(('127.0.0.1', {server.url.rpartition(':')[2]})).close()",
            "tcp": f"socket.create_connection({other}).close()",
            "tcp_fast_open": f"socket.socket().sendto(b'', socket.MSG_FASTOPEN, {other})",
            "multipath_tcp": f"socket.socket(proto=262).connect({other})",
            "allowed_port_elsewhere": f"socket.create_connection(('127.0.0.2', {server.ports['sidecar']})).close()",
            "abstract_socket": f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
            "socket_file": f"socket.socket(socket.AF_UNIX).connect({path!r})",
        }
        udp = f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {datagrams.getsockname()})"
        found = await attempts(alice, **tries, udp=udp) - {"udp"}
        datagrams.setblocking(False)
        with suppress(BlockingIOError):
            found |= {"udp"} if datagrams.recv(1) else set()

    if server.level == "process":
        # Whether these two work depends on how the machine's kernel was built.
        assert found >= {*tries, "udp"} - {"tcp_fast_open", "multipath_tcp"}
        return
    expected = set()
    if server.level != "namespaces":
        old = landlock.abi() < landlock.ABI_SCOPES
        expected = {"server_argv", "allowed_port_elsewhere", *(["abstract_socket"] if old else [])}
        expected |= {"socket_file"} if landlock.abi() < landlock.ABI_UNIX_PATHS else set()
        expected |= {"stat_file", "chmod_file", *(["signal"] if old else [])} if server.level == "landlock" else set()
    assert found == expected


async def test_a_session_cannot_undo_its_confinement(server, alice):
    if server.level == "process":
        pytest.skip("there is none")
    await alice.output("import ctypes\nlibc = ctypes.CDLL(None)\ndef must(result):\n    if result < 0: raise OSError()")
    tries = {
        "unshare": "must(libc.unshare(0x10000000))",
        "mount": "must(libc.mount(b'tmpfs', b'.', b'tmpfs', 0, None))",
        "trace": "must(libc.ptrace(0, 0, 0, 0))",
        "io_uring": "must(libc.syscall(425, 1, ctypes.create_string_buffer(120)))",
        "raw_socket": "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
        "other_uid": "os.setuid(os.getuid() + 1)",
        "file_size": "must(libc.setrlimit(1, (ctypes.c_ulong * 2)(1000, 1000)))",
    }
    assert await attempts(alice, **tries) == set()


async def test_a_detached_process_ends_with_its_session(server, alice):
    session = (await alice.run("1"))["session_id"]
    how = "subprocess.run(['sh', '-c', '\"$@\" >/dev/null 2>&1 &', 'sh', *command], start_new_session=True)"
    stray = await start_sleeper(server, alice, how)
    await alice.call("{n}_close_session", session_id=session)
    await eventually(lambda: is_gone(stray))


async def test_a_root_server_gives_each_sandbox_a_uid_and_takes_it_back_clean(server, alice, bob):
    if not server.setting.as_root or server.level not in ("namespaces", "uid"):
        pytest.skip("sessions have the server's uid")
    first = await alice.run("import os; open(f'/dev/shm/agora-test-{os.getuid()}', 'w').close(); print(os.getuid())")
    uid = int(first["stdout"])
    assert len({0, uid, int(await bob.output("import os; os.getuid()"))}) == 3
    await start_sleeper(server, alice, "subprocess.Popen(command, start_new_session=True)")
    await alice.call("{n}_close_session", session_id=first["session_id"])

    def leftovers():
        processes = [process for process in psutil.process_iter(["uids"]) if uid in (process.info["uids"] or ())]
        return processes or os.path.exists(f"/dev/shm/agora-test-{uid}")

    await eventually(lambda: not leftovers())
