"""Request bodies: the engine reads the start, and the upstream gets all of it."""

import random
import socket

import pytest
from aiohttp.http import StreamWriter
from msgspec import structs

from headway_detectors.calls import Transport
from headway_proxy.engine.core import Engine
from headway_proxy.protocols.messages import Body
from tests.relay.wire import CHUNKED, LAST_CHUNK, answer, chunk, request

pytestmark = pytest.mark.each_front

LIMIT = 2000
HUGE = 2**27


def post(*fields, body=None):
    return request("/api/", *fields, method="POST", body=body)


@pytest.mark.parametrize("size", [500_000, 12_000_000])
async def test_a_large_upload_arrives_whole_with_its_length(rig, size):
    body = random.Random(1).randbytes(size)
    forwarded, received = await rig.call(post(body=body))
    assert (forwarded.fields, received.status) == ([f"Content-Length: {size}"], 200)
    assert forwarded.body == body


@pytest.mark.parametrize("body", [b"", b"small"])
async def test_a_chunked_request_stays_chunked(rig, body):
    forwarded, _ = await rig.call(post(CHUNKED) + (chunk(body) if body else b"") + LAST_CHUNK)
    assert (forwarded.fields, forwarded.body) == ([CHUNKED], body)
    assert rig.admitted[0].body == Body(body)


async def test_past_the_limit_an_upload_flows(rig):
    await rig.start(inspect_limit=LIMIT)
    client = await rig.send(post(CHUNKED) + chunk(b"a" * (LIMIT + 1)))
    upstream = await rig.origin.accept()
    await upstream.read_head()
    assert await upstream.read_chunk() == b"a" * (LIMIT + 1)
    client.send(chunk(b"end") + LAST_CHUNK)
    assert await upstream.read_chunks() == b"end"


async def test_uploads_past_the_limit_never_look_alike(rig):
    await rig.start(inspect_limit=LIMIT)
    for size in (LIMIT, LIMIT + 1, LIMIT + 1):
        await rig.call(post(body=b"a" * size))
    whole, first, second = (call.body for call in rig.admitted)
    assert whole == Body(first.data) == Body(second.data)
    assert len({None, first.unread_checksum, second.unread_checksum}) == 3


async def test_an_upstream_that_does_not_read_slows_the_client(rig):
    client = await rig.send(post(f"Content-Length: {HUGE}"))
    assert await client.send_until_blocked(bytes(2**20), most=HUGE) < HUGE


async def test_an_upstream_that_stops_reading_times_out(rig):
    await rig.start({"timeout": 0.1})
    client = await rig.send(post(f"Content-Length: {HUGE}") + bytes(HUGE // 4))
    assert (await client.read_message()).status == 504
    assert (await rig.report()).fault is Transport.TIMEOUT


async def test_an_early_answer_is_relayed(rig):
    await rig.start(inspect_limit=LIMIT)
    client = await rig.send(post(f"Content-Length: {HUGE}") + bytes(LIMIT + 1))
    upstream = await rig.origin.accept()
    await upstream.read_head()
    upstream.send(answer(status="413 Too Large"))
    received = await client.read_message()
    assert (received.status, received.headers["Connection"]) == (413, "close")


async def test_an_early_answer_survives_an_upstream_that_closes_with_the_body_unread(rig, monkeypatch):
    write, answered = StreamWriter.write, []

    async def write_and_be_refused(*arguments, **options):
        await write(*arguments, **options)
        if not answered:  # Between two writes, where the event loop would get no turn.
            with listener.accept()[0] as connection:
                answered.append(connection.send(answer(status="413 Too Large", body=b"too large")))

    monkeypatch.setattr(StreamWriter, "write", write_and_be_refused)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await rig.start({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"})
        received = await rig.ask(post(body=bytes(800_000)))
    assert (received.status, received.body) == (413, b"too large")


WITH_TRAILER = chunk(b"mine") + b"0\r\nAuthorization: Bearer mine\r\n\r\n"


@pytest.mark.parametrize("announced", [(), ("Trailer: Authorization",)])
@pytest.mark.parametrize("is_pipelined", [False, True])
async def test_a_trailer_cannot_reach_the_next_request_on_its_connection(rig, announced, is_pipelined):
    later = post(CHUNKED) + chunk(b"yours") + LAST_CHUNK
    client = await rig.send(post(CHUNKED, *announced) + WITH_TRAILER + (later if is_pipelined else b""))
    upstream = await rig.origin.accept()
    forwarded = await upstream.read_message()
    upstream.send(answer())
    received = await client.read_message()
    assert (forwarded.body, received.body) == (b"mine", b"fine")
    if received.headers.get("Connection") == "close":
        assert await client.read_to_close() == b""
    else:  # In forward mode, where the trailer is gone before it reaches the relay.
        client.send(b"" if is_pipelined else later)
        assert "Authorization" not in (await upstream.read_message()).headers
        upstream.send(answer())
        await client.read_message()


async def test_a_chunked_request_without_a_trailer_keeps_its_connection(rig):
    client, upstream = await rig.begin(post(CHUNKED) + chunk(b"mine") + LAST_CHUNK)
    upstream.send(answer())
    await client.read_message()
    client.send(post(body=b"more"))
    assert (await upstream.read_message()).body == b"more"
    upstream.send(answer())
    await client.read_message()


async def test_an_abandoned_upload_does_not_look_whole(rig):
    await rig.start(inspect_limit=LIMIT)
    client = await rig.send(post(CHUNKED) + chunk(bytes(LIMIT + 1)))
    upstream = await rig.origin.accept()
    await upstream.read_head()
    await upstream.read_chunk()
    client.close()
    assert await upstream.read_to_close() == b""
    assert (await rig.report()).fault is Transport.TIMEOUT


@pytest.mark.parametrize(("size", "steps"), [(10, 0), (LIMIT + 1, 1)])
async def test_a_client_that_stops_sending_gets_a_408(rig, size, steps):
    await rig.start({"timeout": 0.1}, inspect_limit=LIMIT)
    received = await rig.ask(post(f"Content-Length: {HUGE}") + bytes(size))
    assert (received.status, len(rig.reports)) == (408, steps)


async def test_the_proxy_answers_an_expectation_itself(rig):
    client = await rig.send(post("Expect: 100-continue", "Content-Length: 5"))
    assert (await client.read_head()).status == 100
    client.send(b"hello")
    forwarded = await (await rig.origin.accept()).read_message()
    assert (forwarded.fields, forwarded.body) == (["Content-Length: 5"], b"hello")


@pytest.mark.reverse_only  # mitmproxy invites every body.
async def test_a_body_is_not_invited_to_a_bad_address(rig):
    received = await rig.ask(request("/nope", "Expect: 100-continue", "Content-Length: 5", method="POST"))
    assert (received.status, received.headers["Connection"]) == (404, "close")


async def test_pipelined_requests_are_answered_in_order(rig):
    client = await rig.send(post(body=b"first") + post(body=b"second"))
    upstream = await rig.origin.accept()
    for expected in (b"first", b"second"):
        upstream.send(answer(body=(await upstream.read_message()).body))
        assert (await client.read_message()).body == expected


@pytest.mark.parametrize("sent", [post(body=b"old"), post(CHUNKED) + chunk(b"old") + LAST_CHUNK])
async def test_a_rewritten_request_is_sent_with_its_own_length_and_headers(rig, monkeypatch, sent):
    before = Engine.before

    async def rewriting_before(engine, call):
        headers = call.headers.copy()
        headers["X-Added"] = "1"
        return await before(engine, structs.replace(call, headers=headers, body=Body(b"with a note")))

    monkeypatch.setattr(Engine, "before", rewriting_before)
    forwarded, _ = await rig.call(sent)
    assert (sorted(forwarded.fields), forwarded.body) == (
        ["Content-Length: 11", "X-Added: 1"],
        b"with a note",
    )
