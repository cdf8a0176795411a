from pathlib import Path

import pytest

from agora_workbench import ServerConfig
from agora_workbench.errors import ConfigError
from agora_workbench.yaml_files import MAX_FILE_BYTES, load_yaml_model

pytestmark = pytest.mark.unit

SAMPLE = "name: weather\ndescription: Météo\nsandbox:\n  readable_paths: [data]\n"


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        file = tmp_path / "settings.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_yaml_model(file, ServerConfig, **options)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_do_not_matter(load, encoding, line_end):
    config = load(SAMPLE.replace("\n", line_end).encode(encoding))
    assert (config.description, config.sandbox.readable_paths) == ("Météo", [Path("data")])


def test_text_is_taken_as_typed(load):
    config = load("name: 2024\ndescription: no\nserver_description: 1.10\npeer_registry: {on: 2024-01-02}\n")
    assert (config.name, config.description, config.server_description) == ("2024", "no", "1.10")
    assert config.peer_registry == {"on": "2024-01-02"}


def test_a_key_with_no_value_keeps_its_default(load):
    config = load("name: a\ntools:\n  # - tools.py\nsandbox:\npreload:\n")
    assert (config.tools, config.sandbox.network, config.preload) == ([], "none", None)


def test_variables_come_from_the_environment_and_stay_text(load, monkeypatch):
    monkeypatch.setenv("SECRET", "a: [b] # ${c}")
    monkeypatch.setenv("LIMIT", "12")
    monkeypatch.delenv("UNSET", raising=False)
    config = load(
        "name: a\nmax_timeout: ${LIMIT}\ntools: [${SECRET}, ${UNSET:-x}, $${SECRET}, $SECRET]\n"
        "additional_commands:\n  - echo ${UNSET}\n# ${UNSET}\n",
        verbatim=["additional_commands"],
    )
    assert (config.max_timeout, config.tools) == (12, ["a: [b] # ${c}", "x", "${SECRET}", "$SECRET"])
    assert config.additional_commands == ["echo ${UNSET}"]


def test_anchors_and_merges_work(load):
    config = load(
        "name: a\nsidecars:\n  - &first {name: one, command: [x], url_env_var: ONE, port: 1}\n"
        "  - {<<: *first, name: two, url_env_var: TWO, port: 2}\n"
    )
    assert [(sidecar.name, sidecar.command) for sidecar in config.sidecars] == [("one", ["x"]), ("two", ["x"])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name: a\ndependancies: [x]", "line 2: unknown key 'dependancies'. Did you mean 'dependencies'"),
        ("name: a\nsandbox:\n  network: host\n  memory: 1", "line 4: unknown key 'memory' in sandbox.*'memory_mb'"),
        ("name: a\nassets:\n  - name: b\n    sorce: c", r"line 4: unknown key 'sorce' in assets\[0\].*'source'"),
        ("name: a\nkernel_host: {adress: x}", "line 2: unknown key 'adress' in kernel_host.*'address'"),
        ("name: a\nzzz: 1", "line 2: unknown key 'zzz'. The nearest valid key is"),
        ("name: a\ntools: []\nname: b", "line 3: 'name' is already set on line 1"),
        ("name: a\n\ntools: tools.py", "line 3: tools should be a list"),
        ("name: a\ntype: poetry", "line 2: type should be 'uv', 'conda' or 'pip'"),
        (
            "name: a\nkernel_host:\n  resources: {gpu: many}",
            "line 3: kernel_host.resources.gpu should be a valid number",
        ),
        ("name: a\nassets:\n  - {name: b, source: c}", r"line 3: assets\[0\].destination is required"),
        ("name: my server", "line 1: name: 'my server' cannot be part of a tool name"),
        ("name: a\ndescription: ${AGORA_UNSET}", "line 2: the environment variable AGORA_UNSET is not set"),
        ("name: a\nsandbox:\n\tnetwork: host", "line 3: .*found a tab"),
        ("name:\xa0a\ntools: []", "line 1: .*no-break space"),
        ("```yaml\nname: a\n```", "line 1: .*Markdown fence"),
        ("name: a\ndescription: use: this", "line 2: .*quote any value"),
        ("name: a\ntools: [x\npreload: []", "line 3: .*starts on line 2"),
        ("name: a\n---\nname: b", "line 2: this is not valid YAML"),
        ("name: !!python/object/apply:os.getcwd []", "line 1: YAML tags are not supported"),
        ("- a\n- b", "line 1: expected settings"),
        ("", "line 1: name is required"),
        ("name: a\ndescription: é".encode("cp1252"), "line 2: this is not UTF-8"),
        ("name: a\ndescription: \x01", "line 2: remove the control character"),
        ("name: a\ntools: &loop [*loop]", "50 levels"),
        ("tools: " + "[" * 5000, "50 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "aliases expanded"),
        ("#" * (MAX_FILE_BYTES + 1), "larger than the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_line(load, content, message):
    with pytest.raises(ConfigError, match=f"settings.yaml.*{message}"):
        load(content)


def test_an_error_does_not_show_a_secret(load, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    with pytest.raises(ConfigError) as raised:
        load("name: a\nmax_timeout: ${SECRET}\ntools: ${SECRET}")
    assert "hunter2" not in str(raised.value)
    assert len(str(raised.value).splitlines()) == 2
