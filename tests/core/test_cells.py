"""Cells behave as they do in IPython."""

import base64
import json

import pytest

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def test_a_reply_has_the_documented_keys_and_no_structured_content(agent):
    result = await agent.client.call_tool("execute_test_code", {"code": "print(1)", "description": "one"})
    reply = json.loads(result.content[0].text)
    assert result.structured_content is None
    assert reply.pop("execution_time") >= 0 and reply.pop("session_id")
    assert reply == {
        "description": "one",
        "stdout": "1\n",
        "stderr": "",
        "success": True,
        "error": None,
        "error_type": None,
        "state": "kept",
        "tool_calls": [],
        "artifacts": [],
    }


@pytest.mark.parametrize(
    ("code", "stdout"),
    [
        ("print('a', end='')\n'b'", "a\n'b'"),
        ("1 + 1;", ""),
        ("1 + 1  # first add;", "2"),
        ("1 + 1  # a; # b", "2"),
        ("'é' + ';#'", "'é;#'"),
        ("('é' +\n 'b') ;  # don't show\n# done", ""),
        ("%matplotlib inline\n1;  # don't show", ""),
        ("%matplotlib inline\n1  # show;", "1"),
        ("%%capture\n1;", ""),
        ("None", ""),
        ("name = 'x'\n!echo {name}", "x\n"),
        ("lines = !echo a; echo b\nlist(lines)", "['a', 'b']"),
        ("%env GREETING=hello\nimport os; os.environ['GREETING']", "env: GREETING=hello\n'hello'"),
        ("%%capture kept\nprint('quiet')", ""),
        ("%matplotlib inline\n1", "1"),
        ("import asyncio\nawait asyncio.sleep(0, 'late')", "'late'"),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 3))", "3"),
        (
            "import asyncio\nt = asyncio.create_task(asyncio.sleep(0, 1))\n"
            "a = await t\nasyncio.run(asyncio.sleep(0, a))",
            "1",
        ),
        ("from IPython.display import Markdown\ndisplay(Markdown('**hi**'))\nprint('after')", "**hi**\nafter\n"),
        ("def f():\n    return 1\nimport inspect\nprint(inspect.getsource(f), end='')", "def f():\n    return 1\n"),
        ("    x = 5\n    x", "5"),
        ("import argparse\nargparse.ArgumentParser().parse_args(), __name__", "(Namespace(), '__main__')"),
        ("open('mine.py', 'w').write('v = 4')\nimport mine\nmine.v", "4"),
    ],
)
async def test_ipython_behaviour(agent, code, stdout):
    reply = await agent.run(code)
    assert (reply["error"], reply["stdout"]) == (None, stdout)


async def test_a_traceback_is_short_plain_and_has_true_line_numbers(agent):
    await agent.output("\n\ndef pick(table):\n    return table['nope']")
    reply = await agent.run("\n%env A=1\nimport pandas as pd\npick(pd.DataFrame({'a': [1]}))")
    assert (reply["error"], reply["error_type"]) == ("KeyError: 'nope'", "exception")
    assert '"<cell 2>", line 4' in reply["stderr"] and '"<cell 1>", line 4' in reply["stderr"]
    assert "return table['nope']" in reply["stderr"]
    assert "\x1b" not in reply["stderr"] and "agora" not in reply["stderr"].replace("agora-test-cache", "")
    assert len(reply["stderr"].splitlines()) < 12


@pytest.mark.parametrize("code", ["%time 1 / 0", "%%time\n1 / 0", "%%capture\n1 / 0", "%%timeit\n1 / 0"])
async def test_an_error_inside_a_magic_fails_the_cell(agent, code):
    assert (await agent.run(code))["error"] == "ZeroDivisionError: division by zero"


async def test_endless_recursion_gives_a_short_traceback(agent):
    reply = await agent.run("def f(): f()\nf()")
    assert reply["error"].startswith("RecursionError") and len(reply["stderr"]) < 2000


@pytest.mark.parametrize(
    "code",
    [
        "import matplotlib.pyplot as plt\nplt.plot([1, 2])",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()",
        "import matplotlib.pyplot as plt\nfigure, axes = plt.subplots()\naxes.plot([1, 2])\nfigure",
        "import matplotlib.pyplot as plt\nfigure, axes = plt.subplots(layout='constrained')\n"
        "figure.colorbar(axes.imshow([[1, 2], [3, 4], [5, 6]]), label='height')\nfigure",
        "import matplotlib\nmatplotlib.use('Agg')\nimport matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2])\n1 / 0",
    ],
)
async def test_a_figure_arrives_once_as_an_image(agent, code):
    _, image = (await agent.client.call_tool("execute_test_code", {"code": code})).content
    assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(b"\x89PNG")
    assert len((await agent.client.call_tool("execute_test_code", {"code": "1"})).content) == 1


async def test_large_figures_are_scaled_to_fit_and_saved_whole(agent):
    code = """
import numpy as np
from PIL import Image
for _ in range(3):
    display(Image.fromarray(np.random.randint(0, 255, (900, 900, 3), dtype="uint8")))
print("\\1" * 200_000)
"""
    result = await agent.client.call_tool("execute_test_code", {"code": code})
    reply = json.loads(result.content[0].text)
    assert len(result.content) == 4
    assert len(json.dumps([block.model_dump() for block in result.content])) < 2**20
    originals = [file for file in reply["artifacts"] if file["mime_type"] == "image/png"]
    assert len(originals) == 3 and all(file["size_bytes"] > 2_000_000 for file in originals)
    assert "scaled down" in reply["note"]


async def test_new_and_changed_output_files_are_listed(agent):
    reply = await agent.run(
        "import os\nopen(agora_output('tables/a.csv'), 'w').write('x')\n"
        "open(os.environ['AGORA_OUTPUT_DIR'] + '/b.parquet', 'w').write('yy')\n"
        "open(AGORA_OUTPUT_DIR + '/.hidden', 'w').close()\nos.symlink('/etc/passwd', agora_output('link'))"
    )
    assert reply["artifacts"] == [
        {"name": "b.parquet", "size_bytes": 2, "mime_type": "application/x-parquet"},
        {"name": "tables/a.csv", "size_bytes": 1, "mime_type": "text/csv"},
    ]
    assert (await agent.run("1"))["artifacts"] == []
    changed = await agent.run("open(agora_output('tables/a.csv'), 'a').write('x')")
    assert [file["name"] for file in changed["artifacts"]] == ["tables/a.csv"]
    assert "relative name" in (await agent.run("agora_output('../x')"))["error"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"code": " \n"}, "empty"), ({"code": "1", "timeout": 0}, "positive"), ({"code": "#" * 2_000_001}, "Upload")],
)
async def test_a_bad_request_is_a_payload_that_says_why(agent, arguments, words):
    reply = await agent.call("execute_{n}_code", **arguments)
    assert not reply["success"] and words in reply["error"] and reply["stdout"] == ""


async def test_the_tool_list_is_small_and_annotated(agent):
    tools = [tool.model_dump(by_alias=True, exclude_none=True) for tool in await agent.client.list_tools()]
    assert len(json.dumps({"tools": tools}, separators=(",", ":"))) <= 10_000
    assert all(tool["annotations"] for tool in tools)
