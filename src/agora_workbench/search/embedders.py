"""Turn text into vectors, for search by meaning."""

import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anyio.to_thread

from ..errors import MissingExtraError, WorkbenchError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_MAX_TOKENS = 256
_MAX_CHARACTERS = 4000
# A cancelled caller waits for at most this many texts.
_TEXTS_PER_STEP = 16


class EmbeddingError(WorkbenchError):
    """A model or a provider could not embed. Search falls back to keywords."""


class BadTextError(EmbeddingError):
    """A provider refused a request that held one text, perhaps for that text's length or content."""


class LocalEmbedder:
    """A sentence model that runs on this machine's CPU, and gives vectors of length 1.

    `model` is a Hugging Face repository, downloaded on first use, or a folder with `tokenizer.json` and ONNX weights.
    """

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        if not all(map(find_spec, ("huggingface_hub", "numpy", "onnxruntime", "tokenizers"))):
            raise MissingExtraError("Search with the local model", "semantic")
        self._model = model
        self._loading = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    @property
    def name(self) -> str:
        return f"local:{self._model}"

    @property
    def dimensions(self) -> int:
        return 384 if self._model == DEFAULT_MODEL else len(self._embed_now([""])[0])

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors: list[list[float]] = []
        for start in range(0, len(texts), _TEXTS_PER_STEP):
            step = texts[start : start + _TEXTS_PER_STEP]
            vectors += await anyio.to_thread.run_sync(self._embed_now, step, abandon_on_cancel=True)
        return vectors

    def token_vectors(self, text: str) -> tuple[list[int], Any]:
        """A text's token ids, and an array with a row for each, the start and end marks included. It blocks."""
        import numpy as np

        tokenizer, session = self._load()
        ids = list(tokenizer.encode(text[:_MAX_CHARACTERS].encode(errors="ignore").decode()).ids)
        ids = ids[:-1][: _MAX_TOKENS - 1] + ids[-1:]
        # One text a run: int8 scales are chosen for a whole batch, which would make a vector depend on its neighbours.
        row = np.array([ids], dtype=np.int64)
        inputs = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        return ids, session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0][0]

    def _embed_now(self, texts: Sequence[str]) -> list[list[float]]:
        means = [self.token_vectors(text)[1].mean(axis=0) for text in texts]
        return [(mean / ((mean @ mean) ** 0.5 or 1.0)).tolist() for mean in means]

    def _load(self) -> tuple[Any, Any]:
        with self._loading:
            if self._loaded is None:
                try:
                    self._loaded = _open_tokenizer(self._file(["tokenizer.json"])), _open_session(self._file(_WEIGHTS))
                except Exception as error:  # The hub, the tokenizer and the runtime share no error class.
                    raise EmbeddingError(
                        f"The model {self._model} could not be loaded ({error}). Its first use downloads it from "
                        "Hugging Face; on a machine without network, copy the Hugging Face cache from another."
                    ) from error
            return self._loaded

    def _file(self, choices: Sequence[str]) -> str:
        """The first of the model's files that exists. A cached file needs no network."""
        if (folder := Path(self._model)).is_dir():
            return str(next((folder / name for name in choices if (folder / name).exists()), folder / choices[0]))

        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        for name in choices:
            if isinstance(cached := try_to_load_from_cache(self._model, name), str):
                return cached
        for name in choices[:-1]:
            try:
                return hf_hub_download(self._model, name)
            except LocalEntryNotFoundError:  # The hub cannot be reached, so the next name would fare no better.
                raise
            except EntryNotFoundError:
                continue
        return hf_hub_download(self._model, choices[-1])


def _open_tokenizer(path: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_file(path)
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _open_session(path: str) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The other cores belong to the kernels.
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
