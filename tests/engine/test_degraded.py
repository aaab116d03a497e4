"""When the store or the judge fails, traffic flows and says so, unless it is set to fail closed."""

import signal

import pytest

from headway_proxy.protocols.rest import Rest
from tests.harness import Answer, eventually, rigged
from tests.redis_server import RedisServer


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
async def fragile(own_redis):
    async with rigged(own_redis.url) as made:
        yield made


async def judged_again(proxy):
    async def probe():
        seen = await proxy.call(wait=0)
        return None if seen["Degraded"] else seen

    return await eventually(probe)


async def test_an_upstreams_fault_is_named_without_the_store(fragile, own_redis):
    own_redis.stop()
    seen = await (await fragile.start()).call(answer=Answer(hang_up=True))
    assert (seen.status, seen["Degraded"], seen["Transport"]) == (502, "store", "unreachable")


async def test_calls_flow_without_redis_and_are_judged_when_it_comes(fragile, own_redis, caplog):
    own_redis.stop()
    proxy = await fragile.start(secret=None)
    for _ in range(3):
        seen = await proxy.call(answer=Answer(b"lamps"))
        assert (seen.status, seen.body, seen.decision, seen["Degraded"]) == (200, b"lamps", "allow", "store")
    assert caplog.text.count("because the store failed") == 1
    ready = await proxy.own("ready")
    assert (ready.status, ready.json()["status"]) == (200, "degraded")
    assert (await proxy.order("stop")).status == 503
    own_redis.start()
    assert (await judged_again(proxy))["Step"] == "1"


async def test_a_frozen_redis_holds_no_call_for_long_and_keeps_its_halts(fragile, own_redis):
    proxy = await fragile.start()
    await proxy.until_halted()
    own_redis.process.send_signal(signal.SIGSTOP)
    seen = await proxy.call(run="another")
    assert (seen.status, seen["Degraded"]) == (200, "store")
    assert (await proxy.call()).refused
    own_redis.process.send_signal(signal.SIGCONT)
    assert (await judged_again(proxy)).refused


async def test_a_redis_that_restarts_empty_between_calls_costs_no_call_its_verdict(fragile, own_redis):
    proxy = await fragile.start()
    await proxy.call()
    own_redis.stop()
    own_redis.start()
    await proxy.own("health")  # Lets the proxy's loop notice the closed connection.
    seen = await proxy.call()
    assert (seen["Degraded"], seen["Step"]) == (None, "1")


async def test_failing_closed_refuses_new_calls_but_never_hides_an_answer(fragile, own_redis):
    async def lose_redis():
        own_redis.stop()

    proxy = await fragile.start(on_error="closed")
    sent = await proxy.call(answer=Answer({"paid": 5}, before=lose_redis))
    assert (sent.status, sent.json(), sent["Degraded"]) == (200, {"paid": 5}, "store")
    seen = await proxy.call()
    assert (seen.status, seen.refused, seen["Degraded"]) == (503, True, "store")
    assert (seen.json()["error"]["code"], seen.headers["Retry-After"]) == ("degraded", "5")
    assert len(fragile.upstream.received) == 1
    assert [(await proxy.own(path)).status for path in ("health", "ready")] == [200, 503]


@pytest.mark.parametrize("method", ["read_request", "read_response"])
async def test_a_fault_in_the_judge_is_marked_and_logged_without_the_calls_text(
    rig, monkeypatch, caplog, method
):
    private = "a patient's name"

    def fail(*arguments):
        raise ValueError(private)

    proxy = await rig.start()
    monkeypatch.setattr(Rest, method, fail)
    seen = await proxy.call(answer=Answer(b"lamps"))
    assert (seen.body, seen["Degraded"]) == (b"lamps", "judge")
    assert "ValueError" in caplog.text
    assert private not in caplog.text


@pytest.mark.parametrize(
    "answer",
    [
        Answer(b'{"error": "bad \\ud800 name"}', 422),
        Answer(b"Error: caf\xe9 \xff\x00", 500),
        Answer({"error": "Slow down", "retry_after": 10**30}, 429),
        Answer({}, 429, {"Retry-After": "9" * 400}),
        Answer(b"[" * 5000),
    ],
    ids=["surrogate", "not-utf-8", "long-wait", "endless-wait", "deep"],
)
async def test_odd_calls_and_answers_can_be_judged_and_stored(each_rig, answer):
    proxy = await each_rig.start()
    call = b'{"jsonrpc": "2.0", "method": "find \\ud800", "params": ["a \\udfff b"]}'
    answers = await proxy.until_halted("/%ff?q=%ff+%00", answer, data=call, wait=0.01)
    assert {seen["Degraded"] for seen in answers} == {None}
    assert (await proxy.state())["steps"] == len(answers)
