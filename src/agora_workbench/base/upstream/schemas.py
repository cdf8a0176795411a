"""An MCP tool's input schema, read as the parameters of a Python function and as headers."""

import keyword
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from mcp.shared.inbound import find_invalid_x_mcp_header, mcp_param_headers, x_mcp_header_map

from .channel import Json

_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
    "null": "None",
}
_MAX_DEPTH = 4
_MAX_CHOICES = 20


@dataclass(frozen=True)
class Parameter:
    """`key` is its name in the schema, which need not be a Python name."""

    name: str
    key: str
    annotation: str
    required: bool
    default: Any
    description: str


def python_name(name: str, taken: Collection[str] = ()) -> str:
    """`list-issues` gives `list_issues`, `from` gives `from_` and `3d` gives `_3d`."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    name = name if name.isidentifier() else f"_{name}"
    while keyword.iskeyword(name) or name in taken:
        name += "_"
    return name


def python_names(names: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """A distinct Python name for each. One that needs no change keeps its own."""
    chosen = {name: name for name in names if python_name(name, taken) == name}
    for name in names:
        if name not in chosen:
            chosen[name] = python_name(name, {*taken, *chosen.values()})
    return chosen


def parameters_of(schema: Any) -> list[Parameter]:
    """Required parameters first, each kind in the schema's order."""
    schema = _object(schema)
    properties = _object(schema.get("properties"))
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    names = python_names(properties)
    parameters = [
        Parameter(
            names[key],
            key,
            _annotation(definition, schema, 0),
            key in required,
            _object(definition).get("default"),
            str(_object(definition).get("description") or ""),
        )
        for key, definition in properties.items()
    ]
    return sorted(parameters, key=lambda parameter: not parameter.required)


def signature_of(name: str, schema: Any, *, in_python: bool = False) -> str:
    shown = (
        f"{p.name if in_python else p.key}: {p.annotation}{'' if p.required else f' = {p.default!r}'}"
        for p in parameters_of(schema)
    )
    return f"{name}({', '.join(shown)})"


def described_parameters(schema: Any) -> tuple[tuple[str, str], ...]:
    return tuple((parameter.key, parameter.description) for parameter in parameters_of(schema))


def are_a_code_servers(tools: Iterable[Json]) -> bool:
    """Whether these tools use sessions, which callers that share a credential must name to stay apart."""
    return any("execution_session_id" in _object(_object(tool.get("inputSchema")).get("properties")) for tool in tools)


class MirroredArguments:
    """The arguments that a tool's schema wants repeated as HTTP headers."""

    def __init__(self, schema: Any) -> None:
        self._places = {} if find_invalid_x_mcp_header(schema) else x_mcp_header_map(schema)

    def headers(self, arguments: Json) -> dict[str, str]:
        return {name.lower(): value for name, value in mcp_param_headers(self._places, arguments).items()}


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _annotation(definition: Any, root: Json, depth: int) -> str:
    definition = _object(definition) if depth < _MAX_DEPTH else {}
    if isinstance(reference := definition.get("$ref"), str):
        target = root
        for step in reference.split("/")[1:]:
            target = _object(target.get(step))
        return _annotation(target, root, depth + 1)
    choices = [definition["const"]] if "const" in definition else definition.get("enum")
    if isinstance(choices, list) and 0 < len(choices) <= _MAX_CHOICES:
        return f"Literal[{', '.join(map(repr, choices))}]"
    kind = definition.get("type")
    options = definition.get("anyOf") or definition.get("oneOf")
    if isinstance(kind, list):
        options = [{**definition, "type": each} for each in kind]
    if isinstance(options, list) and options:
        return " | ".join(dict.fromkeys(_annotation(option, root, depth + 1) for option in options[:_MAX_CHOICES]))
    if kind == "array" and (item := _annotation(definition.get("items"), root, depth + 1)) != "Any":
        return f"list[{item}]"
    return _TYPES.get(kind, "Any") if isinstance(kind, str) else "Any"
