"""Settings from environment variables. Spaces around a value are ignored, and an empty variable counts as unset."""

import math
import os

from .errors import ConfigError

_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


def text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def words(variable: str) -> list[str]:
    """A list with commas or spaces between its items."""
    return text(variable).replace(",", " ").split()


def flag(variable: str) -> bool:
    """Some flags turn a guard on and some turn one off, so no guess is safe for a value that is neither."""
    if (value := text(variable).lower()) not in (*_ON, *_OFF):
        raise _unusable(variable, "1 or 0")
    return value in _ON


def number(variable: str, default: float, *, may_be_zero: bool = True) -> float:
    try:
        value = float(text(variable) or default)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf or not (value or may_be_zero):
        raise _unusable(variable, f"a number{'' if may_be_zero else ' above 0'}, such as {default:g}")
    return value


def whole_number(variable: str, default: int, *, may_be_zero: bool = True) -> int:
    value = text(variable) or str(default)
    if not value.isdecimal() or not (int(value) or may_be_zero):
        raise _unusable(variable, f"a whole number{'' if may_be_zero else ' above 0'}, such as {default}")
    return int(value)


def port(variable: str, default: int) -> int:
    value = text(variable) or str(default)
    if not value.isdecimal() or int(value) > 65535:
        raise _unusable(variable, f"a port number, such as {default}")
    return int(value)


def _unusable(variable: str, wanted: str) -> ConfigError:
    return ConfigError(f"{variable} is {text(variable)!r}. Use {wanted}.")
