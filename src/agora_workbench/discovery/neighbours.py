"""The data beside a tool file that its source names. Sessions cannot read the rest of its folder."""

import ast
import os
from dataclasses import dataclass, field
from pathlib import Path

from ..paths import is_private_name

_READERS = ("open", "read", "load", "genfromtxt", "imread")


@dataclass
class NamedPaths:
    """Paths relative to the module's folder: those built on `__file__`, and bare ones that are given to a reader."""

    anchored: set[str] = field(default_factory=set)
    bare: set[str] = field(default_factory=set)

    def files(self, folder: Path) -> list[Path]:
        return [path for path in _shareable(self.anchored, folder) if path.is_file()]

    def folders(self, folder: Path) -> list[Path]:
        """Those that the code may list or search. Sharing one is the operator's choice, since it can hold anything."""
        files = self.files(folder)
        found = (path for path in _shareable(self.anchored, folder) if path.is_dir())
        return [path for path in found if not any(file.is_relative_to(path) for file in files)]

    def misplaced(self, folder: Path) -> list[Path]:
        """Files that the code would look for in a session's working folder."""
        return [path for path in _shareable(self.bare, folder) if path.is_file()]


def named_paths(tree: ast.Module) -> NamedPaths:
    named, variables = NamedPaths(), {"__file__": Path(".module")}
    # Breadth first, so that a function sees the module's variables wherever they are set.
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and (path := _path(node.value, variables)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            variables |= {target.id: path for target in targets if isinstance(target, ast.Name)}
        elif isinstance(node, ast.Call | ast.BinOp) and (path := _path(node, variables)):
            named.anchored.add(str(path))
        elif isinstance(node, ast.Call) and _called(node).startswith(_READERS):
            named.bare.update(_texts(node.args[:1]))
    return named


def _path(node: ast.expr, variables: dict[str, Path]) -> Path | None:
    """What an expression on `__file__` comes to, in the forms of `pathlib` and `os.path`."""
    if isinstance(node, ast.Name):
        return variables.get(node.id)
    if isinstance(node, ast.Attribute) and node.attr == "parent":
        return (base := _path(node.value, variables)) and base / ".."
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.Add):
        return _joined(_path(node.left, variables), [node.right])
    if not isinstance(node, ast.Call):
        return None
    called = _called(node)
    base, rest = _path(node.func.value, variables) if isinstance(node.func, ast.Attribute) else None, node.args
    if base is None and rest:
        base, rest = _path(rest[0], variables), rest[1:]
    if base and called in ("dirname", "with_name"):
        return _joined(base / "..", rest)
    same = ("Path", "str", "join", "joinpath", "abspath", "realpath", "resolve", "absolute")
    return _joined(base, rest) if called in same else None


def _joined(base: Path | None, parts: list[ast.expr]) -> Path | None:
    texts = _texts(parts)
    return base.joinpath(*(text.lstrip("/") for text in texts)) if base and len(texts) == len(parts) else None


def _texts(nodes: list[ast.expr]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _shareable(names: set[str], folder: Path) -> list[Path]:
    """Those that exist inside the folder, and are neither dot files nor our settings, which can hold secrets."""
    paths = (Path(os.path.normpath(name)) for name in names)
    inside = {path for path in paths if path.parts and not path.is_absolute()}
    public = (path for path in inside if not any(map(is_private_name, path.parts)))
    return sorted(folder / path for path in public if os.path.exists(folder / path))
