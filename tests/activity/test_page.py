"""The page in Chromium, fed through the standalone server."""

import re

import pytest
from playwright.async_api import expect

from tests.activity.pages import TOKENS, run, standalone, team_auth
from tests.support.services import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.fixture
async def url(tmp_path):
    async with standalone(tmp_path) as url:
        yield url


async def post(http, url, *events, **options):
    for start in range(0, len(events), 500):
        (await http.post(f"{url}/events", json=events[start : start + 500], **options)).raise_for_status()


def titles(page):
    return page.locator(".entry h2")


async def test_every_kind_of_event_appears_live_in_place_of_the_empty_state(page, url, http):
    await page.goto(url)
    await expect(page.locator("#empty")).to_contain_text(f"ACTIVITY_UI_URL={url} agora-workbench serve")
    notes = {
        "Searched tools for “trend” · 2 results": {
            "type": "tool_search",
            "query": "trend",
            "matched_tools": ["slope"],
            "matched_skills": ["trends"],
        },
        "Searched the catalog for “rain” · nothing found": {"type": "data_searched", "query": "rain"},
        "Loaded the skill trends": {"type": "skill_loaded", "skill_name": "trends"},
        "Planned a workflow from a to b": {"type": "workflow_planned", "current_state": "a", "target_state": "b"},
        "Sent a.csv to blob": {"type": "artifact_published", "name": "a.csv", "destination": "blob"},
        "Could not send df to gis": {"type": "object_sent", "data_ref": "df", "destination": "gis", "success": False},
        "Received df from chem": {"type": "object_received", "variable_name": "df", "source_server": "chem"},
        "Stopped the batch b0": {"type": "batch_cancelled", "batch_id": "b0", "success": True},
        "Called fetch on web": {"type": "tool_called", "tool_name": "fetch", "upstream": "web"},
        "The kernel died": {"type": "session_changed", "status": "kernel_died"},
    }
    await post(http, url, *notes.values())
    await expect(page.locator(".entry .head > p")).to_have_text(list(notes))
    await expect(page.locator("#empty")).to_be_hidden()

    batch = {"type": "batch_progress", "batch_id": "b1", "total": 4}
    await post(http, url, batch | {"code": "fit(seed)", "completed": 1, "running": 2})
    await expect(page.locator(".entry .progress")).to_have_text("1 of 4 done · 2 running")
    await expect(page.locator("#running")).to_contain_text("1 of 4 done")
    await post(http, url, batch | {"completed": 3, "failed": 1}, headers={"Agora-Dropped": "7 test"})
    await expect(page.locator("[data-kind=batch]")).to_contain_text("fit(seed)3 of 4 done · 1 failed")
    await expect(page.locator("#running")).to_be_hidden()
    await expect(page.locator("#drops")).to_contain_text("7 events dropped")


async def test_markup_stays_text_and_html_is_confined(page, url, http):
    markup = "<script>alert(1)</script><img src=x onerror=alert(2)>"
    active = f"{markup}<b id=shown>bold</b><img src='{url}/health?from=frame'><a href='{url}/health'>out</a>"
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(3)"><script>alert(4)</script><text y="9">hi</text></svg>'
    )
    displays = [{"mime_type": "text/html", "data": active}, {"mime_type": "image/svg+xml", "data": svg}]
    call = {"tool_name": markup, "args": {markup: markup}, "result": markup}
    files = [{"name": markup, "download_url": "javascript:alert(5)"}]
    texts = dict.fromkeys(["code", "stdout", "stderr", "error", "server", "session_id"], markup)
    odd = dict.fromkeys(["code", "stdout", "tool_calls", "saved_files", "displays", "duration_ms"], (1, {"a": [None]}))
    await post(http, url, run(markup, success=False, displays=displays, tool_calls=[call], saved_files=files, **texts))
    await post(http, url, run("odd", **odd), {"type": "tool_search", "query": {"a": 1}, "matched_tools": [1, None]})
    await post(http, url, run(saved_files=[{"name": "a\u202etxt.exe"}]))
    answered = []
    page.on("response", lambda reply: answered.append(reply.url))
    await page.goto(url)

    await expect(page.locator(".entry")).to_have_count(4)
    await expect(page.locator(".file").last).to_have_text("a⟨U+202E⟩txt.exe")
    entry = page.locator(".entry").first
    for part in ("h2", ".code pre", ".stdout", ".error", ".file", "summary b"):
        await expect(entry.locator(part)).to_have_text(markup)
    await expect(page.locator("#app script, .entry img, a.file")).to_have_count(0)
    html, drawing = (entry.locator("iframe").nth(n) for n in (0, 1))
    await expect(html).to_have_attribute("sandbox", "allow-scripts")
    await expect(drawing.content_frame.locator("svg text")).to_have_text("hi")
    await html.content_frame.get_by_text("out").click()
    shown = html.content_frame.locator("#shown")
    assert await shown.evaluate("() => window.origin") == "null"
    # Had its handler run, the broken picture would have left a mark.
    marked = """(b) => new Promise((resolve) => {
        b.innerHTML = '<img src=x onerror="window.ran = true">';
        b.firstChild.addEventListener("error", () => resolve(window.ran ?? false));
    })"""
    assert await shown.evaluate(marked) is False
    assert not [address for address in answered if "/health" in address]


@pytest.mark.slow
async def test_filters_search_and_links_narrow_the_timeline(page, url, http):
    await post(
        http,
        url,
        run("Load", server="chem", stdout="a Needle here"),
        run("Fit", server="chem", type="job_started", job_id="j", success=None),
        run("Map", server="gis", session_id="s2"),
    )
    await page.goto(url)
    await page.get_by_label("Filter by server").select_option("gis")
    await expect(titles(page)).to_have_text(["Map"])
    await page.go_back()
    await page.locator("#sessions").get_by_role("link", name="Load").click()
    await expect(titles(page)).to_have_text(["Load", "Fit"])

    await page.get_by_role("button", name="Failures").click()
    await expect(page.locator("#empty h2")).to_have_text("No failures")
    ending = {"type": "job_finished", "server": "chem", "session_id": "s1", "job_id": "j", "success": False}
    await post(http, url, run("Fine", server="chem"), ending)
    await expect(titles(page)).to_have_text(["Fit"])
    await page.get_by_role("button", name="Failures").click()

    await page.get_by_role("searchbox").fill("needle")
    await expect(titles(page)).to_have_text(["Load"])
    await post(
        http, url, run("Other", server="chem"), run("Late needle", server="chem"), run("needle", session_id="s2")
    )
    await expect(titles(page)).to_have_text(["Load", "Late needle"])
    await page.reload()
    await expect(titles(page)).to_have_text(["Load", "Late needle"])

    await page.goto(f"{url}/#event=5")
    await expect(page.locator(".linked h2")).to_have_text("Fit")
    await page.goto(f"{url}/#event=999")
    await expect(page.locator("#toast")).to_contain_text("no longer kept")


@pytest.mark.slow
async def test_the_keyboard_and_both_themes(page, url, http):
    await post(http, url, run("One"), run("Two", success=False))
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.emulate_media(color_scheme="dark")
    await page.goto(url)
    await expect(titles(page)).to_have_count(2)
    await expect(page.locator("body")).to_have_css("background-color", "rgb(13, 15, 19)")
    for key in "jjct":
        await page.keyboard.press(key)
    await expect(page.locator(".entry:focus h2")).to_have_text("Two")
    await expect(page.locator("#toast")).to_have_text("Link copied")
    assert await page.evaluate("navigator.clipboard.readText()") == f"{url}/#event=2"
    await page.keyboard.press("?")
    await expect(page.get_by_role("dialog")).to_contain_text("Next entry")
    for key in ("Escape", "s", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(page).to_have_url(re.compile("session=s1"))
    await page.keyboard.type("/one")
    await expect(titles(page)).to_have_text(["One"])
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")


@pytest.mark.slow
async def test_a_browser_that_reconnects_misses_nothing_and_sees_nothing_twice(page, tmp_path, http):
    port = free_port()
    async with standalone(tmp_path, port=port) as url:
        await post(http, url, run("1"))
        await page.goto(url)
        await expect(page.locator("#connection")).to_have_text("Live")
        await post(http, url, run("2"))
        await expect(titles(page)).to_have_text(["1", "2"])
    await expect(page.locator("#connection")).to_have_text("Reconnecting")
    async with standalone(tmp_path) as elsewhere:
        await post(http, elsewhere, run("3"))
    async with standalone(tmp_path, port=port):
        await post(http, url, run("4"))
        await expect(titles(page)).to_have_text(["1", "2", "3", "4"])
    async with standalone(tmp_path / "another history", port=port):
        await post(http, url, run("anew"))
        await expect(titles(page)).to_have_text(["anew"])


@pytest.mark.slow
async def test_a_long_history_is_a_sliding_window(page, url, http):
    async def numbers():
        shown = [int(title) for title in await titles(page).all_text_contents()]
        assert shown == list(range(shown[0], shown[-1] + 1)) and len(shown) <= 240
        return shown

    await post(http, url, *(run(str(number)) for number in range(1, 2001)))
    await page.goto(url)
    await expect(page.locator("#event-2000")).to_be_in_viewport()
    await post(http, url, *(run(str(number)) for number in range(2001, 3001)))
    await expect(page.locator("#event-3000")).to_be_in_viewport()

    for _ in range(5):
        first = (await numbers())[0]
        await page.locator("#scroller").evaluate("(scroller) => scroller.scrollTo(0, 0)")
        await expect(page.locator(f"#event-{first - 1}")).to_be_attached()
        await expect(page.locator(f"#event-{first}")).to_be_in_viewport()
    await post(http, url, run("3001"))
    await expect(page.locator("#sessions")).to_contain_text("3,001 runs")
    await expect(page.locator(f"#event-{first}")).to_be_in_viewport()
    assert (await numbers())[-1] < 3000
    await page.get_by_role("button", name="Jump to latest").click()
    await expect(page.locator("#event-3001")).to_be_in_viewport()

    await page.goto(f"{url}/#event=700")
    await expect(page.locator("#event-700")).to_be_in_viewport()
    last = (await numbers())[-1]
    await page.locator("#scroller").evaluate("(scroller) => scroller.scrollTo(0, scroller.scrollHeight)")
    await expect(page.locator(f"#event-{last + 1}")).to_be_attached()
    await numbers()


@pytest.mark.slow
async def test_viewers_sign_in_and_see_only_their_own(page, tmp_path, http):
    async def sign_in(token):
        await page.get_by_label("Access token").fill(token)
        await page.keyboard.press("Enter")

    async with standalone(tmp_path, team_auth(), writer_token="writer") as url:
        events = [run(f"By {user}", owner=user, session_id=user) for user in ("ann", "bo")]
        await post(http, url, *events, headers={"Authorization": "Bearer writer"})
        await page.goto(url)
        await sign_in("wrong")
        await expect(page.get_by_role("alert")).to_contain_text("not known here")
        await sign_in(TOKENS["ann"])
        await expect(titles(page)).to_have_text(["By ann"])
        await page.reload()
        await expect(page.locator(".session .name")).to_have_text(["By ann"])
        assert await page.context.cookies() == []

        await page.get_by_role("button", name="Sign out").click()
        await sign_in(TOKENS["root"])
        await expect(titles(page)).to_have_text(["By ann", "By bo"])
        await expect(page.locator("#identity")).to_have_text("root (operator)")
