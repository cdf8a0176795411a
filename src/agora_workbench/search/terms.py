"""Turn any text into the words that a keyword search matches."""

import re
import threading
import unicodedata
from functools import cache, lru_cache
from typing import Any

MAX_QUERY_CHARACTERS = 2000
MAX_QUERY_WORDS = 64
_MAX_STEMMED_LENGTH = 40

_FUNCTION_WORDS = """
a about above after again against all also am an and any are aren as at be because been before being below between both
but by can cannot could couldn d did didn do does doesn doing don down during each few for from further had has have
haven having he her here hers him his how i if in into is isn it its itself just ll m may me might more most much must
my myself no nor not of off on once only or other our ours out over own re s same shall she should so some such t than
that the their theirs them then there these they this those through to too under until up us ve very was wasn we were
what when where which while who whom whose why will with won would you your yours yourself
"""
# How people ask, as opposed to what they ask for.
_REQUEST_WORDS = "please kindly hi hello hey thanks thank want wanted need like tell give know let looking able"
STOP_WORDS = frozenset(f"{_FUNCTION_WORDS} {_REQUEST_WORDS}".split())

# Scripts that put no spaces between words: Thai, kana, Han, and Hangul (whose particles attach to the word).
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff"
_RUN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
_ACCENTS = re.compile("[\u0300-\u036f]")
# fooBar, HTTPServer (but not URLs), and letters beside digits.
_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s\b)[a-z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)")
_stemmer_lock = threading.Lock()


def fold(text: str) -> str:
    """`text` without accents, ligatures and full-width forms."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))


def split_words(text: str, *, keep_compounds: bool = True) -> list[str]:
    """Lower-case words. `getCO2` gives `getco2`, `get`, `co` and `2`; Chinese gives characters and their pairs."""
    words: list[str] = []
    for unspaced, run in _RUN.findall(fold(text)):
        if unspaced:
            words += unspaced
            words += (unspaced[i : i + 2] for i in range(len(unspaced) - 1))
        elif run.isalpha() and run.islower():
            words.append(run.casefold())
        else:
            parts = _BOUNDARY.split(run)
            if keep_compounds and len(parts) > 1:
                words.append(run.casefold())
            words += (part.casefold() for part in parts)
    return words


def query_words(query: str) -> list[str]:
    """The distinct words that carry a query's meaning. A query made only of stop words keeps them."""
    words = split_words(query[:MAX_QUERY_CHARACTERS])
    return list(dict.fromkeys([word for word in words if word not in STOP_WORDS] or words))[:MAX_QUERY_WORDS]


@lru_cache(maxsize=65_536)
def stem(word: str) -> str:
    """The English stem of a lower-case word."""
    if len(word) > _MAX_STEMMED_LENGTH or not word.isascii():
        return word
    with _stemmer_lock:  # A stemmer keeps its position in the word as state.
        return _english_stemmer().stemWord(word)


@cache
def _english_stemmer() -> Any:
    import snowballstemmer

    return snowballstemmer.stemmer("english")


def fts5_text(text: str) -> str:
    """What to store in an FTS5 column (tokenizer `porter unicode61`) so that `fts5_query` finds it."""
    return " ".join(split_words(text))


def fts5_query(query: str) -> str:
    """An FTS5 expression that matches any of the query's words and is never a syntax error. Empty if it has none."""
    return " OR ".join(f'"{word}"' for word in query_words(query))
