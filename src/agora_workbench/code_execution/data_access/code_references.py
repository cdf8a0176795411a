"""Finding the references in a cell, before it runs."""

import ast
import re

from ... import python_source
from ...kernel.extensions.data_references import replace_in_tree

_CELL_MAGIC = re.compile(r"\s*%%(\w+).*")
_PYTHON_CELL_MAGICS = ("time", "timeit", "capture")
_TIMED_LINE = re.compile(r"^([ \t]*+(?:[\w, ]+=[ \t]*)?)%time[ \t]+")
_ESCAPED_LINE = re.compile(r"^([ \t]*+)(?:(?:[\w, ]+=[ \t]*)?[%!?].*|.*\?[ \t]*)$")
_MOST_ESCAPED_LINES = 50
# Over all attempts. Parsing holds up every other caller, and takes a hundred times the code's size in memory.
_MOST_PARSED_CHARACTERS = 200_000


def references_in(code: str) -> list[str]:
    """The references in code that may use IPython's syntax. Any that this misses, the kernel asks for as it runs."""
    found: dict[str, None] = {}
    if len(code) < _MOST_PARSED_CHARACTERS and (tree := _parse(code)):
        replace_in_tree(tree, lambda reference: found.setdefault(reference))
    return list(found)


def _parse(code: str) -> ast.AST | None:
    start = 0
    while magic := _CELL_MAGIC.match(code, start):
        if magic[1] not in _PYTHON_CELL_MAGICS:
            return None
        start = magic.end()
    lines = re.split(r"\r\n|\r|\n", code[start:])
    # Only a line that Python rejects is rewritten, so text inside strings is never mistaken for a magic.
    for _ in range(min(_MOST_ESCAPED_LINES, _MOST_PARSED_CHARACTERS // (len(code) + 1))):
        try:
            return python_source.parse("\n".join(lines))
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
