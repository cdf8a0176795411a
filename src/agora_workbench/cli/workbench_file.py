"""`workbench.yaml`: what it holds, and the server that it and the command line describe together."""

import argparse
import os
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError

from ..auth import AuthSettings
from ..auth.settings import replaced_sections
from ..code_execution.code_execution_models import RayHostConfig, ServerConfig
from ..code_execution.data_access.publishers.settings import PublisherSettings
from ..code_execution.environments.recipe import names_a_file, parse_conda_file
from ..code_execution.environments.requirements import anchor, logical_lines
from ..code_execution.features.catalog import CatalogFeature
from ..code_execution.server import CodeExecutionServer
from ..code_execution.sessions import SessionConfig, SessionManager
from ..discovery.skills import Skill, discover_skills
from ..errors import ConfigError, reason_of
from ..paths import WORKBENCH_FILES
from ..yaml_files import load_yaml_model, read_text_file

DEFAULT_SERVER = {
    "name": "python",
    "description": "Python with numpy, pandas, pyarrow and matplotlib.",
    "dependencies": ["numpy", "pandas", "pyarrow", "matplotlib"],
}


class WorkbenchFile(ServerConfig):
    """`ServerConfig`, and what a Python program would pass to the server's constructor."""

    name: str = ""  # `--name` can supply it
    auth: AuthSettings = Field(default_factory=AuthSettings, description="Who may call. Default: anyone.")
    publishers: list[PublisherSettings] = Field([], description="Where agents can send results.")
    sessions: SessionConfig = Field(default_factory=SessionConfig, description="Sessions' number and lifetime.")
    skills: list[Path] = Field([], description="Folders or Markdown files of skills.")


def load_server(source: argparse.Namespace | Path | str | None = None, **overrides: Any) -> CodeExecutionServer:
    """The server of a file, or of a command line with `server_options`. `overrides` replace settings of the file.

    Raises `ConfigError`.
    """
    args = source if isinstance(source, argparse.Namespace) else argparse.Namespace(file=source)
    settings, home = read_settings(args, unused=[*overrides, *replaced_sections()])
    settings = settings.model_copy(update=overrides)
    server = CodeExecutionServer(
        ServerConfig.model_validate({name: getattr(settings, name) for name in _server_fields(settings)}),
        session_manager=SessionManager(settings.sessions),
        auth_config=settings.auth.build(),
        publishers=[publisher.build(home) for publisher in settings.publishers],
        skills=_load_skills(settings),
        home=home,
    )
    catalog = server._core.feature(CatalogFeature)
    if file := _find_file(getattr(args, "file", None), Path.cwd()):
        catalog.keep_private(file)
    for data in getattr(args, "data", None) or []:
        catalog.add_source(data)
    return server


def read_settings(args: argparse.Namespace, unused: Collection[str] = ()) -> tuple[WorkbenchFile, Path]:
    """The settings, with every path absolute, and the folder that they were found in."""
    here = Path.cwd()
    file = _find_file(getattr(args, "file", None), here)
    if file is None:
        settings, home = WorkbenchFile.model_validate(DEFAULT_SERVER), here
    else:
        # The shell expands variables in commands, including those that only exist during a build.
        settings = load_yaml_model(file, WorkbenchFile, verbatim=["additional_commands"], unused=unused)
        home = file.parent
        _resolve_paths(settings, home)
    if (name := getattr(args, "name", None)) is not None:
        try:
            settings.name = ServerConfig(name=name).name
        except ValidationError as error:
            raise ConfigError(f"--name: {reason_of(error.errors()[0])}.") from None
    if not settings.name:
        raise ConfigError(f"{file}, line 1: name is required. Add a line such as `name: weather`.")
    settings.dependencies += [anchor(line, here) for line in getattr(args, "packages", None) or []]
    settings.tools += [_path_or_package(entry, here) for entry in getattr(args, "tools", None) or []]
    return settings, home


def _server_fields(settings: WorkbenchFile) -> set[str]:
    return settings.model_fields_set & ServerConfig.model_fields.keys()


def _find_file(given: Path | str | None, here: Path) -> Path | None:
    path = _absolute(given or ".", here)
    if not path.is_dir():
        return path
    found = next((path / name for name in WORKBENCH_FILES if os.path.lexists(path / name)), None)
    if found is None and given:
        raise ConfigError(f"{path} has no workbench.yaml. Name a file, or write one with `agora-workbench init DIR`.")
    return found


def _resolve_paths(settings: WorkbenchFile, home: Path) -> None:
    for name in ("build_dir", "state_dir", "catalog"):
        if (path := getattr(settings, name)) is not None:
            setattr(settings, name, _absolute(path, home))
    if isinstance(settings.kernel_host, RayHostConfig) and settings.kernel_host.shared_store:
        settings.kernel_host.shared_store = _absolute(settings.kernel_host.shared_store, home)
    settings.sandbox.readable_paths = [_absolute(path, home) for path in settings.sandbox.readable_paths]
    settings.skills = [_absolute(path, home) for path in settings.skills]
    settings.tools = [_path_or_package(entry, home) for entry in settings.tools]
    for asset in settings.assets:
        if "://" not in asset.source:
            asset.source = str(_absolute(asset.source, home))
    for sidecar in settings.sidecars:
        # An argument such as `sidecar.py` names a file, where a bare word might only happen to.
        sidecar.command = [
            str(home / part) if {".", "/"} & set(part) and os.path.isfile(home / part) else part
            for part in sidecar.command
        ]
    settings.dependencies = [anchor(line, home) for line in settings.dependencies]
    settings.dependency_file = _dependency_text(settings, home)
    settings.additional_commands = [
        f"cd {shlex.quote(str(home))} || exit; {command}" for command in settings.additional_commands
    ]


def _dependency_text(settings: WorkbenchFile, home: Path) -> str:
    """`dependency_file` is a file's text. In YAML it is as natural to give the file's name."""
    text = settings.dependency_file
    if names_a_file(text):
        file = _absolute(text.strip(), home)
        text, home = read_text_file(file), file.parent
    if settings.type != "conda":
        lines = logical_lines(text)
        anchored = [anchor(line, home) for line in lines]
        return text if anchored == lines else "\n".join(anchored)
    content = parse_conda_file(text)
    sections = [item for item in content.get("dependencies") or [] if isinstance(item, dict)]
    for section in sections:
        section["pip"] = [anchor(line, home) for line in section["pip"] or []]
    return yaml.safe_dump(content) if sections else text


def _load_skills(settings: WorkbenchFile) -> list[Skill]:
    if missing := next((path for path in settings.skills if not path.exists()), None):
        raise ConfigError(f"`skills` names {missing}, which does not exist. Paths are relative to the settings file.")
    return [skill for path in settings.skills for skill in discover_skills(path, domain=settings.name)]


def _path_or_package(entry: str, folder: Path) -> str:
    if "://" in entry or " @ " in entry:
        return entry
    path = _absolute(entry, folder)
    return str(path) if os.path.exists(path) or entry.endswith(".py") or "/" in entry else entry


def _absolute(path: Path | str, folder: Path) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(path)))
