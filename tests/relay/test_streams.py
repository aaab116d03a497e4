"""Answers are held for their verdict only while that is cheap. Otherwise they flow."""

import asyncio
import gzip
import random
import zlib

import pytest

from headway_proxy.engine.core import Engine
from headway_proxy.protocols.messages import Annotation, Body
from headway_proxy.relay import exchange
from tests.relay.wire import CHUNKED, LAST_CHUNK, answer, chunk, head, request

pytestmark = pytest.mark.each_front

EVENTS = "Content-Type: text/event-stream"


@pytest.fixture
def endless_hold(monkeypatch):
    """With this, an answer that flows does so for some other reason than time."""
    monkeypatch.setattr(exchange, "HOLD_SECONDS", 3600)
    monkeypatch.setattr(exchange, "HOLD_SECONDS_FOR_KNOWN_LENGTH", 3600)


@pytest.mark.usefixtures("endless_hold")
async def test_an_answer_that_comes_in_pieces_is_held_for_its_verdict(rig):
    client, upstream = await rig.begin(request("/api/"))
    for piece in (answer(CHUNKED, body=None), chunk(b'{"items": '), chunk(b"[]}"), LAST_CHUNK):
        upstream.send(piece)
        await asyncio.sleep(0.005)
    received = await client.read_message()
    assert (received.body, received.headers["Headway-Outcome"]) == (b'{"items": []}', "empty")
    assert (await rig.report()).body == Body(b'{"items": []}')


async def test_an_answer_that_ends_by_closing_is_whole(rig):
    _, received = await rig.call(request("/api/"), head("HTTP/1.0 200 OK") + b"all of it")
    assert (received.body, (await rig.report()).fault) == (b"all of it", None)


@pytest.mark.usefixtures("endless_hold")
@pytest.mark.parametrize(
    "field",
    [
        "Content-Type: Text/Event-Stream; charset=utf-8",
        "Content-Type: application/x-ndjson",
        "Content-Type: application/jsonl",
        "Content-Type: application/geo+json-seq",
        "Content-Type: multipart/x-mixed-replace; boundary=x",
        "Content-Type: application/grpc-web+proto",
        "Content-Type: audio/mpeg",
        "Content-Type: video/mp4",
        "X-Accel-Buffering: no",
    ],
)
async def test_a_stream_flows_at_once(rig, field):
    client, upstream = await rig.begin(request("/r/job/api/"))
    upstream.send(answer(field, CHUNKED, body=None))
    received = await client.read_head()
    assert received.fields == [field, CHUNKED]
    assert received.headers["Headway-Run"] == "job"
    upstream.send(chunk(b"one"))
    assert await client.read_chunk() == b"one"
    upstream.send(chunk(b"two") + LAST_CHUNK)
    assert await client.read_chunks() == b"two"
    assert (await rig.report()).body == Body(b"onetwo")


@pytest.mark.parametrize(
    ("start", "seen"),
    [(answer(CHUNKED, body=None) + chunk(b"one"), chunk(b"one")), (answer(body=b"onetwo")[:-3], b"one")],
    ids=["chunked", "known length"],
)
async def test_a_slow_answer_flows_when_the_hold_runs_out(rig, monkeypatch, start, seen):
    monkeypatch.setattr(exchange, "HOLD_SECONDS_FOR_KNOWN_LENGTH", 0.01)
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(start)
    assert (await client.read_head()).status == 200
    assert await client.read(len(seen)) == seen


@pytest.mark.usefixtures("endless_hold")
async def test_an_answer_that_outgrows_the_limit_flows_and_is_copied_in_part(rig):
    await rig.start(inspect_limit=2000)
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer(CHUNKED, body=None) + chunk(b"a" * 2001))
    await client.read_head()
    assert await client.read_chunk() == b"a" * 2001
    upstream.send(chunk(b"end") + LAST_CHUNK)
    assert await client.read_chunks() == b"end"
    checksum = f"2004-{zlib.crc32(b'a' * 2001 + b'end'):08x}"
    assert (await rig.report()).body == Body(b"a" * 2000, checksum)


async def test_an_answer_of_exactly_the_limit_is_read_whole(rig):
    await rig.start(inspect_limit=2000)
    await rig.call(request("/api/"), answer(body=b"a" * 2000))
    assert (await rig.report()).body == Body(b"a" * 2000)


@pytest.mark.usefixtures("endless_hold")
async def test_a_large_download_keeps_its_length_and_is_not_held(rig):
    body = random.Random(1).randbytes(12_000_000)
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer(f"Content-Length: {len(body)}", body=None))
    assert (await client.read_head()).fields == [f"Content-Length: {len(body)}"]
    upstream.send(body)
    assert await client.read(len(body)) == body
    assert (await rig.report()).body.unread_checksum == f"{len(body)}-{zlib.crc32(body):08x}"


async def test_one_huge_event_passes(rig):
    event = b"data: " + b"x" * 2_000_000 + b"\n\n"
    _, received = await rig.call(
        request("/api/"), answer(EVENTS, CHUNKED, body=None) + chunk(event) + LAST_CHUNK
    )
    assert received.body == event


async def test_a_client_that_does_not_read_slows_the_upstream(rig):
    _, upstream = await rig.begin(request("/api/"))
    upstream.send(answer(EVENTS, CHUNKED, body=None))
    assert await upstream.send_until_blocked(chunk(bytes(2**20)), most=2**27) < 2**27


@pytest.mark.parametrize(
    ("start", "end"),
    [(answer(EVENTS, CHUNKED, body=None), LAST_CHUNK), (answer(EVENTS, body=b"end")[:-3], b"end")],
    ids=["chunked", "known length"],
)
async def test_the_end_of_a_stream_waits_for_the_verdict(rig, monkeypatch, start, end):
    after, judging, proceed = Engine.after, asyncio.Event(), asyncio.Event()

    async def slow_after(*arguments):
        judging.set()
        await proceed.wait()
        return await after(*arguments)

    monkeypatch.setattr(Engine, "after", slow_after)
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(start)
    await client.read_head()
    upstream.send(end)
    await judging.wait()
    reading = asyncio.ensure_future(client.read(len(end)))
    finished_early, _ = await asyncio.wait([reading], timeout=0.03)
    proceed.set()
    assert not finished_early
    assert await reading == end


async def test_an_old_client_gets_a_stream_that_ends_by_closing(rig):
    client, upstream = await rig.begin(head("GET /api/ HTTP/1.0", "Connection: keep-alive"))
    upstream.send(answer(EVENTS, CHUNKED, body=None) + chunk(b"one") + LAST_CHUNK)
    assert (await client.read_head()).fields == [EVENTS, "Connection: close"]
    assert await client.read_to_close() == b"one"


@pytest.mark.parametrize(
    ("coding", "body"),
    [("gzip", gzip.compress(bytes(20_000_000), 1)), ("zstd", b"not zstd")],
    ids=["bomb", "broken"],
)
async def test_encoded_bodies_are_never_inflated(rig, coding, body):
    field = f"Content-Encoding: {coding}"
    forwarded, received = await rig.call(
        request("/api/", field, method="POST", body=body), answer(field, body=body)
    )
    assert forwarded.fields == received.fields == [field, f"Content-Length: {len(body)}"]
    assert (
        forwarded.body == received.body == rig.admitted[0].body.data == (await rig.report()).body.data == body
    )


async def test_a_replaced_body_loses_the_fields_that_described_the_old_one(rig, monkeypatch):
    after = Engine.after

    async def annotating_after(*arguments):
        return Annotation((await after(*arguments)).headers, b"with a note")

    monkeypatch.setattr(Engine, "after", annotating_after)
    original = answer("Content-Encoding: gzip", 'ETag: "1"', "X-Kept: 1", body=gzip.compress(b"plain"))
    _, received = await rig.call(request("/api/"), original)
    assert (received.fields, received.body) == (["X-Kept: 1", "Content-Length: 11"], b"with a note")
