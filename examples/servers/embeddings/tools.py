"""Tools that call the model in the sidecar. A session loads no model of its own."""

import json
import os
import urllib.request

import numpy as np

_DIMENSIONS = 384
_TEXTS_PER_REQUEST = 64
_MAX_CHARACTERS = 4000


def embed_texts(texts: list[str]) -> np.ndarray:
    """Turn texts into vectors of length 1, whose dot product is their similarity in meaning.

    Args:
        texts: English texts. Only about the first 200 words of each are read.

    Returns:
        An array with a row of 384 numbers for each text.

    Produces: embeddings.vectors
    Affordances: sentence embeddings, features for clustering
    """
    texts = _strings(texts)
    vectors = []
    for start in range(0, len(texts), _TEXTS_PER_REQUEST):
        body = json.dumps([text[:_MAX_CHARACTERS] for text in texts[start : start + _TEXTS_PER_REQUEST]])
        with urllib.request.urlopen(os.environ["MODEL_URL"] + "/embed", body.encode(), timeout=300) as response:
            vectors += json.load(response)
    return np.array(vectors, dtype=np.float32).reshape(-1, _DIMENSIONS)


def rank_texts(query: str, texts: list[str], top: int = 5) -> list[dict]:
    """Find the texts that are closest in meaning to a query, even with no word in common.

    Args:
        query: A question or a phrase.
        texts: The texts to search.
        top: How many to return.

    Returns:
        The index, text and similarity (from -1 to 1) of each, closest first.

    Produces: embeddings.ranked
    Affordances: semantic search, most relevant passage, near duplicates
    """
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    texts = _strings(texts)
    scores = embed_texts(texts) @ embed_texts([query])[0]
    best = np.argsort(-scores, kind="stable")[:top]
    return [{"index": int(index), "text": texts[index], "similarity": float(scores[index])} for index in best]


def _strings(texts: list[str]) -> list[str]:
    items = list(texts)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in items):
        raise TypeError("Pass a list of strings, with no missing values.")
    return items
