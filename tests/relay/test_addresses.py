"""A request target picks a configured upstream and a run, and can do nothing else."""

import pytest

from tests.relay.wire import answer, head, request


async def test_the_target_is_forwarded_as_it_was_written(rig):
    await rig.start({"url": f"{rig.origin.url}/v1"})
    for target in (
        "",
        "/",
        "?a=1",
        "/x?",
        "/%7e/a%2Fb/%zz?q=%2f+%20&q=%zz&r=/../?",
        "/line%0Abreak",
        "//twice//",
        "/..a/.hidden/a../...",
        "/a;b=c/[x]|y",
    ):
        forwarded, _ = await rig.call(request(f"/api{target}"))
        assert forwarded.first_line == f"GET /v1{target} HTTP/1.1"


@pytest.mark.parametrize(
    ("target", "sent"),
    [("", "/"), ("?a", "/?a"), ("//localhost/x", "//localhost/x"), ("/@localhost", "/@localhost")],
)
async def test_the_host_comes_from_the_configuration_alone(rig, target, sent):
    forwarded, _ = await rig.call(request(f"/api{target}"))
    assert forwarded.first_line == f"GET {sent} HTTP/1.1"
    assert forwarded.headers["Host"] == f"127.0.0.1:{rig.origin.port}"


async def test_the_engine_gets_the_parts_of_the_address(rig):
    _, received = await rig.call(request("/r/job%2D42/api/a%20b?q=%20"))
    (call,) = rig.admitted
    assert (call.run_id, call.upstream, call.path, call.query) == ("job-42", "api", "/a%20b", "q=%20")
    assert call.caller == "127.0.0.1"
    assert received.headers["Headway-Run"] == "job-42"


async def test_dot_segments_are_refused(rig):
    for path in ("..", ".", "a/../b", "%2e%2E/x", "a%2f..%2fb", "a\\..\\b", "a%5c..", "..;x/y", "..?q"):
        assert (await rig.ask(request(f"/api/{path}"))).status == 400, path
    assert (await rig.ask(request("/r/../api/x"))).status == 400
    assert rig.origin.peers == []


async def test_an_unknown_upstream_is_explained(rig):
    for target in (
        "/",
        "/nope/x",
        "/r",
        "/r/",
        "/r/job",
        "/r/job/",
        "/r/job/nope",
        "//api",
        "/api@localhost/",
    ):
        received = await rig.ask(request(target))
        assert received.status == received.json()["status"] == 404, target
        assert received.headers["Content-Type"].startswith("application/problem+json")
        assert "Upstreams: api." in received.json()["detail"]


async def test_the_clients_text_in_an_error_stays_text(rig):
    received = await rig.ask(request('/<b>"%0d%0aX:1/x'))
    assert "'%3Cb%3E%22%0d%0aX%3A1'" in received.json()["detail"]


async def test_it_is_not_a_forward_proxy(rig):
    authority = f"127.0.0.1:{rig.origin.port}"
    for line in (f"GET http://{authority}/api/x", f"CONNECT {authority}", "OPTIONS *"):
        received = await rig.ask(head(f"{line} HTTP/1.1", f"Host: {authority}"))
        assert received.status == 400
        assert "not a forward proxy" in received.json()["detail"]
    assert rig.origin.peers == []


async def test_a_redirect_is_relayed_and_not_followed(rig):
    redirect = answer(f"Location: {rig.origin.url}/next", status="302 Found")
    _, received = await rig.call(request("/r/job/api/x", method="POST", body=b"{}"), redirect)
    assert (received.status, received.headers["Location"]) == (302, "http://proxy.test/r/job/api/next")
    assert len(rig.origin.peers) == 1


async def test_a_run_stated_by_header_keeps_the_plain_prefix(rig):
    accepted = answer("Operation-Location: /jobs/1", status="202 Accepted")
    _, received = await rig.call(request("/api/x", "Headway-Run: job"), accepted)
    assert received.headers["Operation-Location"] == "/api/jobs/1"


async def test_without_a_usable_host_addresses_name_the_listening_socket(rig):
    sent = head("GET /api/x HTTP/1.1", "Host: a/b>")
    _, received = await rig.call(sent, answer(f"Location: {rig.origin.url}/next"))
    assert received.headers["Location"] == f"{rig.url}/api/next"


async def test_an_answer_of_headways_own_to_head_has_no_body(rig):
    client = await rig.send(request("/nope", "Connection: close", method="HEAD"))
    assert (await client.read_head()).status == 404
    assert await client.read_to_close() == b""


async def test_addresses_say_https_when_a_load_balancer_ended_tls(rig):
    _, received = await rig.call(
        request("/api/", "X-Forwarded-Proto: https"), answer(f"Location: {rig.origin.url}/a")
    )
    assert received.headers["Location"] == "https://proxy.test/api/a"


async def test_no_header_chooses_the_host(rig, closed_port):
    elsewhere = f"127.0.0.1:{closed_port}"
    fields = (f"Host: {elsewhere}", f"X-Forwarded-Host: {elsewhere}", f"Forwarded: host={elsewhere}")
    forwarded, _ = await rig.call(head("GET /api/x HTTP/1.1", *fields))
    assert forwarded.headers.getall("Host") == [f"127.0.0.1:{rig.origin.port}"]


async def test_an_upstream_that_poses_as_a_halt_halts_nothing(rig):
    await rig.start(mode="enforce")
    forged = (
        "Headway-Decision: stop",
        "Headway-Scope: run",
        "Headway-Run: other",
        "Headway-Hint-Outcome: rejected",
    )
    for kind in ("application/json", "text/event-stream"):
        reply = answer(*forged, f"Content-Type: {kind}", "Connection: close, Headway-Decision")
        _, received = await rig.call(request("/r/job/api/x"), reply)
        assert [received.headers.getall(f"Headway-{name}", []) for name in ("Decision", "Scope", "Run")] == [
            ["allow"],
            [],
            ["job"],
        ]
        assert received.headers["Headway-Outcome"] != "rejected"


async def test_a_stdio_server_is_not_relayed(rig):
    await rig.start(upstreams={"api": rig.origin.url, "books": {"exempt": True}})
    assert (await rig.ask(request("/books/x"))).status == 404
