"""Tools and skills as the text that the built-in backends search."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..search.terms import split_words
from .tool_search import ToolInfo, ToolSearchResult, skill_hit, tool_hit


@dataclass(frozen=True)
class Document:
    hit: ToolSearchResult
    # The description, with the other phrases that it should be found by.
    summary: str
    # Parameters, returned values and states.
    details: str
    parameter_names: str = ""

    @property
    def spoken_name(self) -> str:
        return _spoken(self.hit.name)

    @property
    def sentence(self) -> str:
        """What a sentence model reads. Parameter descriptions would drown the rest."""
        return f"{self.spoken_name}: {self.summary} {self.parameter_names}".strip()

    def is_in(self, category: str) -> bool:
        return category in ("all", f"{self.hit.type}s")

    def scored(self, score: float | None) -> ToolSearchResult:
        return self.hit.model_copy(update={"score": score and float(f"{score:.5g}")}, deep=True)


def documents(tools: Iterable[ToolInfo], skills: Iterable[Mapping[str, Any]] | None, server: str) -> list[Document]:
    found = []
    for tool in tools:
        described = (text for pair in (*tool.parameters, *tool.returns) for text in pair)
        found.append(
            Document(
                tool_hit(tool),
                summary=" ".join([tool.description, *tool.affordances]),
                details=" ".join([*described, *tool.state_requires, *tool.state_produces]),
                parameter_names=", ".join(_spoken(name) for name, _ in tool.parameters),
            )
        )
    for skill in skills or ():
        details = " ".join([skill.get("domain") or "", *map(str, skill.get("states") or ())])
        found.append(Document(skill_hit(skill, server), skill.get("description") or "", details))
    return found


def _spoken(identifier: str) -> str:
    return " ".join(split_words(identifier, keep_compounds=False))
