import re

import pytest_asyncio
from playwright.async_api import async_playwright

from tests.dashboard.browser import FIREFOX, launch
from tests.harness import PATIENCE, rigged


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with async_playwright() as playwright:
        yield (launched := await launch(playwright))
        await launched.close()


@pytest_asyncio.fixture(loop_scope="module")
async def rig():
    """On the browser's event loop."""
    async with rigged() as made:
        yield made


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, rig):
    """Fails its test on a script's error, a breach of the policy, a cookie, or an outside request."""
    # A stock Firefox cannot emulate media features.
    unemulated = dict.fromkeys(("color_scheme", "reduced_motion", "forced_colors", "contrast"), "null")
    media = unemulated if FIREFOX else {"color_scheme": "light"}
    context = await browser.new_context(viewport={"width": 1280, "height": 800}, **media)
    context.set_default_timeout(PATIENCE * 1000)
    faults, origins = [], set()

    def watch(tab):
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on(
            "console", lambda line: re.search("Content.Security.Policy", line.text) and faults.append(line)
        )
        tab.on("request", lambda request: origins.update(re.findall(r"^\w+://([^/]+)", request.url)))

    context.on("page", watch)
    yield await context.new_page()
    cookies = await context.cookies()
    await context.close()
    assert (faults, cookies, len(origins)) == ([], [], 1)
