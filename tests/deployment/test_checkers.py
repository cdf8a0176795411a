"""The scaffolded files under the platforms' own checkers. Nothing is deployed."""

import json
import os
import ssl
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
import yaml
from joserfc.jwk import RSAKey

from agora_workbench.connector.connector_file import load_connector
from agora_workbench.deployment.cli import init
from tests.support.services import conda_install, free_port

pytestmark = [pytest.mark.integration, pytest.mark.slow]

UID_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"]
CLIENT_ID = "aaaaaaaa-1111-2222-3333-444444444444"
EVERY_OPTION = {
    "isolation": "namespaces",
    "image": {"tag": 2, "pullSecrets": [{"name": "registry"}]},
    "workers": {
        "replicas": 3,
        "runtimeClassName": "gvisor",
        "serviceAccountName": "reader",
        "podLabels": {"team": "lab"},
        "storage": {"className": "fast"},
        "env": [{"name": "LOG_LEVEL", "value": "debug"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    },
    "ingress": {"enabled": True, "className": "web", "host": "lab.example.org", "tlsSecretName": "lab-tls"},
    "networkPolicy": {"from": [{"namespaceSelector": {}}], "extraEgress": [{"ports": [{"port": 5432}]}]},
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def tools():
    return conda_install("deploy-checkers", "docker-compose", "kubernetes-helm", "shellcheck") / "bin"


@pytest.fixture(scope="module", params=["default", "own"])
def files(request, tmp_path_factory):
    """The default server's files, and those of a server that takes every optional branch of the templates."""
    folder = tmp_path_factory.mktemp("deploy")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        if request.param == "own":
            (folder / "it's $mine").mkdir()
            settings = "name: 2024_Lab\ndependencies: ['x @ https://${INDEX_TOKEN}@example.org/x.whl']\nstate_dir: it's"
            (folder / "it's $mine/lab.yaml").write_text(settings)
        init(server="it's $mine/lab.yaml" if request.param == "own" else None)
    return folder / "deployment"


@pytest.mark.parametrize(
    ("folder", "overrides", "capabilities"),
    [
        ("docker", [], UID_CAPABILITIES),
        ("docker", ["-f", "compose.namespaces.yaml"], [*UID_CAPABILITIES, "SETFCAP"]),
        ("activity_ui", [], []),
    ],
)
def test_compose_is_valid_and_closed(tools, files, folder, overrides, capabilities):
    (files / folder / ".env").write_text(
        (files / folder / ".env.example").read_text() + "AGORA_AUTH='{tokens: {a: b}}'"
    )
    done = run(
        tools / "docker-compose", "-f", "compose.yaml", *overrides, "config", "--format=json", cwd=files / folder
    )
    assert done.stderr == ""
    [service] = json.loads(done.stdout)["services"].values()
    assert Path(service["build"]["context"].replace("$$", "$"), service["build"]["dockerfile"]).is_file()
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
    assert (service["cap_drop"], service.get("cap_add", [])) == (["ALL"], capabilities)
    assert service["environment"]["AGORA_REQUIRE_AUTH"] == "1"
    assert service["environment"]["AGORA_AUTH"] == "{tokens: {a: b}}"
    assert [volume["source"] for volume in service["volumes"]] == ["state"]


def test_the_scripts_pass_shellcheck(tools, files):
    assert run(tools / "shellcheck", files / "docker/build.sh", files / "azure/deploy.sh").stdout == ""


def test_bicep_builds_without_warnings(files):
    prefix = conda_install("bicep", "bicep")
    dotnet = {"DOTNET_ROOT": f"{prefix}/lib/dotnet", "DOTNET_ROLL_FORWARD": "Major", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}
    environment = {**os.environ, **dotnet, "CONDA_PREFIX": str(prefix)}
    done = run(prefix / "bin/bicep", "build", "--no-restore", "--stdout", files / "azure/main.bicep", env=environment)
    assert done.stderr == ""
    template = json.loads(done.stdout)
    assert template["variables"]["auth"]["type"] == "entra"
    assert "defaultValue" not in template["parameters"]["entraClientId"]


def test_the_azure_script_makes_the_registry_then_pushes_then_starts_the_app(files, tmp_path):
    # Stand-ins that only record their arguments: neither Azure nor a Docker engine can be had here.
    for program in ("az", "docker"):
        answers = 'case "$*" in *exists*) echo true;; *registry.value*) echo lab.registry.example;; esac'
        (tmp_path / program).write_text(f'#!/bin/sh\necho "{program} $*" >> {tmp_path}/calls\n{answers}\n')
        (tmp_path / program).chmod(0o755)
    run(files / "azure/deploy.sh", "group", CLIENT_ID, "cpu=4", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    calls = (tmp_path / "calls").read_text().splitlines()
    steps = ["az group", "az deployment", "docker buildx", "az acr", "docker push", "az deployment"]
    assert [" ".join(call.split()[:2]) for call in calls] == steps
    assert f"entraClientId={CLIENT_ID} cpu=4 image= " in calls[1]
    assert f"image={calls[4].split()[-1]} " in calls[5]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """A real API server with no nodes, on loopback."""
    programs = conda_install("kubernetes", "kubernetes-server", "kubernetes-client", "etcd") / "bin"
    folder = tmp_path_factory.mktemp("kubernetes")
    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    url, certificate = f"https://127.0.0.1:{port}", folder / "certs/apiserver.crt"
    (folder / "key").write_bytes(RSAKey.generate_key(2048).as_pem(private=True))
    (folder / "tokens").write_text("dummy,admin,1,system:masters\n")
    commands = [
        f"etcd --data-dir etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}",
        f"kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 "
        f"--endpoint-reconciler-type none --secure-port {port} --cert-dir certs --token-auth-file tokens "
        f"--service-account-key-file key --service-account-signing-key-file key --service-account-issuer {url}",
    ]

    def is_ready():
        try:
            trust = ssl.create_default_context(cafile=certificate)
            return httpx2.get(f"{url}/readyz", headers={"Authorization": "Bearer dummy"}, verify=trust).is_success
        except (OSError, httpx2.TransportError):
            return False

    def kubectl(*arguments, **options):
        access = ["-s", url, "--token", "dummy", "--certificate-authority", certificate]
        return run(programs / "kubectl", *access, *arguments, env={"HOME": str(folder)}, **options)

    with ExitStack() as stack:
        log, processes = stack.enter_context((folder / "log").open("w")), []
        for program, *arguments in map(str.split, commands):
            process = subprocess.Popen([programs / program, *arguments], cwd=folder, stdout=log, stderr=log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        while not is_ready():
            assert all(process.poll() is None for process in processes), (folder / "log").read_text()[-2000:]
            time.sleep(0.1)
        kubectl("create", "namespace", "baseline")
        kubectl("label", "namespace", "baseline", "pod-security.kubernetes.io/warn=baseline")
        yield kubectl


@pytest.mark.parametrize(("values", "namespace"), [({}, "baseline"), (EVERY_OPTION, "default")], ids=["plain", "full"])
def test_the_chart_passes_lint_and_a_real_api_server(tools, kubectl, files, tmp_path, values, namespace):
    (tmp_path / "values.yaml").write_text(json.dumps(values))
    options = [files / "kubernetes", "--values", tmp_path / "values.yaml", "--namespace", namespace]
    run(tools / "helm", "lint", "--strict", *options)
    manifests = run(tools / "helm", "template", "lab", *options).stdout
    applied = kubectl("apply", "--dry-run=server", "--validate=strict", "-n", namespace, "-f", "-", input=manifests)
    assert applied.stderr == ""

    objects = {item["kind"]: item for item in yaml.safe_load_all(manifests)}
    assert ("Ingress" in objects, "NetworkPolicy" in objects) == (bool(values), True)
    for kind in ("StatefulSet", "Deployment"):
        [container] = objects[kind]["spec"]["template"]["spec"]["containers"]
        assert [variable["name"] for variable in container["env"][:2]] == ["AGORA_REQUIRE_AUTH", "AGORA_AUTH"]
    workers = objects["StatefulSet"]
    assert workers["spec"]["template"]["spec"].get("runtimeClassName") == ("gvisor" if values else None)

    (tmp_path / "dispatcher.yaml").write_text(objects["ConfigMap"]["data"]["dispatcher.yaml"])
    assert [worker.url for worker in load_connector(tmp_path / "dispatcher.yaml").config.workers] == [
        f"http://{workers['metadata']['name']}-{n}.{workers['spec']['serviceName']}.{namespace}.svc:8000"
        for n in range(workers["spec"]["replicas"])
    ]


@pytest.mark.parametrize("setting", ["secretName=", "isolation=none", "ingress.enabled=true,ingress.host=a.example"])
def test_the_chart_refuses_unsafe_values(tools, files, setting):
    command = [tools / "helm", "template", files / "kubernetes", "--set", setting]
    assert subprocess.run(command, capture_output=True).returncode == 1
