"""Tools as the plain data from which a kernel makes its functions."""

import base64
import pickle
from typing import Any

from ..text import clip
from .tool_schema import ToolDefinition, ToolParameter, qualified_type_name, type_text

# The functions that a kernel has of its own, and those that a data catalog adds. The latter are MCP tools too.
HELPERS = ("list_tools", "agora_output", "agora_fetch", "AGORA_OUTPUT_DIR")
CATALOG_HELPERS = ("search_data", "get_artifact", "list_domains", "query_catalog")
_MAX_SUMMARY_CHARACTERS = 200


def summary(tool: ToolDefinition) -> str:
    """The first paragraph of a tool's description, on one line."""
    return clip(" ".join(tool.description.strip().split("\n\n")[0].split()), _MAX_SUMMARY_CHARACTERS)


def plain_function(tool: ToolDefinition) -> dict[str, Any]:
    """A tool that is called as it was written."""
    module = tool.module_override or tool.module
    return {"name": tool.name, "module": module, "signature": tool.signature, "summary": summary(tool)}


def declared_function(tool: ToolDefinition) -> dict[str, Any]:
    """A tool whose parameters, defaults and help come from its `ToolDefinition`."""
    parameters = [_parameter(each) for each in tool.required_parameters]
    for each in tool.optional_parameters:
        parameters.append({**_parameter(each), "default": _pickled(each.default), "shown": repr(each.default)})
    return {**plain_function(tool), "declared": {"parameters": parameters, "doc": _docstring(tool)}}


def _parameter(parameter: ToolParameter) -> dict[str, Any]:
    return {"name": parameter.name, "type": qualified_type_name(parameter.type)}


def _pickled(value: Any) -> str:
    """JSON would turn a tuple into a list, and has no paths, dates or sets. Pickles travel only towards a kernel."""
    try:
        return base64.b64encode(pickle.dumps(value, protocol=4)).decode()
    except (pickle.PicklingError, TypeError, AttributeError):
        return ""


def _docstring(tool: ToolDefinition) -> str:
    sections = {
        "Args": [*tool.required_parameters, *tool.optional_parameters],
        "Returns": tool.return_spec,
    }
    parts = [tool.description]
    for heading, items in sections.items():
        if items:
            lines = (f"    {item.name} ({type_text(item.type)}): {item.description}".rstrip(": ") for item in items)
            parts.append("\n".join([f"{heading}:", *lines]))
    for heading, states in (("Requires", tool.state_transition.requires), ("Produces", tool.state_transition.produces)):
        if states:
            parts.append(f"{heading}: {', '.join(sorted(states))}")
    return "\n\n".join(parts)
