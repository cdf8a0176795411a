"""The Python API example and the sidecar example."""

import sys

import httpx2
import pytest
from pytest import approx

from tests.examples.support import COMMAND, SERVERS, error, running, value
from tests.support.servers import connect
from tests.support.services import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow, pytest.mark.timeout(900)]


async def test_the_subclass_burns_fuels_in_its_conda_environment(tmp_path):
    with running([sys.executable, SERVERS / "combustion/server.py"], free_port(), tmp_path) as url:
        async with connect(url, name="combustion") as agent:
            assert await value(agent, "import os, sys\nos.path.isdir(sys.prefix + '/conda-meta')")
            assert await value(agent, "ct.one_atm") == 101_325
            assert "Wall time" in await agent.output("%%time\nct.one_atm")

            # Textbook values: flame temperatures in stoichiometric air, and lower heating values.
            flames = await value(agent, "[burn(make_mixture(fuel))['temperature_k'] for fuel in ('CH4', 'H2', 'C3H8')]")
            assert flames == approx([2226, 2382, 2267], abs=5)
            heats = await value(agent, "[heating_value(fuel) for fuel in ('CH4', 'H2', 'C3H8', 'NH3')]")
            assert heats == approx([50.0, 120.0, 46.35, 18.6], rel=0.002)
            assert await value(agent, "make_mixture('CH4')['mole_fractions']['CH4']") == approx(1 / (1 + 2 * 4.76))
            assert await value(agent, "burn(make_mixture('CH4'), 'volume')['temperature_k']") > 2500
            assert "not a fuel" in await error(agent, "make_mixture('CO2')")

            plan = await agent.call("plan_{n}_workflow", mode="path", target_state="combustion.burnt")
            assert [step["tool"] for step in plan["path"]] == ["make_mixture", "burn"]
            assert (await agent.call("search_{n}_tools", query="ignition delay"))["tools"][0]["name"] == "cantera"


async def test_sessions_share_the_sidecars_model(tmp_path):
    texts = ["The committee approved the budget.", "Glaciers are retreating.", "A kitten sleeps on the sofa."]
    model_port = free_port()
    with running([*COMMAND, "serve", SERVERS / "embeddings"], free_port(), tmp_path, MODEL_PORT=model_port) as url:
        for session, query, best in [("ann", "melting ice", 1), ("ben", "cat napping", 2)]:
            async with connect(url, name="embeddings", session=session) as agent:
                first, second, _ = await value(agent, f"rank_texts({query!r}, {texts})")
                assert first["index"] == best and first["similarity"] > second["similarity"] + 0.2
                assert await value(agent, "import sys\n'onnxruntime' in sys.modules") is False

        async with connect(url, name="embeddings") as agent:
            code = "v = embed_texts(['', 'word ' * 5000, '🧪'] + ['ice'] * 70)\n[v.shape, (v * v).sum(1).tolist()]"
            assert await value(agent, code) == [[73, 384], approx([1] * 73, abs=1e-4)]
            assert "list of strings" in await error(agent, "embed_texts('one text')")

        for body in (b"not json", b'{"a": 1}', b"[1]", b"[" + b'"a",' * 64 + b'"a"]'):
            assert httpx2.post(f"http://127.0.0.1:{model_port}/embed", content=body, trust_env=False).status_code == 400
