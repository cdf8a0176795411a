"""A local stand-in for Azure AI Search and Azure OpenAI embeddings. It follows the search API of 2024-07-01."""

import json
import operator
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

KEY, TOKEN = "dummy-key", "dummy-token"
_TOPICS = [("rain", "precipitation"), ("grid", "electricity")]


class Service:
    def __init__(self):
        self.url = ""
        self.definitions, self.documents = {}, {}
        self.throttle = 0
        self.page_size = 1000
        self.refuse_documents = 0

    def answer(self, method, target, headers, body):
        parts = urlsplit(target)
        if headers.get("api-key") != KEY and headers.get("Authorization") != f"Bearer {TOKEN}":
            return 403, {"error": {"message": "Forbidden"}}
        assert "api-version" in parse_qs(parts.query) and headers["Content-Type"] == "application/json"
        if parts.path == "/openai/deployments/small/embeddings":
            vectors = [
                [float(any(word in text.lower() for word in topic)) for topic in _TOPICS] for text in body["input"]
            ]
            return 200, {"data": [{"index": number, "embedding": each} for number, each in enumerate(vectors)]}
        if self.throttle:
            self.throttle -= 1
            return 503, {"error": {"message": "Busy"}}
        name, rest = re.fullmatch(r"/indexes\('([a-z0-9][a-z0-9-]*[a-z0-9])'\)(.*)", unquote(parts.path)).groups()
        if (method, rest) == ("PUT", ""):
            assert headers["Prefer"] == "return=representation"
            return self._define(name, body)
        if name not in self.definitions:
            return 404, {"error": {"message": f"The index '{name}' was not found."}}
        return {"/docs/search.index": self._index, "/docs/search.post.search": self._search}[rest](name, body)

    def _define(self, name, body):
        assert body["name"] == name and [f["type"] for f in body["fields"] if f.get("key")] == ["Edm.String"]
        search = body.get("vectorSearch", {"profiles": [], "algorithms": []})
        assert {p["algorithm"] for p in search["profiles"]} <= {a["name"] for a in search["algorithms"]}
        for field in body["fields"]:
            if field["type"] == "Collection(Edm.Single)":
                assert field["searchable"] and field["vectorSearchProfile"] in [p["name"] for p in search["profiles"]]
                assert not any(field.get(use, True) for use in ("filterable", "sortable", "facetable"))
        fields = {field["name"]: field for field in body["fields"]}
        assert all(fields.get(key) == old for key, old in self.definitions.get(name, {}).items()), "fields are fixed"
        status, self.definitions[name] = 200 if name in self.definitions else 201, fields
        self.documents.setdefault(name, {})
        return status, body

    def _index(self, name, body):
        assert 0 < len(body["value"]) <= 1000
        results = []
        for document in body["value"]:
            action, key = document.pop("@search.action"), document["id"]
            assert re.fullmatch(r"[A-Za-z0-9=-][\w=-]*", key) and document.keys() <= self.definitions[name].keys()
            assert "vector" not in document or len(document["vector"]) == self.definitions[name]["vector"]["dimensions"]
            refused = self.refuse_documents > 0
            self.refuse_documents -= refused
            results.append({"key": key, "status": not refused, "errorMessage": "Busy" if refused else None})
            if not refused and action == "delete":
                self.documents[name].pop(key, None)
            elif not refused:
                self.documents[name][key] = document
        return 200 if all(result["status"] for result in results) else 207, {"value": results}

    def _search(self, name, body):
        fields, documents = self.definitions[name], list(self.documents[name].values())
        for clause in body["filter"].split(" and "):
            field, test, value = re.fullmatch(r"(\w+) (eq|gt) '((?:[^']|'')*)'", clause).groups()
            assert fields[field]["filterable"]
            documents = [each for each in documents if getattr(operator, test)(each[field], value.replace("''", "'"))]
        assert body["search"] == "*" or not re.search(r"""[-+|"*()\\~]""", body["search"]), "an operator"
        hits = []
        for document in documents:
            text = " ".join(v for k, v in document.items() if fields[k]["searchable"] and isinstance(v, str)).lower()
            score = sum(word == "*" or word in re.findall(r"\w+", text) for word in body["search"].split())
            for query in body.get("vectorQueries", ()):
                assert query["kind"] == "vector"
                score += sum(a * b for a, b in zip(query["vector"], document[query["fields"]], strict=True))
            if score:
                hits.append({"@search.score": score, **{key: document[key] for key in body["select"].split(",")}})
        hits.sort(key=lambda hit: -hit["@search.score"])
        if order := body.get("orderby"):
            assert fields[order]["sortable"]
            hits.sort(key=lambda hit: hit[order])
        skip, size = body.get("skip", 0), self.page_size
        hits = hits[skip:][: body["top"]]
        rest = {"@search.nextPageParameters": {**body, "skip": skip + size, "top": body["top"] - size}}
        return 200, {"value": hits[:size], **(rest if len(hits) > size else {})}


@contextmanager
def azure_search():
    service = Service()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                status, reply = service.answer(self.command, self.path, self.headers, body)
            except (AssertionError, AttributeError, KeyError) as error:
                status, reply = 400, {"error": {"message": repr(error)}}
            data = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(data)

        do_PUT = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        service.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield service
        finally:
            server.shutdown()
