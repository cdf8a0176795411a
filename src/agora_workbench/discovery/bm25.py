"""The default tool search: keywords, with no model and no service."""

from typing import Any

from ..search.keywords import KeywordIndex
from ..search.terms import MAX_QUERY_CHARACTERS
from .documents import Document, documents
from .tool_search import SearchCategory, ToolInfo, ToolSearchBackend, ToolSearchResult

# The name, the description, and the parameters.
_FIELD_WEIGHTS = (1.5, 1.0, 0.5)


class BM25ToolSearchBackend(ToolSearchBackend):
    """Ranks by stemmed words of names, descriptions, affordances and parameters. An empty query lists everything."""

    _documents: tuple[Document, ...] = ()
    _keywords: KeywordIndex | None = None

    def index(self, tools: list[ToolInfo], skills: list[dict[str, Any]] | None = None, server_name: str = "") -> None:
        self._documents = tuple(documents(tools, skills, server_name))
        self._keywords = KeywordIndex([(d.hit.name, d.summary, d.details) for d in self._documents], _FIELD_WEIGHTS)

    async def search(self, query: str, top: int = 5, category: SearchCategory = "all") -> list[ToolSearchResult]:
        query, top = query[:MAX_QUERY_CHARACTERS].strip(), max(top, 0)
        among = [number for number, document in enumerate(self._documents) if document.is_in(category)]
        if not query:
            return [self._documents[number].scored(None) for number in among[:top]]
        scores = await self._scores(query, among, top)
        # Whoever types a tool's whole name means that tool.
        best = max(scores.values(), default=1.0)
        scores |= {number: best * 1.1 for number in among if self._documents[number].hit.name.lower() == query.lower()}
        ranked = sorted(scores, key=lambda number: (-scores[number], number))
        return [self._documents[number].scored(scores[number]) for number in ranked[:top]]

    async def _scores(self, query: str, among: list[int], top: int) -> dict[int, float]:
        scores = self._keywords.scores(query) if self._keywords else {}
        return {number: scores[number] for number in among if number in scores}
