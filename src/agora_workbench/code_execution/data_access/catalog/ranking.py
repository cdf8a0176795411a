"""Finding and ordering the artifacts that answer a query."""

import json
import math
import re
from itertools import pairwise

import apsw

from ....media_types import UNKNOWN, media_type
from ....search.blend import CANDIDATES, blend
from ....search.terms import MAX_QUERY_CHARACTERS, fts5_query, query_words
from .records import ArtifactRecord
from .schema import ARTIFACT_FIELDS

# Of the name, the description, the domain, the folder and the column names.
_FIELD_WEIGHTS = "2.0, 1.0, 1.0, 0.5, 1.0"
_FILE_NAME = re.compile(r"(?<!\w)(\w+)\.[^\W\d]\w*")
_MAX_PHRASES = 12
_MENTION_WEIGHT = 0.5
_MAX_NEIGHBOURS = 4096  # sqlite-vec's limit
_FIELDS = ", ".join(ARTIFACT_FIELDS)

Filters = dict[str, str]


def search(
    connection: apsw.Connection, query: str, vector: bytes | None, filters: Filters, top: int, keyword_weight: float
) -> list[ArtifactRecord]:
    query = query[:MAX_QUERY_CHARACTERS].encode(errors="ignore").decode().strip()
    if query in ("", "*") and vector is None:
        sql = f"SELECT {_FIELDS} FROM artifacts WHERE {_where(filters)} ORDER BY name COLLATE NOCASE LIMIT :top"
        return [ArtifactRecord(*row) for row in connection.execute(sql, {**filters, "top": top})]

    count = max(CANDIDATES, top)
    keyword_weight = 1.0 if vector is None else keyword_weight
    keyword = _by_keywords(connection, query, filters, count) if keyword_weight > 0 else {}
    semantic = _by_meaning(connection, vector, filters, count) if vector and keyword_weight < 1 else {}
    scores = dict(blend(keyword, semantic, keyword_weight))
    scores |= _raised_by_mentions(connection, query, scores)
    if keyword_weight > 0:
        # Someone who types a file's name wants that file.
        above_all = max(scores.values(), default=1.0) * 1.05
        scores |= dict.fromkeys(_by_name(connection, query, filters, top), above_all)

    best = sorted(scores.items(), key=lambda item: (-item[1], item[0]))[:top]
    scale = max([1.0, *scores.values()])
    sql = f"SELECT {_FIELDS} FROM artifacts WHERE rowid = ?"
    return [ArtifactRecord(*connection.execute(sql, (n,)).get, score=round(score / scale, 4)) for n, score in best]


def _raised_by_mentions(connection: apsw.Connection, query: str, scores: dict[int, float]) -> dict[int, float]:
    """New scores for the hits that other descriptions name.

    Renown decides a query that asks for a topic. One that mostly describes the best hit asks for that file.
    """
    sql = "SELECT number, count FROM mentions WHERE number IN (SELECT value FROM json_each(?))"
    raised = {
        number: scores[number] * (1 + _MENTION_WEIGHT * math.log1p(mentions))
        for number, mentions in connection.execute(sql, (json.dumps([*scores]),))
    }
    if not raised:
        return {}
    best = max(scores, key=scores.__getitem__)
    ceiling = raised.get(best, scores[best])
    if rivals := [number for number, score in raised.items() if score > ceiling]:
        words = query_words(query)
        fit = _fit(connection, words, best)
        if 2 * fit[0] > len(words):
            for number in rivals:
                if _fit(connection, words, number) < fit:
                    raised[number] = (scores[number] + ceiling) / 2
    return raised


def _fit(connection: apsw.Connection, words: list[str], number: int) -> tuple[int, bool]:
    """How many of the words an artifact has, and whether its name alone has them all."""
    sql = (
        "SELECT count(*) FROM json_each(:terms) AS term"
        " WHERE EXISTS (SELECT 1 FROM search_terms WHERE search_terms MATCH term.value AND rowid = :number)"
    )
    quoted = [f'"{word}"' for word in words]
    count = connection.execute(sql, {"terms": json.dumps(quoted), "number": number}).get
    in_name = json.dumps([f"name : ({' AND '.join(quoted)})"])
    return count, 0 < count == len(words) and bool(connection.execute(sql, {"terms": in_name, "number": number}).get)


def _where(filters: Filters, table: str = "artifacts") -> str:
    return " AND ".join(f"{table}.{name} = :{name}" for name in filters) or "TRUE"


def _without_extension(name: re.Match[str]) -> str:
    """`obs.csv` does not ask for every CSV file. Its extension still counts in the phrase."""
    return name[0] if media_type(name[0]) == UNKNOWN else name[1]


def _by_keywords(connection: apsw.Connection, query: str, filters: Filters, count: int) -> dict[int, float]:
    if not (expression := fts5_query(_FILE_NAME.sub(_without_extension, query))):
        return {}
    select = f"SELECT search_terms.rowid, -bm25(search_terms, {_FIELD_WEIGHTS}) AS score FROM search_terms"
    join = "CROSS JOIN artifacts ON artifacts.rowid = search_terms.rowid" if filters else ""
    sql = f"{select} {join} WHERE search_terms MATCH :expression AND {_where(filters)} ORDER BY score DESC LIMIT :count"
    scores = dict(connection.execute(sql, {**filters, "expression": expression, "count": count}))

    # Neighbouring words count again as a phrase. Scoring that for these rows alone is far cheaper than for all.
    phrases = [f'"{first} {second}"' for first, second in pairwise(query_words(query))][:_MAX_PHRASES]
    if phrases and scores:
        sql = f"{select} WHERE search_terms MATCH ? AND +rowid IN (SELECT value FROM json_each(?))"
        for number, score in connection.execute(sql, (" OR ".join(phrases), json.dumps([*scores]))):
            scores[number] += score
    return scores


def _by_meaning(connection: apsw.Connection, vector: bytes, filters: Filters, count: int) -> dict[int, float]:
    conditions = f"AND {_where(filters, 'artifacts_vec')}" if filters else ""
    sql = (
        "WITH nearest AS MATERIALIZED"
        f" (SELECT id, distance FROM artifacts_vec WHERE embedding MATCH :vector AND k = :count {conditions})"
        " SELECT artifacts.rowid, 1 - distance * distance / 2 FROM nearest JOIN artifacts USING (id)"
    )
    return dict(connection.execute(sql, {**filters, "vector": vector, "count": min(count, _MAX_NEIGHBOURS)}))


def _by_name(connection: apsw.Connection, query: str, filters: Filters, top: int) -> list[int]:
    """Artifacts whose name is the query, with or without its extension."""
    sql = (
        "SELECT rowid FROM artifacts INDEXED BY artifacts_by_name"
        " WHERE name COLLATE NOCASE BETWEEN :name AND :name || '/'"
        " AND (name COLLATE NOCASE = :name OR (:bare AND name COLLATE NOCASE > :name || '.'))"
        f" AND {_where(filters)} LIMIT :top"
    )
    # A plain word is a topic, even if a file happens to have it as its name.
    is_identifier = not query.replace(" ", "").isalpha() or query[1:] != query[1:].lower()
    return [row[0] for row in connection.execute(sql, {**filters, "name": query, "bare": is_identifier, "top": top})]
