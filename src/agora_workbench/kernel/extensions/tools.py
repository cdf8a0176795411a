"""Domain tools as ordinary functions in the kernel's namespace."""

from __future__ import annotations

import base64
import contextlib
import inspect
import pickle
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import tool_trace, tracebacks
from ..tool_modules import ToolModules

if TYPE_CHECKING:
    from ..runtime import Runtime

_traces: dict[Runtime, tool_trace.Trace] = {}


def traced(
    runtime: Runtime, name: str, function: Callable[..., Any], defaults: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`function`, with its calls reported in `tool_calls` under `name`."""
    if runtime not in _traces:
        _traces[runtime] = tool_trace.Trace()
        runtime.after_cell.append(_traces[runtime].drain_into)
    return tool_trace.wrap(_traces[runtime], name, function, defaults or {})


def install(runtime: Runtime, settings: dict[str, Any]) -> dict[str, Any]:
    """Provide every tool. Reports why some could not be imported."""
    modules = ToolModules(careful=settings.get("careful", False))
    listing: dict[str, str] = {}
    failed: dict[str, str] = {}

    def list_tools() -> None:
        """Print each tool's signature and summary. `help(tool)` tells more."""
        print("\n".join(listing.values()))

    runtime.provide("list_tools", list_tools)
    for source in settings["sources"]:
        with_tools = {tool["module"].partition(".")[0] for tool in source["tools"]}
        renamed = modules.add(source["modules"], with_tools, prefer_installed=source.get("prefer_installed", False))
        for tool in source["tools"]:
            name, (top, dot, rest) = tool["name"], tool["module"].partition(".")
            module = renamed.get(top, top) + dot + rest
            listing[name] = f"{tool['signature']}\n    {tool['summary']}"
            try:
                function = modules.load(module, name)
            except ImportError as error:
                failed[name] = str(error)
                listing[name] += f"\n    Unavailable: {error}"
                function = _retrying(modules, module, name, tool["summary"])
            defaults: dict[str, Any] = {}
            if "declared" in tool:
                function, defaults = _as_declared(name, function, tool["declared"])
            elif name not in failed and _is_disguised(function, name):
                function = _revealed(name, function, tool["signature"], tool["summary"])
            runtime.provide(name, traced(runtime, name, function, defaults))
    modules.extend_path()
    return {"failed": failed}


def _retrying(modules: ToolModules, module: str, name: str, summary: str) -> Callable[..., Any]:
    """Stands in for a tool that could not be imported. A session may since have installed what was missing."""

    def unavailable(*args: Any, **kwargs: Any) -> Any:
        try:
            function = modules.load(module, name, again=True)
        except (Exception, SystemExit) as error:
            reason = error if type(error) is ImportError else tracebacks.summary(error)
            raise ImportError(f"The tool '{name}' cannot be imported: {reason}") from None
        return function(*args, **kwargs)

    unavailable.__doc__ = summary
    return unavailable


def _is_disguised(function: Callable[..., Any], name: str) -> bool:
    """Whether a decorator without `functools.wraps` has hidden the function's signature and docstring."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    takes_anything = code is not None and code.co_flags & inspect.CO_VARKEYWORDS and not code.co_argcount
    return (
        bool(takes_anything) and getattr(function, "__name__", "") != name and not inspect.iscoroutinefunction(function)
    )


def _revealed(name: str, function: Callable[..., Any], signature: str, summary: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if str(error).startswith(f"{name}() "):
                error.args = (f"{error}. Call it as: {signature}",)
            raise

    call.__doc__ = f"{signature}\n\n{summary}"
    return call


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
