"""FastMCP with errors that tell an agent how to mend a call to the wrong tool, or with the wrong arguments."""

import difflib
import re
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import pydantic
from fastmcp.exceptions import NotFoundError, ToolError, ValidationError
from fastmcp.tools import ToolResult
from pydantic_core import ErrorDetails

from ..errors import reason_of
from ..text import clip
from .quick_mcp import QuickFastMCP

_MAX_PROBLEMS = 3
_MAX_NAME_CHARACTERS = 100
_MAX_REASON_CHARACTERS = 300


class ExplainingMCP(QuickFastMCP):
    """`catalog` gives the body of the server's `/catalog`."""

    def __init__(self, name: str, catalog: Callable[[], Awaitable[dict[str, Any]]], **settings: Any) -> None:
        super().__init__(name, **settings)
        self._catalog = catalog

    async def call_tool(self, name: str, arguments: dict[str, Any] | None = None, **options: Any) -> ToolResult:
        # Middleware sees FastMCP's own errors: only the outermost call rewords them.
        outermost = options.get("run_middleware", True)
        try:
            return await super().call_tool(name, arguments, **options)
        except NotFoundError:
            if not outermost:
                raise
            unknown = clip(name, _MAX_NAME_CHARACTERS)
            raise ToolError(f"Unknown tool: {unknown!r}. {await self._advice_on(unknown)}") from None
        except ValidationError as error:
            cause = error.__cause__
            if not (outermost and isinstance(cause, pydantic.ValidationError) and (tool := await self.get_tool(name))):
                raise
            raise ValidationError(_explain(name, cause, tool.parameters.get("properties", {}))) from cause

    async def _advice_on(self, name: str) -> str:
        names = [tool.name for tool in await self.list_tools()]
        if runners := [each for each in names if re.fullmatch(r"execute_.+_code", each)]:
            for function in (await self._catalog()).get("tools", ()):
                if isinstance(function, dict) and function.get("name") == name:
                    own = f"execute_{function.get('server_name')}_code"
                    runner = own if own in runners else runners[0]
                    return f"It is for Python code, and is no MCP tool: use it in the code that you give to {runner}."
        nearest = _nearest(name, names)
        return f"Did you mean {nearest}?" if nearest else "Use a tool from this server's list."


def _explain(tool: str, error: pydantic.ValidationError, parameters: Collection[str]) -> str:
    problems = error.errors(include_url=False, include_input=False)
    shown = [_problem(problem, parameters) for problem in problems[:_MAX_PROBLEMS]]
    if more := len(problems) - len(shown):
        shown.append(f"and {more:,} more")
    return f"{tool} was not run: {'; '.join(shown)}. Its parameters: {', '.join(parameters) or 'none'}."


def _problem(problem: ErrorDetails, parameters: Collection[str]) -> str:
    place = clip(".".join(map(str, problem["loc"])), _MAX_NAME_CHARACTERS)
    if problem["type"].startswith("missing"):
        return f"{place} is required"
    if problem["type"] == "unexpected_keyword_argument":
        nearest = _nearest(place, parameters)
        return f"{place!r} is not a parameter" + (f" (did you mean {nearest}?)" if nearest else "")
    return f"{place}: {clip(reason_of(problem), _MAX_REASON_CHARACTERS)}"


def _nearest(name: str, names: Collection[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name, names, n=1)), None)
