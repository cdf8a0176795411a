"""Pages to test, and events to fill them with."""

import json
from contextlib import asynccontextmanager

from agora_workbench.activity_ui.standalone import StandalonePage
from agora_workbench.auth import AuthSettings, create_noop_auth_config
from agora_workbench.base.listener import Listener
from agora_workbench.base.settings import HostingSettings

TOKENS = {user: f"{user}-token-0123456789" for user in ("ann", "bo", "root")}


def team_auth():
    return AuthSettings(tokens=TOKENS, operators=["root"]).build()


def bearer(user):
    return {"Authorization": f"Bearer {TOKENS[user]}"}


def run(description="", **fields):
    defaults = {"type": "code_executed", "server": "test", "session_id": "s1", "code": "pass", "success": True}
    return defaults | {"description": description} | fields


@asynccontextmanager
async def standalone(folder, auth_config=None, *, port=0, **options):
    page = StandalonePage(folder, auth_config or create_noop_auth_config(), **options)
    with Listener("127.0.0.1", port) as listener:
        async with page.running(), listener.serving(page.app, HostingSettings()):
            yield listener.url


@asynccontextmanager
async def listening(http, url, **options):
    """The stream at `url`, as an iterator of (name, data)."""

    async def messages(response):
        name = None
        async for line in response.aiter_lines():
            if line.startswith("event: "):
                name = line.removeprefix("event: ")
            elif line.startswith("data: "):
                yield name, json.loads(line.removeprefix("data: "))

    async with http.stream("GET", url, **options) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield messages(response)


async def take(messages, count):
    """The next `count` events, without the pings."""
    events = []
    while len(events) < count:
        name, data = await anext(messages)
        events += [data] if name == "activity" else []
    return events
