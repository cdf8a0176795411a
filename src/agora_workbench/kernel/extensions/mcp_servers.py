"""Other MCP servers' tools as functions, such as `github.list_issues(...)`. The server makes the calls."""

from __future__ import annotations

import base64
import inspect
import json
import types
from collections.abc import Callable, Iterator
from typing import Any

from ..json_values import NoJsonFormError, simplified
from ..runtime import Runtime, ServerRequestError
from ..tool_objects import SourceText
from .tools import add_listing, traced


class McpToolError(RuntimeError):
    """A tool of another MCP server reported an error, or its server could not be reached."""


def install(runtime: Runtime, settings: dict[str, Any]) -> None:
    servers = {name: _server(runtime, name, tools) for name, tools in settings["servers"].items()}
    for name, server in servers.items():
        if name not in runtime.provided:
            runtime.provide(name, server)
    # A way to a server whose name is taken, as `time` is after `import time`.
    runtime.provide("mcp_servers", types.SimpleNamespace(**servers))
    runtime.provide("McpToolError", McpToolError)

    def listing() -> Iterator[str]:
        for name, server in servers.items():
            for tool in dir(server):
                function = getattr(server, tool)
                summary = (function.__doc__ or "").partition("\n")[0]
                yield f"{name}.{tool}{inspect.signature(function)}\n    {summary}"

    add_listing(runtime, listing)


def _server(runtime: Runtime, name: str, tools: list[dict[str, Any]]) -> Any:
    """An object whose only attributes are the server's tools, so that no tool's name is taken."""
    definitions: dict[str, dict[str, Any]] = {}
    functions: dict[str, Callable[..., Any]] = {}

    def define(tools: list[dict[str, Any]]) -> None:
        for removed in functions.keys() - {tool["name"] for tool in tools}:
            del functions[removed], definitions[removed]
        for tool in tools:
            if definitions.get(tool["name"]) != tool:
                definitions[tool["name"]] = tool
                label = f"{name}.{tool['name']}"
                # As a helper, a function that the user has put in a variable is saved by name.
                runtime.provided[label] = traced(runtime, label, _function(runtime, name, tool))
                functions[tool["name"]] = runtime.provided[label]

    def refresh() -> None:
        define(_ask(runtime, "mcp_list", {"server": name}))

    class McpServer:
        def __getattr__(self, tool: str) -> Any:
            # The server may have been down when this kernel was made. Python and IPython probe private names.
            if tool not in functions and not tool.startswith("_"):
                refresh()
            if tool not in functions:
                raise AttributeError(f"{name} has no tool {tool!r}. It has: {', '.join(functions) or 'none'}.")
            return functions[tool]

        def __dir__(self) -> list[str]:
            try:
                if not functions:
                    refresh()
            except McpToolError:
                pass
            return list(functions)

        def __repr__(self) -> str:
            return f"<MCP server {name}: {', '.join(dir(self)) or 'unavailable'}>"

    define(tools)
    return McpServer()


def _function(runtime: Runtime, server: str, tool: dict[str, Any]) -> Callable[..., Any]:
    keys = {parameter["name"]: parameter["key"] for parameter in tool["parameters"]}
    optional = {parameter["name"] for parameter in tool["parameters"] if not parameter["required"]}
    nullable = {parameter["name"] for parameter in tool["parameters"] if "None" in parameter["annotation"].split(" | ")}
    parameters = [
        inspect.Parameter(
            parameter["name"],
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=inspect.Parameter.empty if parameter["required"] else parameter["default"],
            annotation=SourceText(parameter["annotation"]),
        )
        for parameter in tool["parameters"]
    ]
    if tool["takes_more"]:
        parameters.append(inspect.Parameter(tool["takes_more"], inspect.Parameter.VAR_KEYWORD))
    signature = inspect.Signature(parameters)
    names = {key: name for name, key in keys.items()}

    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **{names.get(key, key): value for key, value in kwargs.items()}).arguments
        arguments = given.pop(tool["takes_more"], {})
        for name, value in given.items():
            # The signature shows None for a parameter that has no default, so None means that it is left out.
            if value is not None or name not in optional or name in nullable:
                arguments[keys[name]] = value
        try:
            plain = json.loads(json.dumps(arguments, default=simplified, allow_nan=False))
        except NoJsonFormError as error:
            raise TypeError(f"An MCP tool takes JSON values, and {error}. Convert it first.") from None
        return _value_of(_ask(runtime, "mcp_call", {"server": server, "tool": tool["name"], "arguments": plain}))

    call.__doc__ = tool["doc"]
    call.__signature__ = signature  # pyright: ignore[reportFunctionMemberAccess]
    return call


def _ask(runtime: Runtime, op: str, args: dict[str, Any]) -> Any:
    try:
        return runtime.ask(op, args)
    except ServerRequestError as error:
        raise McpToolError(str(error)) from None


def _value_of(result: dict[str, Any]) -> Any:
    if "value" in result:
        return result["value"]
    values = [_block_value(block) for block in result["content"]]
    return values[0] if len(values) == 1 else values or None


def _block_value(block: dict[str, Any]) -> Any:
    if block.get("type") == "text":
        text = block["text"]
        try:
            return json.loads(text) if text.lstrip()[:1] in ("{", "[") else text
        except ValueError:
            return text
    if block.get("type") in ("image", "audio"):
        return {**block, "data": base64.b64decode(block["data"])}
    if "blob" in block.get("resource", ()):
        return {**block, "resource": {**block["resource"], "blob": base64.b64decode(block["resource"]["blob"])}}
    return block
