"""Confinement must not get in the way of everyday code."""

import pytest

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

FONT_NOTICE = "Matplotlib is building the font cache; this may take a moment."
WORK = {
    "subprocess": """
import subprocess, sys
script = "echo a | tr a b > /dev/stdout; awk 'BEGIN {print 1}' 2>/dev/null"
assert subprocess.check_output(script, shell=True) == b"b\\n1\\n"
subprocess.run([sys.executable, "-c", "import json, ssl, cloudpickle"], check=True)
child = subprocess.Popen(["sleep", "60"]); child.kill(); assert child.wait() == -9
open("/dev/stderr", "w").close()
""",
    "programs": """
import mimetypes, shutil, subprocess
commit = "git init -q -b main repo && git -C repo -c user.name=a -c user.email=a@b commit -q --allow-empty -m a"
for script in (commit, "file /bin/sh"):
    if shutil.which(script.split()[0]):
        subprocess.run(script, shell=True, check=True, stdout=subprocess.DEVNULL)
mimetypes.init()
""",
    "multiprocessing": """
import multiprocessing, multiprocessing.shared_memory
def square(x): return x * x
with multiprocessing.Pool(2) as pool: assert pool.map(square, [2, 3]) == [4, 9]
with multiprocessing.Manager() as manager: assert manager.list([1])[0] == 1
block = multiprocessing.shared_memory.SharedMemory(create=True, size=100); block.close(); block.unlink()
""",
    "joblib": """
import joblib, numpy
from joblib.externals.loky import get_reusable_executor
big = numpy.ones(400_000)
assert joblib.Parallel(n_jobs=2)(joblib.delayed(numpy.sum)(big) for _ in range(2)) == [400_000] * 2
get_reusable_executor().shutdown()
""",
    "files": """
import os, shutil, sqlite3, tempfile
with tempfile.TemporaryDirectory() as folder:
    database = sqlite3.connect(folder + "/a.db")
    database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (1); vacuum")
    database.close()
    os.makedirs("a/b"); shutil.copy(folder + "/a.db", "a"); os.rename("a/a.db", "a/b/a.db")
    shutil.move("a/b/a.db", agora_output("a.db"))
""",
    "moves": """
import errno, os, pathlib, pickle, sys, tempfile
descriptor, draft = tempfile.mkstemp(); os.write(descriptor, b"new"); os.close(descriptor)
target = pathlib.Path(agora_output("moved.txt")); target.write_text("old")
os.replace(draft, target)
assert target.read_text() == "new" and not os.path.exists(draft)
folder = tempfile.mkdtemp(); os.symlink("nowhere", folder + "/link"); os.mkfifo(folder + "/pipe")
os.makedirs(folder + "/locked/inner"); os.chmod(folder + "/locked", 0o555)
pathlib.Path(folder).rename("tree"); os.rename(b"tree/", os.fsencode(agora_output("tree")))
assert os.readlink(agora_output("tree") + "/link") == "nowhere" and not os.path.exists("tree")
assert (target.parent / "tree/pipe").is_fifo() and (target.parent / "tree/locked").stat().st_mode & 0o777 == 0o555
os.chmod(target.parent / "tree/locked", 0o755)
for source, wanted in (("missing", FileNotFoundError), (tempfile.mkstemp()[1], IsADirectoryError)):
    try: os.rename(source, agora_output("tree"))
    except wanted as error: assert error.filename == source
    else: raise AssertionError(source)
assert os.path.exists(source) and not [name for name in os.listdir(target.parent) + os.listdir() if name[0] == "."]
assert pickle.loads(pickle.dumps(os.replace)) is os.replace
type("Holder", (), {"rename": os.rename})().rename(target, "back.txt")
""",
    "identity": """
import getpass, os, pathlib, psutil, socket, uuid, zoneinfo
assert getpass.getuser() and os.access(pathlib.Path.home(), os.W_OK) and socket.gethostname() and uuid.uuid1()
assert psutil.Process().memory_info().rss and psutil.virtual_memory().total and os.cpu_count()
""",
    "matplotlib": """
import glob, matplotlib, matplotlib.pyplot as plt
plt.title("text"); plt.savefig("a.png"); plt.close()
assert glob.glob(matplotlib.get_cachedir() + "/fontlist*")
""",
    "tables": """
import pandas, polars
pandas.DataFrame({"k": [1, 1, 2] * 100_000, "v": 1}).to_parquet("t.parquet")
assert pandas.read_parquet("t.parquet").groupby("k").v.sum().tolist() == [200_000, 100_000]
assert polars.read_parquet("t.parquet").group_by("k").len().height == 2
""",
}


async def check(agent, *names):
    for name in names:
        reply = await agent.run(WORK[name])
        assert (name, reply["success"], reply["stderr"].replace(FONT_NOTICE, "").strip()) == (name, True, ""), reply


async def test_ordinary_work_runs_inside(alice):
    await check(alice, "subprocess", "programs", "multiprocessing", "files", "moves", "identity")


@pytest.mark.slow
async def test_scientific_libraries_run_inside(once_per_level, alice):
    await check(alice, "joblib", "matplotlib", "tables")


async def test_uploads_branches_and_batches_work_inside(alice):
    await alice.call("{n}_upload", name="folder/given.txt", text="given")
    session = (await alice.run("x = 2; print('!', end='', file=open('folder/given.txt', 'a'))"))["session_id"]
    branch = (await alice.call("{n}_new_session", from_session_id=session))["session_id"]
    code = "open(agora_output('a.txt'), 'w').close(); result = open('folder/given.txt').read() * x; result"
    batch = await alice.call("{n}_parallel_execute", code=code, inputs=[{"x": 1}])
    assert "given!" in str(await alice.call("{n}_check_batch", batch_id=batch["batch_id"], wait=60))
    await alice.call("{n}_close_session", session_id=session)
    reply = await alice.run(code, execution_session_id=branch)
    assert (reply["stdout"].strip(), [file["name"] for file in reply["artifacts"]]) == ("'given!given!'", ["a.txt"])
