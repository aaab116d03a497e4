"""The promises of docs/deployment.md about the store, each through a real proxy."""

import logging
import signal
from contextlib import contextmanager

import pytest

from tests.admin.desk import listed
from tests.engine.llm.histories import TASK, Said, news
from tests.engine.llm.provider import provided
from tests.harness import Answer, eventually, rigged
from tests.outputs.outputs import metric
from tests.stores.deployments import HOST, Node
from tests.stores.fleet.relay import relayed
from tests.stores.fleet.traffic import judged_again


@contextmanager
def killed(node):
    node.ask("SAVE")
    node.stop()
    yield
    node.start()


@contextmanager
def frozen(node):
    node.process.send_signal(signal.SIGSTOP)
    yield
    node.process.send_signal(signal.SIGCONT)


@contextmanager
def full(node):
    node.client.config_set("maxmemory", 1)
    yield
    node.client.config_set("maxmemory", 0)


@contextmanager
def read_only(node):
    with Node(node.directory) as primary:
        primary.process.send_signal(signal.SIGSTOP)  # So that it never replaces the data.
        node.ask("REPLICAOF", HOST, primary.port)
        yield
        node.ask("REPLICAOF", "NO", "ONE")


each_fault = pytest.mark.parametrize("fault", [killed, frozen, full, read_only])


@each_fault
async def test_calls_flow_known_halts_hold_and_judging_resumes(fragile, lone, fault, caplog):
    proxy, session = await fragile.start(secret=None), {"x-session-id": "one"}
    await proxy.until_halted(run="stuck")
    await proxy.until_halted(run=None, headers=session, wait=0.5)
    await proxy.call(*fragile.news(), wait=0)
    caplog.clear()
    with fault(lone):
        for _ in range(10):
            seen = await proxy.call(answer=Answer(b"lamps"), wait=0)
            assert (seen.status, seen.body, seen["Degraded"]) == (200, b"lamps", "store")
        assert [record.levelno for record in caplog.records] == [logging.ERROR]
        assert (await proxy.own("ready")).json() == {"status": "degraded"}

        refusal = await proxy.call(run="stuck", wait=0)
        assert (refusal.refused, refusal.halt, refusal["Step"]) == (True, ("stop", "repeat", "run"), "10")
        assert (await proxy.call(run=None, headers=session, wait=0)).refused
        unrelated = await proxy.call("/weather", run=None, headers=session, wait=0)
        assert (unrelated.status, unrelated["Degraded"]) == (200, "store")
        assert (await proxy.order("resume", "stuck")).status == 503
    assert (await judged_again(proxy, "job")).decision == "allow"
    assert (await proxy.state())["steps"] == 2
    assert (await proxy.call(run="stuck")).refused
    assert (await proxy.order("resume", "stuck")).status == 200


@each_fault
async def test_failing_closed_sends_nothing_until_the_store_is_back(fragile, lone, fault):
    proxy = await fragile.start(on_error="closed")
    with fault(lone):
        seen = await proxy.call()
        assert (seen.status, seen.refused, seen["Degraded"]) == (503, True, "store")
        assert (await proxy.own("ready")).status == 503
        assert not fragile.upstream.received
    assert (await judged_again(proxy)).status == 200
    assert (await proxy.own("ready")).status == 200


@pytest.mark.parametrize("fault", [killed, frozen, full])
async def test_a_proxy_starts_without_its_store(fragile, lone, fault):
    with fault(lone):
        proxy = await fragile.start(secret=None)
        assert (await proxy.call())["Degraded"] == "store"
    assert (await judged_again(proxy))["Step"] == "1"


async def test_a_timed_pause_ends_on_time_without_the_store_and_a_stop_beside_it_does_not(fragile, lone):
    proxy, throttle = await fragile.start(), Answer({}, 429, {"Retry-After": "600"})
    for run in ("paused", "both"):
        assert (await proxy.until_halted("/quotes", throttle, run=run, wait=1))[-1].decision == "pause"
    await proxy.order("stop", "both")
    lone.stop()
    assert (await proxy.call("/quotes", run="paused")).refused
    assert (await proxy.call("/quotes", run="paused", wait=700))["Degraded"] == "store"
    assert (await proxy.call("/quotes", run="both")).halt == ("stop", "operator", "run")


async def test_a_stopped_conversation_stays_stopped_until_its_user_speaks(fragile, lone):
    async with provided(fragile) as provider:
        client = await provider.start()
        history = await client.until_stopped("chat", wait=1)
        lone.stop()
        assert (await client.send("chat", history)).refused
        assert (await client.send("chat", [*history, news(1)])).refused
        for goes_on in (
            ["Another task.", news(2)],
            [*history, Said("That is all."), f"Not {TASK} Try nuts."],
        ):
            seen = await client.send("chat", goes_on)
            assert (seen.status, seen["Degraded"]) == (200, "store")


async def test_a_halt_that_a_proxy_has_only_listed_holds_and_its_refusals_are_reported(fragile, lone, caplog):
    proxy, onlooker = await fragile.start(), await fragile.start(log_format="json")
    for run in ("job", "resumed"):
        await proxy.call(run=run)
        await proxy.order("stop", run)
    assert sorted(await listed(onlooker, "state=stopped")) == ["job", "resumed"]
    await proxy.order("resume", "resumed")
    assert await listed(onlooker, "state=stopped") == ["job"]
    lone.stop()
    with caplog.at_level(logging.INFO, "headway"):
        assert (await onlooker.call()).halt == ("stop", "operator", "run")
        assert (await onlooker.call(run="resumed"))["Degraded"] == "store"
    assert await metric(onlooker, "refusals_total", reason="operator") == 1
    assert caplog.text.count('"type":"refusal"') == 1


async def test_a_redis_that_comes_back_empty_gets_its_halts_back_with_no_call(fragile, lone, caplog):
    first, onlooker = await fragile.start(), await fragile.start()
    await first.call()
    await first.order("stop")
    assert await listed(onlooker) == ["job"]
    await first.stop()
    lone.client.flushall()

    async def is_back():
        return lone.client.keys("headway:run:*") and lone.client.keys("headway:list:*")

    await eventually(is_back)
    newcomer = await fragile.start()
    seen = await newcomer.call()
    assert (seen.halt, seen["Step"]) == (("stop", "operator", "run"), "1")
    assert await listed(newcomer, "state=stopped") == ["job"]
    assert caplog.text.count("Redis has lost data") == 1


async def test_recovery_sends_no_script_without_a_key(fragile, lone):
    """ElastiCache Serverless and others reject one."""
    proxy = await fragile.start()
    lone.client.config_set("slowlog-log-slower-than", 0)
    with read_only(lone):
        assert (await proxy.call())["Degraded"] == "store"
    await judged_again(proxy)
    scripts = [entry["command"] for entry in lone.client.slowlog_get(128)]
    [key_count] = {script.split()[3] for script in scripts if script.startswith(b"EVAL return 1 ")}
    assert key_count == b"1"


async def test_a_flood_of_runs_in_an_outage_does_not_push_out_a_halt(fragile, lone):
    proxy = await fragile.start(runs={"max_in_memory": 3})
    await proxy.until_halted()
    lone.stop()
    for number in range(10):
        await proxy.call(run=f"short-{number}")
    assert (await proxy.call()).refused


async def test_only_probes_are_sent_to_a_store_that_has_gone_silent(lone):
    async with relayed(lone) as relay, rigged(f"{relay.url}?socket_timeout=0.4") as rig:
        proxy = await rig.start()
        await judged_again(proxy)
        relay.is_black_hole = True
        await proxy.call()
        relay.swallowed, connections = b"", len(relay.tasks)

        async def call_until_probed():
            assert (await proxy.call())["Degraded"] == "store"
            return len(relay.tasks) >= connections + 4

        await eventually(call_until_probed)
        assert b"headway:run:" not in relay.swallowed
        relay.is_black_hole = False
        await judged_again(proxy)


@pytest.mark.parametrize("hangs_up", [True, False], ids=["reset", "silence"])
@pytest.mark.parametrize(("lost", "steps"), [(0, 2), (1, 3)], ids=["admission", "commit"])
async def test_a_command_whose_reply_is_lost_is_applied_once(lone, lost, steps, hangs_up):
    async with relayed(lone) as relay, rigged(relay.url) as rig:
        proxy = await rig.start()
        await proxy.call(*rig.news())
        relay.lose_reply_in, relay.hangs_up = lost, hangs_up
        seen = await proxy.call(*rig.news())
        assert (seen.status, seen["Degraded"], len(rig.upstream.received)) == (200, "store", 2)
        await judged_again(proxy)
        assert (await proxy.call(*rig.news()))["Step"] == "3"
        assert (await proxy.state())["steps"] == steps


def stored_at(redis, key):
    return redis.hgetall(key) if redis.type(key) == b"hash" else redis.get(key), redis.pexpiretime(key)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (["HSET", "format", "2"], "stored in format 2; this release reads 1"),
        (["HDEL", "format"], "is corrupt"),
        (["HSET", "entry:1", b"\xc1"], "is corrupt"),
        (["HSET", "entry:2", b"\x91\xa1\xff"], "is corrupt"),
        (["HDEL", "entry:2"], "is corrupt"),
        (["HSET", "entries", "many"], "is corrupt"),
        (["HSET", "entries", 10**12], "is corrupt"),
        (["HSET", "snapshot_at", 1], "is corrupt"),
        (["HSET", "snapshot_at", 1, "snapshot", "text"], "is corrupt"),
        (["HSET", "count:steps", "1.5"], "is corrupt"),
        (["SET", "text", "KEEPTTL"], "WRONGTYPE"),
    ],
)
async def test_a_run_that_cannot_be_read_is_left_untouched_and_others_go_on(
    redis_rig, redis, caplog, damage, cause
):
    writer = await redis_rig.start()
    for _ in range(2):
        await writer.call(*redis_rig.news())
    [key] = redis.keys("headway:run:*")
    redis.execute_command(damage[0], key, *damage[1:])
    before, proxy = stored_at(redis, key), await redis_rig.start()
    for _ in range(2):
        seen = await proxy.call()
        assert (seen.status, seen["Degraded"]) == (200, "store")
        assert (await proxy.call(run="another"))["Degraded"] is None
    assert stored_at(redis, key) == before
    assert caplog.text.count(cause) == 1
    redis.delete(key)
    assert (await proxy.call())["Step"] == "1"


async def test_the_secret_is_put_back_in_a_redis_that_lost_it(redis_rig, redis):
    await (await redis_rig.start(secret=None)).call()
    secret = redis.getdel("headway:secret")

    async def stored():
        return redis.get("headway:secret")

    assert await eventually(stored) == secret
