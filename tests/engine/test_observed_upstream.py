"""`mode: observe` for one upstream, `api`, in a run whose other upstream is enforced."""

import pytest

from tests.admin.desk import QUICK, get, resume, work
from tests.engine.llm.histories import loop
from tests.engine.llm.provider import Client, provided
from tests.harness import Answer, bearer, eventually
from tests.outputs.outputs import THROTTLED, metric

OBSERVED = {"mode": "observe"}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (Answer(), "repeat"),
        (Answer({"error": "bad key"}, 401), "permanent-failure"),
        (THROTTLED, "throttle-ignored"),
    ],
)
async def test_its_halt_is_reported_and_changes_nothing(each_rig, answer, reason):
    proxy = await each_rig.start(OBSERVED, limits=QUICK)
    await work(proxy, upstream="other")
    answers = [await proxy.call("/search", answer, wait=0.5, headers=bearer("k")) for _ in range(12)]
    assert {(seen.refused, seen["Advice"], seen["Mode"]) for seen in answers} == {(False, None, "observe")}
    assert answers[-1]["Reason"] == reason
    state, [row] = await proxy.state(), (await get(proxy, "runs"))["runs"]
    assert (state["state"], state["halts"], state["decision"], state["steps"]) == ("running", [], "allow", 13)
    assert (row["flag"], row["reason"], row["observed"]) == ("would-halt", reason, False)
    assert await metric(proxy, "findings_total", mode="observe") == await metric(proxy, "findings_total") == 1
    assert (await proxy.own("runs/job/complete", "POST", json={})).status == 200


async def test_the_other_upstream_is_halted_no_sooner_and_no_later(rig):
    proxy = await rig.start(OBSERVED)
    alone = await proxy.until_halted(upstream="other", run="alone")
    beside = []
    for _ in alone:
        for _ in range(8):
            await proxy.call(wait=0.1)
        beside.append(await proxy.call(upstream="other"))
    assert [seen.halt for seen in beside] == [seen.halt for seen in alone]
    assert [(await proxy.call(upstream=name)).refused for name in ("other", "api")] == [True, False]
    run = await get(proxy, "runs/job")
    assert [one["observed"] for one in run["findings"]] == [True, False]
    halting = [step for step in run["timeline"] if step["decision"] == "stop" and not step["past_halt"]]
    assert [(step["lane"], step["observed"]) for step in halting] == [("observed", True), ("wire", False)]
    assert (await get(proxy, "runs"))["runs"][0]["flag"] == "halted"
    assert (await resume(proxy))["findings"] == []


@pytest.mark.parametrize(("checked", "worked_on"), [("other", "api"), ("api", "other")])
async def test_progress_on_either_side_counts_for_both(rig, checked, worked_on):
    proxy = await rig.start(OBSERVED)
    for _ in range(15):
        assert (await proxy.call(upstream=checked))["Scope"] is None
        await work(proxy, upstream=worked_on)
    assert [step["step"] for step in (await get(proxy, "runs/job"))["timeline"]] == list(range(1, 31))


async def test_the_runs_budget_counts_its_calls_and_its_own_is_only_reported(rig):
    proxy = await rig.start(OBSERVED | {"limits": {"max_steps": 1}}, limits={"max_steps": 4})
    assert (await work(proxy, 2))[-1].halt == ("stop", "step-budget", "upstream")
    assert not (await work(proxy, upstream="other"))[0].refused
    await work(proxy)
    assert [(await proxy.call(upstream=name)).refused for name in ("other", "api")] == [True, False]


async def test_a_note_waits_for_a_call_that_can_carry_it(rig):
    proxy = await rig.start(OBSERVED)
    await work(proxy)
    await resume(proxy, note="Use the cache.")
    assert (await work(proxy))[0]["Advice"] is None
    assert (await work(proxy, upstream="other"))[0]["Advice"].endswith("Use the cache.")


async def test_its_timed_pause_ends_and_does_not_hide_a_silence(rig):
    proxy = await rig.start(OBSERVED, limits={"max_time_without_progress": 600})
    await proxy.until_halted("/search", THROTTLED, wait=0.1)
    await proxy.until_halted("/me", Answer({"error": "bad key"}, 401), wait=61, headers=bearer("k"))
    rig.clock.advance(600)

    async def has_gone_silent():
        reasons = [one["reason"] for one in (await get(proxy, "runs/job"))["findings"]]
        return reasons == ["permanent-failure", "silence"]

    await eventually(has_gone_silent)


async def test_an_observed_models_loop_is_neither_told_nor_stopped(rig):
    async with provided(rig) as provider:
        upstreams = {"llm": {"url": provider.url} | OBSERVED, "other": rig.upstream.url}
        client = Client(provider, await rig.start(upstreams=upstreams, limits=QUICK))
        history = loop(6)
        answers = [await client.send("chat", history[:end]) for end in range(1, len(history) + 1)]
        assert {(seen.status, seen["Modified"]) for seen in answers} == {(200, None)}
        assert answers[-1].halt == ("stop", "repeat", "conversation")
        assert (await client.proxy.state())["halts"] == []
        assert (await work(client.proxy, upstream="other"))[0].decision == "allow"
