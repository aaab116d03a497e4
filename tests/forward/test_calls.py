"""What forward mode is for: signatures, absolute URLs, and the run in the proxy's URL."""

import hashlib
import logging

import pytest
import trustme
from aiohttp import web
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from yarl import URL

from tests.forward.pool import login
from tests.forward.site import serve, server_context
from tests.relay.wire import CHUNKED, LAST_CHUNK, answer, chunk, head

KEYS = Credentials("AKIDEXAMPLE", "a-secret-for-tests", "a-session-token")


def checking_signatures(signer):
    """Signs again what arrived, as AWS does."""

    async def check(request):
        body, claimed = await request.content.read(), request.headers["Authorization"]
        signed = claimed.partition("SignedHeaders=")[2].partition(",")[0].split(";")
        seen = AWSRequest(request.method, f"https://{request.host}{request.raw_path}", data=body)
        for name in signed:
            for value in request.headers.getall(name):
                seen.headers[name] = value
        seen.context["timestamp"] = request.headers["X-Amz-Date"]
        text = signer.string_to_sign(seen, signer.canonical_request(seen))
        digest = hashlib.sha256(body).hexdigest()
        is_whole = request.headers.get("X-Amz-Content-SHA256", digest) == digest
        return web.Response(
            status=200 if is_whole and claimed.endswith(signer.signature(text, seen)) else 403
        )

    return check


@pytest.mark.parametrize("kind", [SigV4Auth, S3SigV4Auth])
async def test_a_signed_request_is_still_valid(site, kind):
    signer = kind(KEYS, "s3", "eu-west-1")
    base = f"https://localhost:{await serve(site.stack, checking_signatures(signer), server_context())}/b"
    await site.start({"aws": base})
    session = await site.session()

    async def status(method, target, body, sent_target=None):
        headers = {"Content-Type": "application/json", "X-Amz-Meta-Note": "two  spaces"}
        request = AWSRequest(method, base + target, headers, body)
        signer.add_auth(request)
        url = URL(base + (sent_target or target), encoded=True)
        async with session.request(method, url, headers=dict(request.headers), data=body or None) as response:
            assert response.headers["Headway-Run"] == "job"
            return response.status

    assert await status("GET", "/a%20b%2Bc/%7Ex//y%2Fz?versions&prefix=a%2Fb%20c&b=&a=1", b"") == 200
    assert await status("POST", "/model/acme.chat-v2%3A0/invoke", b'{"n":  1}') == 200
    assert await status("PUT", "/large", bytes(3_000_000)) == 200
    assert await status("GET", "/%7Ex", b"", sent_target="/~x") == 403


async def test_absolute_urls_in_bodies_and_redirects_stay_in_the_run(site):
    async def pages(request):
        if request.path == "/old":
            headers = {"Location": f"{base}/first", "Set-Cookie": "a=1; Path=/; Secure"}
            return web.Response(status=302, headers=headers)
        return web.json_response({"next": f"{base}/second", "path": request.path, **request.cookies})

    base = f"https://localhost:{await serve(site.stack, pages, server_context())}"
    await site.start({"api": base})
    session = await site.session()
    first = await session.get(f"{base}/old")
    second = await session.get((await first.json())["next"])
    assert await second.json() == {"next": f"{base}/second", "path": "/second", "a": "1"}
    assert first.history[0].headers["Location"] == f"{base}/first"
    steps = [
        (each.headers["Headway-Run"], each.headers["Headway-Step"])
        for each in (*first.history, first, second)
    ]
    assert steps == [("job", "1"), ("job", "2"), ("job", "3")]


@pytest.mark.parametrize("path", ["/v1/judged", "/unjudged"])
@pytest.mark.parametrize(
    "fault", [{"authority": trustme.CA()}, {"names": ["127.0.0.1"]}], ids=["issuer", "name"]
)
async def test_a_bad_upstream_certificate_is_a_502(site, fault, path):
    origin = await site.origin(server_context(**fault))
    await site.start({"api": f"https://localhost:{origin.port}/v1"}, "tunnel")
    response = await (await site.session()).get(f"https://localhost:{origin.port}{path}")
    assert response.status == 502
    assert "error=tls_certificate_error" in response.headers["Proxy-Status"]


async def test_plain_http_streams_both_ways(site):
    origin = await site.origin()
    await site.start({"api": origin.url}, inspect_limit=2000)
    client = await site.send(
        head(f"POST {origin.url}/ HTTP/1.1", "Host: localhost", CHUNKED) + chunk(b"a" * 2001)
    )
    upstream = await origin.accept()
    await upstream.read_head()
    assert await upstream.read_chunk() == b"a" * 2001
    client.send(LAST_CHUNK)
    upstream.send(answer("Content-Type: text/event-stream", CHUNKED, body=None) + chunk(b"one"))
    await client.read_head()
    assert await client.read_chunk() == b"one"


@pytest.mark.parametrize(
    ("credentials", "run", "key"),
    [
        ("job:sesame", "job", "sesame"),
        ("job", "job", None),
        ("job:-", "job", None),
        ("team:a/b c:sesame", "team:a/b c", "sesame"),
        ("caf%C3%A9:", "caf%C3%A9", None),
        ("café:", "caf%C3%A9", None),
        (":sesame", "from-header", "sesame"),
    ],
)
async def test_the_proxys_url_gives_the_run_and_the_key_which_go_no_further(site, credentials, run, key):
    origin, handed_over = await site.origin(), []
    await site.start({"api": origin.url})
    before = site.server.engine.before
    site.server.engine.before = lambda request: handed_over.append(request.headers) or before(request)
    fields = (login(credentials), "Headway-Run: from-header", "Headway-Caller: 127.9.9.9")
    client = await site.send(head(f"GET {origin.url}/ HTTP/1.1", f"Host: {origin.url[7:]}", *fields))
    upstream = await origin.accept()
    assert list((await upstream.read_message()).headers) == ["Host", "Via"]
    upstream.send(answer())
    assert (await client.read_message()).headers["Headway-Run"] == run
    (headers,) = handed_over
    assert (headers.get("Headway-Key"), headers.getall("Headway-Caller")) == (key, ["127.0.0.1"])


@pytest.mark.parametrize("field", ["Proxy-Authorization: Basic ???", login("job:two\r\nlines")])
async def test_a_login_that_cannot_be_read_is_refused(site, field, caplog):
    origin = await site.origin()
    await site.start({"api": origin.url})
    for line in (f"GET {origin.url}/", f"CONNECT 127.0.0.1:{origin.port}"):
        assert (
            await (await site.send(head(f"{line} HTTP/1.1", "Host: localhost", field))).read_message()
        ).status == 407
    assert origin.peers == []
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
