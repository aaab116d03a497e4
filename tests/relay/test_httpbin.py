"""An independent server answers the same through the proxy as directly, and clients stay in their run."""

import socket
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web

CALLS = [
    *(
        (method, "/anything/a%20b?x=1&x=%2F", {"data": b"\x00\xff"})
        for method in ("POST", "PUT", "PATCH", "DELETE")
    ),
    *((method, "/get?q=caf%C3%A9", {}) for method in ("GET", "HEAD", "POST")),
    ("POST", "/post", {"json": {"name": "café"}}),
    ("POST", "/post", {"data": {"field": "a&b"}}),
    ("POST", "/post", {"data": b"in chunks", "chunked": True}),
    ("GET", "/cookies", {"headers": {"Cookie": "a=1; b=2"}}),
    ("GET", "/bearer", {"headers": {"Authorization": "Bearer token"}}),
    ("GET", "/etag/v1", {"headers": {"If-None-Match": '"v1"'}}),
    *(("GET", "/range/1000", {"headers": {"Range": f"bytes={span}"}}) for span in ("10-99", "-5", "5000-")),
    *(("GET", f"/status/{status}", {}) for status in (201, 204, 304, 401, 404, 418, 429, 500, 503)),
    *(
        ("GET", path, {})
        for path in (
            "/gzip",
            "/deflate",
            "/brotli",
            "/headers",
            "/html",
            "/xml",
            "/encoding/utf8",
            "/image/png",
            "/bytes/50000?seed=1",
            "/stream/20",
            "/stream-bytes/50000?seed=1&chunk_size=999",
            "/drip?duration=0.02&numbytes=4&delay=0",
            "/response-headers?X-A=1&X-A=2",
            "/redirect-to?url=https://example.com/",
        )
    ),
]
PER_HOP = ("date", "connection", "keep-alive", "transfer-encoding")


@pytest.fixture(scope="module")
def httpbin():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "gunicorn",
            "--bind",
            f"fd://{listener.fileno()}",
            "--no-control-socket",
        ]
        with subprocess.Popen(
            [*command, "--log-level", "error", "httpbin:app"], pass_fds=[listener.fileno()]
        ) as server:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            server.terminate()


async def fetch(session, method, route, options):
    async with session.request(method, **route, allow_redirects=False, **options) as response:
        body = await response.read()
    fields = [
        (name, value)
        for name, value in response.headers.items()
        if name.lower() not in PER_HOP and not name.startswith("Headway-")
    ]
    return response.status, response.reason, fields, body


@pytest.mark.each_front
async def test_httpbin_answers_the_same_through_the_proxy(rig, httpbin):
    await rig.start({"url": httpbin})
    async with aiohttp.ClientSession() as session:
        for method, path, options in CALLS:
            direct, proxied = (rig.front.route(base + path) for base in (httpbin, f"{rig.url}/api"))
            *direct_head, direct_fields, direct_body = await fetch(session, method, direct, options)
            *head, fields, body = await fetch(session, method, proxied, options)
            # A held answer is sent with a length, and one that is compressed varies with its time stamp.
            if path == "/gzip" or "Content-Length" not in dict(direct_fields):
                direct_fields, fields = (
                    [f for f in each if f[0] != "Content-Length"] for each in (direct_fields, fields)
                )
            assert (head, fields, body) == (direct_head, direct_fields, direct_body), (method, path)


@pytest.mark.parametrize("path", ["/redirect/3", "/relative-redirect/3", "/absolute-redirect/3"])
async def test_a_client_that_follows_redirects_stays_in_its_run(rig, httpbin, path):
    await rig.start({"url": httpbin}, mode="enforce")
    async with aiohttp.ClientSession() as session, session.get(f"{rig.url}/r/job/api{path}") as response:
        assert str(response.url) == f"{rig.url}/r/job/api/get"
        assert [hop.headers["Headway-Run"] for hop in (*response.history, response)] == ["job"] * 4


async def test_cookies_return_to_their_own_upstream_and_run_only(rig, httpbin):
    await rig.start(upstreams={"api": httpbin, "other": httpbin})
    async with aiohttp.ClientSession(rig.url, cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        for path, cookies in (
            ("/r/job/api/cookies/set?a=1", {"a": "1"}),
            ("/r/job/other/cookies", {}),
            ("/r/next/api/cookies", {}),
            ("/r/job/api/cookies/delete?a", {}),
        ):
            async with session.get(path) as response:
                assert await response.json() == {"cookies": cookies}


async def test_a_client_that_follows_link_pages_stays_in_its_run(rig):
    async def page(request):
        number = int(request.query.get("page", 1))
        link = {"Link": f'<{request.url.with_query(page=number + 1)}>; rel="next"'} if number < 3 else {}
        return web.json_response([f"item {number}"], headers=link)

    runner = web.ServerRunner(web.Server(page))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    await rig.start({"url": f"http://127.0.0.1:{runner.addresses[0][1]}/v1"}, mode="enforce")
    url, seen = f"{rig.url}/r/job/api/items", []
    async with aiohttp.ClientSession() as session:
        while url:
            async with session.get(url) as response:
                seen.append((await response.json(), response.headers["Headway-Run"]))
                url = response.links.get("next", {}).get("url")
    await runner.cleanup()
    assert seen == [([f"item {number}"], "job") for number in (1, 2, 3)]
