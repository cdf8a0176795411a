"""Seeded walks of execute, fork, crash, hibernate, restart and close, against a model of what the variables must be."""

import ast
import contextlib
import random
import re
from dataclasses import dataclass, field

import pytest

from tests.support.running import new_session
from tests.support.servers import serve

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

READ = "{name: value for name, value in globals().items() if name.startswith('v_')}"
LIVE = 3


@dataclass
class Model:
    """The variables after each cell. No cell up to `safe` may be lost."""

    after: dict = field(default_factory=lambda: {0: {}})
    cells: int = 0
    safe: int = 0

    @property
    def now(self):
        return self.after[max(self.after)]

    def ran(self, **changes):
        self.cells += 1
        self.after[self.cells] = {**self.now, **changes}

    def crashed(self, reply):
        self.cells += 1
        found = re.search(r"to the end of cell (\d+)", reply["error"])
        checkpoint = int(found[1]) if found else 0
        assert reply["state"] == ("rolled_back" if found else "lost")
        assert checkpoint >= self.safe
        undone = [number for number in self.after if number > checkpoint]
        if found:
            assert [int(number) for number in re.findall(r"cell (\d+) \(", reply["error"])] == undone[:20]
        self.after = {number: value for number, value in self.after.items() if number <= checkpoint}
        self.safe = max(self.after)


class Walk:
    def __init__(self, folder, seed):
        self.folder, self.random, self.models = folder, random.Random(seed), {}
        self.server = contextlib.AsyncExitStack()

    async def restart(self, *_):
        await self.server.aclose()
        self.agent = await self.server.enter_async_context(serve(self.folder, sessions={"max_sessions": LIVE}))
        for model in self.models.values():
            model.safe = max(model.after)

    async def open(self, *_):
        self.models[await new_session(self.agent)] = Model()

    async def assign(self, session_id, model, first=""):
        name, value = f"v_{self.random.randrange(4)}", self.random.randrange(1000)
        await self.agent.output(f"{first}{name} = {value}", execution_session_id=session_id)
        model.ran(**{name: value})

    async def work(self, session_id, model):
        await self.assign(session_id, model, "import time; time.sleep(1)\n")
        model.safe = model.cells

    async def fork(self, session_id, model):
        branch = await new_session(self.agent, from_session_id=session_id)
        self.models[branch] = Model(dict(model.after), model.cells, model.safe)

    async def crash(self, session_id, model):
        model.crashed(await self.agent.run("v_0 = -1\nimport os; os._exit(1)", execution_session_id=session_id))

    async def hibernate(self, session_id, model):
        for other in [await new_session(self.agent) for _ in range(LIVE)]:
            await self.agent.call("{n}_close_session", session_id=other)
        model.safe = max(model.after)

    async def close(self, session_id, model):
        await self.agent.call("{n}_close_session", session_id=session_id)
        del self.models[session_id]

    async def check(self, session_id, model):
        reply = await self.agent.run(READ, execution_session_id=session_id)
        assert (ast.literal_eval(reply["stdout"]), reply["state"]) == (model.now, "kept")
        model.ran()

    async def run(self, steps):
        weights = {self.assign: 8, self.check: 6, self.crash: 4, self.fork: 3, self.hibernate: 2, self.close: 2}
        weights |= {self.open: 1, self.work: 1, self.restart: 1}
        await self.restart()
        for action in self.random.choices(list(weights), list(weights.values()), k=steps):
            if not self.models:
                await self.open()
            await action(*self.random.choice(list(self.models.items())))
        assert (await self.agent.call("{n}_list_sessions"))["count"] == len(self.models)
        for session in self.models.items():
            await self.check(*session)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 6))
async def test_variables_match_the_model_in_any_order_of_events(tmp_path, seed):
    walk = Walk(tmp_path, seed)
    async with walk.server:
        await walk.run(80)
