"""Traffic with no run id may be an ordinary application's, and one caller may speak for many users."""

import pytest

from tests.harness import Answer, bearer
from tests.protocols.mcp.wire import call, post, text

TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
SESSION = {"X-Session-Id": "one"}
BAD_QUERY = Answer({"error": "syntax error in the query"}, 400)
PANELS = {"/alerts?state=firing": {"alerts": []}, "/stats": {"users": 7}, "/queue": {"depth": 0}}
MANY = 130

APPLICATIONS = {
    "health check": lambda n: ("/health", Answer({"status": "ok"}), {}),
    "heartbeat": lambda n: ("/beats", Answer({"id": n}, 201), {"json": {"node": "a"}}),
    "dashboard": lambda n: (panel := list(PANELS)[n % 3], Answer(PANELS[panel]), {}),
    "import": lambda n: ("/rows", Answer({"ok": True}), {"json": {"row": n}}),
    "import of duplicates": lambda n: (
        "/rows",
        Answer({"error": "duplicate key"}, 409),
        {"json": {"row": n}},
    ),
    "bad queries": lambda n: (f"/search?q=({n}", BAD_QUERY, {}),
    "wrong passwords": lambda n: (
        "/login",
        Answer({"error": "invalid credentials"}, 401),
        {"json": {"pin": n}},
    ),
    "outage": lambda n: (f"/orders/{n}", Answer({"error": "unavailable"}, 503), {}),
}


async def play(proxy, name, headers=()):
    calls = map(APPLICATIONS[name], range(MANY))
    headers = bearer("the-applications-key") | dict(headers)
    return [await proxy.call(*asked, run=None, wait=0.2, headers=headers, **more) for *asked, more in calls]


@pytest.mark.parametrize("name", APPLICATIONS)
async def test_an_application_is_never_refused(rig, name):
    seen = await play(await rig.start(limits={"max_quiet_steps": 50}), name)
    assert not any(each["Scope"] for each in seen)
    assert len(rig.upstream.received) == MANY


@pytest.mark.parametrize(
    "name", ["import", "import of duplicates", "bad queries", "wrong passwords", "outage"]
)
async def test_a_new_call_is_never_refused_within_a_trace(rig, name):
    await play(await rig.start(limits={"max_quiet_steps": 50}), name, TRACE)
    assert len(rig.upstream.received) == MANY


async def test_a_callers_loop_is_told_and_a_person_can_stop_it(rig):
    proxy = await rig.start()
    seen = [await proxy.call(run=None) for _ in range(20)]
    assert all(each.decision == "replan" and each["Advice"] for each in seen[3:])
    await proxy.order("stop", seen[0]["Run"])
    assert (await proxy.call(run=None)).refused


@pytest.mark.parametrize("headers", [TRACE, SESSION])
async def test_a_loop_within_a_session_or_a_trace_is_paused_for_nobody_else(rig, headers):
    proxy = await rig.start()
    await proxy.until_halted(run=None, headers=headers, most=MANY)
    assert (await proxy.call(run=None, headers=headers)).refused
    assert not (await proxy.call("/search?q=y", run=None, headers=headers)).refused
    assert not (await proxy.call(run=None, headers={"X-Session-Id": "two"})).refused


async def test_a_user_who_signs_in_again_gets_through(rig):
    proxy = await rig.start()
    expired, fresh = (SESSION | {"Cookie": f"sid={sid}"} for sid in ("old", "new"))
    await proxy.until_halted("/me", Answer({"error": "token expired"}, 401), run=None, headers=expired)
    assert (await proxy.call("/me", run=None, headers=expired)).refused
    assert not (await proxy.call("/me", run=None, headers=fresh)).refused


async def test_pauses_of_single_calls_do_not_pile_up(rig):
    proxy = await rig.start()
    for row in range(200):
        seen = await proxy.call(f"/rows/{row // 2}", BAD_QUERY, run=None, wait=0.2, headers=TRACE)
    assert 0 < len((await proxy.state(seen["Run"]))["halts"]) <= 32


async def test_an_mcp_callers_loop_is_paused_but_its_bad_queries_close_no_tool(rig):
    proxy, failure = await rig.start(), text("Syntax error in the query", isError=True)
    for number in range(40):
        sent = call(arguments={"query": f"({number}"})
        assert not (await post(proxy, sent, failure, run=None)).refused
    assert any([(await post(proxy, call(), run=None, wait=1)).refused for _ in range(MANY)])
    assert not (await post(proxy, call(arguments={"query": "atlas"}), run=None)).refused


async def test_enforce_takes_every_caller_for_an_agent(rig):
    seen = await play(await rig.start(without_run_id="enforce"), "bad queries")
    assert (seen[-1].refused, seen[-1]["Reason"]) == (True, "failure-cap")


async def test_observe_changes_nothing_unless_a_run_is_stated(rig):
    proxy = await rig.start(without_run_id="observe", limits={"repeat_threshold": 4})
    seen = [await post(proxy, call(), run=None, headers=SESSION) for _ in range(8)]
    assert (seen[-1].decision, seen[-1]["Mode"]) == ("pause", "observe")
    assert len({each.body for each in seen}) == 1
    await proxy.until_halted()
    assert (await proxy.call()).refused


async def test_reject_turns_away_each_kind_of_call_and_says_how_to_state_a_run(rig):
    proxy = await rig.start(without_run_id="reject")
    asked = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
    seen = [
        await proxy.call(run=None),
        await proxy.call(run=None, headers=TRACE),
        await proxy.call("/v1/chat/completions", run=None, json=asked),
        await post(proxy, call(), run=None),
    ]
    assert {(each.status, each.json()["error"]["code"]) for each in seen} == {(400, "run-id-required")}
    assert "/r/<run>/" in seen[0].json()["detail"]
    assert rig.upstream.received == []
    assert (await post(proxy, call(_meta={"headway-run": "job"}), run=None)).decision == "allow"
