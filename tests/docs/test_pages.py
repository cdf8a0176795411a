import argparse
import re
import shlex
import textwrap
from importlib import import_module

import pytest

from scripts import reference
from tests.compatibility.public_names import EXPORTS
from tests.docs.pages import BLOCKS, DOCS, PAGES, ROOT, to_run

pytestmark = pytest.mark.unit


@pytest.mark.parametrize("page", reference.PAGES)
def test_the_reference_matches_the_code(page):
    written = (reference.FOLDER / page).read_text("utf-8")
    assert written == reference.render(page), "Run `.venv/bin/python scripts/reference.py`."


def test_the_readme_and_the_site_lead_to_every_page():
    readme, site = (ROOT / "README.md").read_text("utf-8"), (ROOT / "mkdocs.yml").read_text("utf-8")
    pages = [str(page.relative_to(DOCS)) for page in PAGES if page.is_relative_to(DOCS)]
    assert [page for page in pages if f"(docs/{page})" not in readme or f" {page}\n" not in site] == []


def test_the_api_page_has_every_name_of_the_documented_packages():
    page = (DOCS / "reference" / "python.md").read_text("utf-8")
    names = {name for names in EXPORTS.values() for name in names.split()}
    assert [name for name in sorted(names) if not re.search(rf"[.`]{name}(`|$)", page, re.M)] == []


def test_excerpts_match_their_files():
    def is_current(block):
        source = (ROOT / block.note).read_text("utf-8")
        return any(textwrap.indent(block.code, " " * depth) in source for depth in range(0, 17, 2))

    assert [str(block) for block in BLOCKS if block.mark == "from" and not is_current(block)] == []


def shown_commands():
    for block in to_run("sh", "bash", "console"):
        for found in re.finditer(r'(?:^|[ /])agora-workbench ((?:"[^"]*"|\\\n|[^\n&|])+)', block.code, re.M):
            yield pytest.param(shlex.split(found[1].replace("\\\n", " "), comments=True), id=f"{block}")


@pytest.mark.parametrize("arguments", list(shown_commands()))
def test_a_command_takes_the_options_that_are_shown(arguments):
    parser = argparse.ArgumentParser()
    import_module(f"agora_workbench.cli.{arguments[0]}").configure(parser)
    assert parser.parse_known_args(arguments[1:])[1] == []
