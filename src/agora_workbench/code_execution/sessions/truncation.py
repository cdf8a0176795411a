"""Cutting long output down to its head and tail."""

from ..hosts.interface import Output

_LABELS = {"stdout": "OUTPUT", "stderr": "STDERR"}


def truncate(text: str, limit: int, stream: str, source: Output | None = None) -> str:
    """Keep `limit` characters, with a marker in the middle that says where `source` was saved."""
    source = source or Output()
    if len(text) <= limit and not source.cut:
        return text
    keep = min(limit, len(text)) // 2
    size = f"{source.total_bytes:,} bytes" if source.total_bytes else f"{len(text):,} characters"
    where = "Print less, or write it to a file."
    if source.saved_as and source.saved_bytes:
        part = "All of it is" if source.saved_bytes == source.total_bytes else f"The first {source.saved_bytes:,} are"
        where = f"{part} saved in {source.saved_as}"
    marker = f"[{_LABELS[stream]} TRUNCATED: {size} in all; the start and end are shown. {where}]"
    return f"{text[:keep]}\n{marker}\n{text[len(text) - keep :]}"
