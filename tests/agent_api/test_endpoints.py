"""The agent's endpoints and the operator's."""

import asyncio

import pytest
from yarl import URL

from tests.harness import ADMIN_TOKEN, bearer
from tests.relay.wire import CHUNKED, Peer, chunk, request

pytestmark = pytest.mark.each_front

QUICK = {"repeat_threshold": 4}


@pytest.fixture
async def proxy(each_rig):
    return await each_rig.start(limits=QUICK)


@pytest.mark.parametrize("path", ["health", "ready"])
async def test_a_working_proxy_says_so(proxy, path):
    seen = await proxy.own(path)
    assert (seen.status, seen.json()["status"]) == (200, "ok")


async def test_agent_and_operator_see_why_a_run_was_halted(proxy):
    run = "a%2Fb%20c"
    halting = (await proxy.until_halted(run=run))[-1]
    state = await proxy.state(run)
    assert (state["run"], state["state"], state["steps"]) == ("a/b c", "stopped", 4)
    assert (state["reason"], state["detail"], state["evidence"]) == ("repeat", halting["Detail"], [2, 3, 4])
    assert [step["grade"] for step in state["window"]] == ["progress", "repeat", "repeat", "repeat"]
    seen = await proxy.rig.fetch(f"{proxy.admin_url}/api/runs/{run}", headers=bearer(ADMIN_TOKEN))
    shared = state.keys() - {"report", "mode"}
    assert {key: seen.json()[key] for key in shared} == {key: state[key] for key in shared}


async def test_reported_progress_starts_the_count_afresh(proxy):
    for _ in range(4):
        assert [(await proxy.call())["Scope"] for _ in range(2)] == [None, None]
        assert (await proxy.own("runs/job/progress", "POST", json={})).status == 200


async def test_nothing_that_an_agent_can_reach_lifts_a_halt(proxy):
    await proxy.until_halted()
    assert (await proxy.own("runs/job/progress", "POST", json={})).json()["state"] == "stopped"
    assert (await proxy.own("runs/job/resume", "POST", headers=bearer(ADMIN_TOKEN))).status == 404
    assert (await proxy.call()).refused


async def test_a_resumed_run_gets_a_fresh_window_and_can_be_halted_again(proxy):
    await proxy.until_halted()
    state = (await proxy.order("resume")).json()
    assert (state["state"], state["halts"], state["window"]) == ("running", [], [])
    again = await proxy.until_halted()
    assert (again[0].decision, again[0]["Step"], again[-1].decision) == ("allow", "5", "stop")


async def test_a_person_pauses_stops_and_resumes_a_run(proxy):
    await proxy.call()
    for order, state, status in [
        ("pause", "paused", 423),
        ("resume", "running", 200),
        ("pause", "paused", 423),
        ("stop", "stopped", 400),
        ("pause", "stopped", 400),
        ("resume", "running", 200),
    ]:
        assert (await proxy.order(order)).json()["state"] == state
        seen = await proxy.call(*proxy.rig.news())
        assert (seen.status, seen["Reason"]) == (status, None if status == 200 else "operator")


async def test_a_timed_pause_is_seen_to_end_without_a_call(proxy):
    run = (await proxy.until_halted(run=None))[-1]["Run"]
    [halt] = (await proxy.state(run))["halts"]
    proxy.rig.clock.now = halt["until"]
    assert (await proxy.state(run))["halts"] == []


@pytest.mark.parametrize(
    "headers", [{}, bearer(""), bearer("wrong"), bearer("\u00e9"), {"Authorization": f"Basic {ADMIN_TOKEN}"}]
)
async def test_the_admin_port_wants_its_token(rig, headers):
    proxy = await rig.start()
    await proxy.call()
    seen = await rig.fetch(f"{proxy.admin_url}/api/runs/job/stop", method="POST", headers=headers)
    assert (seen.status, seen.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (await proxy.state())["state"] == "running"


async def test_an_unknown_run_is_not_made_by_asking_about_it(proxy):
    for seen in (await proxy.order("stop"), await proxy.own("runs/job")):
        assert (seen.status, seen.json()["error"]["code"]) == (404, "unknown-run")
    assert (await proxy.call()).decision == "allow"


async def test_reading_an_orders_address_does_not_give_the_order(rig):
    proxy = await rig.start()
    await proxy.call()
    seen = await rig.fetch(f"{proxy.admin_url}/api/runs/job/stop", headers=bearer(ADMIN_TOKEN))
    assert (seen.status, seen.headers["Allow"]) == (405, "POST")
    assert (await proxy.state())["state"] == "running"


@pytest.mark.parametrize(
    ("port", "path"), [("url", "/_headway/runs/job/progress"), ("admin_url", "/api/runs")]
)
async def test_a_trailer_lends_no_token_to_the_next_request_on_headways_own_routes(rig, port, path):
    address = URL(getattr(await rig.start(), port))
    client = Peer(*await asyncio.open_connection(address.host, address.port))
    ending = f"0\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n\r\n".encode()
    client.send(request(path, CHUNKED, method="POST") + chunk(b"{}") + ending + request(path))
    assert (await client.read_message()).headers["Connection"] == "close"
    assert await client.read_to_close() == b""
    client.abort()
