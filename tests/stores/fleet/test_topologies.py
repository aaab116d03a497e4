"""Several proxies on each arrangement of servers, and the servers changing under them."""

import asyncio
import logging
import re
import signal
from itertools import cycle, islice

import pytest
import trustme
from aiohttp import ClientSession

from tests.harness import ADMIN_TOKEN, bearer, eventually, rigged
from tests.stores.deployments import HOST, SERVICE, deployed, moving, standing, wait_until
from tests.stores.fleet.traffic import judged_again, traffic


async def fleet(rig, size=2, **settings):
    return [await rig.start(**settings) for _ in range(size)]


def without_dead_address(url):
    return re.sub(r"@[^?]*,", "@", url)


async def test_of_a_hundred_callers_on_four_proxies_exactly_the_budget_is_forwarded(fleet_rig):
    proxies = islice(cycle(await fleet(fleet_rig, 4, limits={"max_steps": 5})), 100)
    answers = await asyncio.gather(*(proxy.call(*fleet_rig.news(), wait=0) for proxy in proxies))
    assert sorted(seen.status for seen in answers) == [200] * 5 + [400] * 95
    assert {seen["Degraded"] for seen in answers} == {None}
    assert len(fleet_rig.upstream.received) == 5


async def test_flushed_scripts_cost_no_call_its_verdict(fleet_rig, deployment):
    proxy = await fleet_rig.start(secret=None)
    steps = [(await proxy.call(*fleet_rig.news()))["Step"]]
    for node in deployment.primaries:
        node.client.script_flush()
    steps += [(await proxy.call(*fleet_rig.news()))["Step"] for _ in range(2)]
    assert (steps, (await proxy.state())["steps"]) == (["1", "2", "3"], 3)


async def test_one_proxy_lists_and_streams_the_runs_of_another(fleet_rig):
    one, other = await fleet(fleet_rig)
    await assert_shared(one, other, "job")


async def assert_shared(one, other, run):
    async def is_listed():
        await one.call(*one.rig.news(), run=run)
        listing = await one.rig.fetch(f"{other.admin_url}/api/runs", headers=bearer(ADMIN_TOKEN))
        return f'"{run}"'.encode() in listing.body

    async def hear(stream):
        async for line in stream.content:
            if f'"{run}"'.encode() in line:
                return True
        return False

    async def is_heard():
        await one.call(*one.rig.news(), run=run)
        await asyncio.sleep(0.05)
        return hearing.done()

    await eventually(is_listed)
    async with ClientSession(headers=bearer(ADMIN_TOKEN)) as client:
        hearing = asyncio.create_task(hear(await client.get(f"{other.admin_url}/api/events")))
        await eventually(is_heard)
        assert hearing.result()


@pytest.mark.parametrize("kind", ["valkey", "sentinel", "cluster"])
@pytest.mark.parametrize("mistake", ["password", "authority", "name"])
async def test_a_store_that_fails_a_check_is_not_used(request, tmp_path, caplog, kind, mistake):
    url = without_dead_address(standing(request, kind).url)
    if mistake == "password":
        url, cause = re.sub(r":[^:/]*@", ":hunter2@", url), "invalid username-password"
    elif mistake == "authority":
        trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
        url, cause = re.sub(r"(?<=ssl_ca_certs=)[^&]*", str(tmp_path / "other.pem"), url), "verify failed"
    else:
        url, cause = url.replace(HOST, "127.1"), "verify failed"  # The same address, by another name.
    async with rigged(url) as rig:
        assert (await (await rig.start()).call())["Degraded"] == "store"
    assert cause in caplog.text
    assert "hunter2" not in caplog.text


async def test_a_client_certificate_is_presented(tmp_path):
    with deployed("valkey", tmp_path) as deployment:
        deployment.primaries[0].client.config_set("tls-auth-clients", "yes")
        own = tmp_path / "server.pem"
        for options, degraded in (("", "store"), (f"&ssl_certfile={own}&ssl_keyfile={own}", None)):
            async with rigged(deployment.url + options) as rig:
                assert (await (await rig.start()).call())["Degraded"] == degraded


async def test_a_cluster_behind_a_plain_url_is_named(request, caplog):
    cluster = standing(request, "cluster")
    url = without_dead_address(cluster.url).replace("+cluster", "")
    async with rigged(url) as rig:
        proxy = await rig.start()
        assert "store" in {(await proxy.call(run=f"run-{number}"))["Degraded"] for number in range(6)}
    assert "redis+cluster://" in caplog.text


async def test_a_slot_moves_without_a_call_going_unjudged(request):
    cluster = standing(request, "cluster")
    async with rigged(cluster.url) as rig, traffic(await fleet(rig), runs=1) as flow:
        [key] = [key for node in cluster.primaries for key in node.client.keys("headway:run:*")]
        source = cluster.holder_of(key)
        with moving(cluster, key):
            cluster.holder_of(key).client.script_flush()
            await flow.judged()
        await flow.judged()
        assert cluster.holder_of(key) is not source
    assert [seen["Step"] for seen in flow.answers["run-0"]] == [
        str(number + 1) for number in range(len(flow.answers["run-0"]))
    ]
    assert flow.degraded == 0


def sentinel_on_a_kill(deployment, how=signal.SIGKILL):
    deployment.sentinel.ask("SENTINEL", "SET", SERVICE, "down-after-milliseconds", 300)
    deployment.primaries[0].process.send_signal(how)


def sentinel_on_a_freeze(deployment):
    sentinel_on_a_kill(deployment, signal.SIGSTOP)


def sentinel_on_an_order(deployment):
    deployment.sentinel.ask("SENTINEL", "FAILOVER", SERVICE)


def cluster_on_a_freeze(deployment):
    cluster_on_a_kill(deployment, signal.SIGSTOP)


def cluster_on_a_kill(deployment, how=signal.SIGKILL):
    for node in deployment.nodes:
        node.client.config_set("cluster-node-timeout", 700)
    deployment.primaries[0].process.send_signal(how)
    wait_until(lambda: is_promoted(deployment))
    for node in deployment.nodes[1:]:
        node.client.config_set("cluster-node-timeout", 3000)


def is_promoted(deployment):
    return deployment.replica.client.info("replication")["role"] == "master"


@pytest.mark.parametrize(
    ("kind", "fail_over"),
    [
        ("sentinel", sentinel_on_a_kill),
        ("sentinel", sentinel_on_a_freeze),
        ("cluster", cluster_on_a_freeze),
        ("sentinel", sentinel_on_an_order),
        ("cluster", cluster_on_a_kill),
    ],
)
async def test_a_failover_fails_no_call_and_lifts_no_halt(tmp_path, caplog, kind, fail_over):
    async def is_followed(proxy):
        before = set(new.client.keys("headway:run:*"))
        await proxy.call(*rig.news(), run=next(fresh_runs))
        return set(new.client.keys("headway:run:*")) - before - set(old.client.keys("headway:run:*"))

    with deployed(kind, tmp_path) as deployment:
        old, new = deployment.primaries[0], deployment.replica
        fresh_runs = (f"fresh-{number}" for number in range(10**6))
        async with rigged(deployment.url) as rig:
            one, other = await fleet(rig, secret=None)
            stuck = [f"stuck-{number}" for number in range(6)]
            for run in stuck:
                await one.call(run=run)
                await one.order("stop", run)
            wait_until(lambda: set(new.client.keys("headway:run:*")) == set(old.client.keys("headway:run:*")))
            caplog.clear()
            async with traffic([one, other]):
                await asyncio.to_thread(fail_over, deployment)
                assert all([(await one.call(run=run)).refused for run in stuck])
                await asyncio.to_thread(wait_until, lambda: is_promoted(deployment))
                if fail_over is sentinel_on_an_order:  # The old primary still takes writes.
                    await eventually(lambda: is_followed(one))
                    await eventually(lambda: is_followed(other))
            assert all([(await other.call(run=run)).refused for run in stuck])
            old.stop()  # Or the live stream would take ten seconds to notice its silence.
            await assert_shared(one, other, "afterwards")
    assert sum(record.levelno >= logging.ERROR for record in caplog.records) <= 2  # One for each proxy.


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
async def test_a_proxy_outlasts_the_loss_of_every_server(tmp_path, caplog, kind):
    with deployed(kind, tmp_path) as deployment:
        nodes = deployment.nodes or [*deployment.primaries, deployment.replica, deployment.sentinel]
        async with rigged(deployment.url) as rig:
            early = await rig.start()
            await early.call()
            for node in nodes:
                node.stop()
            late = await rig.start()
            for proxy in (early, late) * 5:
                assert (await proxy.call())["Degraded"] == "store"
                listing = await rig.fetch(f"{proxy.admin_url}/api/runs", headers=bearer(ADMIN_TOKEN))
                assert listing.status == 200
            for node in nodes:
                await asyncio.to_thread(node.start)
            for proxy in (early, late):
                await judged_again(proxy)
            await assert_shared(early, late, "afterwards")
    assert sum(record.levelno >= logging.ERROR for record in caplog.records) == 2
