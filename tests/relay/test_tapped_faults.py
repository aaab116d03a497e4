"""Faults in the streams that Headway reads as they pass: a model's, and an MCP server's."""

import gzip
import json
import socket
import struct
from dataclasses import dataclass

import pytest

from headway_detectors.calls import Transport
from headway_proxy.engine.forwarding import Tap
from tests.harness import eventually
from tests.relay.wire import CHUNKED, LAST_CHUNK, answer, chunk, request

pytestmark = pytest.mark.each_front

EVENTS = "Content-Type: text/event-stream"


def event(value) -> bytes:
    return b"data: %b\n\n" % json.dumps(value).encode()


def post(path, value) -> bytes:
    fields = ("Content-Type: application/json", "Accept: application/json, text/event-stream")
    return request(f"/r/job/api{path}", *fields, method="POST", body=json.dumps(value).encode())


def delta(text, finish=None) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    return event({"id": "c1", "object": "chat.completion.chunk", "model": "m", "choices": [choice]})


@dataclass
class Talk:
    call: bytes
    first: bytes
    last: bytes


TALKS = {
    "llm": Talk(
        post(
            "/v1/chat/completions",
            {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]},
        ),
        delta("Hello"),
        delta(".", "stop") + b"data: [DONE]\n\n",
    ),
    "mcp": Talk(
        post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "find"}}),
        event({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}}),
        event({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "Found it."}]}}),
    ),
}


@pytest.fixture(params=TALKS)
def talk(request):
    return TALKS[request.param]


@pytest.fixture
async def endings(rig, monkeypatch):
    """How each tapped stream ended, as its judge was told. It counts as the call's one report."""
    finish, told, finished = Tap.finish, [], set()

    async def watched_finish(tap, fault=None):
        if tap not in finished:
            finished.add(tap)
            told.append(fault)
            rig.reports.append(fault)
        return await finish(tap, fault)

    async def so_far():
        return told

    monkeypatch.setattr(Tap, "finish", watched_finish)
    return lambda: eventually(so_far)


async def begin(rig, talk, *framing, silence=10):
    """Both ends, once the client has had the first event."""
    await rig.start({"timeout": silence}, mode="enforce")
    client, upstream = await rig.begin(talk.call)
    upstream.send(
        answer(EVENTS, *framing, body=None) + (chunk(talk.first) if CHUNKED in framing else talk.first)
    )
    assert (await client.read_head()).status == 200
    assert await client.read_chunk() == talk.first
    return client, upstream


async def rest_of_a_cut_answer(client) -> bytes:
    rest = await client.read_to_close()
    assert not rest.endswith(LAST_CHUNK)
    return rest


def reset(peer):
    with peer.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.abort()


async def test_a_whole_stream_ends_properly(rig, talk, endings):
    client, upstream = await begin(rig, talk, CHUNKED)
    upstream.send(chunk(talk.last) + LAST_CHUNK)
    assert await client.read_chunks() == talk.last
    assert await endings() == [None]


@pytest.mark.parametrize(
    ("framing", "fail"),
    [
        ([CHUNKED], lambda upstream: upstream.close()),
        ([CHUNKED], reset),
        ([CHUNKED], lambda upstream: upstream.send(b"not a chunk size\r\n")),
        (["Content-Length: 5000"], lambda upstream: upstream.close()),
        ([], reset),
    ],
    ids=["closed", "reset", "bad framing", "shorter than it said", "unframed and reset"],
)
async def test_a_stream_that_breaks_is_visibly_cut_and_not_asked_for_again(rig, talk, endings, framing, fail):
    client, upstream = await begin(rig, talk, *framing)
    fail(upstream)
    assert await rest_of_a_cut_answer(client) == b""
    assert await endings() == [Transport.UNREACHABLE]
    assert len(rig.origin.peers) == 1


async def test_a_break_after_the_last_event_loses_nothing_and_is_not_hidden(rig, talk, endings):
    client, upstream = await begin(rig, talk, CHUNKED)
    upstream.send(chunk(talk.last))
    received = b""
    while received != talk.last:
        received += await client.read_chunk()
    upstream.close()
    assert await rest_of_a_cut_answer(client) == b""
    assert len(await endings()) == 1


async def test_a_stall_in_the_middle_of_an_event_gives_up_what_was_held_and_cuts(rig, talk, endings):
    client, upstream = await begin(rig, talk, CHUNKED, silence=0.5)
    upstream.send(chunk(talk.last[:20]))
    assert await rest_of_a_cut_answer(client) == chunk(talk.last[:20])
    assert await endings() == [Transport.TIMEOUT]


async def test_a_compressed_stream_that_breaks_is_cut(rig, talk, endings):
    await rig.start(mode="enforce")
    client, upstream = await rig.begin(talk.call)
    upstream.send(answer(EVENTS, CHUNKED, "Content-Encoding: gzip", body=None))
    await client.read_head()
    upstream.send(chunk(gzip.compress(talk.first + talk.last)[:40]))
    upstream.close()
    await rest_of_a_cut_answer(client)
    assert await endings() == [Transport.UNREACHABLE]


async def test_a_client_that_leaves_ends_the_upstreams_work(rig, talk, endings):
    client, upstream = await begin(rig, talk, CHUNKED)
    client.abort()
    assert await upstream.read_to_close() == b""
    assert await endings() == [Transport.TIMEOUT]


async def test_a_slow_client_slows_the_upstream_and_misses_nothing(rig, talk, endings):
    client, upstream = await begin(rig, talk, CHUNKED)
    comment, most = b": %b\n\n" % (b"x" * 60_000), 2**27
    sent = await upstream.send_until_blocked(chunk(comment), most)
    assert sent < most
    upstream.send(chunk(talk.last) + LAST_CHUNK)
    assert await client.read_chunks() == comment * (sent // len(chunk(comment))) + talk.last
    assert await endings() == [None]


async def test_a_client_that_stops_reading_is_let_go(rig, talk, endings):
    _, upstream = await begin(rig, talk, CHUNKED, silence=0.5)
    upstream.send(chunk(b": %b\n\n" % (b"x" * 60_000)) * 400)
    assert await endings() == [Transport.TIMEOUT]


async def test_a_refused_connection_is_a_502(rig, talk, closed_port):
    await rig.start({"url": f"http://127.0.0.1:{closed_port}"}, mode="enforce")
    assert "connection_refused" in (await rig.ask(talk.call)).headers["Proxy-Status"]


async def test_a_call_on_a_reused_connection_is_never_sent_twice(rig, talk):
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer())
    await client.read_message()
    client.send(talk.call)
    await upstream.read_message()
    upstream.close()
    assert (await client.read_message()).status == 502
    assert len(rig.origin.peers) == 1
