"""How quick the admin API and the dashboard stay with many runs.

python -m benchmarks.dashboard [--runs 10000] [--store redis://...]
"""

import argparse
import asyncio
import logging
import statistics
import time

from playwright.async_api import async_playwright, expect

from tests.admin.desk import QUICK, get, work
from tests.dashboard.browser import launch
from tests.harness import ADMIN_TOKEN, rigged

LOOPING_SHARE = 20  # One run in this many is halted.
# Playwright's own waits look only every 100 ms or more.
UNTIL_DRAWN = """async (selector) => {
  do await new Promise(requestAnimationFrame); while (!document.querySelector(selector));
}"""


async def timed(name, action, times=21):
    seconds = []
    for number in range(times):
        began = time.perf_counter()
        await action(number)
        seconds.append(time.perf_counter() - began)
    print(f"{name:<48} {statistics.median(seconds) * 1000:6.0f} ms")


async def fill(proxy, runs):
    async def add(number):
        if number % LOOPING_SHARE:
            await work(proxy, run=f"run-{number}", wait=0.01)
        else:
            await proxy.until_halted(run=f"run-{number}", wait=0.2)

    for first in range(0, runs, LOOPING_SHARE):
        await asyncio.gather(*map(add, range(first, min(first + LOOPING_SHARE, runs))))


async def browse(proxy):
    async with async_playwright() as playwright:
        browser = await launch(playwright)
        page = await browser.new_page()

        async def load(number):
            await page.goto(f"{proxy.admin_url}/?{number}#token={ADMIN_TOKEN}", wait_until="commit")
            await page.evaluate(UNTIL_DRAWN, "#runs a")

        async def search(number):
            await page.fill("#search", name := f"run-{1000 + number}")
            await page.evaluate(UNTIL_DRAWN, f"#runs [title={name}]")

        await timed("Browser: from the address to a drawn list", load, 7)
        await timed("Browser: from a search to its result", search, 7)
        await expect(page.locator("#pulse")).to_have_text("Live")
        await browser.close()


async def measure(runs, store):
    async with rigged(store) as rig:
        proxy = await rig.start(limits=QUICK)
        await fill(proxy, runs)
        if store != "memory":
            await proxy.stop()
            proxy = await rig.start()
            await timed("A new proxy's first page", lambda _: get(proxy, "runs"), 1)
        print(f"{(await get(proxy, 'runs'))['total']} runs")
        for path in ("runs", "runs?q=run-77", "overview", "runs/run-0"):
            await timed(f"GET /api/{path}", lambda _, path=path: get(proxy, path))
        await browse(proxy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="at least 1,100")
    parser.add_argument("--store", default="memory")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    asyncio.run(measure(options.runs, options.store))
