"""Plain Python that gives an exported notebook a server's tools, with no need for us to be installed."""

import ast
import contextlib
import keyword
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

_OPENING = """\
# The server's tools. On another machine, install them or change the paths.
import base64, functools, importlib, pickle, runpy, sys

_run_once = functools.cache(runpy.run_path)


def _tool(name, module=None, file=None, parameters=None, defaults=None):
    try:
        function = _run_once(file)[name] if file else getattr(importlib.import_module(module), name)
    except (ImportError, OSError) as error:
        return print(f"The tool {name} is missing: {error}")
    if parameters is None:
        return function
    return lambda *args, **kwargs: function(**{**defaults, **dict(zip(parameters, args)), **kwargs})

"""


def notebook_setup(settings: dict[str, Any], unavailable: Collection[str]) -> str:
    """`settings` are those that a kernel gets. Tools that it could not import are left out."""
    folders: dict[str, None] = {}
    first_location: dict[str, str] = {}
    lines, signatures = [], []
    for source in settings["sources"]:
        for name, location in source["modules"].items():
            folders[str(Path(location).parent)] = None
            first_location.setdefault(name, location)
        for tool in source["tools"]:
            name, module = tool["name"], tool["module"]
            if name in unavailable or not name.isidentifier() or keyword.iskeyword(name):
                continue
            file = source["modules"].get(module, "")
            importable = Path(file).stem == module and module not in sys.stdlib_module_names
            by_path = file.endswith(".py") and not (importable and first_location[module] == file)
            arguments = [repr(name), f"file={file!r}" if by_path else repr(module)]
            if parameters := tool.get("declared", {}).get("parameters"):
                defaults = ", ".join(f"{p['name']!r}: {_default(p)}" for p in parameters if p.get("default"))
                arguments += [f"parameters={[p['name'] for p in parameters]!r}", f"defaults={{{defaults}}}"]
            lines.append(f"{name} = _tool({', '.join(arguments)})")
            signatures.append(tool["signature"])
    if not lines:
        return ""
    path = [f"sys.path += {list(folders)!r}"] if folders else []
    listing = f"list_tools = functools.partial(print, *{signatures!r}, sep='\\n')"
    return "\n".join([_OPENING, *path, listing, *lines])


def _default(parameter: dict[str, Any]) -> str:
    with contextlib.suppress(ValueError, SyntaxError):
        ast.literal_eval(parameter["shown"])
        return parameter["shown"]
    return f"pickle.loads(base64.b64decode({parameter['default']!r}))"
