"""The package as users get it: installed outside the checkout, and in the steps of the scaffolded Dockerfile."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from uv import find_uv_bin

from agora_workbench.deployment.cli import init
from agora_workbench.deployment.wheel import installed_versions
from tests.support import confined
from tests.support.servers import config_fields, connect
from tests.support.services import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow, pytest.mark.timeout(900)]

CHECKOUT = Path(__file__).parents[2]
UV = find_uv_bin()
TOKEN = "0123456789abcdef0123"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def outside_environment():
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


@asynccontextmanager
async def started(command, port, log, **options):
    """Yields a client for the server that `command` starts, and then expects SIGTERM to stop it cleanly."""
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:
        try:
            async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:

                async def is_healthy():
                    assert process.poll() is None, log.read_text()
                    try:
                        return (await http.get("/health")).is_success
                    except httpx2.TransportError:
                        return False

                await eventually(is_healthy, 600)
                yield http
            process.terminate()
            assert process.wait(120) == 0, log.read_text()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a clone would hold if the working tree were committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    shutil.copytree(CHECKOUT / "src", folder / "src")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], [*author, "commit", "--no-verify", "--message", "Snapshot"]):
        run("git", *step, cwd=folder, env={"PATH": os.environ["PATH"]})
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_a_clean_install_serves_shows_its_page_and_scaffolds(repository, tmp_path, source):
    environment, port = outside_environment(), free_port()
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(UV, "build", "--out-dir", tmp_path / "dist", repository, cwd=tmp_path)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    (tmp_path / "constraints.txt").write_text("\n".join(installed_versions([])))
    run(UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(UV, "pip", "install", "--python", "venv", "--constraint", "constraints.txt", requirement, cwd=tmp_path)
    programs = tmp_path / "venv/bin"

    work = tmp_path / "work"
    work.mkdir()
    (work / "workbench.yaml").write_text(json.dumps(config_fields(tmp_path)))
    command = [programs / "agora-workbench", "serve", "--port", str(port)]
    async with started(command, port, tmp_path / "log", cwd=work, env=environment) as http:
        async with connect(f"http://127.0.0.1:{port}") as agent:
            assert await agent.output("6 * 7") == "42"
        page = await http.get("/ui/", follow_redirects=True)
        resources = re.findall(r'(?:src|href)="([^":]+\.(?:js|css))"', page.text)
        assert resources
        for resource in resources:
            assert (await http.get(page.url.join(resource))).status_code == 200

    run(programs / "agora-workbench-deploy", "init", cwd=work, env=environment)
    run(programs / "agora-workbench", "skill", cwd=work, env=environment)
    run(programs / "agora-workbench", "init", "starter", cwd=work, env=environment)
    run(programs / "mcp-connector-server", "--help", cwd=work, env=environment)
    for name in ("deployment/docker/.env.example", "skills/agora-workbench/SKILL.md", "starter/workbench.yaml"):
        assert (work / name).is_file()
    # The wheel packed from this installation shows that packaging dropped no file of the source.
    packed = zipfile.ZipFile(next(work.glob("deployment/docker/*.whl"))).namelist()
    tracked = run("git", "ls-files", cwd=repository / "src").splitlines()
    assert sorted(name for name in packed if name.startswith("agora_workbench/")) == sorted(tracked)


class Image:
    """Follows a Dockerfile without an engine: a folder stands for `/`, a venv for the base image, and uv for pip."""

    def __init__(self, root, port):
        self.root, self.port = root, port
        self.workdir = root
        self.commands = {}
        run(UV, "venv", "--python", sys.executable, root / "python", cwd=root)
        pip = root / "python/bin/pip"
        pip.write_text(
            f'#!/bin/sh\nshift 2  # install --no-cache-dir\nexec {UV} pip install --python {root}/python "$@"\n'
        )
        pip.chmod(0o755)
        (root / "tmp").mkdir()
        self.env = outside_environment() | {
            "PATH": f"{root}/python/bin:{os.environ['PATH']}",
            "UV_CACHE_DIR": run(UV, "cache", "dir").strip(),
        }

    def build(self, dockerfile, context):
        for line in dockerfile.read_text().replace("\\\n", "").splitlines():
            line = re.sub(r"(?<=[ \"=])/(?=tmp/|app\b|opt/|var/)", f"{self.root}/", line)
            line = line.replace("0.0.0.0", "127.0.0.1").replace("8000", str(self.port))
            instruction, _, rest = line.partition(" ")
            if instruction == "ENV":
                self.env |= {name: value.strip('"') for name, value in (pair.split("=") for pair in rest.split())}
            elif instruction == "WORKDIR":
                self.workdir = Path(rest)
            elif line == "COPY . .":
                shutil.copytree(context, self.workdir)
            elif instruction == "COPY":
                *sources, destination = json.loads(rest)
                for source in sources:
                    shutil.copy(context / source, destination)
            elif instruction == "RUN":
                run("sh", "-c", rest, cwd=self.workdir, env=self.env)
            elif instruction in ("CMD", "HEALTHCHECK"):
                self.commands[instruction] = json.loads(rest[rest.index("[") :])
            else:
                assert instruction in ("", "#", "FROM", "EXPOSE"), line


@pytest.fixture
def image():
    # Not under tmp_path, which sessions' uids could not enter.
    with tempfile.TemporaryDirectory(prefix="image") as root:
        os.chmod(root, 0o755)
        yield Image(Path(root), free_port())


async def test_the_dockerfiles_steps_give_a_closed_server_that_starts_offline(project, image, tmp_path):
    Path("workbench.yaml").write_text("name: test\ntools: [tools.py]\nauth: {tokens: {ann: ${ANN_TOKEN}}}\n")
    Path("tools.py").write_text('def double(x: int) -> int:\n    """Double a number."""\n    return 2 * x\n')
    Path("tools.py").chmod(0o600)
    init("docker")
    image.build(project / "deployment/docker/Dockerfile", project)

    # A new volume hides whatever the build left there. Kubernetes and Container Apps make an empty one open to all.
    volume = Path(image.env["AGORA_STATE_DIR"])
    shutil.rmtree(volume, ignore_errors=True)
    volume.mkdir(parents=True)
    volume.chmod(0o777)

    (image.workdir / "open.yaml").write_text("name: test")
    unprotected = [part.replace("workbench.yaml", "open.yaml") for part in image.commands["CMD"]]
    refused = subprocess.run(unprotected, cwd=image.workdir, env=image.env, capture_output=True, text=True, timeout=120)
    assert (refused.returncode, "has no authentication" in refused.stderr) == (1, True)

    as_in_a_container = sys.platform == "linux" and os.geteuid() == 0
    if not as_in_a_container:
        with (image.workdir / "workbench.yaml").open("a") as settings:
            settings.write("sandbox: {minimum: process}\n")
    command = (confined.command("--container") if as_in_a_container else []) + image.commands["CMD"]
    offline = {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "empty"), "AGORA_AUTH": f"{{tokens: {{bo: {TOKEN}}}}}"}
    async with started(command, image.port, tmp_path / "log", cwd=image.workdir, env=image.env | offline) as http:
        run(*image.commands["HEALTHCHECK"], env=image.env)
        assert (await http.post("/mcp")).status_code == 401
        async with connect(f"http://127.0.0.1:{image.port}", token=TOKEN) as agent:
            assert await agent.output("double(21)") == "42"
            if as_in_a_container:
                assert (await http.get("/health")).json()["isolation"] == "uid"
                assert await agent.output("import os; os.getuid() != 0") == "True"
    assert subprocess.run(image.commands["HEALTHCHECK"], env=image.env, capture_output=True).returncode == 1


async def test_the_activity_pages_command_is_closed(project, tmp_path):
    init("activity-ui")
    dockerfile, port = Path("deployment/activity_ui/Dockerfile").read_text(), free_port()
    command = re.search("^CMD (.*)", dockerfile, re.MULTILINE)[1].replace("0.0.0.0", "127.0.0.1")
    program, *arguments = json.loads(command.replace("8030", str(port)))
    command = [Path(sys.executable).with_name(program), *arguments]
    env = os.environ | dict(re.findall(r"(AGORA_\w+)=(\S+)", dockerfile)) | {"AGORA_STATE_DIR": str(tmp_path / "state")}
    asked_to_be_open = env | {"ACTIVITY_UI_AUTH_DISABLED": "true"}
    refused = subprocess.run(command, env=asked_to_be_open, capture_output=True, text=True, timeout=120)
    assert (refused.returncode, "auth" in refused.stderr) == (1, True)
    async with started(
        command, port, tmp_path / "log", env=env | {"AGORA_AUTH": f"{{tokens: {{bo: {TOKEN}}}}}"}
    ) as http:
        assert (await http.get("/metrics")).status_code == 401
