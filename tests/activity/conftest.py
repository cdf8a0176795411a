import os
import shutil
import subprocess

import httpx2
import pytest
from filelock import FileLock
from playwright.async_api import async_playwright, expect

from tests.support.services import CACHE, unavailable

# Nothing here waits this long unless it is about to fail.
PATIENCE_MS = 60_000


def find_chromium():
    names = (os.environ.get("AGORA_TEST_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def install_chromium():
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "chromium.lock"):
        if not find_chromium() and os.geteuid() == 0 and shutil.which("apt-get"):
            environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            for step in (["update"], ["install", "--no-install-recommends", "chromium"]):
                command = ["apt-get", "-qy", "-o", "DPkg::Lock::Timeout=200", *step]
                subprocess.run(command, env=environment, capture_output=True)
    return find_chromium() or unavailable("Chromium is needed: install it, or set AGORA_TEST_CHROMIUM to its path")


@pytest.fixture(scope="module")
async def browser():
    expect.set_options(timeout=PATIENCE_MS)
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=install_chromium(), args=offline)
        yield chromium
        await chromium.close()


@pytest.fixture
async def page(browser):
    """A tab of its own. An uncaught error, a dialog or a request to another host fails the test."""
    context = await browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    tab, problems = await context.new_page(), []
    tab.on("pageerror", problems.append)
    tab.on("dialog", problems.append)
    context.on("response", lambda reply: reply.url.startswith(("http://127.0.0.1:", "data:")) or problems.append(reply))
    yield tab
    await context.close()
    assert not problems


@pytest.fixture(scope="module")
async def http():
    async with httpx2.AsyncClient(timeout=60, trust_env=False) as client:
        yield client
