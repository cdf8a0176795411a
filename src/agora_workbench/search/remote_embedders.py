"""Embeddings from Azure OpenAI, or from any server with OpenAI's `/embeddings` API."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit, urlunsplit

import anyio
import httpx2

from ..errors import ConfigError
from ..http_clients import is_http_url, new_client, retry_after
from .embedders import BadTextError, EmbeddingError

TEXTS_PER_REQUEST = 64
_AZURE_API_VERSION = "2024-10-21"
_TIMEOUT = httpx2.Timeout(60, connect=5)
# Being told to slow down is routine, so it gets more patience than a failure does.
_ATTEMPTS, _ATTEMPTS_WHEN_LIMITED = 3, 10
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 120.0

Headers = Callable[[], Awaitable[dict[str, str]]]


class RemoteEmbedder:
    """Batches texts, and retries as the provider asks. `headers` gives each request's credentials."""

    def __init__(self, url: str, model: str | None, headers: Headers) -> None:
        self._url = url
        self._model = model
        self._headers = headers
        self._dimensions = 0
        self._not_before = 0.0

    @property
    def name(self) -> str:
        parts = urlsplit(self._url)
        return f"{self._model} at {parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def dimensions(self) -> int:
        """0 until the provider has answered."""
        return self._dimensions

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors: list[list[float]] = []
        # A client for each call: programs index in one event loop and serve in another.
        async with await new_client(self._url, _TIMEOUT) as client:
            for start in range(0, len(texts), TEXTS_PER_REQUEST):
                vectors += await self._embed_batch(client, texts[start : start + TEXTS_PER_REQUEST])
        return vectors

    async def _embed_batch(self, client: httpx2.AsyncClient, texts: Sequence[str]) -> list[list[float]]:
        body: dict[str, Any] = {"input": [text.encode(errors="ignore").decode() or " " for text in texts]}
        response = await self._post(client, body | ({"model": self._model} if self._model else {}))
        if response.status_code in (400, 413, 422):
            if len(texts) == 1:
                raise BadTextError(f"The embedding provider answered HTTP {response.status_code}.")
            half = len(texts) // 2  # some providers take fewer texts at once
            return await self._embed_batch(client, texts[:half]) + await self._embed_batch(client, texts[half:])
        if not response.is_success:
            advice = {401: " Check api_key.", 403: " Check api_key.", 404: " Check the endpoint and the model's name."}
            status = response.status_code
            raise EmbeddingError(f"The embedding provider answered HTTP {status}.{advice.get(status, '')}")
        try:
            items = sorted(response.json()["data"], key=lambda item: item.get("index", 0))
            vectors = [[float(value) for value in item["embedding"]] for item in items]
        except (ValueError, KeyError, TypeError, AttributeError):
            vectors = []
        if len(vectors) != len(texts) or len(set(map(len, vectors))) != 1 or not vectors[0]:
            raise EmbeddingError("The embedding provider's answer does not hold one vector for each text.")
        self._dimensions = len(vectors[0])
        return vectors

    async def _post(self, client: httpx2.AsyncClient, body: dict[str, Any]) -> httpx2.Response:
        attempt = 0
        while True:
            attempt += 1
            # One caller's 429 holds the others back too.
            await anyio.sleep(max(0.0, self._not_before - time.monotonic()))
            pause = _FIRST_PAUSE_S * 2 ** (attempt - 1)
            try:
                response = await client.post(self._url, json=body, headers=await self._headers())
            except httpx2.HTTPError as error:
                if attempt >= _ATTEMPTS:
                    reason = type(error).__name__
                    raise EmbeddingError(f"The embedding provider cannot be reached ({reason}).") from error
            else:
                limited = response.status_code == 429
                passing = limited or response.status_code in (408, 500, 502, 503, 504)
                if not passing or attempt >= (_ATTEMPTS_WHEN_LIMITED if limited else _ATTEMPTS):
                    return response
                if (asked := retry_after(response)) is not None:
                    self._not_before = time.monotonic() + min(asked, _LONGEST_PAUSE_S)
                    continue
            await anyio.sleep(min(pause, 30))


def openai_embedder(endpoint: str, model: str, api_key: str | None) -> RemoteEmbedder:
    """`endpoint` is a base URL such as `http://127.0.0.1:11434/v1`, or the whole URL of `/embeddings`."""

    async def headers() -> dict[str, str]:
        return {"Authorization": f"Bearer {api_key}"} if api_key else {}

    parts = _split(endpoint)
    path = (parts.path.rstrip("/") or "/v1").removesuffix("/embeddings") + "/embeddings"
    return RemoteEmbedder(urlunsplit(parts._replace(path=path)), model, headers)


def azure_openai_embedder(
    endpoint: str, deployment: str | None, api_key: str | None, token: Callable[[], Awaitable[str]]
) -> RemoteEmbedder:
    """`endpoint` is a resource's URL or a deployment's. `token` is used when there is no key."""

    async def headers() -> dict[str, str]:
        return {"api-key": api_key} if api_key else {"Authorization": f"Bearer {await token()}"}

    parts = _split(endpoint)
    path = parts.path.rstrip("/").removesuffix("/embeddings")
    if "/deployments/" not in path and not deployment:
        raise ConfigError("Set search.azure_openai_deployment, or give the deployment's whole URL as the endpoint.")
    query = parts.query
    if not path.endswith("/v1"):
        if "/deployments/" not in path:
            path = f"{path.removesuffix('/openai')}/openai/deployments/{quote(deployment or '', safe='')}"
        query = query or f"api-version={_AZURE_API_VERSION}"
    return RemoteEmbedder(urlunsplit(parts._replace(path=f"{path}/embeddings", query=query)), deployment, headers)


def _split(endpoint: str) -> SplitResult:
    if not is_http_url(endpoint):
        raise ConfigError("The embedding endpoint must be a URL that starts with https:// or http://.")
    return urlsplit(endpoint)
