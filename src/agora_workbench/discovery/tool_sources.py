"""Find the tools in a file, a folder or a package, and what a kernel needs in order to import them."""

import ast
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from .functions import Function, SourceModule, define_tool, read_module, undescribed_tool
from .neighbours import named_paths
from .tool_schema import ToolDefinition

MAX_FILES = 2000
_NOT_TOOLS = re.compile(r"[._].*|tests?|test_.*|.*_test|conftest|setup|noxfile|node_modules|site-packages")
_NOT_PACKAGES = {"benchmarks", "build", "dist", "doc", "docs", "examples", "notebooks", "scripts"}
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass
class ToolSource:
    """One entry of `tools`."""

    entry: str
    tools: list[ToolDefinition] = field(default_factory=list)
    # Names that are tools if a kernel finds a function in them: each has a `name`, a `module`, and is `listed` or not.
    variables: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # Top-level modules that are not installed, with the file or folder of each.
    modules: dict[str, Path] = field(default_factory=dict)
    readable: list[Path] = field(default_factory=list)
    # Folders that the code uses and that `readable` lacks.
    unshared: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # What to install. Unless it is a local project, its tools are known only after `read_installed`.
    requirement: str = ""
    awaits_environment: bool = False


def read_source(entry: str, home: Path) -> ToolSource:
    """Read a path (relative to `home`), or note a package for later. Raises `ConfigError` if it can be neither."""
    source = ToolSource(entry)
    path = Path(os.path.abspath(home / os.path.expanduser(entry)))
    if not entry.strip():
        raise ConfigError("tools: an entry is empty. Give a Python file, a folder or a package.")
    # `tools: [analysis]` means the file beside it, and must not install a stranger's package of that name.
    if not os.path.exists(path) and os.path.isfile(f"{path}.py"):
        path = Path(f"{path}.py")
    if not os.path.exists(path):
        _note_package(source, path)
    elif path.is_file() and path.name.endswith(_ARCHIVES):
        source.requirement, source.awaits_environment = str(path), True
    elif path.is_file() and path.suffix == ".py":
        _read_file(source, path)
    elif not path.is_dir():
        raise ConfigError(f"tools: {path} is not a Python file (*.py), a folder or a wheel.")
    elif _is_project(path):
        source.requirement = f"-e {path.as_uri()}"
        # An editable install puts this on the import path anyway; naming it gets its dot files hidden.
        source.readable.append(path / "src" if (path / "src").is_dir() else path)
        for name, location in _project_modules(path).items():
            _add_tools(source, _Modules({name: location}), name)
        source.awaits_environment = not (source.tools or source.variables or source.problems)
    else:
        _read_folder(source, path)
    return source


def read_installed(source: ToolSource, prefix: Path) -> None:
    """Fill in the tools of a package, from its files in the built environment at `prefix`."""
    sites = sorted({site.resolve() for site in prefix.glob("lib/python*/site-packages")})
    links = [line for site in sites for file in site.glob("*.pth") for line in _lines(file)]
    folders = [*sites, *(Path(line) for line in links if os.path.isabs(line))]
    for name in _installed_modules(source, sites):
        top = name.partition(".")[0]
        if location := next(filter(None, (locate_module(folder, top) for folder in folders)), None):
            _add_tools(source, _Modules({top: location}), name)
    source.awaits_environment = False
    if not (source.tools or source.variables or source.problems):
        source.problems.append(
            f"No public functions were found for '{source.entry}' in the kernel's environment. "
            "Name a Python file, a folder, a package to install, or a dotted module of one of the dependencies."
        )


def locate_module(folder: Path, name: str) -> Path | None:
    """The file or folder from which Python would import `name`."""
    package, file = folder / name, folder / f"{name}.py"
    if os.path.isfile(package / "__init__.py"):
        return package
    if os.path.isfile(file):
        return file
    return package if os.path.isdir(package) and any(package.glob("*.py")) else None


class _Modules:
    """The modules beneath some top-level names. Each is parsed when it is first asked for."""

    def __init__(self, roots: dict[str, Path]) -> None:
        self._roots = roots
        self._parsed: dict[str, SourceModule] = {}

    def location(self, name: str) -> Path | None:
        top, *parts = name.split(".")
        root = self._roots.get(top)
        return locate_module(root.joinpath(*parts[:-1]), parts[-1]) if root and parts else root

    def get(self, name: str) -> SourceModule | None:
        if name not in self._parsed and (location := self.location(name)):
            file = location / "__init__.py" if location.is_dir() else location
            if file.is_file():
                self._parsed[name] = read_module(name, file)
        return self._parsed.get(name)

    def walk(self, name: str) -> Iterator[SourceModule]:
        """A module and its public submodules. A package that lists its functions in `__all__` speaks for them all."""
        module, location = self.get(name), self.location(name)
        if module:
            yield module
        if location and location.is_dir() and not (module and module.exported and any(self.public(module))):
            for child in _public_children(location):
                if len(self._parsed) > MAX_FILES:
                    raise ConfigError(f"tools: {location} has over {MAX_FILES} Python files. Name a smaller part.")
                yield from self.walk(f"{name}.{child}")

    def public(self, module: SourceModule) -> Iterator[tuple[str, Function, SourceModule]]:
        """A module's public functions, each with the module that defines it. Only `__init__.py` re-exports unasked."""
        names = module.exported
        if names is None:
            names = list(module.functions)
            if module.path.stem == "__init__":
                stars = filter(None, map(self.get, module.star_imports))
                names += [*module.aliases, *(name for star in stars for name in star.exported or star.functions)]
        for name in dict.fromkeys(names):
            if not name.startswith("_") and (found := self._definition(module, name, set())):
                yield name, *found

    def _definition(
        self, module: SourceModule, name: str, visited: set[tuple[str, str]]
    ) -> tuple[Function, SourceModule] | None:
        if name in module.functions:
            return module.functions[name], module
        visited.add((module.name, name))
        origins = [module.aliases[name]] if name in module.aliases else [f"{m}.{name}" for m in module.star_imports]
        for origin in origins:
            module_name, _, attribute = origin.rpartition(".")
            other = None if (module_name, attribute) in visited else self.get(module_name)
            if other and (found := self._definition(other, attribute, visited)):
                return found
        return None


def _add_tools(source: ToolSource, modules: _Modules, name: str) -> None:
    seen: set[tuple[str, Function]] = set()
    only = Path(source.entry).stem
    for module in modules.walk(name):
        if module.problem:
            source.problems.append(f"The tools in {module.path} cannot be described: {module.problem}")
            # The kernel has the last word: its Python may be newer than ours.
            source.tools += (undescribed_tool(name, module.name) for name in module.lost_functions)
        public = list(modules.public(module))
        for tool_name, function, defined_in in public:
            if (tool_name, function) not in seen:
                seen.add((tool_name, function))
                source.tools.append(define_tool(tool_name, function, defined_in, module.name))
        # A script with no sign of a function is not imported, since that would run it.
        if public or module.exported or any(module.variables.values()) or (module.functions and module.name == only):
            known = {*module.classes, *(tool_name for tool_name, _, _ in public)}
            source.variables += (
                {"name": each, "module": module.name, "listed": module.exported is not None}
                for each in dict.fromkeys(module.variables if module.exported is None else module.exported)
                if each not in known and each.isidentifier() and not each.startswith("_")
            )


def _read_file(source: ToolSource, path: Path) -> None:
    name, module = _module_name(path), read_module("", path)
    top = path.parents[min(max(module.relative_depth, 1), len(path.parents)) - 1]
    package = _outermost_package(top)
    if path.stem == "__init__":
        _read_folder(source, path.parent)
    elif module.relative_depth or (package and package.name in module.imports):
        _read_in_package(source, package or top, path.with_suffix(""))
    else:
        source.modules[name] = path
        _add_neighbours(source, module, path.parent)
        source.readable += source.modules.values()
        for file in (each for each in source.modules.values() if each.is_file()):
            _add_data(source, file)
        _add_tools(source, _Modules(source.modules), name)


def _read_folder(source: ToolSource, folder: Path) -> None:
    if package := _outermost_package(folder):
        _read_in_package(source, package, folder)
    elif any(read_module("", file).relative_depth for file in folder.glob("*.py")):
        _read_in_package(source, folder, folder)
    else:
        source.modules = {_module_name(child): child for child in sorted(folder.iterdir()) if _holds_code(child)}
        source.readable.append(folder)
        modules = _Modules(source.modules)
        for name in sorted(source.modules):
            if not _NOT_TOOLS.fullmatch(name):
                _add_tools(source, modules, name)


def _read_in_package(source: ToolSource, package: Path, target: Path) -> None:
    top = package.name.replace(".", "_")
    source.modules[top] = package
    source.readable.append(package)
    _add_tools(source, _Modules(source.modules), ".".join([top, *target.relative_to(package).parts]))
    # Scripts in a package's folder often import each other by their plain names as well.
    source.modules |= {file.stem: file for file in package.glob("*.py") if file.stem not in (top, "__init__")}


def _add_neighbours(source: ToolSource, module: SourceModule, folder: Path) -> None:
    """Add the modules beside a file that it imports, directly or not. The rest of its folder stays private."""
    for name in sorted(module.imports - sys.stdlib_module_names):
        if name not in source.modules and (location := locate_module(folder, name)):
            source.modules[name] = location
            for file in [location] if location.is_file() else sorted(location.rglob("*.py"))[:MAX_FILES]:
                _add_neighbours(source, read_module(name, file), folder)


def _add_data(source: ToolSource, file: Path) -> None:
    """Share the files that a module opens beside itself, and note what it cannot have."""
    try:
        paths, folder = named_paths(read_module("", file).tree or ast.Module([], [])), file.parent
    except RecursionError:  # Generated code can chain thousands of terms.
        return
    source.readable += paths.files(folder)
    source.unshared += paths.folders(folder)
    source.warnings += (
        f"{file} opens '{path.relative_to(folder)}' from the working folder, which is each session's own. "
        f"Write Path(__file__).parent / '{path.relative_to(folder)}'."
        for path in paths.misplaced(folder)
    )


def _public_children(folder: Path) -> list[str]:
    importable = (child for child in folder.iterdir() if "." not in child.stem)
    return sorted({child.stem for child in importable if not _NOT_TOOLS.fullmatch(child.stem) and _holds_code(child)})


def _holds_code(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix == ".py" and not path.name.startswith(".")
    is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
    return "." not in path.name and not (path.is_symlink() or is_environment) and any(path.rglob("*.py"))


def _module_name(file: Path) -> str:
    return file.stem.replace(".", "_")


def _outermost_package(folder: Path) -> Path | None:
    package = None
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        package, folder = folder, folder.parent
    return package


def _is_project(folder: Path) -> bool:
    if not (settings := folder / "pyproject.toml").is_file() or (folder / "setup.py").is_file():
        return (folder / "setup.py").is_file()
    try:
        return bool({"project", "build-system"} & tomllib.loads(settings.read_text("utf-8-sig")).keys())
    except ValueError as error:
        raise ConfigError(f"tools: {settings} is not valid TOML: {error}") from error


def _project_modules(project: Path) -> dict[str, Path]:
    """A project's packages, in the src or the flat layout; without any, its single modules."""
    folder = project / "src" if (project / "src").is_dir() else project
    names = [name for name in _public_children(folder) if name not in _NOT_PACKAGES]
    found = {name: locate_module(folder, name) or folder / name for name in names}
    packages = {name: location for name, location in found.items() if (location / "__init__.py").is_file()}
    return packages if packages and folder == project else found


def _note_package(source: ToolSource, path: Path) -> None:
    from packaging.requirements import InvalidRequirement, Requirement

    entry = source.entry
    source.awaits_environment = True
    if re.match(r"[\w+]+://", entry):
        source.requirement = entry
        return
    try:
        is_package = bool(Requirement(entry).url) or not entry.endswith((".py", ".ipynb", *_ARCHIVES))
    except InvalidRequirement:
        is_package = False
    if not is_package:
        raise ConfigError(f"tools: {path} does not exist. Give a Python file, a folder or the name of a package.")
    if entry.partition(".")[0] in sys.stdlib_module_names:
        raise ConfigError(f"tools: '{entry}' is in the standard library. Wrap the functions that you want in a file.")
    # `package.module` names part of something that the dependencies install.
    source.requirement = "" if re.fullmatch(r"\w+(\.\w+)+", entry) else entry


def _installed_modules(source: ToolSource, sites: list[Path]) -> list[str]:
    from importlib.metadata import distributions
    from urllib.parse import unquote

    from packaging.utils import canonicalize_name

    if not source.requirement:
        return [source.entry]
    requirement = source.requirement.removeprefix("-e ")
    named = re.match(r"([\w.-]+)\s*(?:$|[\[<>=!~@;(])", requirement)
    url = unquote(re.sub(r"^\w+\+|(@[^/]*)?(#.*)?$", "", requirement))
    for distribution in distributions(path=[str(site) for site in sites]):
        origin = unquote(distribution.read_text("direct_url.json") or "")
        if canonicalize_name(distribution.name) == canonicalize_name(named[1]) if named else f'{url}"' in origin:
            tops = {file.parts[0].removesuffix(".py") for file in distribution.files or () if file.suffix == ".py"}
            tops |= set((distribution.read_text("top_level.txt") or "").split())
            public = sorted(top for top in tops if top.isidentifier() and not _NOT_TOOLS.fullmatch(top))
            return public or [canonicalize_name(distribution.name).replace("-", "_")]
    return []


def _lines(file: Path) -> list[str]:
    return file.read_text("utf-8", errors="replace").splitlines()
