"""`%pip install`, from an index that the test makes."""

import pytest

from tests.support.running import new_session
from tests.support.servers import connect, make_server
from tests.support.wheels import write_wheel

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


def add_wheel(index, name, requires=()):
    (index / name).mkdir(parents=True)
    file = write_wheel(index / name, name, files={f"{name}.py": "class Thing:\n    size = 3\n"}, requires=requires).name
    (index / name / "index.html").write_text(f'<a href="{file}">{file}</a>')


@pytest.fixture(scope="module")
async def installing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installing")
    index = folder / "index"
    add_wheel(index, "gadget", requires=["widget"])
    add_wheel(index, "widget", requires=["numpy"])
    add_wheel(index, "later")
    (index / "sourceonly").mkdir()
    (index / "sourceonly" / "sourceonly-1.0.tar.gz").touch()
    (index / "sourceonly" / "index.html").write_text('<a href="sourceonly-1.0.tar.gz">sourceonly-1.0.tar.gz</a>')
    server = make_server(folder, allow_install=True, sessions={"max_sessions": 2})
    async with server.serving() as url:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("UV_DEFAULT_INDEX", index.as_uri())
            yield url, server._core.host.describe()["isolation"]["level"]


async def test_a_package_goes_to_one_session_and_its_branches_and_survives_hibernation(installing):
    url, level = installing
    async with connect(url, session="installs") as agent:
        reply = await agent.run("%pip install -q gadget>=1\nimport gadget, widget\nthing = gadget.Thing()")
        assert reply["stdout"] == "Installed gadget==1.0 widget==1.0\n", reply
        if level != "process":
            assert not (await agent.run("open(gadget.__file__, 'a')"))["success"]
        branch = await new_session(agent, from_session_id=reply["session_id"])
        assert await agent.output("!pip install later") == "Installed later==1.0"
        assert "ModuleNotFoundError" in (await agent.run("import widget, later", execution_session_id=branch))["error"]
        for other in [await new_session(agent), await new_session(agent)]:
            assert "ModuleNotFoundError" in (await agent.run("import gadget", execution_session_id=other))["error"]
        assert (await agent.call("{n}_get_session_info", session_id=reply["session_id"]))["session"][
            "status"
        ] == "hibernated"
        assert await agent.output("import later\nthing.size") == "3"
        assert await agent.output("import os\nos.environ['PATH'].count('/packages/')") == "2"
        await agent.call("{n}_close_session", session_id=reply["session_id"])
        assert await agent.output("import widget\nthing.size", execution_session_id=branch) == "3"


@pytest.mark.parametrize(
    "words",
    [
        "--index-url=http://127.0.0.1:1 x",
        "-e .",
        "./x",
        "x.whl",
        "'x @ http://127.0.0.1:1/x.whl'",
        "git+http://127.0.0.1:1/x",
    ],
)
async def test_only_names_and_versions_are_taken(installing, words):
    async with connect(installing[0]) as agent:
        assert "only package names and versions" in (await agent.run(f"%pip install {words}"))["error"]


@pytest.mark.parametrize("requirement", ["sourceonly", "unknown", "numpy==1.0"])
async def test_what_cannot_be_installed_is_explained(installing, requirement):
    async with connect(installing[0]) as agent:
        error = (await agent.run(f"%pip install {requirement}"))["error"]
        assert "Only wheels" in error and requirement.partition("=")[0] in error


@pytest.mark.parametrize(
    "command",
    [
        "%pip install x",
        "!pip install x",
        "!pip install -q x 2>&1 | tail -1",
        "import sys\n!{sys.executable} -m pip install x",
    ],
)
async def test_without_the_setting_the_message_names_it(agent, command):
    assert "allow_install" in (await agent.run(command))["error"]


async def test_a_quietened_install_works_and_pip_lists_the_sessions_packages(installing):
    async with connect(installing[0], session="quiet") as agent:
        assert await agent.output("!pip install 'later>0.5' > /dev/null 2>&1") == "Installed later==1.0"
        assert await agent.output("!pip list 2>/dev/null | grep later") == "later==1.0"


async def test_running_pip_as_a_program_points_to_the_magic(agent):
    reply = await agent.run(
        "import subprocess, sys\nsubprocess.check_call([sys.executable, '-m', 'pip', 'install', 'x'])"
    )
    assert "pip cannot run here" in reply["note"] and "allow_install" in reply["note"]


async def test_a_missing_package_gets_the_remedy_that_the_server_allows(agent, installing):
    assert "`dependencies`" in (await agent.run("import gadget"))["note"]
    async with connect(installing[0], session="missing") as allowed:
        assert "%pip install NAME" in (await allowed.run("import gadget"))["note"]


async def test_too_many_packages_at_once_are_refused(installing):
    async with connect(installing[0], session="many") as agent:
        assert "1 to 50 packages" in (await agent.run("%pip install" + " widget" * 51))["error"]
