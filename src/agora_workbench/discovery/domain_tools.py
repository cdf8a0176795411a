"""All the domain tools of one server: those of a registry, and the plain functions of its `tools` setting."""

import builtins
import copy
import keyword
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from . import kernel_settings
from .functions import reported_tool
from .tool_registry import ToolRegistry
from .tool_schema import ToolDefinition
from .tool_sources import ToolSource, locate_module, read_installed, read_source

# What agents expect of a name in IPython, beyond Python's own builtins.
_BUILTINS = {*dir(builtins), "display", "get_ipython", "exit", "quit"}


class DomainTools:
    """Raises `ConfigError` for an entry that is neither a path nor a package."""

    def __init__(self, registry: ToolRegistry | None, entries: Sequence[str], home: Path) -> None:
        self._home = home
        self.sources = [read_source(entry, home) for entry in dict.fromkeys(entries)]
        self.registry = ToolRegistry() if registry is None else registry
        if self.sources:
            # A program's own registry is left as it is, since it may serve several servers.
            self.registry = copy.copy(self.registry)
            self.registry.tools = list(self.registry.tools)
        self._add_plain_functions(self.sources)

    def by_name(self) -> dict[str, ToolDefinition]:
        """The tools that a kernel ends up with."""
        return {tool.name: tool for tool in self.registry.tools}

    def read_installed(self, prefix: Path) -> None:
        waiting = [source for source in self.sources if source.awaits_environment]
        for source in waiting:
            read_installed(source, prefix)
        self._add_plain_functions(waiting)

    @property
    def has_variables(self) -> bool:
        """Whether a kernel may find more tools than the source shows."""
        return any(source.variables for source in self.sources)

    def add_found(self, reports: Sequence[dict[str, Any]]) -> None:
        """Take in the functions that a kernel found among the variables."""
        for report in reports:
            for source in self.sources:
                variable = {key: report[key] for key in ("name", "module", "listed")}
                if variable in source.variables:
                    source.variables.remove(variable)
                    source.tools.append(tool := reported_tool(report))
                    self.registry.register_tool(tool)
                    break

    def readable(self) -> list[Path]:
        """The files and folders that kernels import tools from, outside their environment."""
        return [*self._modules_at_home().values(), *(path for source in self.sources for path in source.readable)]

    def kernel_settings(self) -> dict[str, Any]:
        winners = self.by_name()

        def kept(tools: Sequence[ToolDefinition]) -> list[ToolDefinition]:
            return [tool for tool in tools if winners.get(tool.name) is tool]

        declared = {
            "modules": _texts(self._modules_at_home()),
            "prefer_installed": True,
            "tools": [kernel_settings.declared_function(tool) for tool in kept(self._declared())],
        }
        plain = (
            {
                "modules": _texts(source.modules),
                "tools": [*map(kernel_settings.plain_function, kept(source.tools))],
                "variables": [variable for variable in source.variables if variable["name"] not in winners],
            }
            for source in self.sources
        )
        return {"sources": [declared, *plain]}

    def problems(self, helpers: Collection[str], readable: Collection[Path]) -> list[str]:
        """What an operator should know about the files and the names. `helpers` are the kernel's own functions."""
        found = [problem for source in self.sources for problem in (*source.problems, *source.warnings)]
        found += (
            f"{source.entry} uses {folder}, which sessions cannot read. Add it to sandbox.readable_paths."
            for source in self.sources
            for folder in source.unshared
            if not any(folder.resolve().is_relative_to(root.resolve()) for root in readable)
        )
        empty = (source.entry for source in self.sources if not (source.tools or source.problems))
        found += (f"{entry} has no public functions, so it adds no tools." for entry in empty)
        earlier: dict[str, ToolDefinition] = {}
        for tool in self.registry.tools:
            called = f"The tool '{tool.name}' of {tool.module}"
            if other := earlier.get(tool.name):
                found.append(f"{called} hides the tool of the same name in {other.module}. Rename one of them.")
            if tool.name in _BUILTINS:
                found.append(f"{called} hides the Python builtin {tool.name}() from agents' code. Rename it.")
            elif tool.name in helpers:
                found.append(f"{called} has the name of a kernel helper, and one hides the other. Rename it.")
            elif not tool.name.isidentifier() or keyword.iskeyword(tool.name):
                found.append(f"{called} cannot be called, because that is not a Python name. Rename it.")
            earlier[tool.name] = tool
        return found

    def _add_plain_functions(self, sources: Sequence[ToolSource]) -> None:
        for source in sources:
            for tool in source.tools:
                self.registry.register_tool(tool)

    def _declared(self) -> list[ToolDefinition]:
        plain = {id(tool) for source in self.sources for tool in source.tools}
        return [tool for tool in self.registry.tools if id(tool) not in plain]

    def _modules_at_home(self) -> dict[str, Path]:
        """The registry's modules that lie beside the server's program, for when they are not installed."""
        names = {(tool.module_override or tool.module or "").partition(".")[0] for tool in self._declared()}
        return {name: path for name in sorted(names) if name and (path := locate_module(self._home, name))}


def _texts(modules: dict[str, Path]) -> dict[str, str]:
    return {name: str(path) for name, path in modules.items()}
