"""Replies that come as event streams."""

import asyncio
import json
from itertools import pairwise

from aiohttp import ClientSession, web
from aiohttp.test_utils import RawTestServer
from hypothesis import given, settings
from hypothesis import strategies as st

from headway_detectors.calls import Transport
from headway_proxy.protocols.base import Advice
from headway_proxy.protocols.mcp.responses import ReplyStream, read_answer, with_note
from tests.harness import PATIENCE
from tests.protocols.mcp.wire import EVENTS, HEADERS, NOTHING, call, event, message, response

EARLY = [
    b": keep-alive\n\n",
    event(message("notifications/progress", None, progressToken=1, progress=1)),
    event(message("sampling/createMessage", 1)),  # The server numbers its own requests, so ids collide.
]
KEYS = st.sampled_from(["content", "contents", "text", "data", "resource", "structuredContent", "ttlMs", "}"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a"\\]},é\n', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
quick = settings(max_examples=100, derandomize=True, deadline=None)


async def test_events_flow_at_once_and_the_result_follows_its_verdict(rig):
    heard = asyncio.Queue()

    async def reply(request):
        stream = web.StreamResponse(headers=EVENTS)
        await stream.prepare(request)
        for each in [*EARLY, event(NOTHING), b": still open\n\n"]:
            await stream.write(each)
            await heard.get()
        return stream

    async with RawTestServer(reply) as server, ClientSession() as client, asyncio.timeout(PATIENCE):
        proxy = await rig.start({"url": str(server.make_url("/mcp"))})
        for _ in range(4):
            rig.clock.advance(5)
            async with client.post(f"{proxy.url}/r/job/api", json=call(), headers=HEADERS) as seen:
                for each in EARLY:
                    assert await seen.content.readexactly(len(each)) == each
                    heard.put_nowait(None)
                await seen.content.readuntil(b"data: ")
                result = json.loads(await seen.content.readline())["result"]
                heard.put_nowait(None)
                heard.put_nowait(None)
                assert (await seen.content.read()).endswith(b": still open\n\n")
    assert result["content"][1]["text"].startswith("[Headway] ")


@quick
@given(st.lists(st.integers(0, 500), max_size=8))
def test_a_stream_reads_the_same_however_it_is_cut(cuts):
    whole = b"".join([*EARLY, event(NOTHING), b": unfinished"])
    edges = [0, *sorted(cuts), len(whole)]
    stream, passed, end = ReplyStream(1000, {}), b"", 0
    for start, end in pairwise(edges):
        passed += stream.feed(whole[start:end])
        if stream.answered:
            break
    assert b"No results" not in passed
    assert stream.answer(None).body == "No results found."
    assert passed + stream.release(None) + whole[end:] == whole


def test_a_note_keeps_the_events_id_and_survives_data_on_several_lines():
    stream = ReplyStream(1000, {})
    lines = json.dumps(NOTHING, indent=1).encode().splitlines()
    stream.feed(b"id: 9\n" + b"".join(b"data: " + line + b"\n" for line in lines) + b"\n")
    event_id, data, blank = stream.release(Advice("Change course.")).splitlines()
    assert (event_id, blank) == (b"id: 9", b"")
    assert (
        json.loads(data.removeprefix(b"data: "))["result"]["content"][1]["text"] == "[Headway] Change course."
    )


def test_a_stream_that_ends_with_no_result_is_a_fault():
    stream = ReplyStream(1000, {})
    stream.feed(b"".join(EARLY))
    assert stream.answer(None).fault is Transport.UNREACHABLE
    assert stream.answer(Transport.TIMEOUT).fault is Transport.TIMEOUT


@quick
@given(st.dictionaries(KEYS, VALUES, max_size=3), st.lists(VALUES, max_size=3), st.sampled_from([None, 1]))
def test_any_result_is_read_and_takes_a_note(fields, blocks, indent):
    result = {**fields, "content": blocks}
    assert read_answer(response(result)) is not None
    noted = with_note(json.dumps(response(result), indent=indent, ensure_ascii=False).encode(), 'a "note"')
    expected = {**result, "content": [*blocks, {"type": "text", "text": 'a "note"'}]}
    assert json.loads(noted) == response(expected | ({"ttlMs": 0} if result.get("ttlMs") else {}))
