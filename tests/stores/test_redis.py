"""What the Redis store leaves in Redis."""

import re

import pytest

from tests.harness import Answer
from tests.stores.entries import STEPS, STOP, numbers, put, step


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


async def test_a_proxy_that_keeps_up_is_never_sent_the_whole_run_again(shared, redis):
    one, other = shared.open(), shared.open()
    await put(one, *map(step, range(1, 41)))
    await other.read("job")
    [key] = redis.keys()
    redis.hset(key, "snapshot", b"\xc1")  # Whoever fetches it fails.
    for number in range(41, 47):
        await put((one, other)[number % 2], step(number))
    assert (await one.admit("job", STEPS)).state.steps == 46
