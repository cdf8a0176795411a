"""Read a tool's description, parameters and workflow states from its docstring."""

import re
from dataclasses import dataclass, field
from typing import Any

_KEY = r"(?P<key>requires|produces|affordances)"
_INDENTED_LINES = r"(?:\n[ \t]+\S.*)*"
_DECLARATIONS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"^{_KEY}[ \t]*\n-{{3,}}[ \t]*(?P<value>(?:\n(?!.*\n-{{3,}}).*\S.*)*)",  # NumPy
        rf"^:?{_KEY}:(?P<value>.*(?:\n(?:[ \t]+|[-*] )\S.*)*)",  # Google and Sphinx
    )
]
_STATE = re.compile(r"\w(?:[\w.:/-]*\w)?")
_SPHINX_FIELD = re.compile(r"^:(?:param|parameter|arg|argument|key|keyword|type|returns?|rtype|raises?)\b.*:", re.M)
_NUMPY_HEADING = re.compile(r"^(?:Parameters|Returns|Yields|Raises|Notes|Examples)[ \t]*\n-{3,}", re.M)
_GOOGLE_HEADING = re.compile(
    r"^(Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Returns|Yields|Raises|Examples?|Notes?):"
    rf"[ \t]*(.*)({_INDENTED_LINES})",
    re.MULTILINE,
)


@dataclass
class Documented:
    """A parameter or a returned value, as far as the docstring describes it."""

    name: str
    type: str = ""
    description: str = ""


@dataclass
class ToolDocstring:
    description: str = ""
    parameters: dict[str, Documented] = field(default_factory=dict)
    returns: list[Documented] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)
    produces: list[str] = field(default_factory=list)
    affordances: list[str] = field(default_factory=list)


def parse_docstring(text: str) -> ToolDocstring:
    """Parse a cleaned docstring in the Google, NumPy or Sphinx style. Any other text is all description."""
    parsed = ToolDocstring()
    for pattern in _DECLARATIONS:
        text = pattern.sub(lambda match: _take_declaration(match, parsed), text)
    prose: list[str] = []
    for section in _sections(text.strip()):
        kind = section.kind.value
        if kind == "text":
            prose.append(section.value)
        elif kind in ("parameters", "other parameters"):
            parsed.parameters |= {each.name: each for each in map(_documented, section.value)}
        elif kind in ("returns", "yields"):
            parsed.returns += map(_documented, section.value)
    parsed.description = "\n\n".join(prose).strip()
    return parsed


def _take_declaration(match: re.Match[str], parsed: ToolDocstring) -> str:
    """Record a `Requires:`, `Produces:` or `Affordances:` section, and cut it from the text."""
    key = match["key"].lower()
    lines = [line.strip().lstrip("-* ") for line in match["value"].splitlines() if line.strip()]
    separators = "[;]" if key == "affordances" and len(lines) > 1 else "[,;]"
    items = [item.strip(" `'\"[].") for line in lines for item in re.split(separators, line)]
    items = [item for item in items if item]
    if key != "affordances":
        items = [word for item in items for word in (item.split() if re.fullmatch(r"(\S+\.\S+ ?)+", item) else [item])]
        if not all(map(_STATE.fullmatch, items)):
            return match[0]  # Prose, such as "Requires: a sorted table".
    getattr(parsed, key).extend(items)
    return ""


def _sections(text: str) -> list[Any]:
    import griffe

    # A lone first line keeps griffe, which cleans the text again, from removing a leading section's indentation.
    if _NUMPY_HEADING.search(text):
        return griffe.parse_numpy(griffe.Docstring(f"\n{text}"), warnings=False)
    if _SPHINX_FIELD.search(text):
        return griffe.parse_sphinx(griffe.Docstring(f"\n{text}"), warnings=False)
    text = _GOOGLE_HEADING.sub(_tidy_google_section, re.sub(r"(?m)^(\w[\w ]*:)\n\n+(?=[ \t]+\S)", r"\1\n", text))
    return griffe.parse_google(
        griffe.Docstring("\n" + re.sub(r"\n{3,}", "\n\n", text)),
        returns_multiple_items=False,
        returns_named_value=False,
        warnings=False,
    )


def _tidy_google_section(match: re.Match[str]) -> str:
    """griffe needs a blank line before a heading and nothing after it, which people often leave out."""
    heading, same_line, body = match.groups()
    return f"\n{heading}:" + (f"\n    {same_line}" if same_line else "") + body


def _documented(item: Any) -> Documented:
    kind = re.sub(r",\s*(optional|default\b.*)$", "", str(item.annotation or ""))
    return Documented((item.name or "").lstrip("*\\"), kind, " ".join(item.description.split()))
