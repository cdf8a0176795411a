"""A session's history as a Jupyter notebook (format 4.5) that a person can read and run again."""

import json
import re
from typing import Any

from .history import Entry

_SETUP = """\
import os

AGORA_OUTPUT_DIR = os.environ["AGORA_OUTPUT_DIR"] = os.path.abspath("outputs")
os.makedirs(AGORA_OUTPUT_DIR, exist_ok=True)


def agora_output(name):
    path = os.path.join(AGORA_OUTPUT_DIR, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path"""

# A session's kernel allows these, and Jupyter's does not.
_ASYNCIO_RUN = """\
import asyncio
import concurrent.futures


def run_beside_jupyters_loop(main, **options):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.runners.run, main, **options).result()


asyncio.run = run_beside_jupyters_loop"""
_EXIT = "import sys\n\nexit = quit = sys.exit"
_EXITS = re.compile(r"\b(exit|quit)\(|\braise SystemExit\b")
_COMMENTS_BEFORE_MAGIC = re.compile(r"\A(?:[^\S\n]*(?:#.*)?\n)+(?=%%)")


def build_notebook(title: str, entries: list[Entry], versions: dict[str, Any], setup: list[str]) -> dict[str, Any]:
    """`setup` is more code that the cells rely on. A cell that left no effect is shown but is not run again."""
    references = {text: path for entry in entries for text, path in _references(entry).items()}
    cells = [_markdown(_introduction(title, versions, references)), _code(_SETUP)]
    code = "\n".join(entry["code"] for entry in entries)
    stand_ins = [_ASYNCIO_RUN if "asyncio.run(" in code else "", _EXIT if _EXITS.search(code) else ""]
    cells += map(_code, filter(None, [*stand_ins, *setup, _data_table(references)]))
    prelude = ""
    for entry in entries:
        if "batch" in entry:
            cells.append(_markdown(_batch(entry)))
            continue
        if entry["description"]:
            cells.append(_markdown(entry["description"]))
        if entry.get("prelude", prelude) != prelude:
            prelude = entry["prelude"]
            cells.append(_code(prelude.strip()))
        if entry["code"] and (entry.get("undone") or entry.get("error_type") not in (None, "exception")):
            reason = "Its effect was lost or rolled back" if entry.get("undone") else "It was stopped part way"
            cells.append(_markdown(f"Cell {entry['number']} is not run again. {reason}.\n\n{_fenced(entry['code'])}"))
        elif entry["code"]:
            cells.append(_cell(entry))
    for index, cell in enumerate(cells):
        cell["id"] = f"cell-{index}"
    metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python", "version": versions["python"]},
        "agora_workbench": {"packages": versions["packages"], "references": references},
    }
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells}


def _introduction(title: str, versions: dict[str, Any], references: dict[str, str]) -> str:
    pins = "\n".join(f"{name}=={version}" for name, version in versions["packages"].items())
    parts = [
        f"# {title}",
        "To run it again, put the files that were uploaded to the session beside this notebook.",
        _folded(f"Python {versions['python']} and its packages", _fenced(pins, "")),
    ]
    if references:
        parts.append("The data that it used is listed in `DATA` below. Point each entry at your copy.")
    return "\n\n".join(parts)


def _batch(entry: Entry) -> str:
    parts = [
        f"Batch `{entry['batch']}` was started here: this code, once for each input, each in a copy of the session. "
        f"It is not run again. Any files that it made are among the session's outputs, under `{entry['batch']}/`.",
        _fenced(entry["code"]),
    ]
    if inputs := entry.get("inputs"):
        lines = "\n".join(json.dumps(each, ensure_ascii=False) for each in inputs)
        parts.append(_folded(f"Inputs ({len(inputs):,})", _fenced(lines, "json")))
    return "\n\n".join(parts)


def _references(entry: Entry) -> dict[str, str]:
    return entry.get("extras", {}).get("data", {}).get("paths", {})


def _data_table(references: dict[str, str]) -> str:
    rows = "".join(f"    {text!r}: Path({path!r}),\n" for text, path in references.items())
    return f"from pathlib import Path\n\nDATA = {{\n{rows}}}" if references else ""


def _cell(entry: Entry) -> dict[str, Any]:
    source = _COMMENTS_BEFORE_MAGIC.sub("", entry["code"])
    for text in _references(entry):
        source = re.sub(rf"""(?<![\w"'])[rR]?(["']){re.escape(text)}\1""", r"DATA[\g<0>]", source)
    stdout, rich = entry.get("stdout", ""), []
    for display in entry.get("displays", ()):
        data = {display["mime_type"]: display["data"]}
        if text := display.get("metadata", {}).get("text"):
            # It is in stdout too, for agents; a notebook shows the rich form in its place.
            stdout, data["text/plain"] = stdout.replace(text, "", 1), text
        rich.append({"output_type": "display_data", "data": data, "metadata": {}})
    streams = {"stdout": stdout, "stderr": entry.get("stderr", "")}
    outputs = [{"output_type": "stream", "name": name, "text": text} for name, text in streams.items() if text.strip()]
    metadata = {} if entry["success"] and not _EXITS.search(source) else {"tags": ["raises-exception"]}
    return {**_code(source), "execution_count": entry["number"], "outputs": outputs + rich, "metadata": metadata}


def _code(source: str) -> dict[str, Any]:
    return {"cell_type": "code", "source": source, "metadata": {}, "execution_count": None, "outputs": []}


def _markdown(source: str) -> dict[str, Any]:
    return {"cell_type": "markdown", "source": source, "metadata": {}}


def _folded(summary: str, markdown: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{markdown}\n\n</details>"


def _fenced(text: str, language: str = "python") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
