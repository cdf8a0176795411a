"""What the catalog's tests share."""

import json
import re
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agora_workbench.code_execution.data_access.catalog import CatalogConfig, CatalogIndexer
from agora_workbench.code_execution.data_access.catalog.service import Catalog

_SYNONYMS = {"rainfall": "precipitation", "rain": "precipitation", "breeze": "wind"}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


async def index(db, *sources, provider=None, **settings):
    """Index sources, each a path or a mapping. Returns the catalog, with the run's `progress`."""
    sources = [source if isinstance(source, dict) else {"path": source} for source in sources]
    config = CatalogConfig.model_validate({"sources": sources, **settings})
    indexer = CatalogIndexer(config, db, embedding_provider=provider)
    await indexer.index()
    catalog = Catalog(config, db, indexer.embedding_provider)
    catalog.progress = indexer.progress
    return catalog


def column(db, sql):
    return [next(iter(row.values())) for row in db.execute_readonly(sql, 10_000)]


def names(db):
    return column(db, "SELECT name FROM artifacts ORDER BY name")


async def found(catalog, query, **options):
    return [hit["name"] for hit in (await catalog.search(query, **options)).rows]


def word_vector(text, dimensions=251):
    """A stand-in for a model: texts are near when they share words, or a few synonyms."""
    vector = [0.0] * dimensions
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(_SYNONYMS.get(word, word).encode()) % dimensions] += 1
    return vector


class Provider:
    """A fake of the OpenAI embeddings API, since no real one can run here. `script` holds its next failures."""

    def __init__(self):
        self.requests, self.script = [], []
        self.dimensions, self.max_batch, self.down = 251, 2048, False
        self.url = ""

    @property
    def texts(self):
        return [text for request in self.requests for text in request["input"]]

    def settings(self, model="small", **more):
        return {"embedding_model": model, "endpoint": f"{self.url}/v1", **more}

    def answer(self, request):
        self.requests.append(request)
        if self.script:
            return self.script.pop(0)
        if self.down or len(request["input"]) > self.max_batch:
            return 503 if self.down else 400, {"Retry-After": "0"}, {}
        if any("forbidden" in text for text in request["input"]):
            return 400, {}, {}
        vectors = [word_vector(text, self.dimensions) for text in request["input"]]
        return 200, {}, {"data": [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)][::-1]}


@contextmanager
def run_provider():
    provider = Provider()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, headers, body = provider.answer({**request, "path": self.path, "headers": self.headers})
            content = json.dumps(body).encode()
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(content))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        provider.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield provider
        finally:
            server.shutdown()
            thread.join()
