"""Terminal escape codes, such as colours, which mean nothing in a reply or a log."""

import re

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text else text
