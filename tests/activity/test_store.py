import json
import shutil
import sqlite3
import stat
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agora_workbench.activity_ui.database import FORMAT, HistoryError
from agora_workbench.activity_ui.events import MAX_EVENT_BYTES, MAX_TEXT_CHARS
from agora_workbench.activity_ui.queries import ENTRIES_PER_PAGE, Filter, HistoryView
from agora_workbench.activity_ui.retention import Retention
from agora_workbench.activity_ui.store import EventStore
from agora_workbench.errors import ConfigError
from tests.activity.pages import run

pytestmark = pytest.mark.unit

SAMPLE = Path(__file__).parents[1] / "formats" / "activity-1.sqlite"
FOR_EVER = Retention(max_days=1e6)


def opened(folder, retention=FOR_EVER):
    return closing(EventStore(folder / "activity.sqlite", retention))


@pytest.fixture
def store(tmp_path):
    with opened(tmp_path) as store:
        yield store


def ask(store, query, owner=None):
    with store.reading() as db:
        return query(HistoryView(db, owner))


def stored(store, owner=None, **wanted):
    return [json.loads(body) for _, body in ask(store, lambda view: view.latest_events(10**6, Filter(**wanted)), owner)]


def descriptions(store, owner=None, **wanted):
    return [event.get("description") for event in stored(store, owner, **wanted)]


def test_history_survives_reopening_and_is_private(tmp_path):
    with opened(tmp_path) as store:
        store.append([run("one")])
    with opened(tmp_path) as store:
        store.append([run("two")])
        assert [(event["id"], event["description"]) for event in stored(store)] == [(1, "one"), (2, "two")]
    assert stat.S_IMODE((tmp_path / "activity.sqlite").stat().st_mode) == 0o600


def test_the_stored_sample_opens(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "activity.sqlite")
    with opened(tmp_path) as store:
        store.append([run("new", owner="ann")])
        assert descriptions(store, "ann") == ["Add up", "Wait", None, "new"]
        assert descriptions(store, text="ZeroDivision", failures=True) == ["Divide"]
        assert [(row["title"], row["runs"]) for row in ask(store, lambda v: v.sessions(Filter()), "ann")] == [
            ("Add up", 3)
        ]
        assert ask(store, HistoryView.dropped) == 2


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "activity.sqlite")) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = (tmp_path / "activity.sqlite").read_bytes()
    with pytest.raises(HistoryError, match="has format 2.*Upgrade"):
        opened(tmp_path)
    assert (tmp_path / "activity.sqlite").read_bytes() == before


def test_a_damaged_file_is_set_aside(tmp_path):
    (tmp_path / "activity.sqlite").write_bytes(b"not a database" * 100)
    with opened(tmp_path) as store:
        store.append([run("fresh")])
        assert descriptions(store) == ["fresh"]
    assert next(tmp_path.glob("*.damaged-*")).read_bytes() == b"not a database" * 100


def test_two_servers_can_share_a_file(tmp_path):
    with opened(tmp_path) as first, opened(tmp_path) as second:
        for number in range(4):
            (first, second)[number % 2].append([run(str(number))])
        assert descriptions(first) == ["0", "1", "2", "3"]


def test_the_oldest_events_and_their_sessions_go_past_the_count(tmp_path):
    with opened(tmp_path, Retention(max_events=10)) as store:
        for number in range(25):
            store.append([run(str(number), session_id=f"s{number // 5}")])
        assert descriptions(store) == [str(number) for number in range(15, 25)]
        assert [row["session_id"] for row in ask(store, lambda view: view.sessions(Filter()))] == ["s4", "s3"]


def test_the_oldest_events_go_past_the_size(tmp_path):
    with opened(tmp_path, Retention(max_mb=1)) as store:
        for number in range(40):
            store.append([run(str(number), stdout="x" * 50_000)])
        assert 5 < len(descriptions(store)) < 11
        assert descriptions(store)[-1] == "39"
    assert (tmp_path / "activity.sqlite").stat().st_size < 1.2 * 2**20


def test_old_events_go_and_their_ids_are_not_reused(tmp_path, monkeypatch):
    with opened(tmp_path) as store:
        store.append([run("old", timestamp=time.time() + 10**8)])
    later = time.time() + 31 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    with opened(tmp_path, Retention()) as store:
        store.append([run("new", timestamp=0)])
        store.prune()
        assert [(event["id"], event["description"]) for event in stored(store)] == [(2, "new")]


@pytest.mark.parametrize("value", ["0", "-1", "many", "nan", "inf"])
def test_a_bad_limit_is_named(monkeypatch, value):
    monkeypatch.setenv("ACTIVITY_MAX_EVENTS", value)
    with pytest.raises(ConfigError, match="ACTIVITY_MAX_EVENTS"):
        Retention.from_environment()


@pytest.mark.parametrize("together", [True, False])
def test_a_run_is_one_entry_whose_progress_gives_way_to_its_end(store, together):
    def add(*events):
        for batch in [events] if together else [[event] for event in events]:
            store.append({"server": "test", "job_id": "j", **event} for event in batch)

    add({"type": "job_started"}, {"type": "output", "stdout": "1"}, {"type": "output", "stdout": "12"})
    assert [(event["entry"], event.get("stdout")) for event in stored(store)] == [(1, None), (1, "12")]
    assert [work["job_id"] for work in ask(store, HistoryView.running)] == ["j"]
    add({"type": "job_finished", "stdout": "123"}, {"type": "output", "stdout": "late"})
    assert [event["type"] for event in stored(store)] == ["job_started", "job_finished"]
    assert ask(store, HistoryView.running) == []


def test_live_output_is_not_kept_even_when_the_start_of_its_run_was_dropped(store):
    store.append([run(type="output", job_id="j", stdout="key=hunter2")])
    store.append([run(job_id="j", stdout="key=***")])
    assert [(event["entry"], event["stdout"]) for event in stored(store)] == [(1, "key=***")]
    assert stored(store, text="hunter2") == [] and ask(store, lambda view: view.entry_of(1)) == 1


def test_work_that_a_crash_cut_off_is_given_an_end(store):
    batch = {"type": "batch_progress", "server": "test", "batch_id": "b", "total": 4, "completed": 1}
    store.append([run(type="code_started", job_id="j"), run(type="output", job_id="j", stdout="so far"), batch])
    store.append(store.missing_ends("Gone."))
    assert ask(store, HistoryView.running) == []
    ends = [(event["type"], event["entry"], event.get("stdout")) for event in stored(store, failures=True)]
    assert ends == [("job_finished", 1, "so far"), ("batch_progress", 3, None)]


def test_a_batch_keeps_its_code_and_start_as_it_progresses(store):
    batch = {"type": "batch_progress", "server": "test", "batch_id": "b", "total": 3}
    store.append([batch | {"code": "fit()", "completed": 0, "timestamp": 5}])
    for completed in (1, 2, 3):
        store.append([batch | {"completed": completed}])
    first, last = stored(store)
    assert (first["code"], first["timestamp"], last["completed"]) == ("fit()", 5, 3)
    assert ask(store, HistoryView.running) == []


def test_work_is_left_running_while_another_server_has_the_history_open(store, tmp_path):
    store.append([run(type="code_started", job_id="j")])
    with opened(tmp_path) as second:
        assert second.missing_ends("Gone.") == []


def test_a_batch_stands_for_its_inputs_that_have_nothing_to_show(store):
    store.append([run("batch", type="batch_progress", batch_id="b", total=3, completed=0)])
    store.append(
        [
            run("silent", batch_id="b", job_id="1"),
            run("printed", batch_id="b", job_id="2", stdout="x"),
            run("of an unknown batch", batch_id="c", job_id="3"),
        ]
    )
    assert len(stored(store)) == 4 and len(ask(store, HistoryView.running)) == 1
    for page in (lambda v: v.entries_before(99, Filter()), lambda v: v.entries_changed_since(0, Filter())):
        shown = [json.loads(body)["description"] for body in ask(store, page).events]
        assert shown == ["of an unknown batch", "printed", "batch"]
    assert ask(store, lambda view: view.entry_of(2)) == 1


def test_every_query_is_confined_to_its_owner(store):
    store.append(
        run(owner, type="code_started", owner=owner, job_id="same", session_id=f"{owner}-s", server=f"{owner}-server")
        for owner in ("ann", "bo", "")
    )
    everything = Filter()
    with store.reading() as db:
        view = HistoryView(db, "bo")
        answers = [
            view.events_after(0, 10, everything),
            view.latest_events(10, everything),
            view.entries_before(99, everything),
            view.entries_after(0, everything),
            view.entries_changed_since(0, everything),
            view.sessions(Filter(session_id="ann-s")),
            view.servers(),
            view.running(),
        ]
        assert all("bo" in str(answer) and "ann" not in str(answer) for answer in answers)
        assert (view.entry_of(1), view.entry_of(2), view.entry_of(3)) == (None, 2, None)
        assert (view.owner_of("ann-s"), view.owner_of("bo-s")) == (None, "bo")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("ÉTÉ", ["a"]),
        ("100%", ["a"]),
        ("%", ["a"]),
        ("_", ["b"]),
        ("plot.png mean", ["b"]),
        ('"; --', []),
        ("42", ["c"]),
        ("<td>", []),
    ],
)
def test_search_takes_words_literally_and_in_any_case(store, text, found):
    table = {"mime_type": "text/html", "data": "<td>42</td>"}
    picture = {"mime_type": "image/png", "data": "mean42"}
    store.append(
        [
            run("a", stdout="un été à 100%", displays=[picture]),
            run("b", tool_calls=[{"tool_name": "mean_of"}], saved_files=[{"name": "plot.png"}]),
            run("c", displays=[table]),
        ]
    )
    assert descriptions(store, text=text) == found


def test_pages_cover_every_entry_once_and_whole(store):
    count = 2 * ENTRIES_PER_PAGE + 7
    store.append(run(type="job_started", job_id=f"j{number}") for number in range(count))
    store.append(run(type="job_finished", job_id=f"j{number}", success=False) for number in range(count))
    seen, before, more = [], 10**6, True
    while more:
        page = ask(store, lambda view, before=before: view.entries_before(before, Filter(failures=True)))
        events = [json.loads(body) for body in page.events]
        seen += [event["id"] for event in events]
        before, more = min(event["entry"] for event in events), page.more
    assert sorted(seen) == list(range(1, 2 * count + 1))


def test_an_oversized_event_keeps_what_fits(store):
    picture = {"mime_type": "image/png", "data": "A" * 4_000_000}
    store.append([run(stdout="start" + "x" * 10**6 + "end", displays=[picture] * 2), run(wide=["é" * 90_000] * 30)])
    long, wide = stored(store)
    assert long["stdout"].startswith("start") and long["stdout"].endswith("end")
    assert len(long["stdout"]) <= MAX_TEXT_CHARS
    assert long["displays"][0]["data"] == picture["data"] and "too large" in long["displays"][1]["data"]
    assert (wide["omitted"], wide["code"]) == (["wide"], "pass") and len(json.dumps(wide)) < MAX_EVENT_BYTES


ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=8)
ANY_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.binary(max_size=4) | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT | st.integers(), inner, max_size=3),
    max_leaves=5,
)
FIELDS = "server owner session_id job_id batch_id timestamp displays description code status total failed entry id"
TYPES = ["code_executed", "code_started", "output", "batch_progress", "session_changed", "other", None, 7]


@settings(max_examples=150, deadline=None, database=None, suppress_health_check=["function_scoped_fixture", "too_slow"])
@given(kind=st.sampled_from(TYPES), fields=st.dictionaries(st.sampled_from(FIELDS.split()), ANY_VALUE))
def test_any_event_is_stored_as_valid_json(store, kind, fields):
    before = ask(store, lambda view: view.last_id)
    store.append([{"type": kind, **fields}])
    for _, body in ask(store, lambda view: view.events_after(before, 1, Filter())[0]):
        assert json.loads(body, parse_constant=pytest.fail)["id"] == before + 1
    json.dumps(ask(store, lambda view: [view.running(), view.sessions(Filter())]), allow_nan=False)
