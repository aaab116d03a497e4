"""What the Redis store leaves in Redis."""

import asyncio
import re

import pytest

from headway_detectors.state.run import Entry
from headway_proxy.stores.base import StepCounter
from tests.harness import Answer
from tests.stores.entries import IDLE, RESUME, STEPS, STOP, numbers, put, step


async def test_every_key_expires_and_each_run_has_one_hash_tag(shared, redis):
    store = shared.open()
    await store.start()
    await store.secret()
    await store.admit("{}", STEPS)
    await put(store, step(1), run="a{b}c")
    await put(store, STOP, *map(step, range(1, 70)))
    keys = set(redis.keys())
    assert all(redis.ttl(key) > 0 for key in keys)
    runs = keys - {b"headway:secret", b"headway:clock:v1"}
    assert [bool(re.fullmatch(rb"headway:run:\{\w+\}", key)) for key in runs] == [True] * 3


async def test_a_long_run_does_not_grow_in_redis(shared, redis):
    store = shared.open()
    await put(store, *map(step, range(1, 101)))
    [key] = redis.keys()
    fields = redis.hlen(key)
    await put(store, *map(step, range(101, 201)))
    assert redis.hlen(key) == fields


@pytest.mark.parametrize("run", ["job", None], ids=["stated", "inferred"])
async def test_an_uncontended_call_takes_two_round_trips(redis_rig, redis, run):
    proxy = await redis_rig.start(limits={"max_steps": 1000})
    await proxy.call(run=run)  # Connects, and loads the scripts.
    with redis.monitor() as monitor:
        for _ in range(40):
            await proxy.call(*redis_rig.news(), run=run)
        redis.echo("done")
        commands = []
        while (seen := monitor.next_command())["command"] != "ECHO done":
            if seen["client_type"] != "lua" and "headway:run:" in seen["command"]:
                commands.append(seen["command"].split()[0])
    assert commands == ["EVALSHA"] * 80


async def test_no_argument_credential_or_body_is_stored(redis_rig, redis):
    proxy = await redis_rig.start()
    answer = Answer({"patient": "Wilhelmina", "diagnosis": "hay fever"})
    headers = {"Authorization": "Bearer opensesame"}
    await proxy.until_halted(
        "/files/83412977?q=pollen+count", answer, run="ward-nine", headers=headers, json={"note": "sneezing"}
    )
    [key] = redis.keys("headway:run:*")
    stored = key + b"".join(redis.hvals(key))
    assert b"api POST /files/{}" in stored
    for private in ("Wilhelmina", "hay fever", "opensesame", "83412977", "pollen", "sneezing", "ward-nine"):
        assert private.encode() not in stored


async def test_a_copy_that_was_evicted_is_fetched_again(shared):
    store = shared.open(capacity=1)
    for number in (1, 2, 3):
        await put(store, step(number))
        await put(store, step(number), run="another")
    assert numbers(await store.read("job")) == [1, 2, 3]


@pytest.mark.parametrize("written_since", [[], [7], [7, 8], [7, 8, 9]])
async def test_a_proxy_drops_the_entries_that_redis_lost_in_a_failover(shared, redis, written_since):
    store = shared.open()
    await put(store, step(1))
    [key] = redis.keys()
    replica = redis.dump(key)
    await put(store, step(2), step(3))
    redis.restore(key, 60_000, replica, replace=True)
    await put(shared.open(), *map(step, written_since))
    await put(store, step(10))
    assert numbers(await store.read("job")) == [1, *written_since, 10]


@pytest.mark.parametrize("touch", ["admit", "read", "commit"])
@pytest.mark.parametrize("begun_again", [False, True])
async def test_a_halt_that_redis_lost_is_restored_for_all(shared, redis, caplog, touch, begun_again):
    store = shared.open()
    await store.admit("job", STEPS)
    await put(store, step(1), STOP)
    redis.flushall()
    if begun_again:
        await put(shared.open(), step(7))
    match touch:
        case "admit":
            assert not (await store.admit("job", STEPS)).reserved
        case "read":
            assert (await store.read("job")).halts == STOP.halts
        case "commit":
            await store.commit("job", lambda state: Entry(3.0))
    admission = await shared.open().admit("job", STEPS)
    assert (admission.reserved, admission.state.halts) == (False, STOP.halts)
    assert (numbers(admission.state), admission.counts) == (([7], [0]) if begun_again else ([1], [1]))
    assert redis.ttl(*redis.keys("headway:run:*")) > IDLE
    assert caplog.text.count("Redis has lost data") == 1


async def test_a_halt_that_a_failover_lost_is_restored(shared, redis):
    await put(store := shared.open(), step(1))
    [key] = redis.keys()
    replica = redis.dump(key)
    await put(store, STOP)
    redis.restore(key, 60_000, replica, replace=True)
    await put(shared.open(), step(2))
    assert not (await store.admit("job", STEPS)).reserved
    state = await shared.open().read("job")
    assert (numbers(state), state.halts) == ([1, 2], STOP.halts)


@pytest.mark.parametrize("was_lost", [False, True])
async def test_a_halt_that_was_lifted_is_not_restored_by_a_proxy_that_missed_it(shared, redis, was_lost):
    store, laggard = shared.open(), shared.open()
    await put(store, STOP)
    await laggard.read("job")
    if was_lost:
        redis.flushall()
        await store.read("job")
    await put(store, RESUME, *map(step, range(1, 80)))
    assert (await laggard.admit("job", STEPS)).reserved


async def test_a_step_budget_that_redis_lost_is_restored(shared, redis):
    store, budget = shared.open(), [StepCounter("run", 2)]
    await store.admit("job", budget)
    await put(store, step(1))
    redis.flushall()
    assert [(await store.admit("job", budget)).reserved for _ in range(2)] == [True, False]


async def test_a_run_that_was_only_followed_is_whole_when_it_is_used(shared):
    await put(shared.open(), step(1), STOP)
    await (store := shared.open()).follow(["job"])
    assert numbers(await store.read("job")) == [1]


async def test_a_proxy_that_keeps_up_is_never_sent_the_whole_run_again(shared, redis):
    one, other = shared.open(), shared.open()
    await put(one, *map(step, range(1, 41)))
    await other.read("job")
    [key] = redis.keys()
    redis.hset(key, "snapshot", b"\xc1")  # Whoever fetches it fails.
    for number in range(41, 47):
        await put((one, other)[number % 2], step(number))
    assert (await one.admit("job", STEPS)).state.steps == 46


async def test_commits_that_come_together_share_a_round_trip_and_each_sees_its_own_state(shared, redis):
    store, states, counts = shared.open(), [], {}
    await put(store, step(1))

    def propose(state):
        states.append(state)
        return step(state.wire_steps + 1)

    def applied(entry):
        counts[entry.step.number] = states[-1].wire_steps

    with redis.monitor() as monitor:
        await asyncio.gather(*(store.commit("job", propose, applied) for _ in range(40)))
        redis.echo("end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO end"))
    assert sum(one.startswith("EVAL") and "headway:run:" in one for one in commands) == 2
    assert counts == {number: number for number in range(3, 42)}
