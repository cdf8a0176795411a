"""Other users try every registered tool and route on Alice's work. One that these tables miss fails the test."""

import json
import logging
import re
from pathlib import Path
from types import SimpleNamespace

import anyio
import httpx2
import pytest

from agora_workbench.auth import AuthSettings
from agora_workbench.base.gate import is_open_route
from agora_workbench.code_execution.data_access.publishers.peer import CONTENT_TYPE
from agora_workbench.discovery.skills import discover_skills
from tests.support.servers import connect, make_server

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

# Carol walks the routes: Bob's own timeline rightly shows the ids that he typed into the tools.
TOKENS = {name: name * 20 for name in ("alice", "bob", "carol")}
REFERENCE = Path(__file__).parents[2] / "docs/reference/mcp-tools.md"
SECRET = "what-alice-knows"
# Parameters that name something of a user's, with the kind of id that each takes.
IDS = {
    "execution_session_id": "session",
    "session_id": "session",
    "from_session_id": "session",
    "job_id": "job",
    "batch_id": "batch",
}
# All other parameters, with a value for those that must or should have one.
VALUES = {
    **dict.fromkeys(("description", "timeout", "background", "wait", "offset", "result_variable", "base64", "path")),
    **dict.fromkeys(("top", "category", "domain", "source_type", "max_rows", "mode", "tool_name")),
    **dict.fromkeys(("current_state", "target_state")),
    "code": "print(globals().get('secret')); secret = result = 'changed'",
    "inputs": [{}],
    "summary_only": False,
    "data_ref": "secret.txt",
    "to": "user",
    "name": "secret.txt",
    "text": "changed",
    "query": "secret",
    "artifact_id": "secret.txt",
    "sql": "select * from artifacts",
    "skill_name": "counting",
}
OPEN_ROUTES = r"/health|/healthz|/\.well-known/.*|/ui/?|/ui/static/.*|/artifacts/.*\{token\}.*|/uploads/\{token\}"


@pytest.fixture(scope="module")
async def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walk")
    files = {
        "data/a.csv": "a\n1\n",
        "catalog.yaml": "sources:\n  - path: data\n",
        "tools.py": 'def double(x: int) -> int:\n    """Twice x.\n\n    Produces: even\n    """\n    return 2 * x\n',
        "skills/counting/SKILL.md": "---\nname: counting\ndescription: How to count.\n---\nOne, two.\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    options = {"auth_config": AuthSettings(tokens=TOKENS).build(), "skills": discover_skills(folder / "skills")}
    settings = {"tools": [str(folder / "tools.py")], "catalog": folder / "catalog.yaml"}
    server = make_server(folder, options=options, sandbox={"minimum": "process", "pass_user_token": True}, **settings)
    # Both use the same session name, which must not make it the same session.
    async with server.serving() as url, connect(url, token=TOKENS["alice"], session="work") as alice:
        code = f"secret = {SECRET!r}; print(secret, file=open(agora_output('secret.txt'), 'w'), flush=True); secret"
        session = (await alice.run(code))["session_id"]
        sent = await alice.call("{n}_send", data_ref="secret.txt", to="user")
        link = re.search(r'/artifacts/[^\s"]+', json.dumps(sent))
        assert link, sent
        waiting = "import time; print(secret); time.sleep(250)"
        batch = (await alice.call("{n}_parallel_execute", code=waiting, inputs=[{}]))["batch_id"]
        job = (await alice.run(waiting, background=True))["job_id"]
        ids = {"session": session, "job": job, "batch": batch}
        yield SimpleNamespace(server=server, url=url, ids=ids, link=link[0])

        assert (await alice.call("{n}_check_job", job_id=job))["status"] == "running"
        assert (await alice.call("{n}_check_batch", batch_id=batch))["status"] == "running"
        await alice.call("{n}_cancel_batch", batch_id=batch)
        await alice.call("{n}_cancel_job", job_id=job)
        assert await alice.output("import os; print(secret, os.listdir())") == f"{SECRET} []"
        assert len((await alice.call("{n}_list_sessions"))["sessions"]) == 1


def made_up(real):
    return real[:-6] + ("a" if real[-6] != "a" else "b") * 6


def assert_nothing_of_alices(scene, text, *, given=()):
    assert SECRET not in text
    assert not [value for value in scene.ids.values() if value in text and value not in given], text


async def test_no_tool_serves_another_users_work(scene):
    async with connect(scene.url, token=TOKENS["bob"], session="work") as bob:

        async def call(tool, arguments):
            return repr((await bob.client.call_tool(tool.name, arguments, raise_on_error=False)).content)

        tools = await bob.client.list_tools()
        # Some tools are offered only with certain settings. The reference has them all.
        documented = re.findall(r"^## `(\w+)`", REFERENCE.read_text(), re.MULTILINE)
        assert {tool.name for tool in tools} == {name.replace("NAME", "test") for name in documented}
        # The walk covers tools only, so nothing else may be on offer.
        client = bob.client
        assert [
            *await client.list_resources(),
            *await client.list_resource_templates(),
            *await client.list_prompts(),
        ] == []
        for tool in tools:
            parameters = tool.input_schema["properties"]
            unknown = parameters.keys() - IDS.keys() - VALUES.keys()
            assert not unknown, f"Add {unknown} of {tool.name} to IDS or to VALUES."
            arguments = {name: VALUES[name] for name in parameters if VALUES.get(name) is not None}
            for name in parameters.keys() & IDS.keys():
                if (tool.name, name) == ("test_send", "session_id"):
                    continue  # It names a session on a peer. The peer's route is tried below.
                hers = scene.ids[IDS[name]]
                answer = await call(tool, {**arguments, name: hers})
                assert_nothing_of_alices(scene, answer, given=[hers])
                # The very answer that an id gets which never existed.
                assert answer.replace(hers, made_up(hers)) == await call(tool, {**arguments, name: made_up(hers)})
            if not IDS.keys() & set(tool.input_schema.get("required", ())):
                assert_nothing_of_alices(scene, await call(tool, arguments))


def requests_to(scene, path):
    """What Carol sends to a route, as (path, options, whether it must be refused)."""
    session, job, batch = scene.ids.values()
    token = scene.link.split("/")[3]
    if path == "/ui/api/actions/{name}":
        return [
            (f"/ui/api/actions/{action}", {"json": {"session_id": session, "target": target}}, True)
            for action in scene.server._activity_page.actions
            for target in (job, batch, "secret.txt")
        ]
    if path == "/object-transfer/receive":
        query = {"variable_name": "secret", "session_id": session}
        return [(path, {"params": query, "content": b"x", "headers": {"Content-Type": CONTENT_TYPE}}, True)]
    if path.startswith("/artifacts/"):
        guesses = [scene.link.replace(token, made_up(token)), f"/artifacts/{session}/{session}/secret.txt"]
        return [(guess, {}, True) for guess in (*guesses, f"/artifacts/{session}/{token}/other.txt")]
    if path == "/uploads/{token}":
        return [(f"/uploads/{guess}", {"content": b"x"}, True) for guess in (session, token)]
    if path == "/ui/static/{name}":
        return [("/ui/static/..%2Fpage.py", {}, True)]
    assert "{" not in path, f"Say in requests_to what Carol should send to {path}."
    queries = [{}, {"session": session, "session_id": session}, {"q": "alice"}, {"around": 1}, {"after": 0}]
    return [(path, {"params": query}, False) for query in queries]


async def test_no_route_serves_another_users_work_or_a_stranger(scene):
    routes = scene.server._all_routes()
    assert len(routes) >= 15
    async with httpx2.AsyncClient(base_url=scene.url, verify=False, trust_env=False, timeout=60) as http:
        assert (await http.post("/mcp")).status_code == 401
        assert (await http.get(scene.link)).status_code == 200
        # Alice's own timeline has it, so an empty answer to Carol means something.
        assert SECRET in (await http.get("/ui/api/timeline", headers=bearer("alice"))).text
        async with connect(scene.url, token=TOKENS["carol"]) as carol:
            await carol.output("'the end of the stream'")

        # Reading comes first, since her own timeline will show the ids in what she posts.
        for route in sorted(routes, key=lambda route: "GET" not in route.methods):
            assert is_open_route(route) == bool(re.fullmatch(OPEN_ROUTES, route.path)), route
            for method in set(route.methods) - {"HEAD"}:
                assert method == "GET" or "{" in route.path or route.path == "/object-transfer/receive", (
                    f"Say in requests_to what Carol should {method} to {route.path}."
                )
                for path, options, refused in requests_to(scene, route.path):
                    if not is_open_route(route):
                        assert (await http.request(method, path, **options)).status_code == 401, route
                    headers = {**options.pop("headers", {}), **bearer("carol")}
                    async with http.stream(method, path, headers=headers, **options) as response:
                        text = await read(response, filtered=bool(options.get("params")))
                    assert response.status_code in ((403, 404) if refused else (200, 404)), (path, text)
                    assert_nothing_of_alices(scene, text, given=[scene.ids["session"]] if refused else [])


async def test_a_token_that_code_prints_stays_out_of_events_and_the_log(scene, caplog):
    caplog.set_level(logging.DEBUG, "agora_workbench")
    async with connect(scene.url, token=TOKENS["bob"], session="careless") as bob:
        code = "import os; token = os.environ['USER_ASSERTION_TOKEN']; print('with', token); raise ValueError(token)"
        assert (await bob.run(code))["stdout"].strip() == f"with {TOKENS['bob']}"
    async with httpx2.AsyncClient(base_url=scene.url, verify=False, trust_env=False) as http:
        events = (await http.get("/ui/events/recent", headers=bearer("bob"))).text
    assert "with <token>" in events
    assert TOKENS["bob"] not in events + caplog.text


def bearer(user):
    return {"Authorization": f"Bearer {TOKENS[user]}"}


async def read(response, *, filtered):
    """A live stream never ends: read it up to Carol's own last event, or briefly if a filter may leave that out."""
    text = ""
    with anyio.move_on_after(0.2 if filtered and "event-stream" in response.headers["content-type"] else None):
        async for chunk in response.aiter_text():
            text += chunk
            if "event-stream" in response.headers["content-type"] and "the end of the stream" in text:
                break
    return text
