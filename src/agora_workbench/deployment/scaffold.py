"""Filling the templates in for one server."""

import json
import os
import posixpath
import re
import shlex
import sys
from importlib.metadata import version
from pathlib import Path

from ..errors import ConfigError
from .files import read_tree
from .project import Project
from .wheel import DISTRIBUTION, installed_versions, pack_wheel, wheel_name

TEMPLATES = Path(__file__).parent / "templates"
FOLDERS = {"docker": "docker", "azure": "azure", "activity-ui": "activity_ui", "kubernetes": "kubernetes"}

APP = "/app"
IMAGE_HOME = "/opt/workbench"
DEFAULT_STATE_DIR = "/var/lib/workbench"

INSTALL_GIT = "RUN apt-get update && apt-get install --yes --no-install-recommends git && rm -rf /var/lib/apt/lists/*\n"
# A line that names agora-workbench would replace our wheel with the project of that name on PyPI.
INSTALL_REQUIREMENTS = (
    "RUN grep -viE 'agora[-_.]workbench' requirements.txt > requirements.image.txt; \\\n"
    "    pip install --no-cache-dir --requirement requirements.image.txt"
)

# A placeholder alone on its line takes the line with it when it is empty.
_PLACEHOLDER = re.compile(r"^@@(\w+)@@\n|@@(\w+)@@", re.MULTILINE)


def scaffold(target: str, project: Project, output_dir: Path) -> dict[str, bytes]:
    """The files of `target`, by their path under `output_dir`."""
    if target != "all" and target not in FOLDERS:
        raise ConfigError(f"There is no target {target!r}. Choose from {', '.join(FOLDERS)} and all.")
    values = _values(project, Path(os.path.abspath(output_dir)))
    files: dict[str, bytes] = {}
    for folder in FOLDERS.values() if target == "all" else [FOLDERS[target]]:
        for name, template in read_tree(TEMPLATES / folder).items():
            # The suffix and the spelt-out dot keep git and linters from taking a template for the real thing.
            files[f"{folder}/{name.removesuffix('.in')}".replace("/dot-", "/.")] = _fill(template.decode(), values)
        if folder in ("docker", "activity_ui"):
            pins = installed_versions(list(project.extras) if folder == "docker" else [])
            files[f"{folder}/{wheel_name()}"] = pack_wheel()
            files[f"{folder}/constraints.txt"] = "".join(f"{pin}\n" for pin in pins).encode()
    if project.file is not None:
        files.pop("docker/workbench.yaml", None)
    return files


def _fill(template: str, values: dict[str, str]) -> bytes:
    def replace(match: re.Match[str]) -> str:
        if match[2]:
            return values[match[2]]
        return f"{values[match[1]]}\n" if values[match[1]] else ""

    return _PLACEHOLDER.sub(replace, template).encode()


def _values(project: Project, output_dir: Path) -> dict[str, str]:
    state_dir = posixpath.normpath(
        posixpath.join(APP, re.sub("^~", IMAGE_HOME, project.state_dir or DEFAULT_STATE_DIR))
    )
    if state_dir in ("/", APP, IMAGE_HOME) or "$" in state_dir or not state_dir.isprintable():
        raise ConfigError(f"A volume cannot be mounted at the state_dir {project.state_dir!r}. Name a plain subfolder.")
    variables = [f"# {name}=" for name in project.variables]
    return {
        "slug": project.slug,
        "version": version(DISTRIBUTION),
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "wheel": wheel_name(),
        "extras": ",".join(project.extras),
        "state_dir": _json(state_dir),
        "state_dir_bicep": "'{}'".format(re.sub(r"([\\'])", r"\\\1", state_dir)),
        "variables_env": "\n".join(["", "# The server's settings use these.", *variables] if variables else []),
        **_command_values(project),
        **_context_values(project, output_dir, state_dir),
    }


def _command_values(project: Project) -> dict[str, str]:
    """What the Dockerfile runs."""
    file = f"./{project.file.name if project.file else 'workbench.yaml'}"
    serve = ["python", file] if project.is_program else ["agora-workbench", "serve", file]
    warm = ["python", file, "--warm"] if project.is_program else ["agora-workbench", "warm", file]
    if project.needs_entra_ids:  # the program makes its auth_config even when it only warms
        warm = ["ENTRA_CLIENT_ID=unused", "ENTRA_TENANT_ID=unused", *warm]
    if "ray" in project.extras:  # warming would need the cluster
        warm = ["echo", "Each Ray node does this when it joins."]
    mounts = [f"--mount=type=secret,id={name},env={name}" for name in project.build_variables]
    has_requirements = project.file is not None and project.file.with_name("requirements.txt").is_file()
    return {
        "syntax": "# syntax=docker/dockerfile:1" if mounts else "",
        "system_packages": INSTALL_GIT if project.needs_git else "",
        "install_requirements": INSTALL_REQUIREMENTS if project.is_program and has_requirements else "",
        "warm": " ".join([*mounts, shlex.join(warm)]),
        "serve": _json([*serve, "--host", "0.0.0.0", "--port", "8000"]),
    }


def _context_values(project: Project, output_dir: Path, state_dir: str) -> dict[str, str]:
    """What the build can see. Its context is the server's folder; if our wheel is outside that, there is a second."""
    docker = output_dir / "docker"
    home = project.file.parent if project.file else docker
    context, way_back = os.path.relpath(home, docker), os.path.relpath(docker, home)
    if not f"{context}{way_back}{project.file and project.file.name}".isprintable():
        raise ConfigError("A path to the server has a line break or a control character in it. Rename it.")
    # COPY would read other characters as patterns or variables.
    inside = docker.is_relative_to(home) and re.fullmatch(r"[\w ./+-]+", way_back) is not None
    wheel_files = [
        os.path.normpath(f"{way_back if inside else '.'}/{name}") for name in (wheel_name(), "constraints.txt")
    ]

    ignored = [_literal_pattern(posixpath.relpath(state_dir, APP))] if state_dir.startswith(f"{APP}/") else []
    if inside and output_dir != home and project.file:
        ignored += [os.path.relpath(output_dir / folder, home) for folder in FOLDERS.values()]
    if inside and project.file:
        ignored += [f"!{path}" for path in wheel_files]

    compose, shell = [], []
    if not inside:
        compose.append("      additional_contexts: {workbench: .}")
        shell.append(' --build-context "workbench=$docker_dir"')
    if secrets := project.build_variables:
        compose.append(f"      secrets: {_json(secrets)}")
        shell += [f" --secret id={name},env={name}" for name in secrets]
    sources = [f'  "{name}": {{environment: "{name}"}}' for name in secrets]
    return {
        "copy_wheel": f"COPY {'' if inside else '--from=workbench '}{_json([*wheel_files, '/tmp/'])}",
        # Docker reads our list in place of the folder's own.
        "own_ignored": "\n".join(project.ignored),
        "ignored": "\n".join(ignored),
        "context_compose": _json(context.replace("$", "$$")),
        "dockerfile_compose": _json(os.path.normpath(f"{way_back}/Dockerfile").replace("$", "$$")),
        "more_build_compose": "\n".join(compose),
        "secrets_compose": "\n".join(["", "secrets:", *sources] if sources else []),
        "context_shell": f'"$docker_dir/"{shlex.quote(context)}',
        "more_build_shell": "".join(shell),
    }


def _json(value: object) -> str:
    """Quoted in the one way that Dockerfiles, YAML and Helm's templates all read."""
    return json.dumps(value, ensure_ascii=False)


def _literal_pattern(path: str) -> str:
    return re.sub(r"([*?\[\]\\!#])", r"\\\1", path)
