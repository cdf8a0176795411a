"""What a session sees of the machine, at each level. The `process` level shows that each attempt can succeed."""

import json
import os
import re

import httpx2
import pytest

from tests.sandbox.deployments import TOKENS, attempts

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


def reads(**paths):
    return {name: f"open({str(path)!r}).read()" for name, path in paths.items()}


async def test_a_session_reads_what_it_was_given_and_nothing_beside_it(server, alice):
    folder = server.folder
    given = reads(
        catalog=folder / "data/table.csv",
        nested=folder / "data/deep/more.csv",
        readable=folder / "shelf/book.txt",
        linked=folder / "shortcut/book.txt",
        beside_state=folder / "outer/note.txt",
        tool=folder / "code/tools.py",
        asset=folder / "assets/model.bin",
    ) | {"listing": f"os.listdir('{folder}/data/deep')"}
    withheld = reads(
        secret=folder / "secret.txt",
        settings=folder / "workbench.yaml",
        dot_file=folder / "data/.env",
        dot_folder=folder / "data/deep/.git/config",
        beside_tool=folder / "code/beside.txt",
        beside_asset=folder / "assets/beside.txt",
    )
    assert await attempts(alice, **given) == set(given)
    assert await attempts(alice, **withheld) == (set(withheld) if server.level == "process" else set())
    assert await alice.output("double(4)") == "8"


async def test_the_state_folder_is_hidden_under_a_readable_root(server, alice, bob):
    theirs = await bob.output("open('mine.txt', 'w').write('x'); import os; print(os.getcwd())")
    state = server.folder / "outer/state/test"
    (state / "record.txt").write_text("the server's")
    (state.parent / "other-server").mkdir(exist_ok=True)
    (neighbours := state.parent / "other-server/record.txt").write_text("another server's")
    code = f"""
import os
print([os.path.join(folder, name) for folder, _, names in os.walk('{state}') for name in names])
print(os.listdir('{os.path.dirname(os.path.dirname(theirs))}'))
"""
    seen = (await alice.run(code))["stdout"]
    exposed = server.level == "process"
    assert ("record.txt" in seen, theirs.split("/")[-2] in seen) == (exposed, exposed)
    tries = reads(record=state / "record.txt", file=f"{theirs}/mine.txt", neighbours=neighbours)
    assert await attempts(alice, **tries) == (set(tries) if exposed else set())


async def test_only_its_own_folders_are_writable(server, alice):
    if server.level == "process":
        pytest.skip("the attempts would change the shared environment")
    own = {"work": "'a'", "outputs": "agora_output('a')", "tmp": "os.environ['TMPDIR'] + '/a'"}
    own = {name: f"open({path}, 'w').write('x')" for name, path in own.items()}
    book = server.folder / "shelf/book.txt"
    others = {
        "append": f"open('{book}', 'a')",
        "truncate": f"os.truncate('{book}', 0)",
        "delete": f"os.unlink('{book}')",
        "create": f"open('{server.folder}/data/new.csv', 'w')",
        "move": f"os.rename('{book}', 'moved')",
        "link": f"os.link('{book}', 'book')",
        "environment": "open(sys.prefix + '/pyvenv.cfg', 'a')",
        "asset": "open(os.environ['MCP_ASSET_CACHE_DIR'] + '/model.bin', 'a')",
        "inputs": "open('../inputs/new', 'w')",
        "packages": "open('../packages/new', 'w')",
    }
    assert await attempts(alice, **own, **others) == set(own)
    assert book.read_text() == "readable"
    assert await alice.output("os.listdir()") == "['a']"


async def test_temporary_files_are_private(server, alice, bob):
    theirs = await bob.output("import tempfile; print(tempfile.mkstemp()[1])")
    shared = await bob.output("import os; p = '/dev/shm/' + os.urandom(8).hex(); open(p, 'w').close(); print(p)")
    expected = {"process": {"tmp", "shm"}, "landlock": {"shm"}}.get(server.level, set())
    assert await attempts(alice, **reads(tmp=theirs, shm=shared)) == expected
    await bob.output("os.unlink(p)")


async def test_a_literal_tmp_path_works_or_the_reply_says_what_to_use(server, alice):
    if server.level == "process":
        pytest.skip("it would write to the machine's /tmp")
    path = f"/tmp/{server.folder.name}.csv"
    for code in (
        f"open('{path}', 'w').close()",
        f"!echo a > {path}",
        f"import pyarrow; pyarrow.OSFile('{path}', 'w')",
        f"import sqlite3; sqlite3.connect('{path}.db')",
        "import os; os.listdir('/tmp')",
    ):
        reply = await alice.run(code)
        if server.level == "namespaces":
            assert (reply["success"], reply["stderr"]) == (True, "")
        else:
            assert "use tempfile, $TMPDIR" in json.dumps(reply)
    assert not os.path.exists(path)


async def test_a_root_server_shows_no_root_only_file_by_default(server, alice):
    if server.level not in ("namespaces", "uid") or not server.setting.as_root:
        pytest.skip("sessions run under the server's uid")
    (key := server.folder / "shelf/key.pem").touch(mode=0o600)
    reply = await alice.run(f"open('{key}')")
    assert reply["error"].startswith("PermissionError")
    assert "chmod o+r" in reply["error"]


async def test_init_does_not_lead_back_to_the_hosts_files(server, alice):
    if server.level != "namespaces":
        pytest.skip("only namespaces have an init of their own")
    secret = server.folder / "secret.txt"
    ways = reads(cwd=f"/proc/1/cwd{secret}", up=f"/proc/1/cwd/../../../..{secret}", root=f"/proc/1/root{secret}")
    ways |= reads(relative="/proc/1/cwd/secret.txt") | {"lifeline": "open('/proc/1/fd/0', 'w')"}
    assert await attempts(alice, **ways, memory="open('/proc/1/mem', 'rb')") == set()


async def test_the_server_follows_no_link_in_a_sessions_folders(server, alice, bob):
    theirs = await bob.output("print('of bob', file=open(path := agora_output('b.txt'), 'w'), flush=True); print(path)")
    await alice.output("import os; open(agora_output('swapped.txt'), 'w').close()")
    sent = await alice.call("{n}_send", data_ref="swapped.txt", to="user")
    link = re.search(r'/artifacts/[^\s"]+', json.dumps(sent))[0]
    reply = await alice.run(f"""
os.unlink(agora_output('swapped.txt'))
for name in (agora_output('swapped.txt'), agora_output('link.txt'), 'link.txt'):
    os.symlink({theirs!r}, name)
for name in (agora_output('folder'), 'folder'):
    os.symlink(os.path.dirname({theirs!r}), name)
""")
    assert (reply["success"], reply["artifacts"]) == (True, [])
    for name in ("link.txt", "folder/b.txt"):
        assert not (await alice.call("{n}_send", data_ref=name, to="user"))["success"]
        await alice.call("{n}_upload", name=name, text="overwritten")
    async with httpx2.AsyncClient(verify=False, trust_env=False) as http:
        assert (await http.get(server.url + link)).status_code == 404
    assert await bob.output("print(open(path).read())") == "of bob"


async def test_a_link_left_in_tmp_does_not_steer_the_next_kernels_mounts(server, alice):
    mount_point = f"/tmp/{server.folder.name}"
    if server.level != "namespaces" or str(server.folder) != mount_point:
        pytest.skip("only a mount namespace with the server's files under /tmp mounts inside the session's")
    real_tmp = await alice.output("import os; print(os.path.abspath('../tmp'))")
    # The session cannot do this itself while the folder is a mount point, so the test does it from outside.
    os.rename(f"{real_tmp}/{server.folder.name}", f"{real_tmp}/moved")
    os.symlink(server.folder / "code", f"{real_tmp}/{server.folder.name}")
    await alice.run("os._exit(1)")
    found = await attempts(alice, **reads(book=server.folder / "shelf/book.txt", secret=server.folder / "secret.txt"))
    assert found == {"book"}
    assert {path.name for path in (server.folder / "code").iterdir()} <= {"tools.py", "beside.txt", "__pycache__"}


async def test_only_listed_devices_pass_through(server, alice):
    if not server.devices:
        pytest.skip("making a device takes root")
    listed, unlisted = (f"assert open('{device}', 'r+b', 0).read(2) == bytes(2)" for device in server.devices)
    expected = {"listed", "unlisted"} if server.level == "process" else {"listed"}
    assert await attempts(alice, listed=listed, unlisted=unlisted) == expected


async def test_the_environment_is_an_allow_list(alice):
    code = "import json, os; print(json.dumps([dict(os.environ), open('/proc/self/environ').read()]))"
    printed = await alice.output(code)
    assert json.loads(printed)[0]["PASSED"] == "yes"
    assert "hunter2" not in printed
    assert TOKENS["alice"] not in printed


async def test_a_refused_path_names_the_setting(server, alice):
    if server.level == "process":
        pytest.skip("nothing is refused")
    # The answer must not tell whether the server has the file.
    for name in ("secret.txt", "no-such-file.txt"):
        assert "sandbox.readable_paths" in json.dumps(await alice.run(f"open('{server.folder / name}')"))
    secret = server.folder / "secret.txt"
    for code in (f"!cat {secret}", f"import pyarrow; pyarrow.OSFile('{secret}')"):
        assert "sandbox.readable_paths" in json.dumps(await alice.run(code))
    for path in ("missing.csv", server.folder / "shelf/missing.csv"):
        assert "sandbox." not in json.dumps(await alice.run(f"open('{path}')"))
    # With namespaces TMPDIR is /tmp, and a missing file there may be one of the server's.
    if server.level != "namespaces":
        assert "sandbox." not in json.dumps(await alice.run("import os; open(os.environ['TMPDIR'] + '/missing')"))
