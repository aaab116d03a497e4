"""The stream of MCP's older HTTP+SSE transport, byte by byte."""

import json

from tests.protocols.mcp.wire import call
from tests.relay.wire import CHUNKED, answer, chunk, request

EVENTS = answer("Content-Type: text/event-stream", CHUNKED, body=None)


async def opened(rig):
    client, upstream = await rig.begin(request("/r/job/api/sse", "Accept: text/event-stream"))
    upstream.send(EVENTS)
    await client.read_head()
    return client, upstream


async def test_a_refusal_waits_for_the_end_of_a_long_event(rig):
    await rig.start(mode="enforce", inspect_limit=2000, limits={"max_steps": 1})
    client, upstream = await opened(rig)
    upstream.send(chunk(b": hello\n\nid: 1\nevent: endpoint\ndata: /in/7\n\n"))
    assert await client.read_chunk() == b": hello\n\nid: 1\nevent: endpoint\ndata: /r/job/api/in/7\n\n"
    long = b'data: {"method":"log","params":"' + b"a" * 3000 + b'"}\n\n'
    upstream.send(chunk(long[:2500]))
    start = await client.read_chunk()
    posted = await rig.ask(
        request("/r/job/api/in/7", method="POST", body=json.dumps(call(number=9)).encode())
    )
    assert (posted.status, posted.headers["Headway-Reason"]) == (202, "step-budget")
    upstream.send(chunk(long[2500:]) + b"0\r\n\r\n")
    stream = start + await client.read_chunks()
    assert stream.startswith(long + b"event: message\ndata: ")
    assert json.loads(stream.rpartition(b"data: ")[2])["id"] == 9


async def test_another_event_stream_passes_byte_for_byte(rig):
    client, upstream = await opened(rig)
    for piece in (b"data: first\r\n\r\nevent: end", b"point\ndata: /in", b"\n\n"):
        upstream.send(chunk(piece))
        assert await client.read_chunk() == piece
    upstream.send(b"0\r\n\r\n")
    assert await client.read_chunk() == b""
