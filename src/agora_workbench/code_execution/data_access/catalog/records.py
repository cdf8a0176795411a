"""A cataloged file."""

import hashlib
from dataclasses import dataclass
from typing import Any


def id_for(storage_uri: str) -> str:
    return hashlib.sha256(storage_uri.encode(errors="replace")).hexdigest()[:16]


@dataclass
class ArtifactRecord:
    """A row of `artifacts`. Search results also have a score, from 0 to 1."""

    id: str
    name: str
    storage_uri: str
    description: str | None = None
    domain: str | None = None
    source_type: str | None = None
    content_type: str | None = None
    size_bytes: int | None = None
    indexed_at: str | None = None
    score: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set."""
        return {key: value for key, value in vars(self).items() if value is not None}
