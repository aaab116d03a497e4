"""Bounds on connections and on buffered requests."""

import gzip
import json

import pytest

from headway_proxy.relay import aiohttp_internals, capacity
from tests.relay.wire import CHUNKED, LAST_CHUNK, answer, chunk, request

CHAT = "/r/job/api/v1/chat/completions"
PROMPT = json.dumps({"model": "m", "messages": [{"role": "user", "content": "x" * 600_000}]}).encode()


async def is_dropped(client):
    try:
        return await client.read_to_close() == b""
    except ConnectionResetError:
        return True


@pytest.mark.parametrize("start", [b"", b"GET /api/ HTTP/1.1\r\nHost: pro"])
async def test_a_client_that_never_finishes_its_headers_is_dropped_but_not_one_that_waits(
    rig, monkeypatch, start
):
    monkeypatch.setattr(aiohttp_internals, "FIRST_REQUEST_SECONDS", 0.5)
    waiting, upstream = await rig.begin(request("/api/"))
    assert await is_dropped(await rig.send(start))
    upstream.send(answer())
    assert (await waiting.read_message()).body == b"fine"


async def test_an_idle_connection_is_dropped_even_in_the_middle_of_headers(rig, monkeypatch):
    monkeypatch.setattr(aiohttp_internals, "IDLE_SECONDS", 0.5)
    client = await rig.send(request("/_headway/health"))
    await client.read_message()
    client.send(b"GET /api/ HTTP/1.1\r\n")
    assert await is_dropped(client)


async def test_headers_are_bounded_in_total_for_each_request(rig):
    fields = [f"X-{number}: {'a' * 60_000}" for number in range(5)]
    client = await rig.send(b"")
    for _ in range(3):
        client.send(request("/_headway/health", *fields[:4]))
        assert (await client.read_message()).status == 200
    client.send(request("/api/", *fields)[: aiohttp_internals.MAX_HEAD_BYTES + 1])
    assert (await client.read_message()).status == 431


async def test_at_the_cap_the_longest_idle_connection_makes_way_and_calls_are_spared(rig, monkeypatch):
    monkeypatch.setattr(capacity, "MAX_CONNECTIONS", 3)
    busy, upstream = await rig.begin(request("/api/"))
    idle = []
    for _ in range(3):
        idle.append(await rig.send(request("/_headway/health")))
        assert (await idle[-1].read_message()).status == 200
    assert await is_dropped(idle[0])
    idle[1].send(request("/_headway/health"))
    assert (await idle[1].read_message()).status == 200
    upstream.send(answer())
    assert (await busy.read_message()).body == b"fine"


@pytest.mark.parametrize(
    "call",
    [
        request(CHAT, method="POST", body=PROMPT),
        request(CHAT, CHUNKED, method="POST") + chunk(PROMPT) + LAST_CHUNK,
    ],
    ids=["known length", "chunked"],
)
async def test_past_the_shared_memory_a_prompt_passes_unread_until_there_is_room(rig, call):
    await rig.start(inspect_limit="1kB", conversation_memory="1MB")
    first, upstream = await rig.begin(call)
    assert (await rig.call(call))[0].body == PROMPT
    upstream.send(answer("Connection: close"))
    await first.read_message()
    assert (await rig.call(call))[0].body == PROMPT
    assert [each.body.data == PROMPT for each in rig.admitted] == [True, False, True]


async def test_a_prompt_that_is_declared_too_large_is_not_buffered(rig):
    await rig.start(inspect_limit="1kB", conversation_limit="500kB")
    client = await rig.send(request(CHAT, method="POST", body=PROMPT)[:5000])
    upstream = await rig.origin.accept()
    await upstream.read_head()
    upstream.send(answer(status="413 Too Large"))
    assert (await client.read_message()).status == 413


async def test_a_compressed_prompt_takes_its_full_size_of_the_shared_memory(rig):
    await rig.start(inspect_limit="10kB", conversation_memory="1MB")
    packed = gzip.compress(PROMPT)
    call = request(CHAT, "Content-Encoding: gzip", method="POST", body=packed)
    first, upstream = await rig.begin(call)
    crowded = await rig.call(call)
    upstream.send(answer("Connection: close"))
    await first.read_message()
    for (sent, seen), unjudged in ((crowded, "too-large"), (await rig.call(call), None)):
        assert (sent.body, sent.headers["Content-Encoding"]) == (packed, "gzip")
        assert seen.headers.get("Headway-Unjudged") == unjudged
