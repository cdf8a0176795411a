"""Bounded reading: the start of a text file, or chosen ranges of a binary one."""

import codecs
import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .model import ProfileError

HEAD_BYTES = 4 * 2**20
_TAIL_BYTES = 64 * 2**10
_RANGE_BUDGET = 64 * 2**20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class File:
    """A local or remote file. `read(start, length)` raises `OSError` when it cannot be reached."""

    size: int
    read: Callable[[int, int], bytes]


@dataclass(frozen=True)
class Head:
    """The start of a text file. `share` is the part of the file that it covers."""

    text: str
    encoding: str
    share: float
    gzip: bool
    notes: list[str]
    # The last lines of a file that is too long to read, if it is not compressed.
    tail: bytes = b""

    @property
    def whole(self) -> bool:
        return self.share >= 1


def read_head(file: File) -> Head:
    data = file.read(0, min(file.size, HEAD_BYTES))
    share = 1.0 if file.size <= HEAD_BYTES else len(data) / file.size
    gzip = data.startswith(b"\x1f\x8b")
    if gzip:
        data, share = _unzip(data, file.size)
    encoding = _encoding(data, whole=share >= 1)
    tail = file.read(file.size - _TAIL_BYTES, _TAIL_BYTES).partition(b"\n")[2] if share < 1 and not gzip else b""
    if tail and data.isascii() and encoding == "utf-8":
        # Plain ASCII so far. The end of the file is one more chance to see what the rest is.
        encoding = "utf-8" if _decodes(tail, "utf-8", whole=True) else _legacy_encoding(tail)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=share >= 1)
    except UnicodeError:
        raise ProfileError(f"it is not valid {encoding} text") from None
    if "\0" in text or sum(map(text[:4096].count, "\x01\x02\x03\x04\x05\x06\x07\x08\x0e\x0f\x10\x11\x12")) > 2:
        raise ProfileError("it holds NUL or other control characters, so it is not plain text")
    if not text.strip():
        raise ProfileError("it is empty")
    notes = []
    if encoding in ("cp1252", "latin-1"):
        notes.append(f"The file is not UTF-8, and was read as {encoding}. If letters look wrong, try another encoding.")
    return Head(text, encoding, share, gzip, notes, tail)


def _unzip(data: bytes, size: int) -> tuple[bytes, float]:
    """The start of a gzip file, which can have several members, and the share of the file that it came from."""
    offered, plain, ended = len(data), b"", False
    try:
        while data.startswith(b"\x1f\x8b") and len(plain) < HEAD_BYTES:
            member = zlib.decompressobj(wbits=31)
            plain += member.decompress(data, HEAD_BYTES - len(plain))
            ended = member.eof
            data = member.unused_data if ended else member.unconsumed_tail
    except zlib.error:
        raise ProfileError("its gzip data is damaged") from None
    if offered == size and len(plain) < HEAD_BYTES:
        if not ended:
            raise ProfileError("its gzip data is cut short")
        return plain, 1.0
    return plain, min((offered - len(data)) / size, 0.999)


def _encoding(data: bytes, *, whole: bool) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    start = data[:2000]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 8 and min(even, odd) * 10 < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8" if _decodes(data, "utf-8", whole=whole) else _legacy_encoding(data)


def _legacy_encoding(data: bytes) -> str:
    return "cp1252" if _decodes(data, "cp1252", whole=True) else "latin-1"


def _decodes(data: bytes, encoding: str, *, whole: bool) -> bool:
    try:
        codecs.getincrementaldecoder(encoding)().decode(data, final=whole)
    except UnicodeError:
        return False
    return True


class RangeReader(io.RawIOBase):
    """A seekable stream over a file, which refuses to read more than a fixed amount of it."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._position = 0
        self._left = _RANGE_BUDGET
        # Libraries turn a stream's errors into their own, but a file that is out of reach is not damaged.
        self.failure: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._file.size - self._position)
        if length <= 0:
            return 0
        self._left -= length
        if self._left < 0:
            raise ProfileError(f"its first rows take more than {_RANGE_BUDGET // 2**20} MiB to read")
        try:
            data = self._file.read(self._position, length)
        except OSError as error:
            self.failure = error
            raise
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
