"""A real Chromium against the agents' port."""

from playwright.async_api import async_playwright

from tests.dashboard.browser import FLAGS, find_chromium
from tests.harness import Answer

# No name leaves the machine: one is a stranger's that now leads to loopback, and the rest do not resolve.
NAMES = "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
EVERY_WAY = """async url => {
    const settled = element => new Promise(done => element.onload = element.onerror = element.onclose = done);
    await Promise.allSettled([
        fetch(url),
        fetch(url, {mode: "no-cors", referrerPolicy: "no-referrer", headers: {"Accept-Language": "*"}}),
        fetch(url, {mode: "no-cors", method: "POST", body: "{}"}),
        fetch(url, {method: "DELETE"}),
        settled(Object.assign(new Image(), {src: url})),
        settled(document.body.appendChild(Object.assign(document.createElement("iframe"), {src: url}))),
        settled(new WebSocket(url.replace("http", "ws"))),
    ]);
}"""


async def test_no_page_reaches_an_upstream_unless_its_origin_is_allowed(rig):
    rig.upstream.default = Answer(b"<p>A page", headers={"Content-Type": "text/html"})
    guarded, friendly = await rig.start(), await rig.start(allowed_origins=[rig.upstream.url])
    rebound = guarded.url.replace("127.0.0.1", "rebound.test")

    def relayed():
        return [each.method for each in rig.upstream.received if "Via" in each.headers]

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=await find_chromium(playwright),
            args=[*FLAGS, NAMES],
            ignore_default_args=["--headless"],
        )
        page = await browser.new_page()
        assert (await page.goto(f"{rebound}/api/x")).status == 403
        await page.evaluate(EVERY_WAY, f"{rebound}/api/x")
        await page.goto(rig.upstream.url)
        for url in (guarded.url, rebound):
            await page.evaluate(EVERY_WAY, f"{url}/api/x")
        assert relayed() == []
        await page.evaluate("url => fetch(url, {mode: 'no-cors', method: 'POST'})", f"{friendly.url}/api/x")
        assert relayed() == ["POST"]
        await browser.close()
