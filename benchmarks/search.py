"""Tool search quality: nDCG@10 of each backend on labelled queries.

    python -m benchmarks.search DATA_FOLDER

Each set is a subfolder with `corpus.jsonl` (id, name, description, parameters) and `dev.jsonl` (query, relevant).
"""

import argparse
import asyncio
import json
import math
import statistics
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from agora_workbench.code_execution.tools import create_tool_search_backend
from agora_workbench.code_execution.tools.tool_search import ToolInfo

from .harness import print_table

TARGETS = {("toole", "bm25"): 0.56, ("toole", "hybrid"): 0.72, ("bfcl", "bm25"): 0.76, ("bfcl", "hybrid"): 0.80}


def ndcg_at_10(ranked: Sequence[str], relevant: Collection[str]) -> float:
    gain = sum(1 / math.log2(rank + 2) for rank, name in enumerate(ranked[:10]) if name in relevant)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(10, len(relevant))))


def read_lines(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file if line.strip()]


async def measure(folder: Path, queries_file: str, kind: str) -> list[Any]:
    corpus, queries = read_lines(folder / "corpus.jsonl"), read_lines(folder / queries_file)
    ids = {tool["name"]: tool["id"] for tool in corpus}
    tools = [
        ToolInfo(tool["name"], tool["description"], "bench", parameters=tuple(tool.get("parameters", {}).items()))
        for tool in corpus
    ]
    backend = create_tool_search_backend(kind)
    started = time.perf_counter()
    backend.index(tools=tools)
    index_s = time.perf_counter() - started
    scores, times = [], []
    for each in queries:
        started = time.perf_counter()
        hits = await backend.search(each["query"], top=10)
        times.append(time.perf_counter() - started)
        scores.append(ndcg_at_10([ids[hit.name] for hit in hits], each["relevant"]))
    margin = 1.96 * statistics.stdev(scores) / math.sqrt(len(scores))
    quality = f"{statistics.mean(scores):.3f} ± {margin:.3f}"
    target = TARGETS.get((folder.name, kind), "")
    return [folder.name, len(tools), kind, quality, target, index_s, statistics.median(times) * 1000]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--sets", nargs="+", default=["toole", "bfcl"])
    parser.add_argument("--backends", nargs="+", default=["bm25", "hybrid"], choices=["bm25", "hybrid"])
    parser.add_argument("--queries", default="dev.jsonl", help="the file of queries in each set")
    args = parser.parse_args()
    for name in args.sets:
        if not (args.data / name / args.queries).is_file():
            parser.error(f"{args.data / name / args.queries} does not exist")
    rows = [asyncio.run(measure(args.data / name, args.queries, kind)) for name in args.sets for kind in args.backends]
    print_table(["Set", "Tools", "Backend", "nDCG@10 (95%)", "Target", "Index (s)", "Query (ms)"], rows)


if __name__ == "__main__":
    main()
