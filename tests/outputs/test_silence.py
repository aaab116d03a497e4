"""Runs that go silent past their progress limit."""

from tests.outputs.outputs import QUICK

LIMIT = {"max_time_without_progress": 60}


async def silenced(proxy, reader, seconds):
    """The runs that a silence is raised for, up to one that is known to be due last."""
    last = f"last-{proxy.rig.clock.now}"
    await proxy.call(run=last, wait=0)
    proxy.rig.clock.advance(seconds)
    events = await reader.until(run=last, reason="silence")
    return [event["run"] for event in events[:-1] if event["reason"] == "silence"]


async def test_only_a_running_run_goes_silent_and_only_once(each_rig, watch):
    proxy = await each_rig.start(limits=LIMIT | QUICK)
    await proxy.until_halted(run="stopped")
    for run in ("quiet", "paused", "done"):
        await proxy.call(*each_rig.news(), run=run)
    await proxy.order("pause", "paused")
    assert (await proxy.own("runs/done/complete", "POST", json={})).status == 200
    reader = await watch(proxy)
    assert await silenced(proxy, reader, 60) == ["quiet"]
    assert await silenced(proxy, reader, 600) == []
    state = await proxy.state("quiet")
    assert (state["state"], state["decision"]) == ("running", "allow")


async def test_a_call_to_another_replica_puts_the_silence_off(redis_rig, watch):
    first, second = [await redis_rig.start(limits=LIMIT) for _ in range(2)]
    reader = await watch(first)
    await first.call(*redis_rig.news())
    await first.call(run="other", wait=0)
    await second.call(*redis_rig.news(), wait=50)
    await second.stop()
    redis_rig.clock.advance(10)
    assert (await reader.until(reason="silence"))[-1]["run"] == "other"
    assert await silenced(first, reader, 60) == ["job"]


async def test_a_profile_sets_the_limit_and_it_lasts_through_a_pause(rig, watch):
    profiles = {"slow": {"limits": {"max_time_without_progress": 600}}}
    proxy = await rig.start(limits=LIMIT, profiles=profiles)
    reader = await watch(proxy)
    await proxy.call(headers={"Headway-Profile": "slow"})
    await proxy.order("pause")
    await proxy.order("resume")
    assert await silenced(proxy, reader, 599) == []
    assert await silenced(proxy, reader, 60) == ["job"]


async def test_a_silence_does_not_hide_that_an_inferred_run_began_a_new_task(rig, watch):
    proxy = await rig.start(limits=LIMIT | {"cool_down": 300})
    reader = await watch(proxy)
    await proxy.call(run=None)
    rig.clock.advance(200)
    await reader.until(reason="silence")
    assert (await proxy.call(run=None, wait=101)).decision == "allow"
