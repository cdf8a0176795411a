import json
import sqlite3
import threading
from contextlib import closing, contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest
from azure.core.credentials import AccessToken

from agora_workbench.activity_ui import page as page_module
from agora_workbench.code_execution.activity_publisher import ActivityPublisher
from tests.activity.pages import run, standalone
from tests.base.small_server import SmallServer
from tests.support.services import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


class Receiver(BaseHTTPRequestHandler):
    """Stands in for a page that is not ours."""

    def do_GET(self):
        self.send_response(self.server.health)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((self.path, self.headers["Authorization"], body))
        self.server.may_answer.wait()
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *args):
        pass


@contextmanager
def receiver(status=200, answers=True, health=200):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status, server.may_answer = [], status, threading.Event()
        server.health = health
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None
        if answers:
            server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.may_answer.set()
            server.shutdown()


async def publish(publisher, *events):
    await publisher.start()
    for event in events:
        publisher.publish_nowait(event)
    await publisher.stop()


async def test_without_a_url_it_is_off_and_harmless(monkeypatch):
    monkeypatch.delenv("ACTIVITY_UI_URL", raising=False)
    publisher = ActivityPublisher("chem", queue_size=1)
    await publish(publisher, run(), run())
    await publisher.stop()
    assert (publisher.enabled, publisher.dropped) == (False, 0)


async def test_another_page_gets_one_post_for_each_event_that_it_knows(monkeypatch):
    with receiver() as page:
        monkeypatch.setenv("ACTIVITY_UI_URL", f"{page.url}/")
        monkeypatch.setenv("ACTIVITY_UI_TOKEN", "secret")
        events = [{"type": "skill_loaded", "skill_name": "a"}, {"type": "output"}, {"type": "tool_search"}]
        await publish(ActivityPublisher("chem", timeout_seconds=60), *events)
    assert [(path, token, body["type"], body["server"]) for path, token, body in page.posts] == [
        ("/events", "Bearer secret", "skill_loaded", "chem"),
        ("/events", "Bearer secret", "tool_search", "chem"),
    ]
    assert {"timestamp", "description", "session_id"} <= page.posts[0][2].keys()


async def test_a_page_that_is_not_up_yet_is_not_taken_for_an_older_one():
    with receiver(health=503) as page:
        await publish(ActivityPublisher("chem", page.url, timeout_seconds=60), {"type": "output"})
    assert [body["type"] for _, _, body in page.posts] == ["output"]


async def test_an_audience_attaches_an_azure_token(monkeypatch):
    class Credential(nullcontext):
        """Azure cannot be reached from a test."""

        def __init__(self, client_id=None):
            super().__init__(self)
            self.identity = client_id

        async def get_token(self, scope):
            return AccessToken(f"{self.identity} for {scope}", 0)

    monkeypatch.setattr("azure.identity.aio.ManagedIdentityCredential", Credential)
    monkeypatch.setattr("azure.identity.aio.ChainedTokenCredential", lambda *chain: chain[-1])
    monkeypatch.setenv("ACTIVITY_UI_AUDIENCE", "api://page")
    monkeypatch.delenv("AZURE_CLIENT_ID", raising=False)
    monkeypatch.setenv("DEFAULT_IDENTITY_CLIENT_ID", "lab")
    with receiver() as page:
        await publish(ActivityPublisher("chem", page.url, timeout_seconds=60), run())
    assert page.posts[0][1] == "Bearer lab for api://page/.default"


async def test_our_page_gets_everything_in_order_from_any_thread(tmp_path, http):
    async with standalone(tmp_path) as url:
        publisher = ActivityPublisher("chem", url, timeout_seconds=60)
        await publisher.start()
        events = [run(str(number), type="nonsense" if number == 7 else "code_started") for number in range(300)]
        await anyio.to_thread.run_sync(lambda: [publisher.publish_nowait(event) for event in events])

        async def all_arrived():
            return len(arrived := (await http.get(f"{url}/events/recent")).json()) == 299 and arrived

        assert [int(event["description"]) for event in await eventually(all_arrived)] == [*range(7), *range(8, 300)]
        await publisher.stop()
        assert publisher.dropped == 1


async def test_a_page_that_never_answers_holds_nothing_up():
    with receiver(answers=False) as page:
        publisher = ActivityPublisher("chem", page.url, queue_size=5, timeout_seconds=0.2)
        await publish(publisher, *[run()] * 50)
        assert publisher.dropped == 50


async def test_refused_events_are_not_retried_and_are_logged_once(caplog):
    with receiver(status=403) as page:
        await publish(publisher := ActivityPublisher("chem", page.url, timeout_seconds=60), run(), run())
    assert (len(page.posts), publisher.dropped, caplog.text.count("it answered 403")) == (2, 2, 1)


@pytest.mark.parametrize("url", ["not a url", "http://[bad"])
async def test_a_bad_url_only_loses_events(url):
    await publish(publisher := ActivityPublisher("chem", url, timeout_seconds=60), run())
    assert publisher.dropped == 1


async def test_a_page_that_was_down_is_told_what_it_missed(tmp_path, http):
    port = free_port()
    publisher = ActivityPublisher("chem", f"http://127.0.0.1:{port}", queue_size=3, timeout_seconds=60)
    await publish(publisher, *[run()] * 5, None)
    async with standalone(tmp_path, port=port) as url:
        await publish(publisher, run("back"))
        await publish(publisher, run("again"))
        assert (await http.get(f"{url}/api/overview")).json()["dropped"] == 6


async def test_a_restarted_server_ends_its_cut_off_work_on_the_standalone_page(tmp_path, http, monkeypatch):
    async def running():
        return [work["job_id"] for work in (await http.get(f"{url}/api/overview")).json()["running"]]

    async def none_running():
        return not await running()

    async with standalone(tmp_path / "page") as url:
        monkeypatch.setenv("ACTIVITY_UI_URL", url)
        server = SmallServer(tmp_path)
        async with server.serving():
            server.activity_publisher.publish_nowait(run(type="job_started", job_id="j"))
            assert await eventually(running) == ["j"]
        async with SmallServer(tmp_path).serving():
            await eventually(none_running)


async def test_a_full_queue_drops_and_says_so(tmp_path, http, monkeypatch):
    monkeypatch.setattr(page_module, "QUEUE_SIZE", 10)
    server = SmallServer(tmp_path)
    async with server.serving() as url:
        for _ in range(25):
            server.activity_publisher.publish_nowait(run())
        assert len((await http.get(f"{url}/ui/events/recent")).json()) == 10
        assert (await http.get(f"{url}/ui/api/overview")).json()["dropped"] == 15
        metrics = (await http.get(f"{url}/metrics")).text
        assert 'agora_activity_events_dropped_total{destination="history"} 15.0' in metrics


async def test_events_that_cannot_be_stored_are_counted(tmp_path, http, caplog):
    server = SmallServer(tmp_path)
    async with server.serving() as url:
        with closing(sqlite3.connect(tmp_path / "small" / "activity.sqlite")) as db:
            db.execute("CREATE TRIGGER full BEFORE INSERT ON bodies BEGIN SELECT raise(ABORT, 'disk is full'); END")
            server.activity_publisher.publish_nowait(run("lost"))
            assert (await http.get(f"{url}/ui/api/overview")).json()["dropped_unrecorded"] == 1
            db.execute("DROP TRIGGER full")
        server.activity_publisher.publish_nowait(run("kept"))
        assert [event["description"] for event in (await http.get(f"{url}/ui/events/recent")).json()] == ["kept"]
        assert (await http.get(f"{url}/ui/api/overview")).json()["dropped"] == 1
    assert "disk is full" in caplog.text


async def test_a_server_starts_even_where_history_cannot_be_written(tmp_path, http, caplog):
    (tmp_path / "file").touch()
    server = SmallServer(tmp_path / "file")
    async with server.serving() as url:
        server.activity_publisher.publish_nowait(run())
        assert len((await http.get(f"{url}/ui/events/recent")).json()) == 1
    assert "will not survive a restart" in caplog.text
