"""How many other descriptions name each artifact.

A file that others are described by ("cleaned from daily_obs.csv", "a subset of ImageNet") tends to be the original or
the standard one, as a much-linked web page does. Search prefers it among hits that match about equally well.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import apsw

from .vectors import save_setting, setting

_WORD = re.compile(r"[^\W_]+")
# The subject of a description that opens like "ImageNet is ..." or "The ERA5 dataset ...".
_SUBJECT = re.compile(r"(?:The )?(.{2,60}?)(?:[:.]\s|\s[-–—(]|\s(?:is|are|data ?set|corpus|database|contains)\b)")
_MAX_WORDS = 5
# A name that more files than this share, such as "data.csv", points to none of them.
_MAX_NAMESAKES = 3
_MAX_CHARACTERS = 5000

# For the lower-case words of a name: the artifacts that have it, and how each spells it.
Names = dict[str, list[tuple[int, str]]]


def mark_stale(connection: apsw.Connection) -> None:
    save_setting(connection, "mentions_stale", True)


def are_stale(connection: apsw.Connection) -> bool:
    return bool(setting(connection, "mentions_stale"))


def recount(connection: apsw.Connection) -> None:
    names: Names = defaultdict(list)
    owners: dict[str, set[int]] = defaultdict(set)
    for number, name, description in connection.execute("SELECT rowid, name, description FROM artifacts"):
        subject = _SUBJECT.match(description or "")
        for spelling in {_spelling(name.rpartition(".")[0] or name), _spelling(subject[1] if subject else "")}:
            if len(spelling) > 2 and not spelling.replace(" ", "").isdigit():
                names[spelling.lower()].append((number, spelling))
        if description:
            owners[description].add(number)
    first_words = {name.partition(" ")[0] for name in names}

    counts = Counter[int]()
    for description, numbers in owners.items():  # a description that a whole folder shares counts once
        counts.update(set(_mentioned(description[:_MAX_CHARACTERS], names, first_words)) - numbers)
    connection.execute("DELETE FROM mentions")
    connection.executemany("INSERT INTO mentions VALUES (?, ?)", counts.items())
    save_setting(connection, "mentions_stale", False)


def _spelling(name: str) -> str:
    return " ".join(_WORD.findall(name))


def _mentioned(text: str, names: Names, first_words: set[str]) -> Iterator[int]:
    words = list(_WORD.finditer(text))
    for at, first in enumerate(words):
        if first[0].lower() not in first_words:
            continue
        opens_sentence = at == 0 or any(mark in text[words[at - 1].end() : first.start()] for mark in ".!?:")
        written = ""
        for last in words[at : at + _MAX_WORDS]:
            written = f"{written} {last[0]}".lstrip()
            namesakes = names.get(written.lower(), ())
            if not 0 < len(namesakes) <= _MAX_NAMESAKES:
                continue
            # "weather" is only a word. "Weather" inside a sentence, "weather.csv" and "daily_obs" are names.
            letters = written[opens_sentence:]
            is_file_name = "_" in text[first.start() : last.end()] or re.match(r"\.\w", text[last.end() :][:2])
            if is_file_name or letters != letters.lower():
                yield from (number for number, spelling in namesakes if spelling == written or spelling.islower())
