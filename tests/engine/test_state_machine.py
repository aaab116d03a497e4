"""Whatever an agent, a person and time do to a run, its promises hold, and both stores tell one story."""

import random

import pytest

from tests.harness import Answer, bearer, rigged

pytestmark = pytest.mark.each_front

LIMITS = {"repeat_threshold": 3, "failure_cap": 3}
REFUSALS = {"pause": 423, "stop": 400}
CALLS = {
    "repeat": ("/search", Answer()),
    "throttled": ("/quotes", Answer({"error": "Too many requests"}, 429, {"Retry-After": "60"})),
    "expired": ("/account", Answer({"error": "The token has expired."}, 401)),
    "invalid": ("/export", Answer({"error": "format is invalid"}, 422)),
}
MOVES = [*CALLS, *CALLS, "news", "sleep", "progress", "pause", "stop", "resume", "resume", "resume"]


def moves(chance):
    for move in chance.choices(MOVES, k=22):
        yield from [move] * (chance.choice([1, 3, 4, 11]) if move in CALLS else 1)


async def call(proxy, move, before, token):
    sent = len(proxy.rig.upstream.received)
    seen = await proxy.call(*CALLS.get(move) or proxy.rig.news(), wait=0, headers=bearer(token))
    assert seen["Degraded"] is None
    assert len(proxy.rig.upstream.received) == sent + (not seen.refused)
    if seen.refused:
        assert before["halts"]
        assert seen.status == REFUSALS[seen.decision]
    else:
        assert before["state"] == "running"
        assert move != "news" or seen.decision == "allow"


def check(move, before, after, now):
    whole = {halt["decision"] for halt in after["halts"] if halt["scope"] == "run"}
    assert after["state"] == ("stopped" if "stop" in whole else "paused" if whole else "running")
    assert all(halt["until"] is None or halt["until"] > now for halt in after["halts"])
    if move == "resume":
        assert (after["halts"], after["window"]) == ([], [])
    else:
        lasting = [halt for halt in before["halts"] if halt["until"] is None or halt["until"] > now]
        # A new credential may end the halt of its upstream; nothing else lifts one.
        assert all(halt in after["halts"] or halt["reason"] == "permanent-failure" for halt in lasting)
    if move in REFUSALS:
        assert move in whole


async def story(rig, seed):
    chance = random.Random(seed)
    limits = {**LIMITS, "on_stuck": chance.choice(["stop", "pause"])}
    proxies = [await rig.start(limits=limits) for _ in range(2)]
    await proxies[0].call()
    states = [await proxies[0].state()]
    for turn, move in enumerate(moves(chance)):
        proxy = proxies[turn % len(proxies)]
        if move == "sleep":
            rig.clock.advance(70)
        elif move == "progress":
            await proxy.own("runs/job/progress", "POST", json={})
        elif move in ("pause", "stop", "resume"):
            await proxy.order(move)
        else:
            rig.clock.advance(1)
            await call(proxy, move, await proxy.state(), chance.choice("aaab"))
        states.append(await proxy.state())
        check(move, *states[-2:], rig.clock.now)
        assert states[-1]["steps"] == len(rig.upstream.received)
    return states


@pytest.mark.parametrize("seed", range(8))
async def test_any_history_keeps_the_promises(redis_rig, front, seed):
    async with rigged("local", front) as alone:
        assert await story(redis_rig, seed) == await story(alone, seed)
