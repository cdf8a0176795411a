"""The names that a cell of code uses, read from its syntax tree."""

import ast
import re
import unicodedata
from collections.abc import Iterator

from .. import python_source

# Magics whose argument or body is Python. Other magics and `!commands` hold text for some other program.
_PYTHON_MAGICS = "time|timeit|prun|debug|capture|pdb|memit|lprun|pinfo|pinfo2|psource"
_OTHER_CELL_MAGIC = re.compile(rf"\s*%%(?!(?:{_PYTHON_MAGICS}|python3?)\b)\w+")
_MAGIC_LINE = re.compile(
    r"(?P<indent>[ \t]*)(?P<target>[\w.,()\[\] \t]{1,200}=[ \t]*)?"
    rf"(?:%%?(?:{_PYTHON_MAGICS})\b(?:[ \t]+--?[\w-]+(?:[ \t]+\d+\b)?)*(?P<python>.*)|%%?[A-Za-z].*|!(?!=).*)"
)
_TEXT_OR_NAME = re.compile(
    r"""#[^\n]*|\"\"\".*?(?:\"\"\"|\Z)|'''.*?(?:'''|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?"""
    r"|(?P<name>[^\W\d]\w*(?:\.[^\W\d]\w*)*)",
    re.DOTALL,
)


def names_in(code: str) -> set[str]:
    """Variables, attributes and imports, each also with the name before it: `a.b.c` gives a, b, c, a.b and b.c.

    Strings and comments name nothing. IPython's syntax is understood.
    """
    tree = _parse(code)
    if tree is None:
        if _OTHER_CELL_MAGIC.match(code):
            return set()
        code = "\n".join(_as_python(line) for line in code.split("\n"))
        tree = _parse(code)
    # The kernel's Python may know syntax that ours does not, so code that we cannot parse is read word by word.
    paths = _paths_in(tree) if tree else _words_in(code)
    names: set[str] = set()
    for path in paths:
        parts = path.split(".")
        names.update(parts, map(".".join, zip(parts, parts[1:], strict=False)))  # noqa: RUF007
    return names


def _parse(code: str) -> ast.AST | None:
    try:
        return python_source.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _as_python(line: str) -> str:
    if not (magic := _MAGIC_LINE.fullmatch(line)):
        return line
    return f"{magic['indent']}{magic['target'] or ''}{(magic['python'] or '').strip() or 'None'}"


def _paths_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) | ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                yield name
            case ast.Attribute(value=ast.Name(id=owner) | ast.Attribute(attr=owner), attr=name):
                yield f"{owner}.{name}"
            case ast.Attribute(attr=name):
                yield name
            case _:
                pass


def _words_in(code: str) -> Iterator[str]:
    for match in _TEXT_OR_NAME.finditer(unicodedata.normalize("NFKC", code)):
        if match["name"]:
            yield match["name"]
