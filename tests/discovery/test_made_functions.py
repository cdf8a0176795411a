"""Functions that are not a plain `def`: decorated, partial, aliased, or made by a factory."""

import pytest

from tests.discovery.files import write
from tests.support.servers import serve

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

FILES = {
    "tools/units.py": '''
        import functools, logging, os, types
        import numpy as np

        def scale(value: float, factor: float = 1.0, table=np.zeros(2)) -> float:
            """Multiply a length.

            Args:
                value: The length in furlongs.
            """
            return value * factor

        def _shifter(offset):
            def shift(celsius: float):
                """Warm a temperature.

                Produces: units.kelvin
                """
                return celsius + offset
            return shift

        class _Model:
            def __call__(self): ...
            def predict(self, x):
                return x + 1

        double = functools.partial(scale, factor=2.0)
        times = scale
        square = lambda x: x * x
        to_kelvin = _shifter(273)
        each = np.vectorize(scale, excluded=["table"])
        model = _Model()
        predict = model.predict
        log = logging.getLogger(__name__)
        join = os.path.join
        Model = _Model
        TWO = scale(2)

        def _bare(function):
            def wrapper(*args, **kwargs):
                return function(*args, **kwargs)
            return wrapper

        def _bare_async(function):
            async def wrapper(*args, **kwargs):
                return await function(*args, **kwargs)
            return wrapper

        class _Counted:
            def __init__(self, function):
                self.function = function
            def __call__(self, *args, **kwargs):
                return self.function(*args, **kwargs)

        @_bare
        @_bare
        def stacked(x, y=1):
            """The original text."""
            return x + y

        @_Counted
        def counted(x, y=1):
            """The original text."""
            return x + y

        @functools.lru_cache
        def cached(x, y=1):
            """The original text."""
            return x + y

        @_bare_async
        async def awaited(x, y=1):
            """The original text."""
            return x + y

        @lambda function: types.SimpleNamespace(fn=function)
        def registered(x, y=1):
            """The original text."""
            return x + y
        ''',
    "tools/listed.py": '''
        from math import hypot, pi
        from fractions import Fraction

        class _Filter:
            def __call__(self, signal):
                """Take the noise out."""
                return signal[:1]

        smooth = _Filter()
        unlisted = lambda: 1
        __all__ = ["hypot", "pi", "Fraction", "smooth"]
        ''',
    "tools/script.py": "import os\ndef _main():\n    os.abort()\nresult = _main()",
}


@pytest.fixture(scope="module")
async def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    write(folder, FILES)
    async with serve(folder, tools=["tools"]) as agent:
        yield agent


async def test_variables_that_hold_functions_are_tools_and_no_others(agent):
    hits = {hit["name"]: hit for hit in (await agent.call("search_{n}_tools", query="", top=100))["tools"]}
    made = {"double", "times", "square", "to_kelvin", "each", "predict", "hypot", "smooth"}
    assert hits.keys() == {*made, "scale", "stacked", "counted", "cached", "awaited", "registered"}
    assert hits["double"]["signature"] == "double(value: float, *, factor: float = 2.0, table=...) -> float"
    assert (hits["double"]["description"], hits["smooth"]["description"]) == (
        "Multiply a length.",
        "Take the noise out.",
    )
    reply = await agent.run("double(2), times(2), square(3), to_kelvin(1), each([1]).size, predict(1), hypot(3, 4)")
    assert reply["stdout"].strip() == "(4.0, 2.0, 9, 274, 1, 2, 5.0)"
    assert [call["tool_name"] for call in reply["tool_calls"]][:2] == ["double", "times"]


async def test_they_are_described_like_any_other(agent):
    assert "double" in [hit["name"] for hit in (await agent.call("search_{n}_tools", query="furlongs"))["tools"]]
    assert (await agent.call("plan_{n}_workflow", mode="tool", tool_name="to_kelvin"))["produces"] == ["units.kelvin"]
    assert "in furlongs" in await agent.output("help(double)")
    assert "square(x)" in await agent.output("list_tools()")
    assert "square(x)" in {tool.name: tool.description for tool in await agent.client.list_tools()}["execute_test_code"]


@pytest.mark.parametrize("name", ["stacked", "counted", "cached", "awaited", "registered"])
async def test_a_decorator_hides_neither_signature_nor_help(agent, name):
    call = f"await {name}" if name == "awaited" else name
    code = f"import inspect\nprint(inspect.signature({name}), {name}.__doc__, {call}(1))"
    assert await agent.output(code) == "(x, y=1) The original text. 2"
    assert f"Call it as: {name}(x, y=1)" in (await agent.run(f"{call}(z=1)"))["error"]


async def test_an_import_that_fails_says_what_to_do(tmp_path, caplog):
    files = {
        "only_made.py": "import absent_package\nhalf = lambda x: x / 2",
        "script.py": "import argparse\ndef a(): ...\nargparse.ArgumentParser().error('no arguments')",
        "reader.py": "TABLE = open('table.csv').read()\ndef b(): ...",
    }
    write(tmp_path, {**files, "table.csv": ""})
    async with serve(tmp_path, tools=list(files)) as agent:
        assert "__main__" in (await agent.run("a()"))["error"]
        assert "Path(__file__).parent" in (await agent.run("b()"))["error"]
    assert "only_made. ModuleNotFoundError: No module named 'absent_package'; add its package" in caplog.text
