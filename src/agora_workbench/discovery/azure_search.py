"""Tool search on Azure AI Search, through its REST API."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote

import anyio
import httpx2

from ..azure_tokens import SEARCH_API_VERSION, SEARCH_SCOPE, MachineCredential, Token, openai_scope
from ..errors import ConfigError, MissingExtraError, WorkbenchError
from ..http_clients import new_client, retry_after
from ..search.embedders import EmbeddingError
from ..search.remote_embedders import azure_openai_embedder
from ..search.terms import MAX_QUERY_CHARACTERS, fts5_text, query_words
from .documents import Document, documents
from .tool_search import SearchCategory, ToolInfo, ToolSearchBackend, ToolSearchResult

logger = logging.getLogger(__name__)

# The service takes 1,000 documents or 16 MB at once, and a vector can take 70 kB.
_UPLOAD_BATCH = 100
_PAGE = 1000
_ATTEMPTS = 3
_MAX_TEXT_CHARACTERS = 8000
_ADVICE = {
    401: " Check AZURE_SEARCH_API_KEY.",
    403: " It needs an admin key, or the roles Search Service Contributor and Search Index Data Contributor.",
}


class AzureSearchError(WorkbenchError):
    """Azure AI Search refused a request, or could not be reached."""


class AzureAIToolSearchBackend(ToolSearchBackend):
    """Keeps a server's tools in an Azure AI Search index, which it creates. Several servers can share one index.

    `endpoint` defaults to `TOOL_SEARCH_ENDPOINT`. It signs in with `AZURE_SEARCH_API_KEY`, else with `credential` (an
    async Azure token credential), else as this machine, which needs the `azure` extra. With
    `TOOL_SEARCH_VECTORIZER_ENDPOINT` and `TOOL_SEARCH_VECTORIZER_DEPLOYMENT` it also searches by meaning.
    """

    def __init__(self, index_name: str | None = None, endpoint: str | None = None, *, credential: Any = None) -> None:
        env = os.environ
        self.endpoint = (endpoint or env.get("TOOL_SEARCH_ENDPOINT", "")).rstrip("/")
        if not re.match(r"https?://[^/]", self.endpoint):
            raise ConfigError("Azure AI Search needs its URL: set TOOL_SEARCH_ENDPOINT, or pass endpoint=.")
        self.index_name = index_name
        self._key = env.get("AZURE_SEARCH_API_KEY")
        if not (self._key or credential or (find_spec("azure") and find_spec("azure.identity"))):
            raise MissingExtraError("Azure AI Search without AZURE_SEARCH_API_KEY", "azure")
        credential = credential or MachineCredential()
        self._token = Token(credential, SEARCH_SCOPE)
        self._embedder = None
        if vectorizer := env.get("TOOL_SEARCH_VECTORIZER_ENDPOINT"):
            deployment = env.get("TOOL_SEARCH_VECTORIZER_DEPLOYMENT")
            if not deployment and "/deployments/" not in vectorizer:
                raise ConfigError("Set TOOL_SEARCH_VECTORIZER_DEPLOYMENT to the name of the embedding deployment.")
            key = env.get("AZURE_OPENAI_API_KEY")
            self._embedder = azure_openai_embedder(vectorizer, deployment, key, Token(credential, openai_scope()).get)
        self._server_name = ""
        self._documents: dict[str, Document] = {}
        # The index that holds the current documents, once they are uploaded.
        self._uploaded_to: str | None = None
        self._client: httpx2.AsyncClient | None = None

    def index(self, tools: list[ToolInfo], skills: list[dict[str, Any]] | None = None, server_name: str = "") -> None:
        self._server_name, self._uploaded_to = server_name, None
        self._documents = {_key(server_name, each): each for each in documents(tools, skills, server_name)}

    async def initialize(self) -> None:
        """Create the index if need be, and make it hold exactly this server's tools. Raises `WorkbenchError`."""
        vectors = []
        if self._embedder:
            vectors = await self._embedder.embed([d.sentence[:_MAX_TEXT_CHARACTERS] for d in self._documents.values()])
        dimensions = len(vectors[0]) if vectors else 0
        # A field cannot be changed once it exists, so another vector size gets another index.
        slug = re.sub(r"[^a-z0-9]+", "-", f"tools-{self._server_name.lower()}-{dimensions or ''}").strip("-")
        index = self.index_name or slug
        await self._request("PUT", index, "", _definition(index, dimensions))
        actions = [self._upload(key, document) for key, document in self._documents.items()]
        for action, vector in zip(actions, vectors, strict=False):
            action["vector"] = vector
        actions += ({"@search.action": "delete", "id": key} for key in await self._stale_keys(index))
        for start in range(0, len(actions), _UPLOAD_BATCH):
            await self._apply(index, actions[start : start + _UPLOAD_BATCH])
        self._uploaded_to = index

    async def search(self, query: str, top: int = 5, category: SearchCategory = "all") -> list[ToolSearchResult]:
        query, top = query[:MAX_QUERY_CHARACTERS].strip(), min(max(top, 0), _PAGE)
        if not query:
            return [each.scored(None) for each in self._documents.values() if each.is_in(category)][:top]
        # Bare words: nothing that the user types can act as a query operator.
        words = " ".join(word for word in query_words(query) if len(word) <= 100)
        if not (words and top and self._documents):
            return []
        if self._uploaded_to is None:
            await self.initialize()
        body: dict[str, Any] = {"search": words, "searchMode": "any", "queryType": "simple", "select": "id", "top": top}
        body["filter"] = self._own_documents() + {"tools": " and kind eq 'tool'", "skills": " and kind eq 'skill'"}.get(
            category, ""
        )
        try:
            for vector in await self._embedder.embed([query]) if self._embedder else ():
                body["vectorQueries"] = [{"kind": "vector", "vector": vector, "fields": "vector", "k": max(top, 50)}]
        except EmbeddingError as error:
            logger.warning("This tool search used keywords only. %s", error)
        found = await self._query(self._uploaded_to or "", body)
        hits = [(self._documents.get(hit["id"]), hit.get("@search.score")) for hit in found]
        return [document.scored(score) for document, score in hits if document and document.is_in(category)][:top]

    async def close(self) -> None:
        """Close connections. The index stays, since other replicas may be using it."""
        client, self._client = self._client, None
        if client:
            await client.aclose()

    def _own_documents(self) -> str:
        return "owner eq '" + self._server_name.replace("'", "''") + "'"

    def _upload(self, key: str, document: Document) -> dict[str, Any]:
        return {
            "@search.action": "upload",
            "id": key,
            "owner": self._server_name,
            "kind": document.hit.type,
            "name": document.hit.name,
            "words": fts5_text(document.hit.name),
            "description": document.summary[:_MAX_TEXT_CHARACTERS],
            "details": fts5_text(document.details[:_MAX_TEXT_CHARACTERS]),
        }

    async def _stale_keys(self, index: str) -> list[str]:
        keys: list[str] = []
        while True:
            # By key, because hits of equal score come in no fixed order.
            later = self._own_documents() + (f" and id gt '{keys[-1]}'" if keys else "")
            body = {"search": "*", "filter": later, "orderby": "id", "select": "id", "top": _PAGE}
            page = await self._query(index, body)
            keys += (hit["id"] for hit in page)
            if len(page) < _PAGE:
                return [key for key in keys if key not in self._documents]

    async def _query(self, index: str, body: dict[str, Any]) -> list[dict[str, Any]]:
        """The service may answer with fewer than `top` hits, and the request for the rest."""
        hits: list[dict[str, Any]] = []
        request, top = body, body["top"]
        while request and len(hits) < top:
            reply = await self._request("POST", index, "/docs/search.post.search", request)
            hits += reply["value"]
            request = reply.get("@search.nextPageParameters") if reply["value"] else None
        return hits

    async def _apply(self, index: str, actions: Sequence[dict[str, Any]]) -> None:
        """A batch can fail in part (status 207), and then says which of its documents to send again."""
        for attempt in range(1, _ATTEMPTS + 1):
            results = (await self._request("POST", index, "/docs/search.index", {"value": actions}))["value"]
            failed = {result["key"]: result.get("errorMessage") for result in results if not result["status"]}
            if not (actions := [action for action in actions if action["id"] in failed]):
                return
            if attempt == _ATTEMPTS:
                raise AzureSearchError(f"Azure AI Search refused {len(failed)} documents: {failed[actions[0]['id']]}")
            await anyio.sleep(0.25 * attempt)

    async def _request(self, method: str, index: str, path: str, body: dict[str, Any]) -> Any:
        url = f"{self.endpoint}/indexes('{quote(index, safe='')}'){path}?api-version={SEARCH_API_VERSION}"
        secret = {"api-key": self._key} if self._key else {"Authorization": f"Bearer {await self._token.get()}"}
        headers = {**secret, **({"Prefer": "return=representation"} if method == "PUT" else {})}
        if self._client is None:
            made = await new_client(url, httpx2.Timeout(30, connect=5))
            self._client = self._client or made  # Another request may have made one meanwhile.
        client = self._client
        try:
            response = await client.request(method, url, json=body, headers=headers)
            for attempt in range(1, _ATTEMPTS):
                if response.status_code in (409, 429, 503):  # 409: another replica is defining the index.
                    asked = retry_after(response)
                    await anyio.sleep(0.5 * attempt if asked is None else min(asked, 10))
                    response = await client.request(method, url, json=body, headers=headers)
        except httpx2.HTTPError as error:
            raise AzureSearchError(f"Azure AI Search cannot be reached ({type(error).__name__}).") from error
        if not response.is_success:
            status = response.status_code
            raise AzureSearchError(f"Azure AI Search answered {status}: {response.text[:300]}{_ADVICE.get(status, '')}")
        return response.json() if response.content else None


def _key(owner: str, document: Document) -> str:
    """A document's key may hold only letters, digits, `_`, `-` and `=`."""
    return hashlib.sha256(
        ascii((owner, document.hit.type, document.hit.server_name, document.hit.name)).encode()
    ).hexdigest()


def _definition(name: str, dimensions: int) -> dict[str, Any]:
    def text(field: str, *, searchable: bool = False, **more: Any) -> dict[str, Any]:
        uses = {"searchable": searchable, "filterable": not searchable, "sortable": False, "facetable": False}
        return {"name": field, "type": "Edm.String", **uses, **more}

    fields = [text("id", key=True, sortable=True), text("owner"), text("kind"), text("name")]
    fields += (text(field, searchable=True, analyzer="en.microsoft") for field in ("words", "description", "details"))
    definition: dict[str, Any] = {
        "name": name,
        "fields": fields,
        "scoringProfiles": [{"name": "fields", "text": {"weights": {"words": 3, "description": 2, "details": 1}}}],
        "defaultScoringProfile": "fields",
    }
    if dimensions:
        vector = {"type": "Collection(Edm.Single)", "dimensions": dimensions, "vectorSearchProfile": "cosine"}
        fields.append(text("vector", searchable=True, **vector))
        definition["vectorSearch"] = {
            "algorithms": [{"name": "hnsw", "kind": "hnsw", "hnswParameters": {"metric": "cosine"}}],
            "profiles": [{"name": "cosine", "algorithm": "hnsw"}],
        }
    return definition
