"""The sidecar: it loads one sentence model, and answers `POST /embed` for every session."""

import json
import os
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
# Any session can send anything here, so every request is bounded.
MAX_TEXTS = 64
MAX_CHARACTERS = 4000
MAX_BODY_BYTES = 4 * 1024 * 1024


def model_file(name: str) -> str:
    cached = try_to_load_from_cache(MODEL, name)
    return cached if isinstance(cached, str) else hf_hub_download(MODEL, name)


class Model:
    def __init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(model_file("tokenizer.json"))
        if hasattr(self._tokenizer, "compile"):  # tokenizers 1.0 and later
            self._tokenizer.padding = self._tokenizer.truncation = None
            self._tokenizer = self._tokenizer.compile()
        else:
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The other cores are for kernels.
        self._network = onnxruntime.InferenceSession(model_file("onnx/model_quantized.onnx"), options)
        self._turn = threading.Lock()

    def embed(self, text: str) -> list[float]:
        """The mean of the tokens' vectors, scaled to length 1."""
        with self._turn:
            *tokens, end_mark = self._tokenizer.encode(text.encode(errors="ignore").decode()).ids
            ids = np.array([[*tokens[: MAX_TOKENS - 1], end_mark]], dtype=np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vector = self._network.run(None, inputs)[0][0].mean(axis=0)
        return (vector / np.linalg.norm(vector)).tolist()


class Handler(BaseHTTPRequestHandler):
    model: Model
    timeout = 30

    def do_GET(self) -> None:
        self._reply(HTTPStatus.OK if self.path == "/health" else HTTPStatus.NOT_FOUND, {"model": MODEL})

    def do_POST(self) -> None:
        if self.path != "/embed":
            return self._reply(HTTPStatus.NOT_FOUND, {"error": "Use POST /embed."})
        if (texts := self._texts()) is None:
            error = f"Send a JSON list of up to {MAX_TEXTS} strings, in at most {MAX_BODY_BYTES} bytes."
            return self._reply(HTTPStatus.BAD_REQUEST, {"error": error})
        self._reply(HTTPStatus.OK, [self.model.embed(text[:MAX_CHARACTERS]) for text in texts])

    def _texts(self) -> list[str] | None:
        try:
            size = int(self.headers.get("Content-Length", ""))
            texts = json.loads(self.rfile.read(size)) if 0 < size <= MAX_BODY_BYTES else None
        except (ValueError, RecursionError):
            return None
        fits = isinstance(texts, list) and len(texts) <= MAX_TEXTS and all(isinstance(text, str) for text in texts)
        return texts if fits else None

    def _reply(self, status: HTTPStatus, payload: object) -> None:
        body = json.dumps(payload).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    Handler.model = Model()  # Before listening, so that the health check means "loaded".
    ThreadingHTTPServer((os.environ["SIDECAR_HOST"], int(os.environ["SIDECAR_PORT"])), Handler).serve_forever()
