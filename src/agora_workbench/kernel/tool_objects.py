"""What only an imported module can tell: which of its objects are functions, and what a decorator has hidden."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
from collections.abc import Callable, Container, Iterator
from typing import Any

from .tool_trace import signature_of

_MAX_DOC_CHARACTERS = 8000
_MAX_TEXT_CHARACTERS = 200
_MAX_LAYERS = 50


def callable_in(value: Any, name: str) -> Any:
    """`value`, or the function that a command-line, MCP or agent framework has made it from."""
    is_command = any(kind.__module__ == "click.core" for kind in type(value).__mro__)
    if callable(value) and not is_command:
        return value
    held = (getattr(value, attribute, None) for attribute in ("callback", "fn", "func", "coroutine"))
    return next((function for function in held if getattr(function, "__name__", None) == name), value)


def is_own_function(value: Any, packages: Container[str]) -> bool:
    """Whether a variable holds a function of the author's making, as opposed to a model, an app or a shorthand."""
    if isinstance(value, functools.partial):
        return True
    if isinstance(value, type) or not callable(value):
        return False
    function = inspect.unwrap(getattr(value, "pyfunc", value))
    return inspect.isroutine(function) and (getattr(function, "__module__", None) or "").partition(".")[0] in packages


def documentation(function: Any) -> str:
    """A partial has the docstring of its class, and an object may have one only on its `__call__`."""
    while isinstance(function, functools.partial) and "__doc__" not in vars(function):
        function = function.func
    own_call = vars(type(function)).get("__call__")
    return inspect.getdoc(function) or (inspect.getdoc(own_call) if inspect.isfunction(own_call) else None) or ""


def describe(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's parameters, as source that any Python parses, and its docstring."""
    signature = signature_of(function)
    if signature:
        parameters = [
            each.replace(annotation=_annotation(each.annotation), default=_default(each.default))
            for each in signature.parameters.values()
        ]
        signature = signature.replace(parameters=parameters, return_annotation=_annotation(signature.return_annotation))
    return {
        "parameters": str(signature or "(*args, **kwargs)"),
        "doc": documentation(function)[:_MAX_DOC_CHARACTERS],
        "is_async": inspect.iscoroutinefunction(function),
    }


def hidden_original(function: Callable[..., Any], name: str) -> Callable[..., Any] | None:
    """The `def name` beneath decorators that lack `functools.wraps`, if they pass on any arguments."""
    signature = signature_of(function)
    kinds = {parameter.kind for parameter in signature.parameters.values()} if signature else set()
    if not kinds or kinds - {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}:
        return None
    layers = [function]
    for layer in layers:
        if inspect.isfunction(layer) and layer.__code__.co_name == name:
            return None if layer is function else layer
        layers += [each for each in _held_by(layer) if callable(each)][: _MAX_LAYERS - len(layers)]
    return None


def _held_by(wrapper: Any) -> Iterator[Any]:
    for cell in getattr(wrapper, "__closure__", None) or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents
    if not isinstance(wrapper, type):
        yield from getattr(wrapper, "__dict__", {}).values()


class SourceText(str):
    """Text that a signature shows as it is written."""

    def __repr__(self) -> str:
        return str(self)


def _annotation(value: Any) -> Any:
    if value is inspect.Parameter.empty:
        return value
    return (value if isinstance(value, str) else inspect.formatannotation(value))[:_MAX_TEXT_CHARACTERS]


def _default(value: Any) -> Any:
    if value is inspect.Parameter.empty:
        return value
    with contextlib.suppress(Exception):  # Any `repr` can fail.
        if len(text := repr(value)) <= _MAX_TEXT_CHARACTERS:
            ast.literal_eval(text)
            return SourceText(text)
    return SourceText("...")
