"""What Prometheus reads."""

import pytest

from headway_proxy.build import build_name
from tests.harness import Answer, rigged
from tests.outputs.outputs import CHAT, CHAT_ANSWER, PRICES, QUICK, metric, scrape
from tests.redis_server import RedisServer


async def test_steps_decisions_refusals_and_spend_are_counted(rig):
    async def take_two_seconds():
        rig.clock.advance(2)

    profiles = {"trial": {"runs": "trial", "mode": "observe"}}
    proxy = await rig.start(limits=QUICK, prices=PRICES, profiles=profiles)
    await proxy.call("/v1/chat/completions", CHAT_ANSWER, json=CHAT)
    await proxy.until_halted()
    await proxy.call()
    await proxy.order("resume")
    await proxy.until_halted("/x", Answer(before=take_two_seconds), run="trial", upstream="other")
    for name, labels, expected in [
        ("build_info", {"build": build_name()}, 1),
        ("steps_total", {"upstream": "api", "transport": "ok", "outcome": "empty"}, 4),
        ("decisions_total", {}, 8),
        ("decisions_total", {"decision": "stop", "reason": "repeat", "mode": "enforce"}, 1),
        ("decisions_total", {"decision": "stop", "mode": "observe"}, 1),
        ("refusals_total", {"upstream": "api", "reason": "repeat"}, 1),
        ("findings_total", {"reason": "repeat"}, 2),
        ("signals_total", {"signal": "resume"}, 1),
        ("completions_total", {"upstream": "api"}, 1),
        ("tokens_total", {"direction": "input"}, 1000),
        ("tokens_total", {"direction": "output"}, 200),
        ("cost_dollars_total", {}, 0.004),
        ("call_duration_seconds_bucket", {"upstream": "other", "le": "1.0"}, 0),
        ("call_duration_seconds_bucket", {"upstream": "other", "le": "2.5"}, 4),
        ("call_duration_seconds_sum", {}, 8),
        ("run_duration_seconds_count", {"state": "stopped"}, 2),
        ("degraded_calls_total", {}, 0),
    ]:
        assert await metric(proxy, name, **labels) == pytest.approx(expected), (name, labels)


async def test_nothing_that_an_agent_names_becomes_a_label(rig):
    proxy = await rig.start()
    await proxy.call("/mine", run="mine", headers={"Headway-Tool": "mine"})
    await proxy.call("/v1/chat/completions", CHAT_ANSWER, json=CHAT | {"model": "mine"})
    step = {"tool": "mine", "upstream": "mine", "args": {}, "result": "mine"}
    assert (await proxy.own("runs/job/steps", "POST", json={"steps": [step]})).status == 200
    assert await metric(proxy, "steps_total", upstream="_other") == 1
    samples = await scrape(proxy)
    assert all(sample.name.startswith("headway_") for sample in samples)
    assert not any(sample.name.endswith("_created") for sample in samples)
    assert "mine" not in str(samples)
    assert "tiny" not in str(samples)


async def test_degraded_calls_are_counted(tmp_path):
    with RedisServer(tmp_path) as server:
        async with rigged(server.url) as rig:
            proxy = await rig.start()
            server.stop()
            assert [(await proxy.call())["Degraded"] for _ in range(3)] == ["store"] * 3
            assert await metric(proxy, "degraded_calls_total", part="store") == 3
