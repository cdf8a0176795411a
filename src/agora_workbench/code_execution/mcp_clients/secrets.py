"""Keeping a server's credentials out of what it answers. Some quote a key in an error, and code would read that."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ..token_blanking import blanked
from .settings import McpServerSettings

REDACTED = "[redacted]"
# A shorter value is more likely a word that a result may rightly hold.
_MIN_LENGTH = 8
_SECRET_NAME = re.compile(
    r"token(?!iz)|secret|passw|key(?!word|board|space|cloak)|auth(?!or(?!i[sz]))|credential|cookie|signature"
    r"|(^|[-_])(pat|sig|pwd|pass)$",
    re.I,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


class Redactor:
    """Hides the values of headers, variables, options and query keys that are named like secrets, and URL passwords."""

    def __init__(self, settings: McpServerSettings) -> None:
        options = [(name, value) for name, value in zip(settings.args, settings.args[1:], strict=False)]
        options += [(arg.partition("=")[0], arg.partition("=")[2]) for arg in settings.args]
        named = [
            *settings.headers.items(),
            *settings.env.items(),
            *parse_qsl(urlsplit(settings.url or "").query),
            *((name, value) for name, value in options if name.startswith("-")),
        ]
        values = {value for name, value in named if _SECRET_NAME.search(name)}
        values |= {value.rpartition(" ")[2] for value in values}  # The token of "Bearer TOKEN".
        for text in (settings.url or "", *settings.args, *settings.env.values()):
            values |= {form for password in _URL_PASSWORD.findall(text) for form in (password, unquote(password))}
        self._secrets = sorted((value for value in values if len(value) >= _MIN_LENGTH), key=len, reverse=True)

    def clean(self, value: Any) -> Any:
        """A copy of a JSON value, without the secrets."""
        return blanked(value, self._blank) if self._secrets else value

    def _blank(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text
