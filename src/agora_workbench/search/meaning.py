"""Rank a few thousand short documents by meaning, with the local model. Needs the `semantic` extra."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .blend import CANDIDATES
from .embedders import LocalEmbedder

_NAME_WEIGHT = 0.5
_BEST_WORD_WEIGHT = 0.5


@dataclass(frozen=True)
class _Encoded:
    """A text as one unit vector, and as one for each token."""

    whole: Any
    ids: list[int]
    tokens: Any
    # The model gives a longer vector to a token that carries more of the meaning.
    salience: Any


class MeaningIndex:
    """Whole-text cosines pick the candidates, which are then compared token by token. Every method blocks.

    A long request buries its subject in an average; matching tokens (late interaction) recovers it.
    """

    def __init__(self, embedder: LocalEmbedder) -> None:
        self._embedder = embedder
        self._encoded: dict[str, _Encoded] = {}
        self._documents: list[_Encoded] = []
        self._wholes: Any = None
        self._names: Any = None
        self._documents_with: Counter[int] = Counter()

    def index(self, documents: Sequence[tuple[str, str]]) -> None:
        """Take each document's name and whole text. Texts that were indexed last time are not encoded again."""
        texts = {text for document in documents for text in document}
        self._encoded = {text: self._encoded.get(text) or self._encode(text) for text in texts}
        self._documents = [self._encoded[text] for _, text in documents]
        self._wholes = np.array([document.whole for document in self._documents])
        self._names = np.array([self._encoded[name].whole for name, _ in documents])
        self._documents_with = Counter(token for document in self._documents for token in set(document.ids))

    def scores(self, query: str, among: Sequence[int], also: Iterable[int], count: int) -> dict[int, float]:
        """Scores for the nearest of the documents numbered `among` (at least `count`), and for those in `also`."""
        asked = self._encode(query)
        if not among or not asked.ids:
            return {}
        cosines = self._wholes @ asked.whole + _NAME_WEIGHT * (self._names @ asked.whole)
        nearest = sorted(among, key=lambda number: -cosines[number])[: max(count, CANDIDATES)]
        tokens, weights = asked.tokens.astype(np.float32), self._token_weights(asked)
        scores = {}
        for number in dict.fromkeys([*nearest, *also]):
            document = self._documents[number]
            score = cosines[number] + _BEST_WORD_WEIGHT * (tokens @ document.whole).max()
            if document.ids:
                pairs = tokens @ document.tokens.astype(np.float32).T
                score += weights @ pairs.max(axis=1) + self._token_weights(document) @ pairs.max(axis=0)
            scores[number] = float(score)
        return scores

    def _token_weights(self, text: _Encoded) -> Any:
        rarity = [math.log(1 + len(self._documents) / (1 + self._documents_with[token])) for token in text.ids]
        weights = text.salience * rarity
        return weights / weights.sum()

    def _encode(self, text: str) -> _Encoded:
        ids, vectors = self._embedder.token_vectors(text)
        whole, inner = vectors.mean(axis=0), vectors[1:-1]
        lengths = np.linalg.norm(inner, axis=1, keepdims=True)
        tokens = (inner / lengths).astype(np.float16)
        return _Encoded(whole / np.linalg.norm(whole), ids[1:-1], tokens, lengths[:, 0] ** 2)
