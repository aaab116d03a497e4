"""`headway serve --workers`. Starting them is slow, so each test follows one fleet through several events."""

import asyncio
import signal
from contextlib import contextmanager

import psutil
import pytest
from aiohttp import ClientConnectorError, ClientTimeout
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from headway_proxy.cli.main import main
from headway_proxy.config import Config
from headway_proxy.relay.listening import open_ports
from headway_proxy.serving import supervisor
from tests.harness import bearer, eventually
from tests.relay.wire import request
from tests.serving.served import SECONDS_TO_START
from tests.serving.streams import Stream, connect

FRESH = {"Connection": "close"}  # So that either worker may take each call.


@pytest.fixture
def file(tmp_path, rig, origin):
    path = tmp_path / "headway.yaml"
    path.write_text(f"secret: s\nupstreams:\n  api: {rig.upstream.url}\n  feed: {origin.url}\n")
    return path


@pytest.fixture
async def fleet(serve, file, redis_url):
    return await serve(
        "-c", file, "--workers", "2", "--store", redis_url, "--record", file.with_name("recording")
    )


@contextmanager
def alone(fleet, worker):
    """The others are suspended, so this one takes every connection."""
    others = [each for each in fleet.workers() if each != worker]
    for each in others:
        each.suspend()
    try:
        yield
    finally:
        for each in others:
            each.resume()


def admin_of(fleet):
    url, token = fleet.admin()
    return url, bearer(token) | FRESH


async def by_worker(rig, fleet, name):
    url, headers = admin_of(fleet)
    families = text_string_to_metric_families(
        (await rig.fetch(f"{url}/metrics", headers=headers)).body.decode()
    )
    return {each.labels["worker"]: each.value for it in families for each in it.samples if each.name == name}


async def test_workers_share_ports_runs_the_token_metrics_and_a_reload_and_then_drain(
    rig, origin, fleet, file
):
    (admin_url, token), workers = admin_of(fleet), fleet.workers()
    steps = []
    for worker in (workers[0], workers[1], workers[1]):
        with alone(fleet, worker):
            steps.append((await rig.fetch(f"{fleet.url}/r/job/api/x", headers=FRESH))["Step"])
            assert (await rig.fetch(f"{admin_url}/api/runs/job", headers=token)).status == 200
    assert steps == ["1", "2", "3"]

    async def all_are_counted():
        counts = await by_worker(rig, fleet, "headway_steps_total")
        return sorted(counts.values()) == [1, 2] and counts

    counts = await eventually(all_are_counted)
    assert [await by_worker(rig, fleet, "headway_steps_total") for _ in range(6)] == [counts] * 6

    stream = await Stream.open(fleet.url, origin)
    file.write_text(f"{file.read_text()}  added: {rig.upstream.url}\n")
    await fleet.reload()

    async def knows_the_new_upstream():
        return (await rig.fetch(f"{fleet.url}/added/x", headers=FRESH)).status == 200

    for worker in workers:
        with alone(fleet, worker):
            await eventually(knows_the_new_upstream)

    async def is_closed():
        try:
            await rig.fetch(f"{fleet.url}/_headway/ready", headers=FRESH)
        except OSError as error:
            return isinstance(error, ClientConnectorError)
        return False

    fleet.process.terminate()
    await eventually(is_closed)
    assert await stream.ends_whole()
    assert await fleet.ending() == (0, "")
    assert not any(worker.is_running() for worker in workers)
    assert file.with_name("recording").read_text().count('"job"') == 3


async def test_a_killed_worker_costs_only_its_own_calls_and_a_killed_supervisor_leaves_no_orphan(
    rig, origin, fleet, file
):
    victim, survivor = fleet.workers()
    with alone(fleet, victim):
        lost = await Stream.open(fleet.url, origin)
    with alone(fleet, survivor):
        kept = await Stream.open(fleet.url, origin)
    file.write_text("upstreams: [")  # A new worker must not depend on the file.
    victim.kill()
    assert await lost.client.read_to_close() == b""  # With no last chunk.
    lost.client.abort()
    assert (await rig.fetch(f"{fleet.url}/r/job/api/x", headers=FRESH))["Step"] == "1"
    assert f"(process {victim.pid}) was ended by signal 9" in await fleet.read_until("Starting another")

    async def successor():
        return next((each for each in fleet.workers() if each != survivor), None)

    with alone(fleet, await eventually(successor)):
        health = await connect(fleet.url)
        health.send(request("/_headway/health"))
        await asyncio.wait_for(health.reader.read(1), SECONDS_TO_START)
        health.abort()
        assert (await rig.fetch(f"{fleet.url}/r/job/api/y", headers=FRESH))["Step"] == "2"
    assert await by_worker(rig, fleet, "headway_worker_up") == {"0": 1, "1": 1}
    assert len(origin.peers) == 2  # The lost call was not sent again.

    fleet.process.kill()
    assert await kept.ends_whole()
    assert await fleet.ending() == (-signal.SIGKILL, "")


async def test_a_second_signal_ends_the_workers_at_once(origin, fleet):
    stream = await Stream.open(fleet.url, origin)
    fleet.process.send_signal(signal.SIGINT)
    fleet.process.send_signal(signal.SIGTERM)
    assert await stream.client.read_to_close() == b""
    stream.client.abort()
    assert (await fleet.ending())[0] in (-signal.SIGINT, -signal.SIGTERM)


async def test_workers_that_cannot_start_end_the_command(serve, file, redis_url):
    flags = ("-c", file, "--workers", "2", "--store", redis_url, "--record", file / "recording")
    status, errors = await (await serve(*flags, listens=False)).ending()
    assert status == 1
    assert "Cannot record to" in errors
    assert errors.endswith("Error: Worker 0 could not start: it exited with status 1.\n")


def test_workers_on_the_memory_store_are_refused_with_the_reason():
    flags = ["--upstream", "api=http://127.0.0.1:1", "--workers", "2", "--store", "memory"]
    result = CliRunner().invoke(main, ["serve", *flags])
    assert result.exit_code == 2
    assert result.stderr.startswith("--workers: several workers cannot share the memory store: each would")


async def test_a_worker_that_hangs_is_replaced(rig, caplog):
    config = Config.model_validate(
        {"listen": 0, "admin": {"listen": 0}, "upstreams": {"api": rig.upstream.url}}
    )
    ports, others = open_ports(config), set(psutil.Process().children())
    (url, _), keeper = (
        ports.urls(config),
        supervisor.Supervisor(config, ports, "token", (), missed_heartbeats=2),
    )
    try:
        await keeper.start()
        (hung,) = set(psutil.Process().children()) - others
        hung.suspend()
        answer = await rig.fetch(f"{url}/api/x", timeout=ClientTimeout(SECONDS_TO_START))
        assert (answer.status, hung.is_running()) == (200, False)
        assert "stopped responding" in caplog.text
    finally:
        keeper.kill()
        await keeper.close()
