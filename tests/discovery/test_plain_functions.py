import json
import subprocess
import sys
import textwrap

import pytest

from agora_workbench.discovery.docstrings import parse_docstring
from agora_workbench.discovery.domain_tools import DomainTools
from agora_workbench.discovery.notebook_setup import notebook_setup
from agora_workbench.discovery.tool_schema import catalog_entry
from agora_workbench.discovery.tool_sources import read_source
from agora_workbench.errors import ConfigError
from tests.discovery.files import write

pytestmark = pytest.mark.unit

STYLES = {
    "google": """
        Convert a length.

        Exact for all units.

        Args:
            value (float): The length,
                in metres.
            unit: The target unit.

        Returns:
            float: The new length.

        Raises:
            ValueError: Never.

        Requires:
            units.loaded
            units.checked

        Produces: units.converted
        Affordances: change units, metres to feet
        """,
    "cramped google": """
        Convert a length.

        Exact for all units.
        Requires: units.loaded, units.checked
        Produces: `units.converted`
        Affordances:
            - change units
            - metres to feet
        Args:

            value (float): The length, in metres.
            unit (str, optional): The target unit.
        Returns: The new length.
        """,
    "numpy": """
        Convert a length.

        Exact for all units.

        Parameters
        ----------
        value : float
            The length,
            in metres.
        unit : str, optional
            The target unit.

        Returns
        -------
        float
            The new length.

        Requires
        --------
        units.loaded, units.checked

        Produces
        --------
        units.converted
        Affordances
        -----------
        change units
        metres to feet
        """,
    "sphinx": """
        Convert a length.

        Exact for all units.

        :param float value: The length,
            in metres.
        :param unit: The target unit.
        :type unit: str
        :returns: The new length.
        :rtype: float
        :requires: units.loaded units.checked
        :produces: units.converted
        :affordances: change units; metres to feet
        """,
}


def tools_of(folder, entry):
    return {tool.name: tool for tool in read_source(entry, folder).tools}


@pytest.mark.parametrize("style", STYLES)
def test_every_docstring_style_gives_the_same_tool(tmp_path, style):
    doc = textwrap.indent(textwrap.dedent(STYLES[style]), "    ")
    write(tmp_path, {"t.py": f'def convert(value, unit="ft") -> float:\n    """{doc}"""'})
    entry = catalog_entry(tools_of(tmp_path, "t.py")["convert"])
    assert entry["description"] == "Convert a length.\n\nExact for all units."
    assert entry["required_parameters"] == [
        {"name": "value", "type": "builtins.float", "description": "The length, in metres.", "default": None}
    ]
    assert entry["optional_parameters"] == [
        {"name": "unit", "type": "builtins.str", "description": "The target unit.", "default": "ft"}
    ]
    assert entry["return_spec"] == [{"name": "result", "type": "builtins.float", "description": "The new length."}]
    assert entry["state_transition"] == {"requires": ["units.checked", "units.loaded"], "produces": ["units.converted"]}
    assert entry["affordances"] == ["change units", "metres to feet"]


def test_prose_under_requires_is_not_a_state():
    parsed = parse_docstring("Sort.\n\nRequires: a table with dates")
    assert parsed.requires == [] and "a table with dates" in parsed.description


def test_numpy_parameters_can_share_a_description():
    parsed = parse_docstring("Add.\n\nParameters\n----------\nx, y : int\n    The terms.")
    assert {name: each.description for name, each in parsed.parameters.items()} == dict.fromkeys("xy", "The terms.")


def test_a_file_is_read_without_being_run(tmp_path):
    source = """
        import not_installed as ni
        from os.path import join
        from typing import Optional, overload
        raise SystemExit("never run")

        class Model: ...
        def _private(): ...
        @overload
        def fit(a: int): ...
        @ni.cached
        def fit(data: ni.Table, /, model: "Model", *rest, tags: Optional[list[str]] = None, tol=ni.EPS, **more): ...
        async def fetch_all(): ...
        try:
            def guarded(): ...
        except ImportError:
            pass
        if __name__ == "__main__":
            def demo(): ...
        """
    write(tmp_path, {"never_run.py": source})
    tools = tools_of(tmp_path, "never_run.py")
    assert list(tools) == ["fit", "fetch_all", "guarded"] and "never_run" not in sys.modules
    entry = catalog_entry(tools["fit"])
    assert entry["signature"] == (
        "fit(data: ni.Table, /, model: Model, *rest, tags: Optional[list[str]] = None, tol=ni.EPS, **more)"
    )
    assert [p["type"] for p in entry["required_parameters"]] == ["not_installed.Table", "never_run.Model"]
    assert [(p["type"], p["default"]) for p in entry["optional_parameters"]] == [
        ("builtins.list", None),
        ("builtins.object", "ni.EPS"),
    ]
    assert (tools["fetch_all"].signature, tools["fetch_all"].description) == ("async fetch_all()", "Fetch all")


@pytest.mark.parametrize("adding", [" += ['c']", ".append('c')", ".extend(('c',))"])
def test_all_chooses_the_tools(tmp_path, adding):
    write(tmp_path, {"t.py": f"from more import c\n__all__ = ['a']\n__all__{adding}\ndef a(): ...\ndef b(): ..."})
    write(tmp_path, {"more.py": "def c(): ...\ndef d(): ..."})
    assert list(tools_of(tmp_path, "t.py")) == ["a", "c"]


def test_text_that_utf8_lacks_does_not_spoil_the_listing(tmp_path):
    write(tmp_path, {"t.py": r'def f(mark="\ud800"): "Strip \ud800."'})
    assert b"Strip ?." in json.dumps(catalog_entry(tools_of(tmp_path, "t.py")["f"]), ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("expression", "shared"),
    [
        ("Path(__file__).parent / 'a.csv'", ["a.csv"]),
        ("Path(__file__).resolve().with_name('a.csv').read_text()", ["a.csv"]),
        ("os.path.join(os.path.dirname(os.path.abspath(__file__)), 'data', 'b.csv')", ["b.csv"]),
        ("os.path.dirname(__file__) + '/a.csv'", ["a.csv"]),
        ("DATA / 'b.csv'", ["b.csv"]),
        ("DATA / name", []),
        ("{'a.csv': 1}", []),
        ("HERE / '.env', HERE / 'workbench.yaml', HERE.parent / 'outside.csv', HERE / 'missing.csv'", []),
    ],
)
def test_a_file_shares_the_data_files_that_it_opens_beside_itself(tmp_path, expression, shared):
    source = f"def f(name):\n    return {expression}\nHERE = Path(__file__).parent\nDATA = HERE / 'data'"
    write(tmp_path / "lab", {"t.py": source, **dict.fromkeys(["a.csv", "data/b.csv", ".env", "workbench.yaml"], "")})
    write(tmp_path, {"outside.csv": ""})
    assert [path.name for path in read_source("lab/t.py", tmp_path).readable] == ["t.py", *shared]


def test_a_file_named_without_its_suffix_is_not_taken_for_a_package(tmp_path):
    write(tmp_path, {"analysis.py": "def a(): ..."})
    source = read_source("analysis", tmp_path)
    assert ([tool.name for tool in source.tools], source.requirement) == (["a"], "")


def test_a_file_shares_only_the_neighbours_that_it_imports(tmp_path):
    files = {"t.py": "def a():\n    import near", "near.py": "import far", "far.py": "", "secrets_here.py": ""}
    write(tmp_path, files)
    assert {path.name for path in read_source("t.py", tmp_path).readable} == {"t.py", "near.py", "far.py"}


def test_a_folder_leaves_out_private_files_and_tests(tmp_path):
    names = ["a.py", "sub/b.py", "my tools.v2.py", "_c.py", "test_a.py", "tests/d.py", ".hidden/e.py", "conftest.py"]
    write(tmp_path / "tools", {name: f"def f{number}(): ..." for number, name in enumerate(names)})
    assert set(tools_of(tmp_path, "tools")) == {"f0", "f1", "f2"}


def test_a_package_offers_its_modules_and_re_exports_once(tmp_path):
    files = {
        "__init__.py": "from ._core import a\nfrom .extra import *\nfrom json import dumps",
        "_core.py": "def a(): ...\ndef internal(): ...",
        "extra.py": "def b(): ...",
        "deep/more.py": "from .._core import a\ndef c(): ...",
    }
    write(tmp_path / "pkg", files)
    found = [(tool.name, tool.module) for tool in read_source("pkg", tmp_path).tools]
    assert found == [("a", "pkg"), ("b", "pkg"), ("c", "pkg.deep.more")]
    assert tools_of(tmp_path, "pkg/deep/more.py")["c"].module == "pkg.deep.more"


def test_notebook_set_up_keeps_files_of_one_name_apart(tmp_path):
    files = {"a/statistics.py": "def one(): return 1", "b/statistics.py": "def two(): return 2"}
    write(tmp_path, files)
    code = notebook_setup(DomainTools(None, list(files), tmp_path).kernel_settings(), ())
    done = subprocess.run([sys.executable, "-I", "-c", f"{code}\nprint(one(), two())"], capture_output=True, text=True)
    assert done.stdout == "1 2\n", done.stderr


def test_a_syntax_error_names_the_lost_tools_and_the_line(tmp_path):
    write(tmp_path / "tools", {"bad.py": "def lost():\n    return (", "good.py": "def kept(): ..."})
    source = read_source("tools", tmp_path)
    assert [tool.signature for tool in source.tools] == ["lost(...)", "kept()"]
    assert all(part in source.problems[0] for part in ("bad.py", "line 2"))


@pytest.mark.parametrize(
    "data",
    [
        '\ufeffdef f():\r\n    """Café"""\r\n'.encode(),
        '# coding: latin-1\ndef f():\n\t"""Café"""'.encode("latin-1"),
    ],
)
def test_files_are_decoded_as_python_does(tmp_path, data):
    (tmp_path / "t.py").write_bytes(data)
    assert tools_of(tmp_path, "t.py")["f"].description == "Café"


@pytest.mark.parametrize("entry", ["missing.py", "some/folder", "", "notes.txt", "statistics"])
def test_an_unusable_entry_is_refused(tmp_path, entry):
    write(tmp_path, {"notes.txt": ""})
    with pytest.raises(ConfigError, match="tools: "):
        read_source(entry, tmp_path)


@pytest.mark.parametrize(
    ("entry", "requirement"),
    [("lab-tools>=2", "lab-tools>=2"), ("lab.tools", ""), ("git+https://x.invalid/a", "git+https://x.invalid/a")],
)
def test_packages_wait_for_the_environment(tmp_path, entry, requirement):
    source = read_source(entry, tmp_path)
    assert (source.requirement, source.awaits_environment) == (requirement, True)
