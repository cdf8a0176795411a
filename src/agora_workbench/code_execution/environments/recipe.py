"""What an environment is built from, in one form for all three types."""

import hashlib
import json
import platform
import re
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml
from packaging.requirements import InvalidRequirement, Requirement

from ...errors import ConfigError
from ...reach import closed_folders, is_contained_root
from ...yaml_text import load_yaml_text
from ..code_execution_models import ServerConfig
from . import requirements

KERNEL_REQUIREMENTS = ("ipython", "cloudpickle", "matplotlib-inline")

_FILE_NAME = re.compile(r"\S+\.(txt|in|ya?ml)")


@dataclass
class Recipe:
    type: str
    commands: list[str]
    # Lines of a requirements file: the configured ones, and those that the server adds.
    configured: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    # The interpreter that a uv or pip environment asks for, as uv takes it.
    python: str | None = None
    # Build on an interpreter that other uids can reach, which the server's own is not.
    public_python: bool = False
    channels: list[str] = field(default_factory=list)
    conda_specs: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_config(cls, config: ServerConfig, extra_requirements: Iterable[str]) -> Self:
        """Raises `ConfigError` for dependencies that cannot be read."""
        if names_a_file(config.dependency_file):
            name = config.dependency_file.strip()
            raise ConfigError(f"dependency_file takes a file's text, not its name: pass Path({name!r}).read_text().")
        recipe = cls(config.type, list(config.additional_commands))
        listed = requirements.logical_lines("\n".join(config.dependencies))
        if config.type == "conda":
            recipe._add_conda_file(config.dependency_file)
            for line in listed:
                is_pypi_only = line.startswith("-") or re.search(r"[/@;]|\[[^=]*\]|\.whl$", line)
                (recipe.configured if is_pypi_only else recipe.conda_specs).append(line)
        else:
            for line in requirements.logical_lines(config.dependency_file) + listed:
                recipe._add_requirement(line)
            recipe.public_python = is_contained_root() and bool(
                recipe.python or closed_folders(Path(sys.executable).resolve())
            )
        here = Path.cwd()
        recipe.configured = [requirements.anchor(line, here) for line in recipe.configured]
        recipe.added = sorted({*KERNEL_REQUIREMENTS, *(requirements.anchor(line, here) for line in extra_requirements)})
        return recipe

    def key(self) -> str:
        """Changes with anything that would change the build, apart from the contents of local files."""
        content = {
            **asdict(self),
            "configured": sorted(set(self.configured)),
            "for": [sys.platform, platform.machine()],
        }
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]

    def all_lines(self) -> list[str]:
        """Every requirement, with those of included files."""
        return list(requirements.flatten(self.configured + self.added, Path.cwd()))

    def direct_dependencies(self) -> dict[str, list[str]]:
        """What the operator asked for by name or by path, for `probe.py`."""
        lines = list(requirements.flatten(self.configured, Path.cwd()))
        return {
            "names": [name for line in lines if (name := requirements.project_name(line))],
            "paths": [str(path) for line in lines if (path := requirements.local_path(line))],
            "conda": [conda_name(spec) for spec in self.conda_specs],
        }

    def _add_requirement(self, line: str) -> None:
        if requirements.project_name(line) == "python":
            self.python = re.sub(r"^=+([\d.]*\d)(\.\*)?$", r"\1", line[len("python") :].replace(" ", "")) or None
            return
        is_plain = not line.startswith("-") and requirements.local_path(line) is None
        if is_plain and "://" not in line and "${" not in line:
            try:
                Requirement(line.split(" --")[0])
            except InvalidRequirement:
                is_conda = line.startswith(("name:", "channels:", "dependencies:"))
                advice = "For an environment.yml, set type to conda" if is_conda else "Give one each, as in pandas>=2.2"
                raise ConfigError(f"The dependency {line!r} is not a valid requirement. {advice}.") from None
        self.configured.append(line)

    def _add_conda_file(self, text: str) -> None:
        content = parse_conda_file(text)
        channels = [channel for channel in content.get("channels") or [] if channel != "nodefaults"]
        self.channels = channels or ["conda-forge"]
        self.variables = content.get("variables") or {}
        for item in content.get("dependencies") or []:
            if isinstance(item, str):
                self.conda_specs.append(item)
            else:
                self.configured += requirements.logical_lines("\n".join(item["pip"] or []))


def names_a_file(dependency_file: str) -> bool:
    return _FILE_NAME.fullmatch(dependency_file.strip()) is not None and not dependency_file.startswith("-")


def conda_name(spec: str) -> str:
    return re.split(r"[\s<>=!~\[]", spec.rpartition("::")[2].strip(), maxsplit=1)[0].lower()


def parse_conda_file(text: str) -> dict[str, Any]:
    """An `environment.yml`, with every scalar as text. Raises `ConfigError`."""
    problem = "With type conda, dependency_file must be the text of an environment.yml"
    try:
        content = load_yaml_text(text) or {}
    except yaml.YAMLError as error:
        raise ConfigError(f"{problem}, but it is not valid YAML: {' '.join(str(error).split())}") from None

    def is_text_list(value: Any) -> bool:
        return not value or (isinstance(value, list) and all(isinstance(item, str) for item in value))

    def is_dependency(item: Any) -> bool:
        return isinstance(item, str) or (isinstance(item, dict) and list(item) == ["pip"] and is_text_list(item["pip"]))

    if not isinstance(content, dict):
        raise ConfigError(f"{problem}, with a `dependencies:` list.")
    if unknown := set(content) - {"name", "prefix", "channels", "dependencies", "variables", "platforms", "category"}:
        raise ConfigError(f"{problem}, which takes channels, dependencies and variables, but not {min(unknown)!r}.")
    dependencies, variables = content.get("dependencies") or [], content.get("variables") or {}
    if not isinstance(dependencies, list) or not all(map(is_dependency, dependencies)):
        raise ConfigError(f"{problem}, whose `dependencies` lists packages and perhaps a `pip:` list.")
    if not is_text_list(content.get("channels")):
        raise ConfigError(f"{problem}, whose `channels` is a list of names.")
    if not isinstance(variables, dict) or not is_text_list(list(variables.values())):
        raise ConfigError(f"{problem}, whose `variables` maps names to values.")
    return content
