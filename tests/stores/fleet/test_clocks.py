"""Proxies that share a store share its time, whatever their own clocks or a new server's say."""

import asyncio
import os
import re
import sys
import time
from contextlib import asynccontextmanager

import pytest

from headway_proxy.stores.base import Expiry
from headway_proxy.stores.redis import RedisStore
from tests.harness import SECRET, Answer, Proxy, eventually
from tests.stores.deployments import standing
from tests.stores.fleet.relay import relayed

CLOCK_KEY = "headway:clock:v1"
SKEWED_HEADWAY = """
import sys, time
real, skew = time.time, float(sys.argv.pop(1))
time.time = lambda: real() + skew
from headway_proxy.cli.main import main
main()
"""


@asynccontextmanager
async def serving(rig, folder, skew):
    """`headway serve`, on a machine whose clock is `skew` seconds fast."""
    (folder / "headway.yaml").write_text("limits: {max_run_time: 2m}")
    options = ["-c", "headway.yaml", "--upstream", f"api={rig.upstream.url}", "--store", rig.store]
    options += ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", SKEWED_HEADWAY, str(skew), "serve", *options),
        cwd=folder,
        env=os.environ | {"HEADWAY_SECRET": SECRET},
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        banner = await asyncio.wait_for(process.stderr.readuntil(b"(mode"), 60)
        yield Proxy(rig, re.search(r"listening on (\S+)", banner.decode())[1], "", process.wait)
    finally:
        process.kill()
        await process.communicate()


@pytest.mark.parametrize("deployment", ["cluster"], indirect=True)
async def test_clocks_that_differ_by_minutes_change_no_verdict(fleet_rig, tmp_path):
    async with serving(fleet_rig, tmp_path, -600) as slow, serving(fleet_rig, tmp_path, 600) as fast:
        began = time.time()
        for proxy in (slow, fast, slow, fast):  # By its own clock, the run's time is long spent.
            seen = await proxy.call(*fleet_rig.news())
            assert (seen.decision, seen["Degraded"]) == ("allow", None)
        assert began - 1 < (await fast.state())["started_at"] < time.time()

        throttle = Answer({}, 429, {"Retry-After": "100"})
        await slow.until_halted("/quotes", throttle, most=100)
        for proxy in (fast, slow):
            seen = await proxy.call("/quotes")
            assert (seen.refused, seen["Reason"]) == (True, "throttle-ignored")
            assert 60 < int(seen.headers["Retry-After"]) <= 100


@pytest.fixture
async def start():
    stores = []

    async def started(url):
        stores.append(RedisStore(url, Expiry(60, 60), 10))
        await stores[-1].start()
        return stores[-1]

    yield started
    for store in stores:
        await store.close()


def lead(store):
    """Whole minutes that the store's time is ahead of this machine's."""
    return round((store.now() - time.time()) / 60)


def shift_by(redis, minutes):
    """Stands for a server whose clock is fast, as a test cannot set the machine's."""
    server = redis.info("server")["run_id"]
    redis.set(CLOCK_KEY, f"{server} {minutes * 60_000_000}")


async def test_the_time_is_right_from_the_start_and_follows_the_server(start, redis_url, redis):
    shift_by(redis, 5)
    store = await start(redis_url)
    assert lead(store) == 5
    shift_by(redis, -3)

    async def has_followed():
        return lead(store) == -3

    await eventually(has_followed)


async def test_a_slow_first_connection_does_not_leave_the_time_out(start, redis_server, redis):
    shift_by(redis, -5)
    async with relayed(redis_server) as relay:
        relay.connects_in = 2
        store = await start(f"{relay.url}?socket_timeout=20&socket_connect_timeout=20")
        assert store.now() - time.time() == pytest.approx(-300, abs=1)


async def test_time_goes_on_evenly_when_a_server_with_another_clock_takes_over(start, redis_url, redis):
    shift_by(redis, 5)
    store = await start(redis_url)
    redis.set(CLOCK_KEY, "0123abcd 0")  # As replicated from a primary whose own clock was that fast.

    async def has_taken_over():
        assert lead(store) == 5
        return not redis.get(CLOCK_KEY).startswith(b"0123abcd")

    await eventually(has_taken_over)
    assert [lead(store), lead(await start(redis_url))] == [5, 5]


async def test_a_proxy_that_started_without_the_store_has_its_time_before_it_judges(start, lone):
    shift_by(lone.client, 5)
    lone.client.config_set("requirepass", "not-yet")
    store = await start(lone.url)
    assert lead(store) == 0
    lone.client.config_set("requirepass", "")

    async def is_admitted():
        [answer] = await asyncio.gather(store.admit("job", []), return_exceptions=True)
        return not isinstance(answer, Exception)

    await eventually(is_admitted)
    assert lead(store) == 5


@pytest.mark.parametrize("damage", [["SET", "noon"], ["SET", "0 " + "9" * 400], ["HSET", "a", "b"]])
async def test_a_damaged_clock_is_made_anew(start, redis_url, redis, damage):
    redis.execute_command(damage[0], CLOCK_KEY, *damage[1:])
    store = await start(redis_url)
    assert (lead(store), (await store.admit("job", [])).reserved) == (0, True)


async def test_only_one_node_of_a_cluster_is_asked_the_time(start, request):
    cluster = standing(request, "cluster")
    for node in cluster.primaries:
        node.client.config_resetstat()
    for number in range(6):
        await (await start(cluster.url)).admit(f"run-{number}", [])
    assert sum("cmdstat_time" in node.client.info("commandstats") for node in cluster.primaries) == 1
