"""Join a keyword ranking and a semantic ranking into one."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

# How many of its best hits each side should bring.
CANDIDATES = 100


def blend(
    keyword: Mapping[Key, float], semantic: Mapping[Key, float], keyword_weight: float
) -> list[tuple[Key, float]]:
    """Keys with scores from 0 to 1, best first. Higher is better on both sides: positive BM25, and cosine.

    The two have no common scale, so BM25 is divided by its best score and cosines are stretched over their range.
    """
    scores: dict[Key, float] = {}
    best = max(keyword.values(), default=0.0)
    for key, score in keyword.items():
        scores[key] = keyword_weight * (score / best if best > 0 else 1.0)
    low, high = min(semantic.values(), default=0.0), max(semantic.values(), default=0.0)
    for key, score in semantic.items():
        scaled = (score - low) / (high - low) if high > low else 1.0
        scores[key] = scores.get(key, 0.0) + (1 - keyword_weight) * scaled
    return sorted(scores.items(), key=lambda item: -item[1])
