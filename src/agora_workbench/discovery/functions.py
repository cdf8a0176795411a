"""Describe a Python file's functions as tools, from its source alone. Nothing here imports domain code."""

import ast
import builtins
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import decode_source, resolve_name
from pathlib import Path
from typing import Any

from .. import python_source
from ..text import encodable
from .docstrings import Documented, parse_docstring
from .tool_schema import (
    MAX_DEFAULT_CHARACTERS,
    Expression,
    ReturnSpec,
    StateTransition,
    ToolDefinition,
    ToolParameter,
    TypeName,
)

MAX_SOURCE_BYTES = 4 * 1024 * 1024

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class SourceModule:
    """What a file defines and imports."""

    name: str
    path: Path
    functions: dict[str, Function] = field(default_factory=dict)
    classes: set[str] = field(default_factory=set)
    # Variables that may hold a function, and whether the source makes that likely.
    variables: dict[str, bool] = field(default_factory=dict)
    # A name in this module, and the dotted name that it was imported from.
    aliases: dict[str, str] = field(default_factory=dict)
    star_imports: list[str] = field(default_factory=list)
    # `__all__`, where it can be read without running the file.
    exported: list[str] | None = None
    # The top-level modules that are imported anywhere in the file.
    imports: set[str] = field(default_factory=set)
    tree: ast.Module | None = None
    # The most leading dots of any import.
    relative_depth: int = 0
    # Why the file cannot be parsed, and the functions that it seems to hold.
    problem: str = ""
    lost_functions: list[str] = field(default_factory=list)


def read_module(name: str, path: Path) -> SourceModule:
    """Parse one file. One that cannot be parsed comes back with its `problem`."""
    module, source = SourceModule(name, path), ""
    try:
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise ValueError(f"it is over {MAX_SOURCE_BYTES >> 20} MiB")
        source = decode_source(path.read_bytes())
        tree = python_source.parse(source)
    except (OSError, SyntaxError, ValueError, RecursionError) as error:
        if isinstance(error, SyntaxError):
            error.filename = str(path)
        advice = "" if source or isinstance(error, OSError) else "; tool files must be UTF-8 Python source"
        module.problem = f"{type(error).__name__}: {error}{advice}"
        module.lost_functions = re.findall(r"(?m)^(?:async )?def ([^\W_]\w*)", source)
        return module
    module.tree = tree
    for node in _top_level(tree.body):
        _record(node, module)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            module.imports.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module.relative_depth = max(module.relative_depth, node.level)
            module.imports.update([node.module.partition(".")[0]] if node.module and not node.level else [])
    return module


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that run on import, with those inside `if`, `try` and `with`."""
    for node in body:
        if isinstance(node, ast.If):
            if not re.search(r"__name__ ==|== __name__", ast.unparse(node.test)):
                yield from _top_level(node.body)
            yield from _top_level(node.orelse)
        elif isinstance(node, ast.Try | ast.With):
            yield from _top_level([*node.body, *getattr(node, "orelse", ())])
        else:
            yield node


def _record(node: ast.stmt, module: SourceModule) -> None:
    if isinstance(node, Function):
        module.functions[node.name] = node  # The last definition wins, as it does over `@overload`s.
    elif isinstance(node, ast.ClassDef):
        module.classes.add(node.name)
    elif isinstance(node, ast.Import):
        module.aliases |= {alias.asname: alias.name for alias in node.names if alias.asname}
    elif isinstance(node, ast.ImportFrom):
        package = module.name if module.path.stem == "__init__" else module.name.rpartition(".")[0]
        try:
            origin = resolve_name("." * node.level + (node.module or ""), package)
        except ImportError:
            return
        module.star_imports += [origin for alias in node.names if alias.name == "*"]
        module.aliases |= {a.asname or a.name: f"{origin}.{a.name}" for a in node.names if a.name != "*"}
    elif isinstance(node, ast.Delete):
        for target in node.targets:
            module.functions.pop(ast.unparse(target), None)
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        method = call.func
        if isinstance(method, ast.Attribute) and isinstance(method.value, ast.Name) and method.value.id == "__all__":
            added = {"append": [ast.List(call.args)], "extend": call.args}.get(method.attr)
            module.exported = _extended(module.exported, added[0]) if added else None
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if isinstance(target, ast.Name) and target.id == "__all__":
            module.exported = _extended(module.exported if isinstance(node, ast.AugAssign) else [], node.value)
        elif isinstance(node.value, ast.Call | ast.Lambda | ast.Name | ast.Attribute):
            for each in node.targets if isinstance(node, ast.Assign) else [target]:
                if isinstance(each, ast.Name):
                    module.variables[each.id] = _makes_a_function(node.value, module)


def _extended(exported: list[str] | None, added: ast.expr) -> list[str] | None:
    """None stands for an `__all__` that only running the file would tell."""
    try:
        return None if exported is None else [*exported, *map(str, ast.literal_eval(added))]
    except (ValueError, TypeError):
        return None


def _makes_a_function(value: ast.expr, module: SourceModule) -> bool:
    if isinstance(value, ast.Call):
        called = ast.unparse(value.func)
        return called.endswith(("partial", "vectorize", "jit")) or called.startswith(("lru_cache", "functools."))
    return isinstance(value, ast.Lambda) or (isinstance(value, ast.Name) and value.id in module.functions)


def define_tool(name: str, function: Function, defined_in: SourceModule, module: str) -> ToolDefinition:
    """The tool that the kernel finds as `name` in `module`."""
    doc = parse_docstring(encodable(ast.get_docstring(function) or ""))
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
    required: list[ToolParameter] = []
    optional: list[ToolParameter] = []
    for argument, default_node in zip([*positional, *arguments.kwonlyargs], defaults, strict=True):
        documented = doc.parameters.get(argument.arg, Documented(argument.arg))
        default = _default(default_node)
        kind = _type(argument.annotation or documented.type, defined_in)
        if kind is None:
            kind = object if default is None or isinstance(default, Expression) else type(default)
        parameter = ToolParameter(name=argument.arg, type=kind, description=documented.description, default=default)
        (optional if default_node else required).append(parameter)

    returns = doc.returns or ([Documented("")] if function.returns and ast.unparse(function.returns) != "None" else [])
    annotation = function.returns if len(returns) == 1 else None
    tool = ToolDefinition(
        name=name,
        description=doc.description or name.replace("_", " ").capitalize(),
        required_parameters=required,
        optional_parameters=optional,
        return_spec=[
            ReturnSpec(
                name=each.name or "result",
                type=_type(annotation or each.type, defined_in) or object,
                description=each.description,
            )
            for each in returns
        ],
        module=module,
        state_transition=StateTransition(requires=frozenset(doc.requires), produces=frozenset(doc.produces)),
        affordances=doc.affordances,
    )
    tool._signature = _signature(name, function)
    return tool


def reported_tool(report: dict[str, Any]) -> ToolDefinition:
    """A function that a kernel found in a variable, from the `parameters` and `doc` that it read there."""
    name, module = report["name"], report["module"]
    try:
        [function] = ast.parse(f"{'async ' if report['is_async'] else ''}def _{report['parameters']}: ...").body
    except (SyntaxError, ValueError):
        return undescribed_tool(name, module)
    assert isinstance(function, Function)
    function.body.insert(0, ast.Expr(ast.Constant(report["doc"])))
    return define_tool(name, function, SourceModule(module, Path()), module)


def undescribed_tool(name: str, module: str) -> ToolDefinition:
    """A function of a file that cannot be parsed here."""
    tool = ToolDefinition(name=name, description=f"See help({name}).", module=module)
    tool._signature = f"{name}(...)"
    return tool


def _signature(name: str, function: Function) -> str:
    def show(argument: ast.arg, default: ast.expr | None = None) -> str:
        text = f"{argument.arg}: {_annotation_text(argument.annotation)}" if argument.annotation else argument.arg
        if default is None:
            return text
        value = ast.unparse(default)
        return (
            text + (" = " if argument.annotation else "=") + (value if len(value) <= MAX_DEFAULT_CHARACTERS else "...")
        )

    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    shown = list(map(show, positional, [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]))
    if arguments.posonlyargs:
        shown.insert(len(arguments.posonlyargs), "/")
    if arguments.vararg or arguments.kwonlyargs:
        shown.append("*" + (show(arguments.vararg) if arguments.vararg else ""))
    shown += map(show, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        shown.append(f"**{show(arguments.kwarg)}")
    prefix = "async " if isinstance(function, ast.AsyncFunctionDef) else ""
    returns = f" -> {_annotation_text(function.returns)}" if function.returns else ""
    return f"{prefix}{name}({', '.join(shown)}){returns}"


def _annotation_text(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ast.unparse(node)


def _default(node: ast.expr | None) -> Any:
    if node is None:
        return None
    try:
        value = ast.literal_eval(node)
        json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, TypeError):
        return Expression(ast.unparse(node))
    return value


def _type(annotation: ast.expr | str, module: SourceModule) -> type | TypeName | None:
    """A builtin class as itself. Any other type by name, qualified by its main class: `list[str] | None` is a list."""
    text = annotation if isinstance(annotation, str) else _annotation_text(annotation)
    names = re.findall(r"[^\W\d][\w.]*", text)
    wrappers = ("Optional", "Union", "Annotated", "None")
    main = next((name for name in names if name.rpartition(".")[2] not in wrappers), None)
    if main is None:
        return None
    if main.rpartition(".")[2] in ("List", "Dict", "Set", "Tuple"):
        main = main.rpartition(".")[2].lower()
    first, dot, rest = main.partition(".")
    if first in module.aliases:
        return TypeName(text, module.aliases[first] + dot + rest)
    if first in module.classes:
        return TypeName(text, f"{module.name}.{main}")
    if isinstance(builtin := getattr(builtins, main, None), type):
        return builtin if main == text else TypeName(text, f"builtins.{main}")
    return TypeName(text, main if dot else "builtins.object")
