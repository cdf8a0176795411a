"""Choosing the embedding model, and giving each artifact its vector."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import anyio.to_thread

from ....azure_tokens import Token, openai_scope
from ....errors import ConfigError, WorkbenchError
from ....search.embedders import DEFAULT_MODEL, BadTextError, EmbeddingError, LocalEmbedder
from ..credentials import default_token_credential
from . import rows, vectors
from .config import KEYWORD_ONLY, SearchConfig
from .connections import supports_vectors
from .db import CatalogDB
from .scan import Progress

_BATCH = 64


class EmbeddingProvider(Protocol):
    """What a program can pass in place of the model that `catalog.yaml` names."""

    @property
    def dimensions(self) -> int: ...

    async def embed(self, texts: Any) -> Any: ...


def create_provider(search: SearchConfig, credential: Any = None) -> EmbeddingProvider | None:
    """The provider that the settings name; None for keywords only. Nothing is contacted yet. Raises `ConfigError`."""
    model = search.embedding_model
    if model.lower() in KEYWORD_ONLY:
        if search.endpoint and "embedding_model" not in search.model_fields_set:
            raise ConfigError("The catalog's search.endpoint needs search.embedding_model: the model's name there.")
        return None
    if model == "local":
        return LocalEmbedder(search.local_model or DEFAULT_MODEL)

    from ....search.remote_embedders import azure_openai_embedder, openai_embedder

    key = search.api_key.get_secret_value().strip() if search.api_key else None
    if model == "azure-openai":
        if not search.azure_openai_endpoint:
            raise ConfigError("The catalog's `embedding_model: azure-openai` needs search.azure_openai_endpoint.")
        key = key or os.environ.get("AZURE_OPENAI_API_KEY")
        token = Token(credential or _ConfiguredCredential(), openai_scope())
        return azure_openai_embedder(search.azure_openai_endpoint, search.azure_openai_deployment, key, token.get)
    if not search.endpoint:
        raise ConfigError(
            f"The catalog's embedding model {model!r} needs search.endpoint, the URL of an OpenAI-compatible API. "
            "The models that need none are `local`, `azure-openai` and `none`."
        )
    return openai_embedder(search.endpoint, model, key)


class _ConfiguredCredential:
    """Looked for at each use, so that `az login` helps a server that is already running."""

    async def get_token(self, scope: str) -> Any:
        if (credential := default_token_credential()) is None:
            raise EmbeddingError(
                "Azure OpenAI needs a credential: search.api_key, AZURE_OPENAI_API_KEY, AZURE_CLIENT_ID or `az login`."
            )
        return await credential.get_token(scope)


def model_of(provider: EmbeddingProvider) -> str:
    """A name that changes when the provider's vectors stop being comparable."""
    if isinstance(name := getattr(provider, "name", None), str):
        return name
    return f"{type(provider).__qualname__} {getattr(provider, 'model', '')!s:.100} {provider.dimensions}"


async def embed(provider: EmbeddingProvider, texts: Sequence[str]) -> list[list[float]]:
    """Raises `EmbeddingError`, whatever the provider raised."""
    if not supports_vectors():
        raise EmbeddingError("sqlite-vec is not installed.")
    try:
        found = [[float(value) for value in vector] for vector in await provider.embed(list(texts))]
        if len(found) != len(texts) or len(set(map(len, found))) != 1:
            raise EmbeddingError("The embedding provider did not give one vector for each text.")
        for vector in found:
            vectors.length_of(vector)
    except EmbeddingError:
        raise
    except WorkbenchError as error:
        raise EmbeddingError(str(error)) from error
    except Exception as error:  # a program's own provider can raise anything
        raise EmbeddingError(f"The embedding provider failed ({type(error).__name__}).") from error
    return found


async def embed_waiting(db: CatalogDB, provider: EmbeddingProvider, progress: Progress) -> None:
    """Give a vector to each artifact that has none from this provider. Raises `EmbeddingError`."""
    model = model_of(provider)
    progress.done, progress.total = 0, await anyio.to_thread.run_sync(_adopt, db, model)
    resized, refused = False, set[bytes]()
    while (batch := await anyio.to_thread.run_sync(_next_texts, db, progress, refused)) is not None:
        found = await _embed_what_is_taken(provider, batch) if batch else {}
        refused |= batch.keys() - found.keys()
        if found and await anyio.to_thread.run_sync(_store, db, model, found):
            if resized:
                raise EmbeddingError("The embedding provider's vectors keep changing in size.")
            resized = True
    if refused:
        raise EmbeddingError(f"The embedding provider refused {len(refused):,} description(s).")


async def _embed_what_is_taken(provider: EmbeddingProvider, batch: dict[bytes, str]) -> dict[bytes, list[float]]:
    with suppress(BadTextError):
        return dict(zip(batch, await embed(provider, list(batch.values())), strict=True))
    await embed(provider, ["data"])  # If this is refused too, the fault is in no text.
    found = {}
    for text_hash, text in batch.items():
        with suppress(BadTextError):
            [found[text_hash]] = await embed(provider, [text])
    return found


def _adopt(db: CatalogDB, model: str) -> int:
    """Drop another model's vectors. Returns how many artifacts wait for one."""
    with db.writing() as connection:
        stored = vectors.setting(connection, "model")
        if stored is None:  # there are no vectors, or a program supplied them
            vectors.save_setting(connection, "model", model)
        elif stored != model:
            vectors.reset(connection, model)
        return connection.execute("SELECT count(*) FROM index_state WHERE NOT embedded").get


def _next_texts(db: CatalogDB, progress: Progress, refused: set[bytes]) -> dict[bytes, str] | None:
    """Serve the next artifacts from the cache, and return the texts that it lacks. None when nothing waits."""
    texts: dict[bytes, str] = {}
    with db.writing() as connection:
        sql = (
            "SELECT number, text_hash FROM index_state WHERE NOT embedded "
            "AND text_hash NOT IN (SELECT unhex(value) FROM json_each(?)) ORDER BY number LIMIT ?"
        )
        waiting = list(connection.execute(sql, (json.dumps([each.hex() for each in refused]), 4 * _BATCH)))
        if not waiting:
            connection.execute("DELETE FROM spare_vectors")
            return None
        for number, text_hash in waiting:
            if packed := vectors.cached(connection, text_hash):
                vectors.save(connection, number, packed)
                progress.done = min(progress.done + 1, progress.total)
            elif len(texts) < _BATCH:
                texts[text_hash] = rows.embedded_text(connection, number)
    return texts


def _store(db: CatalogDB, model: str, found: dict[bytes, list[float]]) -> bool:
    """Put new vectors in the cache, for the next round. Returns whether their size made the old ones useless."""
    with db.writing() as connection:
        if vectors.setting(connection, "model") != model:
            raise EmbeddingError("Another process is indexing this catalog with a different model.")
        resized = vectors.setting(connection, "dimensions") not in (None, len(next(iter(found.values()))))
        if resized:
            vectors.reset(connection, model)
        connection.executemany(
            "INSERT OR REPLACE INTO spare_vectors VALUES (?, ?)",
            [(text_hash, vectors.pack(vector)) for text_hash, vector in found.items()],
        )
    return resized
