"""References in code, and variables on their way in and out."""

from __future__ import annotations

import ast
import builtins
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from . import data_formats, data_transfer
from .data_references import may_hold_reference, parse_reference, replace_in_tree, replace_in_value

if TYPE_CHECKING:
    from ..runtime import Runtime

# In builtins, so that the user cannot shadow it and a function that uses it is saved without it.
_LATE_LOOKUP = "__agora_fetch__"


def install(runtime: Runtime, settings: dict[str, Any]) -> None:
    references = _References(runtime)
    runtime.before_cell.append(references.before_cell)
    runtime.after_cell.append(_explain_unresolved)
    runtime.provide("agora_fetch", references.agora_fetch)
    setattr(builtins, _LATE_LOOKUP, references.agora_fetch)
    runtime.handle("data.export", lambda args: _export(runtime, args))
    runtime.handle("data.import", lambda args: _import(runtime, args))


class _References(ast.NodeTransformer):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._paths: dict[str, str] = {}

    def agora_fetch(self, reference: str) -> Path:
        """The read-only file for a `<blob>id</blob>` or `<local>path</local>` that is not written as a literal."""
        if isinstance(reference, Path):
            return reference
        if not isinstance(reference, str) or not parse_reference(reference):
            raise ValueError(f"agora_fetch takes '<blob>id</blob>' or '<local>path</local>', not {reference!r}")
        return Path(self._readable(reference, self._runtime.ask("data.fetch", {"reference": reference})))

    def before_cell(self, extras: dict[str, Any]) -> None:
        # Only a cell that has references pays for a walk of its tree.
        transformers = self._runtime.shell.ast_transformers
        if self in transformers:
            transformers.remove(self)
        if "data" not in extras:
            return
        transformers.append(self)
        self._paths = {text: self._readable(text, path) for text, path in extras["data"]["paths"].items()}
        namespace = self._runtime.namespace
        for name in extras.get("input_names", ()):
            namespace[name] = replace_in_value(namespace[name], self.agora_fetch)

    def visit(self, node: ast.AST) -> ast.AST:
        replace_in_tree(node, self._expression)
        return node

    def _expression(self, reference: str) -> ast.expr:
        # The server cannot parse all that a kernel can, so a reference that it missed is looked up when reached.
        known = reference in self._paths
        function = "__import__('pathlib').Path" if known else _LATE_LOOKUP
        argument = ast.Constant(self._paths[reference] if known else reference)
        return ast.Call(cast(ast.Expression, ast.parse(function, mode="eval")).body, [argument], [])

    def _readable(self, reference: str, path: str) -> str:
        """The server offers a local file where it lies. If this sandbox cannot open it there, we ask for a copy."""
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError:
            return self._runtime.ask("data.fetch", {"reference": reference, "copy": True})
        return path


def _explain_unresolved(report: dict[str, Any]) -> None:
    """A reference that was computed, or read from a variable, reaches `open` as text."""
    error = report.get("error") or ""
    if may_hold_reference(error) and error.startswith(("FileNotFoundError", "OSError")):
        report["error"] = f"{error}. Only a whole string literal becomes a path; pass any other to agora_fetch()."


def _export(runtime: Runtime, args: dict[str, Any]) -> dict[str, Any]:
    """Write a variable to `file` in `area`: for a peer, or in the format that `name` suggests."""
    absent = object()
    value = runtime.namespace.get(args["variable"], absent)
    if value is runtime.provided.get(args["variable"], absent):
        return {"found": False}
    path = os.path.join(runtime.folders[args["area"]], args["file"])
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if args["name"] is None:
        data_transfer.dump(value, path)
        return {"found": True}
    if _names_a_file(value, runtime.folders["outputs"]):
        shutil.copyfile(value, path)
        return {"found": True}
    pickled = data_formats.save(value, args["name"], path)
    return {"found": True, "pickled": pickled, "lost_index": data_formats.loses_index(value, args["name"])}


def _names_a_file(value: Any, outputs: str) -> bool:
    """Whoever sends a path, or what `agora_output` returned, means the file and not its name."""
    is_path = isinstance(value, Path) or (isinstance(value, str) and value.startswith(outputs + os.sep))
    return is_path and os.path.isfile(value)


def _import(runtime: Runtime, args: dict[str, Any]) -> dict[str, Any]:
    if args["variable"] in runtime.provided:
        raise ValueError(f"{args['variable']!r} is one of this server's helpers; choose another name")
    runtime.namespace[args["variable"]] = data_transfer.load(os.path.join(runtime.folders["tmp"], args["file"]))
    return {}
