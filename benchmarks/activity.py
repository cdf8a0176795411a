"""The activity page with a long history against a short one, and what events cost a warm call.

python -m benchmarks.activity [--events 100000] [--rounds 7]
"""

import argparse
import asyncio
import itertools
import shutil
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import httpx2
from playwright.async_api import Browser, Page, async_playwright

from agora_workbench.activity_ui import ActivityPage
from agora_workbench.activity_ui.retention import Retention
from agora_workbench.activity_ui.store import EventStore
from agora_workbench.auth import create_noop_auth_config
from agora_workbench.cli.ui import STATE_FOLDER

from .harness import connect, execute, floor, free_port, interleaved, print_table, server_process, workbench

SHORT_HISTORY = 1000


def event(number: int) -> dict[str, Any]:
    failed = number % 50 == 0
    return {
        "type": "code_failed" if failed else "code_executed",
        "server": f"server{number % 3}",
        "owner": f"user{number // 200 % 20}",
        "session_id": f"session{number // 200}",
        "job_id": f"job{number}",
        "description": f"Summarise station {number}",
        "code": f'rows = readings[readings.station == {number}]\nprint(rows.groupby("month").rain.mean().round(1))',
        "stdout": "".join(f"{month:<6}{(number * month) % 997 / 10}\n" for month in range(1, 13)),
        "success": not failed,
        "error": "KeyError: 'rain'" if failed else None,
        "duration_ms": 3.0,
    }


@contextmanager
def page_with(events: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        with closing(EventStore(Path(folder, STATE_FOLDER, "activity.sqlite"), Retention())) as store:
            store.append([event(0) | {"stdout": "the first needle"}])
            for start in range(1, events, 1000):
                store.append(map(event, range(start, min(start + 1000, events))))
        port = free_port()
        command = ["-m", "agora_workbench.cli", "ui", "--port", str(port)]
        with server_process(command, port, env={"AGORA_STATE_DIR": folder}) as server:
            yield server.url


def browsing(page: Page, url: str, http: httpx2.AsyncClient) -> dict[str, Callable[[], Awaitable[Any]]]:
    """What a viewer does. Each step ends when its result is on the screen."""
    numbers = itertools.count(10**7)

    async def shown(text: str) -> None:
        found = f"[...document.querySelectorAll('.entry')].some((entry) => entry.textContent.includes({text!r}))"
        await page.evaluate(f"async () => {{ while (!{found}) await new Promise(requestAnimationFrame); }}")

    async def visit(view: str, text: str) -> float:
        await page.goto("about:blank")
        started = time.perf_counter()
        await page.goto(f"{url}/#{view}")
        await shown(text)
        return time.perf_counter() - started

    async def live() -> float:
        await visit("", "Summarise")
        await page.locator("#connection[data-live=true]").wait_for()
        started = time.perf_counter()
        await http.post(f"{url}/events", json=event(number := next(numbers)))
        await shown(f"station {number}")
        return time.perf_counter() - started

    return {
        "Open the page": lambda: visit("", "Summarise"),
        "Open one session": lambda: visit("session=session1", "station 399"),
        "Open failures": lambda: visit("failures=1", "KeyError"),
        "Open a link to an old event": lambda: visit("event=500", "station 499"),
        "Search for the oldest event": lambda: visit("q=needle", "the first needle"),
        "A new event appears": live,
    }


async def measure_page(browser: Browser, events: int, rounds: int) -> None:
    rows = []
    with page_with(SHORT_HISTORY) as short_url, page_with(events) as long_url:
        async with httpx2.AsyncClient(trust_env=False) as http, await browser.new_page() as page:
            short, long = browsing(page, short_url, http), browsing(page, long_url, http)
            for step in short:
                times = await interleaved({"short": short[step], "long": long[step]}, rounds=rounds)
                rows.append([step, times["short"], times["long"], times["long"] / times["short"]])
    print_table(["In Chromium", f"{SHORT_HISTORY:,} events, ms", f"{events:,} events, ms", "Ratio"], rows)


async def measure_calls(browser: Browser, rounds: int) -> None:
    with ExitStack() as stack:
        standalone = stack.enter_context(page_with(1))
        servers = {
            "A FastMCP tool that does nothing": stack.enter_context(floor()),
            "Nobody watching": stack.enter_context(workbench()),
            "Watched in Chromium": stack.enter_context(workbench()),
            "Also posting to a standalone page": stack.enter_context(workbench(env={"ACTIVITY_UI_URL": standalone})),
        }
        times = dict.fromkeys(servers, 0.0)
        async with await browser.new_page() as page:
            await page.goto(f"{servers['Watched in Chromium'].url}/ui")
            # Long turns, so that each server pays for its own storing and drawing.
            for _, (name, server) in itertools.product(range(rounds), servers.items()):
                async with connect(server.url) as client:
                    call = {name: lambda client=client: execute(client, "1")}
                    times[name] += (await interleaved(call, rounds=300, warmup=10))[name] / rounds
                await asyncio.sleep(0.5)
    floor_ms = next(iter(times.values()))
    print_table(["Warm call", "Median, ms", "Ratio"], [[name, ms, ms / floor_ms] for name, ms in times.items()])


async def measure_cost() -> None:
    events = [event(number) for number in range(5000)]
    with tempfile.TemporaryDirectory() as folder:
        page = ActivityPage("bench", Path(folder), create_noop_auth_config())
        async with page.running():
            started = time.process_time()
            for one in events:
                page.publisher.publish_nowait(one)
            queued = time.process_time()
        stored = time.process_time()
    rows = [["Queueing, during the call", queued - started], ["Storing, afterwards", stored - queued]]
    print_table(["One event", "CPU, µs"], [[step, seconds / len(events) * 1e6] for step, seconds in rows])


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chromium", default=shutil.which("chromium"), help="the browser (default: from PATH)")
    args = parser.parse_args()
    await measure_cost()
    async with async_playwright() as playwright:
        offline = ["--disable-background-networking", "--disable-component-update"]
        browser = await playwright.chromium.launch(executable_path=args.chromium, args=offline)
        await measure_page(browser, max(args.events, SHORT_HISTORY), args.rounds)
        await measure_calls(browser, args.rounds)


if __name__ == "__main__":
    asyncio.run(main())
