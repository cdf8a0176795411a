"""Answer `search_{name}_tools` from a backend that is not trusted to work, or to return."""

import asyncio
import json
import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, get_args

from ..search.terms import MAX_QUERY_CHARACTERS
from ..text import clip, encodable
from .backend_thread import BackendThread
from .bm25 import BM25ToolSearchBackend
from .tool_search import SearchCategory, ToolInfo, ToolSearchBackend, ToolSearchResult, skill_hit, tool_hit

logger = logging.getLogger(__name__)

MAX_TOP = 1000
SEARCH_S = 10.0
_INDEX_S = 900.0
_CLOSE_S = 3.0
# A backend that needs longer goes on indexing while the server starts.
_START_S = 3.0
_MAX_TEXT_CHARACTERS = 1500
# For each kind. A reply carries its text twice and must stay under 1 MiB.
_MAX_HITS_CHARACTERS = 180_000


class ToolFinder:
    """Owns a backend: indexes it, searches it under a time limit, and closes it."""

    def __init__(self, backend: ToolSearchBackend | None = None, *, seconds: float = SEARCH_S) -> None:
        self._backend = BM25ToolSearchBackend() if backend is None else backend
        self._seconds = seconds
        self._thread = BackendThread()
        self._tools: list[ToolInfo] = []
        self._skills: list[dict[str, Any]] = []
        self._server_name = ""
        self._indexing: asyncio.Task[str | None] | None = None

    async def index(self, tools: Iterable[ToolInfo], skills: Iterable[Mapping[str, Any]], server_name: str) -> None:
        """Replace what can be found. A failure is logged, and the next search tries again."""
        self._tools, self._skills, self._server_name = list(tools), [dict(skill) for skill in skills], server_name
        self._indexing = asyncio.create_task(self._index(after=self._indexing))
        is_ours = type(self._backend).__module__ in (f"{__package__}.bm25", f"{__package__}.hybrid")
        await asyncio.wait([self._indexing], timeout=None if is_ours else _START_S)

    async def search(self, query: str, top: int = 5, category: str = "all") -> dict[str, Any]:
        """`tools` and `skills`, at most `top` of each. A failure is an `error` key, never an exception."""
        if category not in get_args(SearchCategory):
            return {"error": f"Unknown category '{category[:100]}'. Use 'all', 'tools' or 'skills'."}
        if top < 1:
            return {"error": f"top must be from 1 to {MAX_TOP}."}
        query, top = encodable(query[:MAX_QUERY_CHARACTERS]), min(top, MAX_TOP)
        try:
            hits = await self._hits(query, top, category)
        except Exception as error:  # Whatever a custom backend raises.
            logger.warning("Tool search failed: %s", _reason(error))
            return {"tools": [], "skills": [], "error": f"Tool search failed: {_reason(error)}"}
        tools = [hit for hit in hits if hit.type != "skill" and category != "skills"]
        skills = [hit for hit in hits if hit.type == "skill" and category != "tools"]
        return {"tools": self._shown(tools[:top]), "skills": self._shown(skills[:top])}

    async def close(self) -> None:
        indexing, self._indexing = self._indexing, None
        if indexing:
            indexing.cancel()
            await asyncio.wait([indexing])
            try:
                await self._thread.call(getattr(self._backend, "close", lambda: None), _CLOSE_S)
            except Exception as error:
                logger.warning("The tool search backend did not close: %s", _reason(error))
        self._thread.stop()

    async def _index(self, after: asyncio.Task[str | None] | None = None) -> str | None:
        """Returns why indexing failed, if it did."""
        if after:
            await after
        backend = self._backend
        index = partial(backend.index, tools=self._tools, skills=self._skills, server_name=self._server_name)
        try:
            await self._thread.call(index, _INDEX_S)
            await self._thread.call(getattr(backend, "initialize", lambda: None), _INDEX_S)
        except Exception as error:
            logger.warning("%s could not index the tools: %s", type(backend).__name__, _reason(error))
            return _reason(error)
        return None

    async def _hits(self, query: str, top: int, category: str) -> list[ToolSearchResult]:
        if query.strip() in ("", "*") and (self._tools or self._skills):
            return [*map(tool_hit, self._tools), *(skill_hit(skill, self._server_name) for skill in self._skills)]
        await self._wait_until_indexed()
        hits: list[ToolSearchResult] = []
        # `top` counts for each kind, so that many tools cannot crowd out a skill.
        for kind in ("tools", "skills") if category == "all" and self._tools and self._skills else (category,):
            search = partial(self._backend.search, query, top=top, category=kind)  # pyright: ignore[reportArgumentType]
            found = map(ToolSearchResult.model_validate, await self._thread.call(search, self._seconds))
            hits += (hit for hit in found if kind in ("all", "skills" if hit.type == "skill" else "tools"))
        return hits

    async def _wait_until_indexed(self) -> None:
        if self._indexing is None or (self._indexing.done() and self._indexing.result()):
            self._indexing = asyncio.create_task(self._index())
        indexing = self._indexing
        await asyncio.wait([indexing], timeout=self._seconds)
        if not indexing.done() or indexing.cancelled():
            raise RuntimeError("the tools are still being indexed. Try again shortly; an empty query lists them")
        if problem := indexing.result():
            raise RuntimeError(f"the tools could not be indexed ({problem}). An empty query lists them")

    def _shown(self, hits: list[ToolSearchResult]) -> list[dict[str, Any]]:
        """Hits as JSON data, with what a custom backend left out filled in."""
        by_name = {tool.name: tool for tool in self._tools}
        by_key = {(tool.server_name, tool.name): tool for tool in self._tools}
        shown, room = [], _MAX_HITS_CHARACTERS
        for hit in hits:
            item = json.loads(hit.model_dump_json())
            if hit.type != "skill" and (tool := by_key.get((hit.server_name, hit.name)) or by_name.get(hit.name)):
                item |= {key: item[key] or value for key, value in tool_hit(tool).model_dump(exclude={"score"}).items()}
            item["description"] = clip(item["description"], _MAX_TEXT_CHARACTERS)
            if (room := room - len(json.dumps(item))) < 0:
                break
            shown.append(item)
        return shown


def _reason(error: Exception) -> str:
    text = str(error)[:500]
    return text if text and type(error) is RuntimeError else f"{type(error).__name__}: {text}"
