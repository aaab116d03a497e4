"""`headway serve` on the default store, as real processes. Starting one is slow, so each test does much."""

import asyncio
import re
import resource
import time

import psutil
import pytest

from tests.engine.llm.histories import TASK
from tests.engine.llm.provider import Client, provided
from tests.harness import ADMIN_TOKEN, Proxy, bearer, eventually

FRESH = {"Connection": "close"}  # So that either worker may take each call.


@pytest.fixture
async def provider(rig):
    async with provided(rig) as made:
        yield made


@pytest.fixture
def start(serve, rig, provider, tmp_path):
    file = tmp_path / "headway.yaml"
    upstreams = f"{{api: {{url: '{rig.upstream.url}', limits: {{max_steps: 20}}}}, llm: '{provider.url}'}}"
    file.write_text(f"admin: {{token: {ADMIN_TOKEN}}}\nupstreams: {upstreams}\n")

    async def started(*flags, **options):
        served = await serve("-c", file, *flags, **options)
        return served, Proxy(rig, served.url, re.search(r"admin API is on (\S+)", served.banner)[1], None)

    return started


async def listed(proxy):
    seen = await proxy.rig.fetch(f"{proxy.admin_url}/api/runs", headers=bearer(ADMIN_TOKEN))
    return {run["run"]: run["state"] for run in seen.json()["runs"]}


def no_room(process=None, size=0):
    """As on a full disk, no file can be written. It binds root too."""
    psutil.Process(process).rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


async def test_a_kill_loses_no_order_spend_or_inferred_id_and_workers_share_a_budget(start, provider, rig):
    served, proxy = await start()
    session = {"run": None, "headers": {"x-session-id": "one"}}
    inferred = (await proxy.call(*rig.news(), **session))["Run"]
    await proxy.call(run="stopped")
    await proxy.order("stop", "stopped")
    await Client(provider, proxy).send("chat", [TASK], run="stopped-later")
    await proxy.order("pause", "stopped-later")
    await Client(provider, proxy).send("chat", [TASK], run="spender")
    served.process.kill()
    await served.ending()

    served, proxy = await start("--workers", "2")
    assert (await listed(proxy)).items() >= {"stopped": "stopped", "stopped-later": "paused"}.items()
    assert (await proxy.call(run="stopped")).halt == ("stop", "operator", "run")
    assert (await Client(provider, proxy).send("chat", [TASK], run="spender"))["Tokens"] == "260"
    seen = await proxy.call(*rig.news(), **session)
    assert (seen["Run"], seen["Step"]) == (inferred, "2")
    race = await asyncio.gather(*(proxy.call(*rig.news(), run="race", headers=FRESH) for _ in range(60)))
    assert sum(not seen.refused for seen in race) == 20


async def test_without_room_calls_are_judged_stored_halts_hold_and_the_rest_is_saved_later(start, rig):
    served, proxy = await start()
    await proxy.call(run="old")
    await proxy.order("stop", "old")
    served.process.terminate()
    await served.ending()

    served, proxy = await start(preexec_fn=no_room)
    assert (await proxy.call(run="old")).refused
    seen = await proxy.call(*rig.news(), run="new")
    assert (seen.status, seen["Step"], seen["Degraded"]) == (200, "1", None)
    assert (await proxy.order("stop", "new")).status == 200
    assert (await proxy.call(run="new")).refused
    no_room(served.process.pid, resource.RLIM_INFINITY)
    rig.clock.now = time.time()
    other = await rig.start(store="local")

    async def has_both():
        return await listed(other) == {"old": "stopped", "new": "stopped"}

    await eventually(has_both)
    assert (await other.call(run="new")).refused
    served.process.terminate()
    assert (served.banner + (await served.ending())[1]).count("cannot be written") == 1


@pytest.fixture(autouse=True)
def _one_folder(tmp_path, state_folder, monkeypatch):
    monkeypatch.setenv("HEADWAY_STATE_DIR", str(tmp_path / "state"))


async def test_a_folder_that_cannot_be_made_costs_one_warning(rig, tmp_path, caplog):
    (tmp_path / "state").touch()
    proxy = await rig.start(store="local", limits={"repeat_threshold": 4})
    assert (await proxy.until_halted())[-1].halt == ("stop", "repeat", "run")
    assert await listed(proxy) == {"job": "stopped"}
    assert caplog.text.count("cannot be written: File exists") == 1
