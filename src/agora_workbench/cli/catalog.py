"""`catalog index` and `catalog search`, on the database that `serve` uses."""

import argparse
import json
import logging
import sys
import textwrap
import time
from pathlib import Path

import anyio

from ..code_execution.data_access.catalog.config import CatalogConfig, SourceConfig, find_catalog_config
from ..code_execution.data_access.catalog.db import CatalogDB
from ..code_execution.data_access.catalog.indexer import CatalogIndexer
from ..code_execution.data_access.catalog.listing import is_within, local_root, remote_location
from ..code_execution.data_access.catalog.server_setup import server_database, server_indexer
from ..code_execution.data_access.catalog.service import Catalog
from ..errors import ConfigError, WorkbenchError
from ..paths import CATALOG_FILE, SERVING_KEYS, WORKBENCH_FILES, state_folder
from .workbench_file import read_settings

_NO_CATALOG = "There is no catalog. Write a catalog.yaml beside the server's file, or name a folder with --data DIR."


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    index = actions.add_parser("index", help="take in new, changed and deleted files, with progress")
    search = actions.add_parser("search", help="search as an agent would")
    search.add_argument("query", metavar="QUERY", help="any text")
    for action in (index, search):
        action.add_argument("file", nargs="?", metavar="FILE", help="a workbench.yaml, a catalog.yaml or their folder")
        action.add_argument("--name", help="the server's name, which chooses the database")
        action.add_argument("--data", action="append", metavar="DIR", help="a source, as given to serve (repeatable)")
    search.add_argument("--domain", help="only this domain")
    search.add_argument("--source-type", choices=["local", "blob"], help="only this kind of source")
    search.add_argument("--top", type=int, default=10, help="how many hits (default: 10)")
    search.add_argument("--json", action="store_true", help="print the hits as JSON")


def run(args: argparse.Namespace) -> int:
    logging.basicConfig(format="warning: %(message)s", level=logging.WARNING)
    anyio.run(_run, args)
    return 0


async def _run(args: argparse.Namespace) -> None:
    config, state_dir, private = _read_catalog(args)
    is_new = not server_database(state_dir).exists()
    must_index = args.action == "index" or is_new or bool(args.data)
    if must_index and not config.sources and (is_new or config.file is None):
        raise ConfigError(_NO_CATALOG)
    # A search of some other folder must not replace the rows that a server is using.
    apart = args.action == "search" and bool(args.data) and not is_new and _holds_other_files(state_dir, config)
    async with server_indexer(config, state_dir, private, scratch=apart) as indexer:
        if must_index:
            await _index(indexer)
        if args.action == "search":
            await _search(Catalog(config, indexer.db, indexer.embedding_provider), args)
        elif indexer.progress.unlisted and not indexer.db.search("", top=1):
            raise WorkbenchError("No source could be listed, so the catalog is empty. Check the paths above.")
        else:
            print(f"Indexed {indexer.progress}.\nDatabase: {indexer.db.path}")


def _read_catalog(args: argparse.Namespace) -> tuple[CatalogConfig, Path, list[Path]]:
    """The settings, the server's state folder, and the files to keep out of the catalog."""
    given = Path(args.file).expanduser().absolute() if args.file else None
    catalog_file = given and (given / CATALOG_FILE if given.is_dir() else given)
    if catalog_file and catalog_file.name == CATALOG_FILE and catalog_file.exists():
        # The server may be a Python program, which has no settings file.
        home = catalog_file.parent
        has_settings = any((home / name).exists() for name in WORKBENCH_FILES)
        settings, _ = read_settings(
            argparse.Namespace(file=home if has_settings else None, name=args.name), SERVING_KEYS
        )
        named = settings.catalog if has_settings and given == home else catalog_file
    else:
        settings, home = read_settings(args, SERVING_KEYS)
        named = settings.catalog
    config = find_catalog_config(named, home) or CatalogConfig()
    config.sources += [SourceConfig.from_option(path) for path in args.data or []]
    private = [given] if given and given.is_file() else []
    return config, state_folder(settings.name, settings.state_dir), private


def _holds_other_files(state_dir: Path, config: CatalogConfig) -> bool:
    roots = [
        local_root(source) if source.source_type == "local" else remote_location(source).uri
        for source in config.sources
    ]
    with CatalogDB(server_database(state_dir)) as db, db.reading() as connection:
        uris = [str(uri) for (uri,) in connection.execute("SELECT storage_uri FROM artifacts")]
    return not all(any(is_within(uri, root) for root in roots) for uri in uris)


async def _index(indexer: CatalogIndexer) -> None:
    async with anyio.create_task_group() as group:
        group.start_soon(_show_progress, indexer)
        try:
            await indexer.index()
        finally:
            group.cancel_scope.cancel()


async def _show_progress(indexer: CatalogIndexer) -> None:
    """One line that changes on a terminal, and a line every few seconds in a log."""
    terminal, shown, shown_at = sys.stderr.isatty(), "", 0.0
    try:
        while True:
            line = str(indexer.progress).capitalize()
            if terminal:
                print(f"\x1b[K{line}", end="\r", file=sys.stderr, flush=True)
            elif line != shown and (line[:4] != shown[:4] or time.monotonic() > shown_at + 2):
                print(line, file=sys.stderr, flush=True)
                shown, shown_at = line, time.monotonic()
            await anyio.sleep(0.2)
    finally:
        if terminal:
            print("\x1b[K", end="", file=sys.stderr)


async def _search(catalog: Catalog, args: argparse.Namespace) -> None:
    answer = await catalog.search(args.query, args.domain, args.source_type, args.top)
    for notice in answer.notices:
        print(notice, file=sys.stderr)
    if args.json:
        print(json.dumps(answer.rows, indent=2))
    elif not answer.rows:
        print("No file matches.")
    else:
        for hit in answer.rows:
            title = f"{hit['name']}  [{hit['domain']}]" if "domain" in hit else hit["name"]
            print(_printable(f"{hit.get('score', 0):.2f}  {title}  id {hit['id']}"))
            for detail in (hit["storage_uri"], textwrap.shorten(hit.get("description", ""), 110)):
                if detail:
                    print(f"      {_printable(detail)}")


def _printable(text: str) -> str:
    """A file's name could hold a terminal's control codes."""
    return "".join(character if character.isprintable() else "?" for character in text)
