"""What the deployment files need to know about the user's server, found without running it or having its secrets."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..errors import ConfigError
from ..paths import SERVING_KEYS, WORKBENCH_FILES
from ..yaml_files import read_text_file
from ..yaml_text import VARIABLE, hide_braces, load_yaml_text, show_braces

PROGRAMS = ("server.py", "main.py")
MAX_VALUES = 100_000

_COMMENT = re.compile(r"(?:^|[ \t])#.*", re.MULTILINE)
_EXTRAS = {
    "conda": r"""\btype["']?\s*[:=]\s*["']?conda\b""",
    "ray": r"""\bRayHostConfig\b|\bkernel_host["']?\s*[:=](?!\s*["']?local)""",
    "semantic": r"""\btool_search_backend["']?\s*[:=]\s*["']?hybrid\b|\bembedding_model["']?\s*[:=]\s*["']?local\b""",
}


@dataclass(frozen=True)
class Project:
    """A server's `file`, which is a settings file or a program. The default server has none."""

    name: str = "python"
    file: Path | None = None
    extras: tuple[str, ...] = ("azure",)  # light, and the same image then suits every target
    variables: tuple[str, ...] = ()
    build_variables: tuple[str, ...] = ()
    state_dir: str = ""
    needs_git: bool = False
    needs_entra_ids: bool = False
    # The patterns of its own `.dockerignore`.
    ignored: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def is_program(self) -> bool:
        return self.file is not None and self.file.suffix == ".py"

    @property
    def slug(self) -> str:
        """The name as Docker, Kubernetes and Azure all accept it."""
        slug = re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-")
        return (slug if re.match(r"[a-z].", slug) else f"workbench-{slug}")[:24].rstrip("-")


def find_project(server: Path | str | None = None) -> Project:
    """The server in `server`, a file or a folder; else the one in the working folder; else the default one."""
    place = Path(os.path.abspath(os.path.expanduser(server or ".")))
    file = _server_file_in(place) if place.is_dir() else place
    if file is None:
        if server:
            raise ConfigError(f"{place} has no workbench.yaml. Give --server the server's YAML file or program.")
        return Project()
    text = read_text_file(file)
    settings = {} if file.suffix == ".py" else _parse(file, text)
    settings.pop("additional_commands", None)  # its variables are the shell's

    catalog = _text_of(file.parent, settings.get("catalog") or "catalog.yaml")
    everything = "\n".join([_COMMENT.sub("", text), catalog, _text_of(file.parent, settings.get("dependency_file"))])
    named = re.search(r"""ServerConfig\(\s*name\s*=\s*["']([\w.-]+)["']""", text)
    choices = everything if file.suffix == ".py" else "\n".join([_choices(settings), catalog])
    extras = ("azure", *(extra for extra, sign in _EXTRAS.items() if re.search(sign, choices)))
    warnings = [
        f"the image will not have {path}. Move it beside the server's file, or mount it."
        for path in _paths_outside(settings, file.parent)
    ]
    if file.suffix == ".py" and not re.search(r"\.main\(", everything):
        warnings.append(f"the image runs {file.name} with --warm, --host and --port. End it with `server.main()`.")
    if "ray" in extras:
        warnings.append("these files start no Ray cluster. Run the image on its nodes, and the server on its head.")
    return Project(
        name=_with_defaults(settings.get("name")) or (named[1] if named else file.parent.name),
        file=file,
        extras=extras,
        variables=_variables([catalog, *settings.values()]),
        build_variables=_variables([catalog, *(value for key, value in settings.items() if key not in SERVING_KEYS)]),
        state_dir=_with_defaults(settings.get("state_dir")),
        needs_git="git+" in everything,
        needs_entra_ids="create_entra_auth_config" in everything,
        ignored=tuple(filter(None, _text_of(file.parent, ".dockerignore").splitlines())),
        warnings=tuple(warnings),
    )


def _choices(settings: dict[str, Any]) -> str:
    """The settings that call for extras, as a program would write them. A variable counts as its default."""
    host = settings.get("kernel_host")
    lines = [f"{key}={_with_defaults(settings.get(key))}" for key in ("type", "tool_search_backend")]
    if host and _with_defaults(host) not in ("local", "null", "~"):
        lines.append("RayHostConfig")
    return "\n".join(lines)


def _server_file_in(folder: Path) -> Path | None:
    for name in WORKBENCH_FILES:
        if os.path.lexists(folder / name):
            return folder / name
    for name in PROGRAMS:
        if (folder / name).is_file() and b"agora_workbench" in (folder / name).read_bytes():
            return folder / name
    return None


def _parse(file: Path, text: str) -> dict[str, Any]:
    try:
        settings = load_yaml_text(hide_braces(text))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ConfigError(f"{file}, line {mark.line + 1 if mark else 1}: this is not valid YAML.") from None
    if not isinstance(settings, dict) or not settings.get("name"):
        raise ConfigError(f"{file} does not describe a server: it needs a line such as `name: weather`.")
    return settings


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    for _ in range(MAX_VALUES):  # aliases can make a small file vast
        if not pending:
            return
        value = pending.pop()
        if isinstance(value, str):
            yield show_braces(value)
        elif isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value


def _variables(value: Any) -> tuple[str, ...]:
    """The variables that have no default."""
    uses = (use for text in _strings(value) for use in VARIABLE.finditer(text))
    return tuple(sorted({use[2] for use in uses if not use[1] and use[3] is None}))


def _with_defaults(value: Any) -> str:
    text = show_braces(value) if isinstance(value, str) else ""
    return VARIABLE.sub(lambda use: use[0][1:] if use[1] else use[3] or "", text)


def _text_of(folder: Path, name: Any) -> str:
    """A file beside the server's, without comments, or `""` if there is no such file."""
    exists = isinstance(name, str) and os.path.isfile(folder / name)
    return _COMMENT.sub("", read_text_file(folder / name)) if exists else ""


def _paths_outside(settings: dict[str, Any], home: Path) -> Iterator[str]:
    keys = ("tools", "skills", "catalog", "assets", "dependencies", "dependency_file")
    sandbox = settings.get("sandbox")
    readable = sandbox.get("readable_paths") if isinstance(sandbox, dict) else None
    for text in sorted(set(_strings([readable, *(settings.get(key) for key in keys)]))):
        climbs_out = os.path.normpath(text).split("/")[0] == ".."
        if (climbs_out or text.startswith(("/", "~"))) and os.path.exists(home / os.path.expanduser(text)):
            yield text
