import anyio
import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.servers import serve

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.mark.slow
async def test_an_exported_analysis_is_valid_and_runs_again(tmp_path):
    data, rerun = tmp_path / "data", tmp_path / "rerun"
    data.mkdir()
    rerun.mkdir()
    (data / "rain.csv").write_text("site,mm\na,1\na,3\nb,5\n")
    reference = f"<local>{data / 'rain.csv'}</local>"
    async with serve(tmp_path, sandbox={"readable_paths": [data]}) as agent:
        await agent.run("lost = 1")
        await agent.run("import os; os._exit(1)")
        await agent.run(f"import pandas as pd\nrain = pd.read_csv('{reference}')\nrain", description="Load the rain")
        await agent.run("means = rain.groupby('site').mm.mean()\nmeans['c']")
        await agent.output("import asyncio\nasyncio.run(asyncio.sleep(0))\nexit()")
        await agent.output("# How long?\n%%time\npass")
        await agent.run("while True: pass", timeout=1)
        reply = await agent.run("means.plot()\nmeans.to_csv(agora_output('means.csv'))\nprint(means.to_dict())")
        exported = await agent.call("{n}_export_session", session_id=reply["session_id"])
    (path,) = tmp_path.glob(f"state/*/outputs/*/{exported['name']}")
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert "pandas" in notebook.metadata.agora_workbench.packages
    assert list(notebook.metadata.agora_workbench.references) == [reference]
    assert "Load the rain" in [cell.source for cell in notebook.cells]
    kinds = {kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())}
    assert {"text/html", "image/png"} <= kinds

    client = NotebookClient(notebook, timeout=120, resources={"metadata": {"path": str(rerun)}})
    await anyio.to_thread.run_sync(client.execute)
    assert notebook.cells[-1].outputs[0].text == "{'a': 2.0, 'b': 5.0}\n"
    assert (rerun / "outputs" / "means.csv").read_text() == "site,mm\na,2.0\nb,5.0\n"


async def test_a_batch_is_shown_where_it_ran_and_is_no_cell_to_run_again(tmp_path):
    async with serve(tmp_path) as agent:
        await agent.output("import time\nrate = 2\ntime.sleep(1)")
        await agent.output("rate = 3")
        batch = await agent.call("{n}_parallel_execute", code="result = rate * n", inputs=[{"n": 1}, {"n": "é```"}])
        await agent.call("{n}_check_batch", batch_id=batch["batch_id"], wait=60)
        crash = await agent.run("import os; os._exit(1)")
        assert "Run these again: cell 2 (`rate = 3`)." in crash["error"]
        exported = await agent.call("{n}_export_session")
    (path,) = tmp_path.glob(f"state/*/outputs/*/{exported['name']}")
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    before, shown, after = notebook.cells[-3:]
    assert before.source.startswith("Cell 2 ") and after.source.startswith("Cell 3 ")
    assert shown.cell_type == "markdown" and batch["batch_id"] in shown.source and "result = rate * n" in shown.source
    assert '````json\n{"n": 1}\n{"n": "é```"}\n````' in shown.source
