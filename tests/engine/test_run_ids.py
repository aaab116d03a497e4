"""Which run a call belongs to, and what changes when nobody said."""

import pytest

from tests.harness import bearer

pytestmark = pytest.mark.each_front

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
# With an MCP session's header, any other body is protocol traffic that belongs to no run.
TOOL_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "find", "arguments": {}}}
IN_ORDER = {
    "Headway-Run": "from-header",
    "baggage": "team=a, headway-run=from%20baggage;ttl=1",
    "x-litellm-session-id": "one",
    "x-litellm-trace-id": "two",
    "X-Acme-Session-Id": "three",
    "x-session-id": "four",
    "session-id": "five",
    "thread-id": "six",
    "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01",
    "Mcp-Session-Id": "seven",
    "Authorization": "Bearer eight",
}


async def run_of(proxy, headers):
    return (await proxy.call(run=None, headers=headers, json=TOOL_CALL))["Run"]


async def test_each_source_outranks_all_that_follow_it(rig):
    proxy, sources = await rig.start(), list(IN_ORDER.items())
    assert (await proxy.call(run="from-path", headers=IN_ORDER, json=TOOL_CALL))["Run"] == "from-path"
    alone = [await run_of(proxy, [source]) for source in sources]
    assert [await run_of(proxy, sources[first:][::-1]) for first in range(len(sources))] == alone
    assert len(set(alone)) == len(sources)
    assert (alone[0], alone[1], alone[8]) == ("from-header", "from baggage", f"trace-{TRACE}")


async def test_every_way_to_state_an_id_reaches_the_same_run(each_rig):
    proxy = await each_rig.start()
    await proxy.until_halted()
    for headers in ({"Headway-Run": "job"}, {"baggage": "headway-run=job"}):
        assert (await proxy.call(run=None, headers=headers)).refused


async def test_callers_are_told_apart_by_credentials_which_the_id_does_not_show(rig):
    proxy = await rig.start()
    runs = [await run_of(proxy, bearer(token)) for token in ("sesame", "sesame", "swordfish")]
    assert runs[0] == runs[1] != runs[2]
    assert "sesame" not in runs[0] + await run_of(proxy, {"Mcp-Session-Id": "sesame"})


@pytest.mark.parametrize("traceparent", ["nonsense", f"00-{'0' * 32}-00f067aa0ba902b7-01"])
async def test_an_invalid_trace_is_no_id(rig, traceparent):
    assert (await run_of(await rig.start(), {"traceparent": traceparent})).startswith("caller-")


@pytest.mark.parametrize(("run", "cause"), [("x" * 201, "201 characters"), ("a%0Ab", "control character")])
async def test_an_unusable_id_is_an_error_that_names_the_cause(rig, run, cause):
    seen = await (await rig.start()).call(run=run)
    assert (seen.status, seen.json()["error"]["code"]) == (400, "invalid-run-id")
    assert cause in seen.json()["detail"]
    assert rig.upstream.received == []


async def test_a_loop_under_an_inferred_id_is_halted_narrowly_and_for_a_while(each_rig):
    proxy = await each_rig.start(limits={"repeat_threshold": 4, "cool_down": "60s"})
    assert (await proxy.until_halted(run=None))[-1].halt == ("pause", "repeat", "calls")
    refusal = await proxy.call(run=None, wait=10)
    assert (refusal.status, refusal.headers["Retry-After"]) == (423, "50")
    assert not (await proxy.call("/search?q=y", run=None, wait=0)).refused
    assert (await proxy.call(run=None, wait=50)).decision == "allow"


async def test_a_silence_under_an_inferred_id_starts_a_new_task(each_rig):
    proxy = await each_rig.start(limits={"repeat_threshold": 4, "cool_down": "60s"})
    assert {(await proxy.call(run=None, wait=60)).decision for _ in range(10)} == {"allow"}
