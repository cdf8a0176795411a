"""Finding the references in a cell, before it runs."""

import ast
import re
import warnings

from ...kernel.extensions.data_references import replace_in_tree

_CELL_MAGIC = re.compile(r"\s*%%(\w+).*")
_PYTHON_CELL_MAGICS = ("time", "timeit", "capture")
_TIMED_LINE = re.compile(r"^([ \t]*(?:[\w, ]+=[ \t]*)?)%time[ \t]+")
_ESCAPED_LINE = re.compile(r"^([ \t]*)(?:(?:[\w, ]+=[ \t]*)?[%!?].*|.*\?[ \t]*)$")
_MOST_ESCAPED_LINES = 50


def references_in(code: str) -> list[str]:
    """The references in code that may use IPython's syntax. Any that this misses, the kernel asks for as it runs."""
    found: dict[str, None] = {}
    if tree := _parse(code):
        replace_in_tree(tree, lambda reference: found.setdefault(reference))
    return list(found)


def _parse(code: str) -> ast.AST | None:
    if magic := _CELL_MAGIC.match(code):
        return _parse(code[magic.end() :]) if magic[1] in _PYTHON_CELL_MAGICS else None
    lines = re.split(r"\r\n|\r|\n", code)
    # Only a line that Python rejects is rewritten, so text inside strings is never mistaken for a magic.
    for _ in range(_MOST_ESCAPED_LINES):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(lines))
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            line, timed = _TIMED_LINE.subn(r"\1", lines[at])
            line = line if timed else _ESCAPED_LINE.sub(r"\1pass", line)
            if line == lines[at]:
                return None
            lines[at] = line
        except (ValueError, RecursionError, MemoryError):
            return None
    return None
