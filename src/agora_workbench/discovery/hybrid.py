"""Tool search by keywords and by meaning, with the local model."""

import heapq
import logging
from typing import TYPE_CHECKING, Any

from ..search.blend import blend
from ..search.embedders import DEFAULT_MODEL, EmbeddingError, LocalEmbedder
from .bm25 import BM25ToolSearchBackend
from .tool_search import ToolInfo

if TYPE_CHECKING:
    from ..search.meaning import MeaningIndex

logger = logging.getLogger(__name__)

# Low, because comparing token by token already rewards shared words.
_KEYWORD_WEIGHT = 0.17
_KEYWORD_CANDIDATES = 20


class HybridToolSearchBackend(BM25ToolSearchBackend):
    """Needs the `semantic` extra. If the model cannot be loaded, that is logged and keywords alone are used.

    `model` is a Hugging Face repository, or a folder with `tokenizer.json` and ONNX weights.
    """

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        self._embedder = LocalEmbedder(model)
        self._meaning: MeaningIndex | None = None

    def index(self, tools: list[ToolInfo], skills: list[dict[str, Any]] | None = None, server_name: str = "") -> None:
        from ..search.meaning import MeaningIndex

        super().index(tools, skills, server_name)
        meaning, self._meaning = self._meaning or MeaningIndex(self._embedder), None
        try:
            meaning.index([(document.spoken_name, document.sentence) for document in self._documents])
        except EmbeddingError as error:
            logger.warning("Tool search uses keywords only. %s", error)
        else:
            self._meaning = meaning

    async def _scores(self, query: str, among: list[int], top: int) -> dict[int, float]:
        keyword = await super()._scores(query, among, top)
        if self._meaning is None:
            return keyword
        best = heapq.nlargest(_KEYWORD_CANDIDATES, keyword, key=keyword.__getitem__)
        return dict(blend(keyword, self._meaning.scores(query, among, best, top), _KEYWORD_WEIGHT))
