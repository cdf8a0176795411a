"""The data catalog: how well it ranks, and what it costs at 10,000 and 100,000 files.

python -m benchmarks.catalog DATA_FOLDER

DATA_FOLDER holds `corpus.jsonl` (id, name, description) and `dev.jsonl` (query, relevant), or a `datafinder` folder
that does. Quality uses the local model. The scale runs use random vectors, since only their number and size matter.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import re
import resource
import statistics
import sys
import tempfile
import time
import zlib
from array import array
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import anyio

from agora_workbench.code_execution.data_access.catalog import (
    CatalogConfig,
    CatalogDB,
    CatalogIndexer,
    SearchConfig,
    SourceConfig,
)
from agora_workbench.code_execution.data_access.catalog.config import FileOverride
from agora_workbench.code_execution.data_access.catalog.service import Catalog
from agora_workbench.search.terms import fts5_query

from .harness import interleaved, print_table

FILES_PER_FOLDER = 200


class RandomEmbedder:
    name, dimensions = "random", 384

    def __init__(self) -> None:
        generator = random.Random(0)
        self._noise = [generator.gauss(0, 1) for _ in range(200_000)]

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        starts = (zlib.crc32(text.encode()) % (len(self._noise) - self.dimensions) for text in texts)
        return [self._noise[start : start + self.dimensions] for start in starts]


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def ndcg(found: list[str], relevant: set[str]) -> float:
    gain = sum(1 / math.log2(rank + 2) for rank, key in enumerate(found[:10]) if key in relevant)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(10, len(relevant))))


async def quality(corpus: list[dict[str, Any]], queries: list[dict[str, Any]], folder: Path) -> list[list[Any]]:
    """One file for each data set, under its own name, described in the catalog's settings."""
    ids, files = {}, {}
    for number, item in enumerate(corpus):
        path = folder / "sets" / str(number) / (re.sub(r"[^\w-]+", "_", item["name"])[:100] + ".txt")
        path.parent.mkdir(parents=True)
        path.touch()
        ids[str(path)] = item["id"]
        files[f"{number}/{path.name}"] = FileOverride(description=item["description"])
    rows = []
    with CatalogDB(folder / "quality.db") as db:
        for model in ("none", "local"):
            source = SourceConfig(path=str(folder / "sets"), files=files)
            config = CatalogConfig(sources=[source], search=SearchConfig(embedding_model=model))
            indexer = CatalogIndexer(config, db)
            await indexer.index()
            catalog, scores = Catalog(config, db, indexer.embedding_provider), []
            for query in queries:
                answer = await catalog.search(query["query"])
                if answer.notices:
                    raise SystemExit(answer.notices[0])
                scores.append(ndcg([ids[hit["storage_uri"]] for hit in answer.rows], set(query["relevant"])))
            margin = 1.96 * statistics.stdev(scores) / math.sqrt(len(scores))
            rows.append([model, f"{statistics.mean(scores):.3f}", f"±{margin:.3f}"])
    return rows


def write_files(root: Path, count: int, corpus: list[dict[str, Any]]) -> CatalogConfig:
    """Small tables whose names, columns and descriptions have the corpus's vocabulary."""
    generator, sources = random.Random(1), []
    for start in range(0, count, FILES_PER_FOLDER):
        folder = root / f"folder{start}"
        folder.mkdir(parents=True)
        for number in range(start, min(start + FILES_PER_FOLDER, count)):
            words = re.findall(r"[a-z]{3,20}", generator.choice(corpus)["description"].lower()) or ["empty"]
            first, second, *columns = generator.choices(words, k=5)
            (folder / f"{first}_{second}_{number}.csv").write_text(f"{','.join(columns)}\n1,2.5,x\n3,4.5,y\n")
        description = generator.choice(corpus)["description"][:300]
        sources.append(SourceConfig(path=str(folder), domain=f"domain{start % 7}", description=description))
    return CatalogConfig(sources=sources)


def bare_walk(folder: str) -> None:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                bare_walk(entry.path)
            else:
                entry.stat()


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


async def scale(count: int, corpus: list[dict[str, Any]], queries: list[str], folder: Path) -> dict[str, float]:
    root, embedder = folder / f"files{count}", RandomEmbedder()
    config = write_files(root, count, corpus)
    with CatalogDB(folder / f"scale{count}.db") as db:
        indexer = CatalogIndexer(config, db, embedding_provider=embedder)
        before, started = peak_mb(), time.perf_counter()
        assert await indexer.index() == count
        first_s = time.perf_counter() - started

        async def walk() -> None:
            bare_walk(str(root))

        found = await interleaved({"walk": walk, "reindex": indexer.index}, rounds=5)
        found |= {"first": first_s, "memory": peak_mb() - before}
        found |= await searches(Catalog(config, db, embedder), Catalog(config, db), queries)
    return found


async def searches(hybrid: Catalog, keyword: Catalog, queries: list[str]) -> dict[str, float]:
    """Mean milliseconds, beside the plainest queries that could answer: words joined by OR, and nearest vectors."""
    assert hybrid.provider
    totals = dict.fromkeys(["hybrid", "keyword", "bare fts", "bare vec"], 0.0)
    with hybrid.db.reading() as connection:
        for query in queries:
            vector = array("f", (await hybrid.provider.embed([query]))[0]).tobytes()

            async def bare_fts(expression: str = fts5_query(query)) -> None:
                sql = "SELECT rowid, bm25(search_terms) AS score FROM search_terms(?) ORDER BY score LIMIT 100"
                connection.execute(sql, (expression,)).fetchall()

            async def bare_vec(vector: bytes = vector) -> None:
                sql = "SELECT id, distance FROM artifacts_vec WHERE embedding MATCH ? AND k = 100"
                connection.execute(sql, (vector,)).fetchall()

            measures = {
                "hybrid": lambda query=query: hybrid.search(query),
                "keyword": lambda query=query: keyword.search(query),
                "bare fts": bare_fts,
                "bare vec": bare_vec,
            }
            for name, milliseconds in (await interleaved(measures, rounds=3, warmup=0)).items():
                totals[name] += milliseconds / len(queries)
    return totals


def scale_alone(*arguments: Any) -> dict[str, float]:
    return anyio.run(scale, *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--only", choices=["quality", "scale"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    args = parser.parse_args()
    data = args.data / "datafinder" if (args.data / "datafinder").is_dir() else args.data
    corpus, queries = read_lines(data / "corpus.jsonl"), read_lines(data / "dev.jsonl")

    with tempfile.TemporaryDirectory(prefix="agora-bench-") as scratch:
        folder = Path(scratch).resolve()
        if args.only != "quality":
            runs, texts = [], [query["query"] for query in queries[::15]]
            for size in args.sizes:  # each in a process of its own, for its peak memory
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    runs.append(pool.submit(scale_alone, size, corpus, texts, folder).result())
            lines = {
                "First index (s)": lambda run: run["first"],
                "Memory added by indexing (MB)": lambda run: run["memory"],
                "Bare walk with stat (ms)": lambda run: run["walk"],
                "Re-index, nothing changed (ms)": lambda run: run["reindex"],
                "Re-index / bare walk (target: 3)": lambda run: run["reindex"] / run["walk"],
                "Bare FTS5 query (ms)": lambda run: run["bare fts"],
                "Bare sqlite-vec query (ms)": lambda run: run["bare vec"],
                "Hybrid search (ms)": lambda run: run["hybrid"],
                "Hybrid / bare (target: 1.5)": lambda run: run["hybrid"] / (run["bare fts"] + run["bare vec"]),
                "Keyword search / bare FTS5": lambda run: run["keyword"] / run["bare fts"],
            }
            header = ["Files", *(f"{size:,}" for size in args.sizes)]
            print_table(header, [[name, *map(value, runs)] for name, value in lines.items()])
        if args.only != "scale":
            print_table(["embedding_model", "nDCG@10", "95%"], anyio.run(quality, corpus, queries, folder))


if __name__ == "__main__":
    main()
