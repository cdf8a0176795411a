"""The manual's pages and their code blocks.

A Python or YAML block is run by a test, unless the line above it is `<!-- not run: REASON -->`, or
`<!-- from: PATH -->` for an excerpt of a file that has tests of its own.
"""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]

_BLOCK = re.compile(r"^(?: *<!-- (not run|from): ([^\n]+?) -->\n+)? *```(\w*)[^\n]*\n(.*?)^ *```$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str
    mark: str | None
    note: str | None

    def __str__(self):
        return f"{self.page}:{self.line}"


def _blocks_of(page):
    text = page.read_text("utf-8")
    for found in _BLOCK.finditer(text):
        line = text.count("\n", 0, found.start(4))
        yield Block(page.name, line, found[3], textwrap.dedent(found[4]), found[1], found[2])


BLOCKS = [block for page in PAGES for block in _blocks_of(page)]


def to_run(*languages):
    return [block for block in BLOCKS if block.language in languages and not block.mark]
