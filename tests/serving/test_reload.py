"""Changing the configuration of a running proxy, and stopping it."""

import asyncio
import json
import os
import signal
from contextlib import AsyncExitStack

import pytest

from headway_proxy.config import Config
from headway_proxy.serving.server import running
from tests.engine.llm.histories import Use
from tests.engine.llm.provider import Client, provided, stuck
from tests.engine.llm.test_chains import Chain
from tests.harness import Proxy, bearer, eventually
from tests.relay.wire import answer, request
from tests.serving.streams import Stream, connect


def settings(**changes) -> Config:
    return Config.model_validate({"listen": 0, "admin": {"listen": 0}} | changes)


@pytest.fixture
async def start(rig):
    async with AsyncExitStack() as stack:

        async def start(config):
            server = await stack.enter_async_context(running(config, clock=rig.clock))
            return server, Proxy(rig, server.url, server.admin_url, stack.aclose)

        yield start


async def test_sighup_applies_a_good_file_keeps_the_old_on_a_bad_one_and_names_what_needs_a_restart(
    rig, origin, serve, tmp_path
):
    file, api = tmp_path / "headway.yaml", f"upstreams:\n  api: {rig.upstream.url}\n"
    file.write_text(f"{api}  feed: {origin.url}\n")
    served = await serve("-c", file)
    stream = await Stream.open(served.url, origin)
    await rig.fetch(f"{served.url}/r/job/api/1")

    file.write_text(f"{api}limits:\n  max_step: 1\n")
    assert f"old one stays. {file}:4: limits.max_step: unknown key" in await served.reload()
    file.write_text("")
    assert "old one stays. The file names no upstream" in await served.reload()
    assert (await rig.fetch(f"{served.url}/r/job/api/2"))["Step"] == "2"

    file.write_text(f"{api}limits: {{max_steps: 1}}\nruns: {{idle_expiry: 5m}}\nsecret: hunter2\n")
    log = await served.reload()
    assert "until a restart: secret, runs.idle_expiry." in log
    assert "Changed: limits, upstreams." in log
    assert "hunter2" not in log
    assert (await rig.fetch(f"{served.url}/r/job/api/3"))["Step"] == "3"
    assert (await rig.fetch(f"{served.url}/r/job/api/4")).refused
    assert (await rig.fetch(f"{served.url}/feed/")).status == 404
    assert await stream.ends_whole()

    file.write_text(f"{api}tools: {{/search: {{name: finder}}}}\n")
    await served.reload()
    assert (await rig.fetch(f"{served.url}/r/other/api/search"))["Tool"] == "finder"


async def test_a_loop_is_counted_across_reloads_and_its_halt_outlasts_them(rig, start):
    config = settings(upstreams={"api": rig.upstream.url})
    server, proxy = await start(config)
    undisturbed = await proxy.until_halted(run="undisturbed")
    for expected in undisturbed:
        server.reconfigure(config)
        assert (await proxy.call()).halt == expected.halt
    server.reconfigure(config)
    assert (await proxy.call()).refused


async def test_profiles_and_tools_change(rig, start):
    server, proxy = await start(settings(upstreams={"api": rig.upstream.url}))
    api = {"url": rig.upstream.url, "tools": {"/search": {"name": "finder"}}}
    server.reconfigure(settings(upstreams={"api": api}, profiles={"trial": {"mode": "observe"}}))
    picked = {"Headway-Profile": "trial"}
    seen = await proxy.call(headers=picked)
    assert (seen["Mode"], seen["Tool"]) == ("observe", "finder")
    assert (await proxy.own("runs/job", headers=picked)).status == 200


async def test_metrics_and_timers_follow_a_reload(rig, start):
    server, proxy = await start(settings(upstreams={"api": rig.upstream.url}))
    watched = {"runs": ["job"], "limits": {"max_time_without_progress": "1m"}}
    server.reconfigure(settings(upstreams={"added": rig.upstream.url}, profiles={"watched": watched}))
    await proxy.call(upstream="added")

    async def metrics_have(text):
        return (
            text in (await rig.fetch(f"{server.admin_url}/metrics", headers=bearer(server.admin_token))).body
        )

    await eventually(lambda: metrics_have(b'upstream="added"'))
    rig.clock.advance(61)
    await eventually(lambda: metrics_have(b'reason="silence"'))


async def test_a_chained_conversation_keeps_its_run_and_meets_new_prices(rig, start):
    async with provided(rig) as provider:
        provider.model, upstreams = stuck, {"llm": provider.url}
        server, proxy = await start(settings(upstreams=upstreams, prices={"*": {"input": 0, "output": 0}}))
        chain = Chain([Client(provider, proxy)], run=None)
        before = (await chain.run_tools([Use().result]))[-1]
        server.reconfigure(settings(upstreams=upstreams, prices={"*": {"input": 1000, "output": 1000}}))
        after = await chain.say("Go on.")
    assert after["Run"] == before["Run"]
    assert float(before["Cost"]) == 0 < float(after["Cost"])


async def test_a_call_that_is_uploading_when_its_upstream_goes_is_still_sent_and_judged(rig, origin, start):
    server, _ = await start(settings(upstreams={"feed": origin.url}))
    client = await connect(server.url)
    client.send(request("/feed/", "Expect: 100-continue", "Content-Length: 2", method="POST"))
    await client.read_head()
    server.reconfigure(settings(upstreams={"api": rig.upstream.url}))
    client.send(b"{}")
    (await origin.accept()).send(answer())
    received = await client.read_message()
    client.abort()
    assert (received.body, received.headers["Headway-Outcome"]) == (b"fine", "success")


async def test_readiness_turns_false_while_calls_are_still_taken_and_then_streams_drain(rig, origin, start):
    upstreams = {"api": rig.upstream.url, "feed": origin.url}
    server, proxy = await start(settings(upstreams=upstreams, shutdown={"notice": 2}))
    stream = await Stream.open(server.url, origin)
    stopping = asyncio.create_task(proxy.stop())
    await asyncio.sleep(0)
    assert [(await proxy.own(path)).status for path in ("ready", "health")] == [503, 200]
    assert (await proxy.call()).headers["Connection"] == "close"

    async def is_closed():
        try:
            (await connect(server.url)).abort()
        except ConnectionError:
            return True
        return False

    await eventually(is_closed)
    assert (await rig.fetch(f"{server.admin_url}/metrics")).status == 401  # The admin port is the last to go.
    assert await stream.ends_whole()
    await stopping


async def test_sighup_while_the_file_is_first_read_is_a_reload(rig, serve, tmp_path):
    file, text = tmp_path / "headway.yaml", f"upstreams: {{api: '{rig.upstream.url}'}}\n"
    os.mkfifo(file)
    served = await serve("-c", file, listens=False)
    with await asyncio.to_thread(file.open, "w") as pipe:
        file.unlink()
        file.write_text(f"{text}mode: observe")
        served.process.send_signal(signal.SIGHUP)
        pipe.write(text)
    assert "Changed: mode." in await served.read_until("reloaded")


async def test_sighup_starts_a_new_recording_once_the_old_is_renamed(rig, serve, tmp_path):
    file = tmp_path / "day.jsonl"
    served = await serve("--upstream", f"api={rig.upstream.url}", "--record", file)

    async def is_written():
        return file.stat().st_size

    await rig.fetch(f"{served.url}/r/before/api/")
    await eventually(is_written)
    old = file.rename(tmp_path / "old.jsonl")
    await served.reload()
    await rig.fetch(f"{served.url}/r/after/api/")
    served.process.terminate()
    await served.ending()
    assert [json.loads(each.read_text())["run"] for each in (old, file)] == ["before", "after"]
