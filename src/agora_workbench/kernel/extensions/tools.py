"""Domain tools as ordinary functions in the kernel's namespace."""

from __future__ import annotations

import base64
import contextlib
import functools
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .. import tool_objects, tool_trace
from ..tool_modules import ToolModules, reason_for

if TYPE_CHECKING:
    from ..runtime import Runtime

_traces: dict[Runtime, tool_trace.Trace] = {}
_listings: dict[Runtime, list[Callable[[], Iterable[str]]]] = {}


def traced(
    runtime: Runtime, name: str, function: Callable[..., Any], defaults: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`function`, with its calls reported in `tool_calls` under `name`."""
    if runtime not in _traces:
        _traces[runtime] = tool_trace.Trace()
        runtime.after_cell.append(_traces[runtime].drain_into)
    return tool_trace.wrap(_traces[runtime], name, function, defaults or {})


def add_listing(runtime: Runtime, listing: Callable[[], Iterable[str]], *, first: bool = False) -> None:
    """Have `list_tools()` print these entries too. Extensions are installed in no fixed order."""
    listings = _listings.setdefault(runtime, [])

    def list_tools() -> None:
        """Print each tool's signature and summary. `help(tool)` tells more."""
        print("\n".join(entry for each in listings for entry in each()))

    if not listings:
        runtime.provide("list_tools", list_tools)
    listings.insert(0 if first else len(listings), listing)


def install(runtime: Runtime, settings: dict[str, Any]) -> dict[str, Any]:
    """Provide every tool. Reports why some could not be imported, and those that only the import revealed."""
    modules = ToolModules(careful=settings.get("careful", False))
    listing: dict[str, str] = {}
    failed: dict[str, str] = {}
    found: list[dict[str, Any]] = []
    made: dict[str, Any] = {}
    add_listing(runtime, listing.values, first=True)
    for source in settings["sources"]:
        with_tools = {tool["module"].partition(".")[0] for tool in [*source["tools"], *source.get("variables", ())]}
        renamed = modules.add(source["modules"], with_tools, prefer_installed=source.get("prefer_installed", False))
        for tool in source["tools"]:
            name, module = tool["name"], _renamed(tool["module"], renamed)
            listing[name] = f"{tool['signature']}\n    {tool['summary']}"
            try:
                function = modules.load(module, name)
            except ImportError as error:
                failed[name] = str(error)
                listing[name] += f"\n    Unavailable: {error}"
                function = _retrying(modules, module, name, tool["summary"])
            if "declared" in tool:
                runtime.provide(name, traced(runtime, name, *_as_declared(name, function, tool["declared"])))
            else:
                runtime.provide(name, _traced_plain(runtime, name, function))
        for tool, function in _made_functions(modules, source, renamed, failed):
            name, summary = tool["name"], " ".join(tool["doc"].partition("\n\n")[0].split())[:200]
            if made.get(name) is function:  # A package and its module both offer it.
                continue
            made[name] = function
            found.append(tool)
            listing[name] = f"{name}{tool['parameters']}\n    {summary}"
            runtime.provide(name, _traced_plain(runtime, name, function))
    modules.extend_path()
    return {"failed": failed, "found": found}


def _retrying(modules: ToolModules, module: str, name: str, summary: str) -> Callable[..., Any]:
    """Stands in for a tool that could not be imported. A session may since have installed what was missing."""

    def unavailable(*args: Any, **kwargs: Any) -> Any:
        try:
            function = modules.load(module, name, again=True)
        except (Exception, SystemExit) as error:
            reason = error if type(error) is ImportError else reason_for(error)
            raise ImportError(f"The tool '{name}' cannot be imported: {reason}") from None
        return function(*args, **kwargs)

    unavailable.__doc__ = summary
    return unavailable


def _made_functions(
    modules: ToolModules, source: dict[str, Any], renamed: dict[str, str], failed: dict[str, str]
) -> Iterator[tuple[dict[str, Any], Callable[..., Any]]]:
    """The functions among a source's variables, such as partials, aliases and what a factory returned."""
    for variable in source.get("variables", ()):
        module = _renamed(variable["module"], renamed)
        try:
            value = modules.variable(module, variable["name"])
        except ImportError as error:
            # Where the module has other tools, they carry the news.
            if str(error) not in failed.values():
                failed[f"those of {variable['module']}"] = str(error)
            continue
        with contextlib.suppress(Exception):  # An object can raise anything when it is looked at.
            listed = variable["listed"] and callable(value) and not isinstance(value, type)
            if listed or tool_objects.is_own_function(value, {module.partition(".")[0], *source["modules"]}):
                yield {**variable, **tool_objects.describe(value)}, value


def _renamed(module: str, renamed: dict[str, str]) -> str:
    top, dot, rest = module.partition(".")
    return renamed.get(top, top) + dot + rest


def _traced_plain(runtime: Runtime, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """With the signature and docstring that its author wrote, whatever it has been wrapped in since."""
    original = None
    with contextlib.suppress(Exception):
        original = tool_objects.hidden_original(function, name)
    tool = traced(runtime, name, _revealed(function, original) if original else function)
    tool.__doc__ = tool_objects.documentation(original or function) or None
    return tool


def _revealed(function: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def async_call(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    return functools.wraps(original)(async_call if inspect.iscoroutinefunction(function) else call)


def _as_declared(
    name: str, function: Callable[..., Any], declared: dict[str, Any]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Give `function` the parameters of its `ToolDefinition`, and pass them all by keyword. Returns their defaults."""
    names = [parameter["name"] for parameter in declared["parameters"]]
    required = {parameter["name"] for parameter in declared["parameters"] if "default" not in parameter}
    defaults: dict[str, Any] = {}
    for parameter in declared["parameters"]:
        # Where a default's class is not in this environment, the function's own default applies.
        with contextlib.suppress(Exception):
            defaults[parameter["name"]] = pickle.loads(base64.b64decode(parameter["default"]))
    signature = _signature(declared["parameters"], defaults)
    known = set(names)

    def keywords(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(names, args), **kwargs)
        if len(given) != len(args) + len(kwargs) or not required <= given.keys() <= known:
            raise TypeError(f"{name}() takes the arguments {', '.join(names)}")
        return {**defaults, **given}

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(**keywords(args, kwargs))

    async def async_call(*args: Any, **kwargs: Any) -> Any:
        return await function(**keywords(args, kwargs))

    tool: Any = async_call if inspect.iscoroutinefunction(function) else call
    tool.__doc__, tool.__signature__ = declared["doc"], signature
    tool.__annotations__ = {}
    return tool, defaults


def _signature(parameters: list[dict[str, Any]], defaults: dict[str, Any]) -> inspect.Signature | None:
    def parameter(each: dict[str, Any]) -> inspect.Parameter:
        module, _, name = each["type"].rpartition(".")
        return inspect.Parameter(
            each["name"],
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=defaults.get(each["name"], ...) if "default" in each else inspect.Parameter.empty,
            annotation=getattr(sys.modules.get(module), name, each["type"]),
        )

    try:
        return inspect.Signature([parameter(each) for each in parameters])
    except ValueError:  # A parameter is named like `from`, and can be passed only by position or with `**`.
        return None
