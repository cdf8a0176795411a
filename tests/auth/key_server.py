"""A local stand-in for an identity provider's key endpoint. Entra itself cannot be run here."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from joserfc import jws
from joserfc.jwk import RSAKey


def new_key(kid):
    return RSAKey.generate_key(2048, {"kid": kid, "use": "sig"})


def sign(key, claims, **header):
    """A JWT that is good for an hour. A claim or header field set to None is left out."""
    claims = {name: value for name, value in ({"exp": int(time.time()) + 3600} | claims).items() if value is not None}
    header = {name: value for name, value in ({"alg": "RS256", "kid": key.kid} | header).items() if value is not None}
    registry = jws.JWSRegistry(algorithms=[header["alg"]], strict_check_header=False)
    return jws.serialize_compact(header, json.dumps(claims), key, registry=registry)


class KeyServer(ThreadingHTTPServer):
    def __init__(self, *keys):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.keys = list(keys)
        self.documents = {"/.well-known/openid-configuration": {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}}
        self.down = False
        self.requests = []

    @property
    def key_fetches(self):
        return sum(path.endswith("/keys") for path in self.requests)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        document = server.documents.get(self.path.partition("?")[0])
        if document is None and self.path.endswith("/keys"):
            # Entra lists these further fields, and no `alg`.
            extra = {"x5t": "thumbprint", "x5c": ["MIIC"], "issuer": server.url, "cloud_instance_name": "local"}
            document = {"keys": [key.as_dict(private=False) | extra for key in server.keys]}
        body = json.dumps(document or {}).encode()
        self.send_response(500 if server.down else 404 if document is None else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def key_server(*keys):
    with KeyServer(*keys) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
