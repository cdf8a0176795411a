"""What a data reference is, and where in a syntax tree one counts. The server uses the same rules."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

_REFERENCE = re.compile(r"<(blob|local)>([^<>\n]+)(?:</\1>)?")
# Of the methods that both `str` and `Path` have, `replace` means text on a literal.
_TEXT_METHODS = frozenset(name for name in dir(str) if not name.startswith("_"))


def may_hold_reference(text: str) -> bool:
    return "<blob>" in text or "<local>" in text


def parse_reference(text: str) -> tuple[str, str] | None:
    """`"<blob>id</blob>"` gives `("blob", "id")`. The closing tag is optional. None for any other text."""
    match = _REFERENCE.fullmatch(text.strip()) if may_hold_reference(text) else None
    return (match[1], match[2].strip()) if match and match[2].strip() else None


def holds_reference(value: object) -> bool:
    """Whether JSON data has a reference anywhere in it."""
    if isinstance(value, str):
        return parse_reference(value) is not None
    if isinstance(value, dict):
        return any(map(holds_reference, value.values()))
    return isinstance(value, list) and any(map(holds_reference, value))


def replace_in_value(value: Any, replacement: Callable[[str], Any]) -> Any:
    """JSON data with each reference replaced."""
    if isinstance(value, str):
        return replacement(value) if parse_reference(value) else value
    if isinstance(value, list):
        return [replace_in_value(item, replacement) for item in value]
    if isinstance(value, dict):
        return {key: replace_in_value(item, replacement) for key, item in value.items()}
    return value


def replace_in_tree(tree: ast.AST, replacement: Callable[[str], ast.expr | None]) -> None:
    """Put `replacement`'s node, where it gives one, in the place of each literal that is a reference."""

    def replaced(parent: ast.AST, field: str, child: Any) -> Any:
        if not isinstance(child, ast.AST):
            return child
        if not isinstance(child, ast.Constant):
            waiting.append(child)
            return child
        is_reference = isinstance(child.value, str) and parse_reference(child.value) and not _is_text(parent, field)
        new = replacement(str(child.value)) if is_reference else None
        for part in ast.walk(new) if new else ():
            ast.copy_location(part, child)
        return new or child

    # A loop, because generated code can nest deeper than recursion may.
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                value[:] = [replaced(node, field, item) for item in value]
            else:
                setattr(node, field, replaced(node, field, value))


def _is_text(parent: ast.AST, field: str) -> bool:
    """Whether a literal in this place is being used as a string, so that a path would break the code."""
    if isinstance(parent, ast.BinOp):
        return not isinstance(parent.op, ast.Div)
    if isinstance(parent, ast.Attribute):
        return parent.attr in _TEXT_METHODS
    if isinstance(parent, ast.Subscript):
        return field == "value"
    return isinstance(parent, (ast.Expr, ast.Compare, ast.AugAssign, ast.JoinedStr)) or type(parent).__name__ in (
        "MatchValue",
        "MatchMapping",
        "TemplateStr",
    )
