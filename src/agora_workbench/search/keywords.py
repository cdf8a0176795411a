"""BM25 over a few thousand short documents, in memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from .terms import STOP_WORDS, query_words, split_words, stem

_SATURATION = 1.2  # BM25's k1
_LENGTH_PENALTY = 0.5  # BM25's b
# How much of its score a word keeps when it is spelt only nearly like the query's.
_NEAR_WEIGHT = 0.8
_MIN_LIKENESS = 0.6
_PREFIX_LIKENESS = 0.7
_MIN_NEAR_LENGTH = 4
# Stop words only break ties, as between `zoom_in` and `zoom_out`.
_STOP_WEIGHT = 0.1
# Everyday words are rare in a short list of tools, so that BM25 alone would take them for telling ones.
_VAGUE_WEIGHT = 0.5
_VAGUE_WORDS = """
get find show provide help assist assistance use make see look go take put try come say think feel keep way thing
something anything everything specific particular certain relevant various different detail comprehensive available
possible good great best better new really actually currently information info include regarding related based given
well one many lot kind type interested wondering curious suggest recommend recommendation suggestion ensure allow enable
offer along within across among around via per etc however even still yet already always ever every either whether else
another accurate appreciate highly easily quickly extensive precise thorough suitable
"""


class KeywordIndex:
    """Each document is a list of fields, with one weight for each. The first field is the document's name."""

    def __init__(self, documents: Sequence[Sequence[str]], weights: Sequence[float]) -> None:
        self._count = len(documents)
        self._vague = set(map(stem, _VAGUE_WORDS.split()))
        frequencies: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for position, weight in enumerate(weights):
            fields = [
                [stem(word) for word in split_words(document[position]) if position == 0 or word not in STOP_WORDS]
                for document in documents
            ]
            average = sum(map(len, fields)) / (sum(map(bool, fields)) or 1)
            for number, terms in enumerate(fields):
                for term in terms:
                    frequencies[term][number] += weight / (1 - _LENGTH_PENALTY * (1 - len(terms) / average))
        self._postings = {
            term: {number: tf * (_SATURATION + 1) / (tf + _SATURATION) for number, tf in found.items()}
            for term, found in frequencies.items()
        }
        self._with_trigram: dict[str, list[str]] = defaultdict(list)
        for term in self._postings:
            for trigram in _trigrams(term):
                self._with_trigram[trigram].append(term)

    def scores(self, query: str) -> dict[int, float]:
        """A positive score for the number of each document that matches any of the query's words."""
        scores: dict[int, float] = defaultdict(float)
        terms = dict.fromkeys(map(stem, query_words(query)))
        for term in terms:
            weight = _VAGUE_WEIGHT if term in self._vague else 1.0
            for number, score in self._term_scores(term).items():
                scores[number] += weight * score
        for term in sorted({stem(word) for word in STOP_WORDS.intersection(split_words(query))} - terms.keys()):
            for number in self._postings.get(term, {}).keys() & scores.keys():
                scores[number] += _STOP_WEIGHT * self._postings[term][number]
        return scores

    def _term_scores(self, term: str) -> dict[int, float]:
        """Each document's score for the term, or for its best near spelling: a typo or an abbreviation."""
        weights = {term: 1.0} if term in self._postings else {}
        trigrams = _trigrams(term)
        for other, shared in Counter(each for t in trigrams for each in self._with_trigram.get(t, ())).items():
            likeness = 2 * shared / (len(trigrams) + len(other))
            if other.startswith(term) or term.startswith(other):
                likeness = max(likeness, _PREFIX_LIKENESS)
            if likeness >= _MIN_LIKENESS:
                weights.setdefault(other, _NEAR_WEIGHT * likeness)
        best: dict[int, float] = {}
        for other, weight in weights.items():
            # A rare near spelling must not outrank the word that was asked for.
            matches = max(len(self._postings[other]), len(self._postings.get(term, ())))
            rarity = math.log(1 + (self._count - matches + 0.5) / (matches + 0.5))
            for number, score in self._postings[other].items():
                best[number] = max(best.get(number, 0.0), weight * rarity * score)
        return best


def _trigrams(term: str) -> set[str]:
    padded = f" {term} "
    return {padded[i : i + 3] for i in range(len(term))} if len(term) >= _MIN_NEAR_LENGTH and term.isalpha() else set()
