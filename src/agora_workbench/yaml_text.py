"""YAML in which every scalar stays text, so that `name: 2024` and `name: no` mean what they say."""

import re
from typing import Any

import yaml
from yaml.scanner import Scanner, ScannerError

MAX_DEPTH = 50
# The groups are the second `$` of an escaped one, the name, and the default.
VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}\n]*))?\}")
_HIDDEN, _SHOWN = str.maketrans("{}", "\uf8f0\uf8f1"), str.maketrans("\uf8f0\uf8f1", "{}")


def hide_braces(text: str) -> str:
    """Braces end a plain value inside [...] and {...}, so a variable's are hidden from the parser."""
    return VARIABLE.sub(lambda match: match[0].translate(_HIDDEN), text)


def show_braces(value: str) -> str:
    return value.translate(_SHOWN)


class CheckedScanner(Scanner):
    """Mends what PyYAML's scanner does with escapes and with deep nesting. It goes before a loader in the bases."""

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        start = self.get_mark()  # pyright: ignore[reportAttributeAccessIssue]
        try:
            token = super().scan_flow_scalar(style)
        except (ValueError, OverflowError):
            raise ScannerError(None, None, "found an escape that is no character", start) from None
        # JSON writes an emoji as two escapes. Left apart, they could not be sent to a client.
        token.value = token.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return token

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        # The scanner's time grows with the square of the depth.
        if self.flow_level >= MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(TokenClass)


class _TextLoader(CheckedScanner, yaml.BaseLoader):
    pass


def load_yaml_text(text: str) -> Any:
    """Lists, dicts and strings. An alias is the same object as its anchor, not a copy. Raises `yaml.YAMLError`."""
    try:
        return yaml.load(text, _TextLoader)
    except RecursionError:
        raise yaml.MarkedYAMLError(problem=f"it is nested more than {MAX_DEPTH} levels deep") from None
