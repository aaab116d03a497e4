"""The live stream, and the public form of an event."""

import asyncio

import pytest
from redis import Redis

from headway_proxy.build import build_name
from headway_proxy.outputs import stream
from headway_proxy.outputs.redis_channel import RedisChannel
from headway_proxy.system.loop import cancel_and_wait
from tests.harness import Answer, eventually, rigged
from tests.outputs.outputs import CHAT, CHAT_ANSWER, PRICES, PRIVATE, QUICK, metric
from tests.redis_server import RedisServer
from tests.stores.deployments import standing


async def test_a_step_in_its_public_form(rig, watch):
    async def take_a_second():
        rig.clock.advance(1)

    proxy = await rig.start()
    reader = await watch(proxy)
    await proxy.call(f"/search?q={PRIVATE}", Answer({"error": PRIVATE}, 500, before=take_a_second))
    assert reader.response.content_type == "text/event-stream"
    event = await reader.next()
    assert event["call"].pop("grade")
    assert event == {
        "version": 1,
        "build": build_name(),
        "type": "step",
        "at": rig.clock.now,
        "run": "job",
        "mode": "enforce",
        "state": "running",
        "final": False,
        "steps": 1,
        "spend": {
            "input_tokens": 0,
            "output_tokens": 0,
            "cost": 0,
            "estimated_tokens": 0,
            "estimated_cost": 0,
        },
        "decision": "allow",
        "reason": None,
        "detail": None,
        "evidence": [],
        "scope": None,
        "until": None,
        "call": {
            "tool": "api GET /search",
            "upstream": "api",
            "lane": "wire",
            "step": 1,
            "transport": "server-error",
            "outcome": "upstream",
            "seconds": 1,
        },
        "usage": None,
        "signal": None,
        "raised": [],
        "resolved": [],
    }


async def test_a_runs_life_from_completion_to_verdict_to_resume(each_rig, watch):
    proxy = await each_rig.start(limits=QUICK, prices=PRICES)
    reader = await watch(proxy, run="job")
    await proxy.call(run="another")
    await proxy.call("/v1/chat/completions", CHAT_ANSWER, json=CHAT)
    await proxy.until_halted()
    await proxy.call()
    await proxy.order("resume")
    completion, *steps, refusal, resume = events = await reader.until(type="signal")
    assert [event["type"] for event in events] == ["completion", *["step"] * 4, "refusal", "signal"]
    assert completion["usage"] == {
        "upstream": "api",
        "input_tokens": 1000,
        "output_tokens": 200,
        "cost": 0.004,
        "estimated_tokens": 0,
        "estimated_cost": 0,
    }
    assert [event for event in events if event["final"]] == steps[-1:]
    assert (steps[-1]["state"], steps[-1]["decision"], steps[-1]["reason"]) == ("stopped", "stop", "repeat")
    assert refusal["call"]["transport"] == "not-sent"
    assert (resume["signal"]["name"], resume["resolved"]) == ("resume", steps[-1]["raised"])
    assert PRIVATE not in str(events)


async def test_a_callers_text_cannot_forge_an_event(rig, watch):
    proxy = await rig.start()
    reader = await watch(proxy)
    method = "find\n\ndata: {}\u2028\x9b"
    await proxy.call("/rpc", json={"jsonrpc": "2.0", "method": method})
    block = await reader.block()
    assert block.isascii()
    assert rb'"tool":"api find\n\ndata: {}\u2028\u009b"' in block


async def test_an_idle_stream_is_kept_alive(rig, watch, monkeypatch):
    monkeypatch.setattr(stream, "KEEP_ALIVE", 0.01)
    assert await (await watch(await rig.start())).block() == b": keep-alive\n\n"


async def test_a_reader_that_falls_behind_is_told_how_much_it_missed(rig, watch, monkeypatch):
    monkeypatch.setattr(stream, "MOST_WAITING", 2)
    proxy = await rig.start()
    reader = await watch(proxy)
    burst = Answer(before=rig.together(40))
    await asyncio.gather(*(proxy.call(answer=burst, run=f"run-{number}") for number in range(40)))
    await proxy.call(run="last")
    events = (await reader.until(run="last"))[:-1]
    missed = sum(event["missed"] for event in events if event["type"] == "gap")
    assert 0 < missed == 40 - sum(event["type"] == "step" for event in events)
    assert await metric(proxy, "dropped_events_total", output="stream") == missed


@pytest.mark.parametrize("path", ["/api/events", "/metrics"])
async def test_outputs_need_the_token(rig, path):
    assert (await rig.fetch((await rig.start()).admin_url + path)).status == 401


async def heard_from(proxy, reader, run):
    """Calls until the reader hears of one, since a replica takes a moment to learn that it is watched."""
    hearing = asyncio.create_task(reader.until(run=run))

    async def call():
        await proxy.call(*proxy.rig.news(), run=run)
        return hearing.done()

    await eventually(call)
    return await hearing


async def test_one_stream_shows_its_whole_fleet_once_and_no_other(redis_rig, watch):
    watched = await redis_rig.start()
    reader = await watch(watched)
    late = await redis_rig.start()
    stranger = await redis_rig.start(store=redis_rig.store.removesuffix("0") + "1")
    await heard_from(late, reader, "warm-up")
    for run, proxy in {"own": watched, "foreign": stranger, "far": late}.items():
        await proxy.call(run=run)
    await late.call(run="last")
    await late.stop()
    runs = [event["run"] for event in await reader.until(run="last") if event["run"] != "warm-up"]
    assert runs == ["own", "far", "last"]


async def test_the_stream_spans_the_processes_on_the_local_store(rig, watch):
    watched, other = [await rig.start(store="local") for _ in range(2)]
    assert (await heard_from(other, await watch(watched), "far"))[-1]["type"] == "step"


async def test_a_fleet_that_nobody_watches_publishes_no_events(redis_rig, redis):
    async def has_joined():
        return "cmdstat_publish" in redis.info("commandstats")

    redis.config_resetstat()
    with redis.pubsub() as listener:
        listener.psubscribe("headway:*")
        proxy = await redis_rig.start()
        await eventually(has_joined)
        await proxy.call(run="unwatched")
        await proxy.stop()
        heard = list(iter(lambda: listener.get_message(timeout=0.05), None))
    assert any(message["type"] == "pmessage" for message in heard)
    assert "unwatched" not in str(heard)


async def test_the_fleets_stream_comes_back_with_redis(tmp_path, watch):
    with RedisServer(tmp_path) as server:
        async with rigged(server.url) as rig:
            watched, other = await rig.start(), await rig.start()
            reader = await watch(watched)
            await heard_from(other, reader, "before")
            server.stop()
            server.start()
            assert (await heard_from(other, reader, "after"))[-1]["type"] == "step"


async def test_an_idle_channel_pings_redis_and_goes_on_listening(tmp_path):
    with RedisServer(tmp_path) as server, Redis.from_url(server.url) as redis:

        async def has_pinged():
            return any(client["sub"] == "1" and client["cmd"] == "ping" for client in redis.client_list())

        channel, heard = RedisChannel(server.url, "news", ping_after=0.005), asyncio.Queue()
        listening = asyncio.create_task(channel.listen(lambda: heard.put("joined"), heard.put))
        await eventually(has_pinged)
        await channel.publish(b"hello")
        assert [await heard.get(), await heard.get()] == ["joined", b"hello"]
        await cancel_and_wait(listening)
        await channel.close()


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
async def test_the_stream_spans_a_fleet_on_sentinel_or_cluster(request, watch, kind):
    async with rigged(standing(request, kind).url) as rig:
        watched, other = await rig.start(), await rig.start()
        assert (await heard_from(other, await watch(watched), "far"))[-1]["type"] == "step"
