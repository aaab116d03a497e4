"""Many calls at once, several proxies on one Redis, and restarts."""

import asyncio
from itertools import cycle, islice

import pytest

from headway_proxy.demo.scenarios import SCENARIOS
from tests.harness import Answer, bearer, eventually, rigged


async def fleet(rig, **settings):
    return [await rig.start(**settings) for _ in range(2)]


async def verdicts(proxies, scenario):
    told = []
    for proxy, turn in zip(cycle(proxies), islice(scenario.script(), 14)):
        method, target = turn.request.split()
        answer = Answer(turn.answer, turn.status, turn.headers)
        seen = await proxy.call(target, answer, method=method, headers=bearer("key"))
        assert seen["Degraded"] is None
        told.append((seen.status, seen["Step"], *seen.halt, seen["Detail"]))
    return told


@pytest.mark.parametrize("name", SCENARIOS)
async def test_two_proxies_on_one_redis_give_the_verdicts_of_one(redis_rig, name):
    async with rigged() as alone:
        expected = await verdicts([await alone.start()], SCENARIOS[name])
    # With no secret set they must agree on one, and it differs from the lone proxy's.
    assert await verdicts(await fleet(redis_rig, secret=None), SCENARIOS[name]) == expected


async def test_an_order_to_one_proxy_binds_the_other(redis_rig):
    one, other = await fleet(redis_rig)
    await one.call()
    await other.order("stop")
    assert (await one.call()).refused
    await other.order("resume")
    assert not (await one.call()).refused


@pytest.mark.parametrize("secret", ["a-secret-of-our-own", None])
async def test_a_count_and_a_halt_survive_restarts(redis_rig, secret):
    answers = []
    for _ in range(5):
        proxy = await redis_rig.start(secret=secret, limits={"repeat_threshold": 4})
        answers.append(await proxy.call())
        await proxy.stop()
    assert [(seen["Scope"], seen.status) for seen in answers[2:]] == [(None, 200), ("run", 200), ("run", 400)]


async def test_a_hundred_calls_at_once_are_each_counted_once(each_rig):
    proxies, together = await fleet(each_rig), each_rig.together(100)
    calls = [(proxy, *each_rig.news()) for proxy in islice(cycle(proxies), 100)]
    answers = await asyncio.gather(
        *(proxy.call(target, Answer(news.body, before=together), wait=0) for proxy, target, news in calls)
    )
    assert {(seen.decision, seen["Degraded"]) for seen in answers} == {("allow", None)}
    assert sorted(int(seen["Step"]) for seen in answers) == list(range(1, 101))
    assert {(await proxy.state())["steps"] for proxy in proxies} == {100}


async def test_a_hundred_calls_at_once_cannot_overspend_a_budget(each_rig):
    proxies = islice(cycle(await fleet(each_rig, limits={"max_steps": 30})), 100)
    answers = await asyncio.gather(*(proxy.call(*each_rig.news(), wait=0) for proxy in proxies))
    assert sorted(seen.status for seen in answers) == [200] * 30 + [400] * 70
    assert len(each_rig.upstream.received) == 30


async def test_a_call_that_its_client_abandons_is_still_a_step(each_rig):
    proxy, arrived = await each_rig.start(), asyncio.Event()

    async def never():
        arrived.set()
        await asyncio.Event().wait()

    async def window():
        return (await proxy.state())["window"]

    call = asyncio.create_task(proxy.call(answer=Answer(before=never)))
    await arrived.wait()
    call.cancel()
    assert [step["transport"] for step in await eventually(window)] == ["timeout"]
