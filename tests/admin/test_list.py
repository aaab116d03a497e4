"""The list of runs and the overview."""

from functools import partial
from itertools import product

import pytest

from headway_detectors.verdict import Reason
from headway_proxy.admin.queries import REASON_TITLES
from tests.admin.desk import QUICK, TRIALS, ask, encoded, get, listed, resume, work
from tests.harness import Answer, bearer, eventually, rigged
from tests.redis_server import RedisServer
from tests.stores.deployments import standing


@pytest.fixture
async def busy(each_rig):
    proxy = await each_rig.start(limits=QUICK, profiles=TRIALS)
    await work(proxy, 2, run="healthy")
    await proxy.until_halted(run="Looping")
    for _ in range(7):
        await proxy.call("/lookup", run="trial-1")
    await proxy.until_halted("/me", Answer({"error": "bad key"}, 401), run="locked-out", headers=bearer("k"))
    await proxy.until_halted(run="forgiven")
    await resume(proxy, "forgiven")
    return proxy


async def test_runs_are_filtered_and_sorted(busy):
    for query, expected in {
        "": ["forgiven", "locked-out", "trial-1", "Looping", "healthy"],
        "state=running": ["forgiven", "locked-out", "healthy"],
        "flag=halted": ["locked-out", "Looping"],
        "flag=halted&state=stopped": ["Looping"],
        "flag=would-halt": ["trial-1"],
        "flag=was-halted": ["forgiven"],
        "q=lOOP": ["Looping"],
        "q=permanent-failure": ["locked-out"],
        "q=GET+/lookup": ["trial-1"],
        "q=failure+that+will+not": ["locked-out"],
        "q=rejected+the+credential": ["locked-out"],
        "q=/records": ["healthy"],
        "q=.*": [],
        "reason=repeat": ["forgiven", "trial-1", "Looping"],
        "reason=failure": [],
        "tool=api+GET+/me": ["locked-out"],
        "tool=api+GET": [],
        "sort=steps&limit=1": ["trial-1"],
    }.items():
        assert await listed(busy, query) == expected, query


async def test_the_overview_tells_halts_from_would_be_halts(busy):
    overview = await get(busy, "overview")
    assert overview["flags"] == {"halted": 2, "would-halt": 1, "silent": 0, "was-halted": 1}
    assert (overview["runs"], overview["used"]["steps"], overview["avoidable"]["steps"]) == (5, 19, 3)
    assert overview["reasons"] == [
        {"name": "repeat", "halted": 2, "would_halt": 1},
        {"name": "permanent-failure", "halted": 1, "would_halt": 0},
    ]
    assert overview["tools"][0] == {"name": "api GET /search", "halted": 2, "would_halt": 0}
    assert [run["run"] for run in overview["latest"]] == ["locked-out", "trial-1", "Looping"]


async def test_pages_miss_and_repeat_nothing_while_runs_arrive(rig):
    proxy = await rig.start()
    names = [f"run-{number}" for number in range(7)]
    for name in names:
        await work(proxy, run=name, wait=0)
    found, cursor = [], ""
    while cursor is not None:
        page = await get(proxy, f"runs?limit=3&cursor={cursor}")
        found, cursor = found + [run["run"] for run in page["runs"]], page["next"]
        await work(proxy, run=f"late-{len(found)}")
    assert (found, page["total"]) == (names[::-1], 9)


@pytest.mark.parametrize(
    "query", ["state=asleep", "limit=0", "limit=many", "cursor=%C3%A9", "cursor=e30", "stat=paused"]
)
async def test_a_bad_query_is_named(rig, query):
    seen = await ask(await rig.start(), f"runs?{query}")
    assert (seen.status, seen.json()["error"]["code"]) == (400, "invalid-query")
    assert query.partition("=")[0] in seen.json()["detail"].partition("Its fields")[0]


async def test_the_list_forgets_what_the_store_does(each_rig):
    proxy = await each_rig.start(limits=QUICK, runs={"idle_expiry": 100, "halted_expiry": 1000})
    await proxy.until_halted(run="halted")
    await work(proxy, run="idle")
    for seconds, left in ((99, ["idle", "halted"]), (2, ["halted"]), (1000, [])):
        each_rig.clock.advance(seconds)
        assert await listed(proxy) == left


async def test_a_flood_of_runs_does_not_push_a_halt_out(rig):
    proxy = await rig.start(limits=QUICK, runs={"max_in_memory": 2})
    await proxy.until_halted(run="halted")
    for name in "abcd":
        await work(proxy, run=name)
    assert await listed(proxy) == ["d", "c", "halted"]


async def test_a_timed_pause_is_listed_as_over_with_no_further_call(rig):
    proxy = await rig.start(limits=QUICK | {"cool_down": 60})
    await proxy.until_halted(run=None)
    assert len(await listed(proxy, "flag=halted")) == 1
    rig.clock.advance(60)
    [run] = (await get(proxy, "runs"))["runs"]
    assert (run["flag"], run["decision"]) == ("was-halted", "allow")


@pytest.mark.parametrize("run", ["a/b c", "{x}", "100%2F", "a?b#c", "<b>\u00fc\u4e16</b>", "job/stop"])
async def test_any_run_id_is_listed_shown_and_steered(each_rig, run):
    proxy = await each_rig.start()
    await work(proxy, run=encoded(run))
    assert (await proxy.order("pause", encoded(run))).json()["run"] == run
    assert (await get(proxy, f"runs/{encoded(run)}"))["state"] == "paused"
    assert await listed(proxy, f"state=paused&q={encoded(run)}") == [run]


async def test_a_fleet_has_one_list(redis_rig):
    one, other = await redis_rig.start(limits=QUICK), await redis_rig.start(limits=QUICK)
    await one.until_halted()
    await eventually(lambda: listed(other, "flag=halted"))
    await resume(other)
    assert await listed(one, "flag=was-halted") == ["job"]


async def test_a_run_is_found_by_the_tools_that_any_proxy_saw(each_rig):
    one = await each_rig.start()
    other = one if each_rig.store == "memory" else await each_rig.start()
    for proxy, target in ((one, "/invoices"), (other, "/policy"), (other, "/search")):
        await proxy.call(target)
    await other.order("pause")
    for proxy, tool in product((one, other), ("invoices", "policy", "search")):
        await eventually(partial(listed, proxy, f"q={tool}"))


def test_every_reason_has_a_title():
    assert all(REASON_TITLES[reason] for reason in Reason)


async def test_a_late_write_does_not_undo_a_later_change(redis_rig):
    slow, quick = await redis_rig.start(limits=QUICK), await redis_rig.start(limits=QUICK)
    await slow.until_halted()
    await resume(quick)
    await slow.stop()
    [run] = (await get(await redis_rig.start(), "runs"))["runs"]
    assert (run["state"], run["flag"], run["tool"]) == ("running", "was-halted", "api GET /search")


async def test_the_list_outlives_its_proxy_in_keys_that_expire_on_one_node(redis_rig, redis):
    proxy = await redis_rig.start()
    for number in range(210):  # More than one batch.
        await proxy.call(run=f"run-{number}", wait=0.01)
    await proxy.order("stop", "run-0")
    await proxy.stop()
    assert (await get(await redis_rig.start(), "runs"))["total"] == 210
    keys = redis.keys("headway:list:*")
    assert keys
    assert all(b":{v1}:" in key and redis.ttl(key) > 0 for key in keys)


async def test_expired_runs_leave_redis_and_a_damaged_row_hides_no_other(redis_rig, redis):
    proxy = await redis_rig.start(runs={"idle_expiry": 100})
    await work(proxy, run="old")
    await work(proxy, run="damaged", wait=200)
    await work(proxy, run="sound")
    await proxy.stop()
    assert sorted(redis.hkeys("headway:list:{v1}:rows")) == [b"damaged", b"sound"]
    redis.hset("headway:list:{v1}:rows", "damaged", b"\xc1")
    assert await listed(await redis_rig.start()) == ["sound"]


async def test_without_redis_the_list_says_it_is_stale_and_later_catches_up(tmp_path):
    with RedisServer(tmp_path) as server:
        async with rigged(server.url) as rig:
            one, other = await rig.start(), await rig.start()
            await work(one, run="before")
            await one.order("pause", "before")
            assert await listed(other) == ["before"]
            server.stop()
            page = await get(other, "runs")
            assert (page["stale"], page["total"]) == (True, 1)
            server.start()

            async def is_judged():
                return not (await work(one, run="after", wait=0))[0]["Degraded"]

            await eventually(is_judged)
            await eventually(lambda: listed(other, "q=after"))


@pytest.mark.parametrize("kind", ["cluster", "sentinel"])
async def test_a_fleet_has_one_list_behind_cluster_and_sentinel(request, kind):
    async with rigged(standing(request, kind).url) as rig:
        one, other = await rig.start(), await rig.start()
        await work(one)
        await one.order("pause")
        assert await listed(other, "flag=halted") == ["job"]
