"""Parsing other people's Python on the server."""

import ast
import warnings

_FILE_NAME = "<source>"


def parse(source: str) -> ast.Module:
    """As `ast.parse`, without its warnings. `catch_warnings` is not safe in threads, so a narrow filter stays on."""
    warnings.filterwarnings("ignore", module=_FILE_NAME)
    return ast.parse(source, _FILE_NAME)
