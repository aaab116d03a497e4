"""Pausing, stopping and resuming, and calls that wait for a person."""

import asyncio
import re
import resource

import pytest

from headway_proxy.relay import capacity
from tests.admin.desk import QUICK, ask, get, resume, work
from tests.harness import ADMIN_TOKEN, Answer, bearer, eventually, rigged
from tests.protocols.mcp import wire
from tests.redis_server import RedisServer

NOTE = "The archive is offline. Use the cache."
HOLD = {"hold": 60}


async def test_a_note_reaches_a_rest_agent_once(each_rig):
    proxy = await each_rig.start(limits=QUICK)
    await proxy.until_halted()
    await resume(proxy, note=NOTE)
    first, second = await work(proxy, 2)
    assert (first["Advice"].endswith(NOTE), second["Advice"]) == (True, None)


async def test_a_note_reaches_an_mcp_agent_beside_its_result(each_rig):
    proxy = await each_rig.start()
    await wire.post(proxy, wire.call())
    await proxy.order("pause")
    await resume(proxy, note=NOTE)
    result, note = (await wire.post(proxy, wire.call(), wire.text("Shelf 9"))).json()["result"]["content"]
    assert (result["text"], note["text"].endswith(NOTE)) == ("Shelf 9", True)


async def test_notes_queue_until_a_call_has_carried_them(each_rig):
    proxy = await each_rig.start()
    await work(proxy)
    await resume(proxy, note="One.")
    assert (await resume(proxy, note="Two."))["undelivered_note"] == "One. Two."
    first = await proxy.call("/slow", Answer(before=lambda: resume(proxy, note="Three.")))
    second, third = await work(proxy, 2)
    assert (first["Advice"].endswith("One. Two."), second["Advice"].endswith("Three.")) == (True, True)
    assert (third["Advice"], (await get(proxy, "runs/job"))["undelivered_note"]) == (None, None)


async def test_a_model_gets_each_waiting_note_once(rig):
    proxy = await rig.start()
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hello."}}

    async def sent_for(question):
        asked = {"model": "gpt-4o", "messages": [{"role": "user", "content": question}]}
        await proxy.call("/v1/chat/completions", Answer({"id": "c", "choices": [choice]}), json=asked)
        return re.findall(r"Note \d", rig.upstream.received[-1].body.decode())

    await sent_for("Hi.")
    for numbers in ((1, 2), (3, 4), (5,)):  # No call on the wire ever takes them, and they must not pile up.
        for number in numbers:
            await resume(proxy, note=f"Note {number}: {'n' * 900}")
        assert await sent_for(f"And now {numbers}?") == [f"Note {number}" for number in numbers]


async def test_a_note_that_would_push_out_others_is_refused(rig):
    proxy = await rig.start()
    await work(proxy)
    answers = [await ask(proxy, "runs/job/resume", json={"note": letter * 900}) for letter in "abc"]
    assert ([seen.status for seen in answers], answers[-1].json()["field"]) == ([200, 200, 409], "note")
    assert (await proxy.call())["Advice"].endswith(f"{'a' * 900} {'b' * 900}")


async def test_an_order_with_an_id_is_carried_out_once_through_any_proxy(each_rig):
    one, order = await each_rig.start(), {"id": "ticket-7", "extra_steps": 5}
    other = one if each_rig.store == "memory" else await each_rig.start()
    await work(one)
    await asyncio.gather(*(resume(proxy, **order) for proxy in (one, other, one, other)))
    await one.order("stop")
    run = await resume(other, **order)
    assert (run["state"], run["grant"]["steps"], "already" in run["warnings"][0]) == ("stopped", 5, True)
    assert (await resume(other, **order | {"extra_steps": 1}))["grant"]["steps"] == 6


@pytest.mark.parametrize("change", ["stop", "resume", "loop"])
async def test_a_resume_lifts_only_what_its_sender_has_seen(each_rig, change):
    proxy = await each_rig.start(limits=QUICK)
    await work(proxy)
    seen = (await get(proxy, "runs/job"))["revision"]
    await work(proxy)
    assert (await get(proxy, "runs/job"))["revision"] == seen
    await (proxy.until_halted() if change == "loop" else proxy.order(change))
    before = await get(proxy, "runs/job")
    refusal = await ask(proxy, "runs/job/resume", json={"if_revision": seen, "extra_steps": 1})
    assert (refusal.status, refusal.json()["error"]["code"]) == (409, "run-changed")
    assert await get(proxy, "runs/job") == before
    assert (await resume(proxy, if_revision=before["revision"]))["state"] == "running"


async def test_the_longest_note_stays_text_in_one_header(rig):
    proxy = await rig.start()
    await work(proxy)
    await resume(proxy, note="a\r\nX-Forged: 1\r\n" + "\u4e16" * 328)
    [seen] = await work(proxy)
    assert ("a%0D%0AX-Forged" in seen["Advice"], "X-Forged" in seen.headers) == (True, False)


async def test_a_spent_budget_says_what_it_needs_and_gets_exactly_that(each_rig):
    proxy = await each_rig.start(limits={"max_steps": 2})
    assert "extra_steps" in (await work(proxy, 3))[-1].json()["resume"]
    for _ in range(2):  # The second time there is no halt to tell of the budget.
        [warning] = (await resume(proxy, extra_tokens=5))["warnings"]
        assert "will halt again" in warning
        assert "extra_steps" in warning
    assert (await work(proxy))[0].refused
    for extra in (3, 1):
        assert (await resume(proxy, extra_steps=extra))["warnings"] == []
        assert [seen.refused for seen in await work(proxy, extra + 1)] == [False] * extra + [True]


@pytest.mark.parametrize("where", ["upstream", "picked profile"])
async def test_a_budget_that_only_its_halt_tells_of_is_warned_of_too(rig, where):
    budget = {"limits": {"max_steps": 1}}
    if where == "upstream":
        proxy, headers = await rig.start(budget), {}
    else:
        proxy, headers = await rig.start(profiles={"small": budget}), {"Headway-Profile": "small"}
    await work(proxy, headers=headers)
    assert len((await resume(proxy))["warnings"]) == 1
    assert (await work(proxy, headers=headers))[0].refused
    assert (await resume(proxy, extra_steps=1))["warnings"] == []
    assert not (await work(proxy, headers=headers))[0].refused


@pytest.mark.parametrize(("paused_for", "lasts"), [(0, 160), (1000, 60)])
async def test_extra_time_counts_from_the_limit_or_from_now_if_later(rig, paused_for, lasts):
    proxy = await rig.start(limits={"max_run_time": 100})
    await work(proxy)
    await proxy.order("pause")
    rig.clock.advance(paused_for)
    assert bool((await resume(proxy))["warnings"]) == bool(paused_for)
    assert (await resume(proxy, extra_time="1m"))["warnings"] == []
    assert [(await work(proxy, wait=wait))[0].refused for wait in (lasts - 1, 2)] == [False, True]


@pytest.mark.parametrize(
    ("budget", "field", "too_little", "enough"),
    [({"max_tokens": 100}, "extra_tokens", 50, 2000), ({"max_cost": 0.0001}, "extra_cost", 0.0001, 1)],
)
async def test_too_little_extra_spend_is_warned_of(rig, budget, field, too_little, enough):
    proxy = await rig.start(limits=budget)
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hello."}}
    usage = {"prompt_tokens": 900, "completion_tokens": 100}
    answer = Answer({"id": "c", "model": "gpt-4o", "choices": [choice], "usage": usage})
    asked = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}]}
    await proxy.call("/v1/chat/completions", answer, json=asked)
    [warning] = (await resume(proxy, **{field: too_little}))["warnings"]
    assert field in warning
    assert (await resume(proxy, **{field: enough}))["warnings"] == []


async def test_a_run_is_left_alone_until_a_person_says_otherwise(each_rig):
    proxy = await each_rig.start(limits=QUICK)
    await proxy.until_halted()
    await resume(proxy, leave_alone=True)
    await proxy.order("pause")
    assert (await proxy.call()).refused
    await resume(proxy, extra_steps=1)
    assert {(await proxy.call()).decision for _ in range(8)} == {"allow"}
    run = await get(proxy, "runs/job")
    unjudged = [step["step"] for step in run["timeline"] if step["grade"] is None]
    assert unjudged == list(range(run["steps"] - 7, run["steps"] + 1))
    await resume(proxy, leave_alone=False)
    await proxy.until_halted()


async def test_a_run_that_is_left_alone_keeps_its_budget(rig):
    proxy = await rig.start(limits={"max_steps": 3})
    await work(proxy)
    await resume(proxy, leave_alone=True)
    assert [seen.refused for seen in await work(proxy, 3)] == [False, False, True]


async def test_orders_are_kept_with_time_and_cause_however_much_progress_is_reported(rig):
    proxy = await rig.start()
    await work(proxy)
    began = rig.clock.now
    await ask(proxy, "runs/job/pause", json={"cause": "Checking the bill"})
    rig.clock.advance(30)
    await resume(proxy, note=NOTE, extra_steps=2)
    for _ in range(60):
        await proxy.own("runs/job/progress", "POST", json={})
    paused, resumed, *reports = (await get(proxy, "runs/job"))["interventions"]
    assert (paused["at"], paused["event"], paused["cause"]) == (began, "pause", "Checking the bill")
    assert (resumed["at"], resumed["cause"]) == (began + 30, "Admin API, from 127.0.0.1")
    assert (resumed["note"], resumed["grant"]["steps"], len(reports)) == (NOTE, 2, 50)


async def test_an_order_that_changes_nothing_says_so(rig):
    proxy, observing = await rig.start(), await rig.start(mode="observe")
    await work(proxy)
    await proxy.order("stop")
    run = (await proxy.order("pause")).json()
    assert (run["state"], run["decision"], "already stopped" in run["warnings"][0]) == (
        "stopped",
        "stop",
        True,
    )
    await work(observing)
    assert "only observed" in (await observing.order("stop")).json()["warnings"][0]
    assert not (await work(observing))[0].refused


async def test_a_bad_order_is_named_and_not_given(rig):
    proxy = await rig.start(limits=QUICK)
    await proxy.until_halted()
    for body, named in {
        b"note=hello": "malformed",
        b"[]": "object",
        b'{"extra_step": 1}': "`extra_step`",
        b'{"extra_steps": -1}': "$.extra_steps",
        b'{"extra_tokens": 99999999999999999999}': "$.extra_tokens",
        b'{"extra_cost": "5"}': "$.extra_cost",
        b'{"extra_time": "soon"}': "extra_time: expected a duration",
        b'{"note": "\xff"}': "UTF-8",
        b'{"note": "%s"}' % ("\u4e16" * 334).encode(): "1002 bytes",
    }.items():
        seen = await ask(proxy, "runs/job/resume", data=body)
        assert (seen.status, named in seen.json()["detail"]) == (400, True), seen.body
    assert (await ask(proxy, "runs/job/resume", data=b" " * 70_000)).json()["status"] == 413
    assert (await proxy.call()).refused


async def fates(proxy):
    run = await get(proxy, "runs/job")
    return [one["fate"] for one in run["unsent"]], run["refused"]


async def held(proxy, call):
    """A call to a paused run, once it is waiting."""
    await work(proxy)
    await proxy.order("pause")
    waiting = asyncio.create_task(call)

    async def has_arrived():
        return await fates(proxy) == (["held"], 0)

    await eventually(has_arrived)
    assert (waiting.done(), len(proxy.rig.upstream.received)) == (False, 1)
    return waiting


async def test_a_held_call_goes_on_with_the_note_once_any_proxy_resumes_it(each_rig):
    proxy = await each_rig.start(limits=HOLD)
    other = await each_rig.start()
    waiting = await held(proxy, proxy.call())
    await resume(other, note=NOTE)
    seen = await waiting
    assert (seen.status, seen["Step"], seen["Advice"].endswith(NOTE)) == (200, "2", True)
    assert await fates(other) == (["held-released"], 0)


async def test_held_calls_leave_room_for_other_runs(rig, monkeypatch):
    monkeypatch.setattr(capacity, "MAX_CALLS", 2)
    proxy = await rig.start(limits=HOLD)
    waiting = await held(proxy, proxy.call())
    assert ((await proxy.call()).status, (await proxy.call(run="other")).status) == (423, 200)
    await resume(proxy)
    assert (await waiting).status == 200


async def test_a_burst_of_orders_is_heard_under_a_common_file_limit(rig, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (4096, 4096))
    proxy = await rig.start()
    await proxy.call()
    url = f"{proxy.admin_url}/api/runs/job/pause"
    answers = await asyncio.gather(*(rig.fetch(url, json={}, headers=bearer(ADMIN_TOKEN)) for _ in range(40)))
    assert {each.status for each in answers} == {200}


async def test_a_held_mcp_call_gets_its_result(rig):
    proxy = await rig.start(limits=HOLD)
    waiting = await held(proxy, wire.post(proxy, wire.call(), wire.text("Shelf 9")))
    await resume(proxy)
    assert (await waiting).json() == wire.text("Shelf 9")


@pytest.mark.parametrize(("ending", "status"), [("stop", 400), ("time", 423), ("shutdown", 423)])
async def test_a_held_call_that_nobody_approves_is_refused(rig, ending, status):
    proxy = await rig.start(limits=HOLD)
    waiting = await held(proxy, proxy.call())
    if ending == "time":
        rig.clock.advance(60)
    else:
        await (proxy.order("stop") if ending == "stop" else proxy.stop())
    assert ((await waiting).status, len(rig.upstream.received)) == (status, 1)
    if ending != "shutdown":
        assert await fates(proxy) == (
            ["held-released", "refused"] if ending == "stop" else ["held-refused"],
            1,
        )


async def test_a_held_call_whose_agent_has_left_is_never_sent(rig):
    proxy = await rig.start(limits=HOLD)
    leaving = await held(proxy, proxy.call("/pay"))
    leaving.cancel()
    await asyncio.wait([leaving])
    staying = asyncio.create_task(proxy.call("/stay"))
    await asyncio.wait([staying], timeout=0.1)
    await resume(proxy)
    await staying
    assert (await fates(proxy))[0][0] == "held-dropped"
    await proxy.stop()
    assert [call.target for call in rig.upstream.received[1:]] == ["/stay"]


async def test_a_failing_store_does_not_release_a_held_call(tmp_path):
    with RedisServer(tmp_path) as server:
        async with rigged(server.url) as rig:
            proxy = await rig.start(limits=HOLD)
            waiting = await held(proxy, proxy.call())
            server.stop()
            await asyncio.wait([waiting], timeout=0.6)  # Long enough to look at the store twice.
            rig.clock.advance(60)
            assert ((await waiting).status, len(rig.upstream.received)) == (423, 1)
