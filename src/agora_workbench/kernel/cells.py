"""Compiling and running one cell, as IPython would but without its per-cell costs."""

from __future__ import annotations
import __future__

import ast
import asyncio
import contextlib
import inspect
import re
from types import CodeType
from typing import Any

from .shell import Shell
from .tracebacks import remember_source

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_LEADING_BLANKS_AND_COMMENTS = re.compile(r"\A(?:[^\S\n]*(?:#.*)?\n)+")
_MAGIC_WITH_SEMICOLON = re.compile(r"[^#]*;\s*(#.*)?")


class CellRunner:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._loop: asyncio.AbstractEventLoop | None = None
        self._inherited_loops: list[asyncio.AbstractEventLoop] = []

    def run(self, source: str, filename: str) -> Any:
        """Run a cell and return the value of its last expression."""
        remember_source(filename, source)
        tree, python = self._parse(source, filename)
        quiet = ";" in source and _ends_with_semicolon(tree, python, source)
        tree = self._shell.transform_ast(tree)
        assert isinstance(tree, ast.Module)
        statements, last = tree.body, None
        if statements and isinstance(statements[-1], ast.Expr) and not quiet:
            statements, last = statements[:-1], ast.Expression(statements[-1].value)
        parts: list[ast.Module | ast.Expression] = [ast.Module(statements, [])] if statements else []
        tail = [last] if last else []
        codes = [self._compile(part, filename) for part in parts + tail]
        value = None
        if any(code.co_flags & inspect.CO_COROUTINE for code in codes):
            # `asyncio.run` refuses to run inside a loop, and most other asyncio calls refuse to run outside one.
            for part in [ast.Module([statement], []) for statement in statements] + tail:
                code = self._compile(part, filename)
                in_loop = code.co_flags & inspect.CO_COROUTINE or not _calls_asyncio_run(part)
                value = self._run_in_loop(code) if in_loop else eval(code, self._shell.user_ns)
        else:
            for code in codes:
                value = eval(code, self._shell.user_ns)
        return value if last else None

    def forget_loop(self) -> None:
        """After a fork. The loop's poller is shared with the parent, so it can be neither used nor closed."""
        if self._loop:
            self._inherited_loops.append(self._loop)
            self._loop = None

    def _parse(self, source: str, filename: str) -> tuple[ast.Module, str]:
        """The tree, and its text: `source` with any magics translated."""
        flags = self._flags | ast.PyCF_ONLY_AST
        with contextlib.suppress(SyntaxError):
            return _compile_within_limits(source, filename, "exec", flags), source
        # IPython drops leading blank lines, which would shift line numbers, and sees no `%%magic` after a comment.
        body = _LEADING_BLANKS_AND_COMMENTS.sub("", source)
        translated = "\n" * source.count("\n", 0, len(source) - len(body)) + self._shell.transform_cell(body)
        return _compile_within_limits(translated, filename, "exec", flags), translated

    def _compile(self, part: ast.Module | ast.Expression, filename: str) -> CodeType:
        mode = "eval" if isinstance(part, ast.Expression) else "exec"
        code = _compile_within_limits(part, filename, mode, self._flags)
        self._flags |= code.co_flags & _FUTURE_FLAGS
        return code

    def _run_in_loop(self, code: CodeType) -> Any:
        async def evaluate() -> Any:
            value = eval(code, self._shell.user_ns)
            return await value if code.co_flags & inspect.CO_COROUTINE else value

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        task = self._loop.create_task(evaluate())
        try:
            return self._loop.run_until_complete(task)
        finally:
            # An interrupt leaves the task pending, and it would go on in the next cell.
            if task.cancel():
                self._loop.run_until_complete(asyncio.wait([task]))


def _compile_within_limits(source: Any, filename: str, mode: str, flags: int) -> Any:
    try:
        return compile(source, filename, mode, flags, dont_inherit=True)
    except (MemoryError, RecursionError):  # The parser reports its own full stack as a bare MemoryError.
        raise RecursionError(
            "The code is nested too deeply, or is too large, for Python to compile. "
            "Split long expressions, and upload data as a file."
        ) from None


def _ends_with_semicolon(tree: ast.Module, python: str, source: str) -> bool:
    """Only the parser can tell a semicolon after the last statement from one in a comment or a string."""
    if not tree.body or not isinstance(last := tree.body[-1], ast.Expr):
        return False
    # Its offsets count bytes.
    rest = b"\n".join(python.encode().splitlines()[(last.end_lineno or 1) - 1 :])
    if python is not source and rest.startswith(b"get_ipython()."):
        # The translation has put a magic's semicolon inside a string.
        return bool(_MAGIC_WITH_SEMICOLON.fullmatch(source.rstrip().rpartition("\n")[2]))
    return rest[last.end_col_offset :].lstrip(b" \t\f\\\n").startswith(b";")


def _calls_asyncio_run(tree: ast.AST) -> bool:
    return any(
        isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("asyncio.run", "run_until_complete"))
        for node in ast.walk(tree)
    )
