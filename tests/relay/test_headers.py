"""Header fields pass unchanged, but for the closed list."""

import pytest

from tests.relay.wire import CHUNKED, LAST_CHUNK, answer, chunk, head, request

pytestmark = pytest.mark.each_front


async def test_hop_by_hop_fields_stop_at_the_proxy(rig):
    hop = ("Connection: keep-alive, X-Hop", "Connection: x-other", "X-Hop: 1", "X-Other: 2", "Keep-Alive: 5")
    private = ("TE: trailers", "Proxy-Connection: keep-alive", "Proxy-Authorization: Basic eDp5")
    forwarded, received = await rig.call(
        request("/api/", *hop, *private, "X-End: 3"), answer(*hop, "Upgrade: h2", "X-End: 4")
    )
    assert forwarded.fields == ["X-End: 3"]
    assert received.fields == ["X-End: 4", "Content-Length: 4"]


async def test_connection_cannot_remove_the_framing_or_the_host(rig):
    sent = request("/api/", "Connection: content-length, host", method="POST", body=b"hello")
    forwarded, _ = await rig.call(sent)
    assert forwarded.body == b"hello"
    assert forwarded.headers.getall("Host") == [f"127.0.0.1:{rig.origin.port}"]


async def test_an_offer_of_h2c_is_declined_and_the_call_goes_on(rig):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")
    forwarded, received = await rig.call(request("/api/", *offer, method="POST", body=b"hello"))
    assert (forwarded.fields, forwarded.body) == (["Content-Length: 5"], b"hello")
    assert received.status == 200


async def test_headway_fields_reach_the_engine_and_go_no_further(rig):
    forwarded, received = await rig.call(
        request("/api/", "headway-run: job-1"),
        answer("Headway-Decision: stop", "HEADWAY-Hint-Outcome: empty"),
    )
    assert "Headway-Run" not in forwarded.headers
    assert received.headers["Headway-Run"] == "job-1"
    assert received.headers.getall("Headway-Decision") == ["allow"]
    assert "Headway-Hint-Outcome" not in received.headers
    assert (await rig.report()).headers["Headway-Hint-Outcome"] == "empty"


async def test_repeats_keep_their_order_and_spelling(rig):
    fields = ["X-A: 1", "X-B: 2", "x-a: 3", "X-A: 4", "X-Empty: "]
    forwarded, received = await rig.call(request("/api/", *fields), answer(*fields))
    assert forwarded.fields == fields
    assert received.fields == [*fields, "Content-Length: 4"]


@pytest.mark.parametrize(
    ("method", "body", "fields"),
    [
        ("GET", None, []),
        ("DELETE", None, []),
        ("POST", b"", ["Content-Length: 0"]),
        ("POST", b"hi", ["Content-Length: 2"]),
        ("GET", b"hi", ["Content-Length: 2"]),
    ],
)
async def test_no_field_is_invented(rig, method, body, fields):
    forwarded, received = await rig.call(request("/api/", method=method, body=body), answer())
    assert (forwarded.fields, forwarded.body) == (fields, body or b"")
    assert received.fields == ["Content-Length: 4"]


async def test_one_callers_cookie_is_not_replayed_for_the_next(rig):
    # A cookie jar ignores IP addresses, so only a name would show the leak.
    await rig.start({"url": f"http://localhost:{rig.origin.port}"})
    await rig.call(request("/api/"), answer("Set-Cookie: session=secret", "Connection: close"))
    forwarded, _ = await rig.call(request("/api/"))
    assert "Cookie" not in forwarded.headers


async def test_long_and_many_fields_pass(rig):
    fields = [f"X-Long: {'x' * 60_000}", *(f"X-{number}: y" for number in range(200))]
    query = "q" * 60_000
    forwarded, received = await rig.call(request(f"/api/?{query}", *fields), answer(*fields))
    assert (forwarded.first_line, forwarded.fields) == (f"GET /?{query} HTTP/1.1", fields)
    assert received.fields[:-1] == fields


async def test_bytes_beyond_ascii_pass_in_any_encoding(rig):
    fields = ("X-Utf8: café", "X-Latin1: caf\udce9")
    forwarded, received = await rig.call(request("/api/", *fields), answer(*fields))
    assert forwarded.fields == received.fields[:2] == list(fields)


async def test_a_control_character_from_the_upstream_becomes_a_space(rig):
    _, received = await rig.call(request("/api/"), answer("X-Odd: a\x01b"))
    assert (received.headers["X-Odd"], received.body) == ("a b", b"fine")


async def test_via_gains_this_hop(rig):
    forwarded, _ = await rig.call(request("/api/", "Via: 1.1 edge"))
    earlier, ours = forwarded.headers.getall("Via")
    assert earlier == "1.1 edge"
    assert ours.startswith("1.1 headway-")


async def test_a_request_that_comes_round_again_is_refused(rig):
    forwarded, _ = await rig.call(request("/api/"))
    received = await rig.ask(request("/api/", f"Via: 1.1 edge, {forwarded.headers['Via']}"))
    assert received.status == 502
    assert "error=proxy_loop_detected" in received.headers["Proxy-Status"]


async def test_another_headway_in_via_is_no_loop(rig):
    _, received = await rig.call(request("/api/", "Via: 1.1 headway-elsewhere"))
    assert received.status == 200


async def test_an_unusual_status_and_phrase_pass(rig):
    _, received = await rig.call(request("/api/"), answer(status="299 Fine By Me"))
    assert received.first_line == "HTTP/1.1 299 Fine By Me"


@pytest.mark.parametrize(
    ("method", "status", "fields"),
    [
        ("HEAD", "200 OK", ["Content-Type: video/mp4", "Content-Length: 99999999"]),
        ("HEAD", "200 OK", []),
        ("GET", "204 No Content", []),
        ("GET", "304 Not Modified", ["Content-Length: 12"]),
    ],
)
@pytest.mark.reverse_only  # It ends by calling one of Headway's own endpoints on the same connection.
async def test_bodiless_answers_keep_their_fields_and_the_connection(rig, method, status, fields):
    client, upstream = await rig.begin(request("/api/", method=method))
    upstream.send(answer(*fields, status=status, body=None))
    received = await client.read_head()
    assert received.fields == fields
    assert received.headers["Headway-Transport"] == "ok"
    client.send(request("/_headway/health"))
    assert (await client.read_message()).first_line.startswith("HTTP/1.1 200")


async def test_interim_answers_and_trailers_are_dropped(rig):
    hints = head("HTTP/1.1 103 Early Hints", "Link: </style.css>")
    final = answer(CHUNKED, "Trailer: X-Sum", body=None) + chunk(b"fine") + LAST_CHUNK[:3] + head("X-Sum: 1")
    _, received = await rig.call(request("/api/"), hints + final)
    assert (received.status, received.fields, received.body) == (200, ["Content-Length: 4"], b"fine")


@pytest.mark.parametrize(
    "fields", [("Content-Length: 5", CHUNKED), ("Content-Type: text/plain", "Content-Type: text/html")]
)
async def test_an_ambiguous_request_is_refused(rig, fields):
    received = await rig.ask(request("/api/", *fields, method="POST") + LAST_CHUNK)
    assert (received.status, rig.origin.peers) == (400, [])


async def test_a_transfer_coding_other_than_chunked_is_refused(rig):
    received = await rig.ask(request("/api/", "Transfer-Encoding: gzip, chunked", method="POST") + LAST_CHUNK)
    assert (received.status, rig.origin.peers) == (501, [])


async def test_a_field_past_the_bound_is_an_error_of_its_sender(rig):
    field = f"X-Long: {'x' * 70_000}"
    assert (await rig.ask(request("/api/", field))).status == 400
    _, received = await rig.call(request("/api/"), answer(field))
    assert received.status == 502
