"""What the client and the engine are told when either end fails."""

import asyncio
import socket
import struct
from itertools import chain, product

import aiohttp
import pytest

from headway_detectors.calls import Transport
from headway_proxy.engine.core import Engine
from headway_proxy.relay import exchange
from headway_proxy.relay.aiohttp_internals import VerbatimResponse
from tests.relay.wire import CHUNKED, LAST_CHUNK, PATIENCE, answer, chunk, head, request

pytestmark = pytest.mark.each_front

EVENTS = "Content-Type: text/event-stream"


def assert_problem(received, status, proxy_error):
    assert received.status == received.json()["status"] == status
    assert received.headers.getall("Proxy-Status")[-1].startswith(f"headway; error={proxy_error}")
    assert received.headers["Headway-Transport"] == ("unreachable" if status == 502 else "timeout")


async def test_a_refused_connection_is_a_502_and_a_step(rig, closed_port):
    await rig.start({"url": f"http://127.0.0.1:{closed_port}"})
    received = await rig.ask(request("/r/job/api/?key=hunter2"))
    assert_problem(received, 502, "connection_refused")
    assert received.headers["Headway-Step"] == "1"
    assert b"hunter2" not in received.body
    assert (await rig.report()).status is None


async def test_a_name_that_does_not_resolve_is_a_502(rig, monkeypatch):
    async def no_such_name(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(aiohttp.DefaultResolver, "resolve", no_such_name)
    await rig.start({"url": f"http://localhost:{rig.origin.port}"})
    assert_problem(await rig.ask(request("/api/")), 502, "dns_error")


async def test_a_handshake_that_never_ends_is_a_504(rig):
    await rig.start({"url": f"https://127.0.0.1:{rig.origin.port}", "connect_timeout": 0.05})
    assert_problem(await rig.ask(request("/api/")), 504, "connection_timeout")


async def test_an_upstream_that_does_not_speak_tls_is_a_502(rig):
    await rig.start({"url": f"https://127.0.0.1:{rig.origin.port}"})
    client = await rig.send(request("/api/"))
    (await rig.origin.accept()).send(answer())
    assert_problem(await client.read_message(), 502, "tls_protocol_error")


@pytest.mark.parametrize("start", [b"", answer(body=b"half of it")[:-5]], ids=["no answer", "held"])
async def test_silence_is_a_504(rig, start):
    await rig.start({"timeout": 0.1})
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(start)
    assert_problem(await client.read_message(), 504, "http_response_timeout")
    assert await upstream.read_to_close() == b""


async def test_an_interim_answer_does_not_switch_the_timeout_off(rig):
    await rig.start({"timeout": 0.1})
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(head("HTTP/1.1 103 Early Hints"))
    assert_problem(await client.read_message(), 504, "http_response_timeout")


@pytest.mark.parametrize("rest", [0, 0.5], ids=["at once", "after longer than the timeout"])
async def test_a_reused_connection_is_timed_anew(rig, rest):
    await rig.start({"timeout": 0.4})
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer())
    await client.read_message()
    await asyncio.sleep(rest)
    client.send(request("/api/"))
    await upstream.read_message()
    assert_problem(await client.read_message(), 504, "http_response_timeout")
    assert len(rig.origin.peers) == 1


async def test_the_timeout_limits_silence_and_not_length(rig):
    await rig.start({"timeout": 0.5})
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer(EVENTS, CHUNKED, body=None))
    for _ in range(30):
        upstream.send(chunk(b"."))
        await asyncio.sleep(0.02)
    upstream.send(LAST_CHUNK)
    assert (await client.read_message()).body == b"." * 30


@pytest.mark.parametrize(
    "reply",
    [b"SSH-2.0-OpenSSH\r\n", head("HTTP/1.1 101 Switching", "Connection: upgrade", "Upgrade: websocket")],
)
async def test_an_answer_that_breaks_the_protocol_is_a_502(rig, reply):
    _, received = await rig.call(request("/api/"), reply)
    assert_problem(received, 502, "http_protocol_error")


async def test_death_while_the_answer_is_held_is_a_502(rig):
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer("Proxy-Status: cdn", body=b"half of it")[:-6])
    await asyncio.sleep(0.02)
    upstream.close()
    received = await client.read_message()
    assert_problem(received, 502, "http_response_incomplete")
    assert received.headers.getall("Proxy-Status")[0] == "cdn"
    report = await rig.report()
    assert (report.status, report.fault) == (200, Transport.UNREACHABLE)
    assert b"half".startswith(report.body.data)


@pytest.mark.parametrize(
    ("start", "seen"),
    [
        (answer(EVENTS, CHUNKED, body=None) + chunk(b"one"), chunk(b"one")),
        (answer(EVENTS, body=b"onetwo")[:-3], b"one"),
    ],
    ids=["chunked", "known length"],
)
async def test_death_after_the_headers_leaves_the_answer_visibly_cut(rig, start, seen):
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(start)
    await client.read_head()
    assert await client.read(len(seen)) == seen
    upstream.close()
    assert await client.read_to_close() == b""
    report = await rig.report()
    assert (report.body.data, report.fault) == (b"one", Transport.UNREACHABLE)


async def test_broken_framing_in_a_stream_cuts_it(rig):
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer(EVENTS, CHUNKED, body=None))
    await client.read_head()
    upstream.send(b"not a chunk size\r\n")
    assert await client.read_to_close() == b""
    assert (await rig.report()).fault is Transport.UNREACHABLE


async def test_a_cut_stream_resets_a_client_that_reads_until_close(rig):
    client, upstream = await rig.begin(head("GET /api/ HTTP/1.0"))
    upstream.send(answer(EVENTS, CHUNKED, body=None))
    await client.read_head()
    upstream.close()
    with pytest.raises(ConnectionResetError):
        await client.read_to_close()


async def test_a_reset_does_not_pass_for_the_end_of_an_unframed_answer(rig):
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer(EVENTS, body=None))
    await client.read_head()
    with upstream.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    upstream.abort()
    assert await client.read_to_close() == b""
    assert (await rig.report()).fault is Transport.UNREACHABLE


async def test_a_client_that_stops_reading_is_let_go(rig):
    await rig.start({"timeout": 0.2})
    _, upstream = await rig.begin(request("/api/"))
    upstream.send(answer(EVENTS, CHUNKED, body=None) + chunk(bytes(2**25)))
    report = await rig.report()
    assert report.fault is None
    assert report.body.unread_checksum


async def test_a_client_that_never_reads_a_whole_answer_is_let_go(rig, monkeypatch):
    size, cut, was_cut = 2**25, VerbatimResponse.cut, asyncio.Event()
    whole = answer(body=bytes(size))
    monkeypatch.setattr(VerbatimResponse, "cut", lambda *arguments: was_cut.set() or cut(*arguments))
    await rig.start({"timeout": 1}, inspect_limit=size)
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(whole)
    await asyncio.wait_for(was_cut.wait(), 6 * PATIENCE)  # Judging so much takes seconds on a busy machine.
    assert len(await client.read_to_close()) < size


async def test_a_stream_that_falls_silent_is_cut(rig):
    await rig.start({"timeout": 0.1})
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer(EVENTS, CHUNKED, body=None))
    await client.read_head()
    assert await client.read_to_close() == b""
    assert (await rig.report()).fault is Transport.TIMEOUT


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
async def test_a_call_is_never_sent_twice(rig, method):
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer())
    await client.read_message()
    client.send(request("/api/", method=method))
    await upstream.read_message()
    upstream.close()
    assert_problem(await client.read_message(), 502, "connection_terminated")
    assert len(rig.origin.peers) == 1


async def test_a_connection_closed_just_before_its_reuse_is_not_used(rig, monkeypatch):
    client, first = await rig.begin(request("/api/"))
    first.send(answer())
    await client.read_message()
    before = Engine.before

    async def closing_before(*arguments):
        forward = await before(*arguments)
        with first.socket() as connection:  # The event loop gets no turn to notice before the call is sent.
            connection.shutdown(socket.SHUT_WR)
        return forward

    monkeypatch.setattr(Engine, "before", closing_before)
    _, received = await rig.call(request("/api/", method="POST", body=b"pay"))
    assert received.status == 200
    assert await first.read_to_close() == b""


async def test_one_connection_carries_answers_of_every_framing_in_any_order(rig):
    plays = [
        ("GET", answer(body=b"by length"), b"by length"),
        ("GET", answer(CHUNKED, body=None) + chunk(b"in chunks") + LAST_CHUNK, b"in chunks"),
        ("GET", answer(body=b""), b""),
        ("GET", b"HTTP/1.1 103 Early Hints\r\n\r\n" + answer(body=b"after a hint"), b"after a hint"),
        ("GET", answer(body=bytes(300_000)), bytes(300_000)),
        ("GET", answer("Content-Length: 7", status="304 Not Modified", body=None), None),
        ("GET", answer(status="204 No Content", body=None), None),
        ("HEAD", answer("Content-Length: 7", body=None), None),
    ]
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer())
    await client.read_message()
    for method, reply, body in chain.from_iterable(product(plays, repeat=2)):
        client.send(request("/api/", method=method))
        await upstream.read_message()
        upstream.send(reply)
        received = await (client.read_head() if body is None else client.read_message())
        assert (received.status < 400, received.body) == (True, body or b"")


async def test_a_trailer_does_not_become_a_header_of_the_next_answer(rig):
    first, upstream = await rig.begin(request("/api/"))
    upstream.send(answer(CHUNKED, body=None) + chunk(b"mine") + b"0\r\nX-Checksum: of-mine\r\n\r\n")
    await first.read_message()
    second = await rig.send(request("/api/"))
    await upstream.read_message()
    upstream.send(answer(body=b"yours"))
    received = await second.read_message()
    assert (received.body, received.headers.get("X-Checksum")) == (b"yours", None)


@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate"])
async def test_a_connection_that_was_signed_in_serves_no_other_caller(rig, scheme):
    client, upstream = await rig.begin(request("/api/", f"Authorization: {scheme} dG9rZW4="))
    upstream.send(answer())
    assert (await client.read_message()).body == b"fine"
    forwarded, _ = await rig.call(request("/api/later"))
    assert (forwarded.first_line, len(rig.origin.peers)) == ("GET /later HTTP/1.1", 2)


async def test_an_idle_connection_is_given_up(rig, monkeypatch):
    monkeypatch.setattr("headway_proxy.relay.upstream.IDLE_CONNECTION_SECONDS", 0.02)
    _, upstream = await rig.begin(request("/api/"))
    upstream.send(answer())
    assert await upstream.read_to_close() == b""


@pytest.mark.parametrize(
    "start",
    [b"", answer(body=b"half of it")[:-5], answer(EVENTS, CHUNKED, body=None)],
    ids=["waiting", "held", "no event yet"],
)
async def test_a_client_that_gives_up_cancels_the_call_as_a_timeout(rig, monkeypatch, start):
    monkeypatch.setattr(exchange, "HOLD_SECONDS_FOR_KNOWN_LENGTH", PATIENCE)
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(start)
    await asyncio.sleep(0.02)
    client.close()
    assert await upstream.read_to_close() == b""
    assert (await rig.report()).fault is Transport.TIMEOUT


async def test_leaving_a_stream_part_way_is_no_fault_and_never_a_repeat(rig):
    for _ in range(2):
        client, upstream = await rig.begin(request("/api/"))
        upstream.send(answer(EVENTS, CHUNKED, body=None) + chunk(b"one"))
        await client.read_until(b"one")
        client.close()
        assert await upstream.read_to_close() == b""
    first, second = rig.reports
    assert (first.fault, first.body.data) == (second.fault, second.body.data) == (None, b"one")
    assert len({None, first.body.unread_checksum, second.body.unread_checksum}) == 3


async def test_a_refusal_is_sent_as_the_engine_made_it(rig):
    await rig.start(mode="enforce", limits={"max_steps": 1})
    await rig.call(request("/r/job/api/"))
    received = await rig.ask(request("/r/job/api/"))
    assert (received.status, received.headers["Headway-Transport"]) == (400, "not-sent")
    assert "Headway" in received.first_line
    assert len(rig.origin.peers) == 1


@pytest.mark.parametrize("surplus", [b"and more", answer(body=b"meant for nobody")])
async def test_bytes_past_the_stated_length_never_answer_another_call(rig, surplus):
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer() + surplus)
    first = await client.read_message()
    assert (
        first.status == 502 or first.body == b"fine"
    )  # aiohttp may see the surplus before it gives the answer.
    assert (await rig.call(request("/api/"), answer(body=b"its own")))[1].body == b"its own"
