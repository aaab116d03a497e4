"""Every release must open a run that the first one stored. Never regenerate `format_1.json`.

It is the Redis hash of a run named `job`, in base64: a snapshot of 32 entries, and the 6 that follow it.
"""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from headway_detectors.calls import Cause
from headway_detectors.state.halts import Halt
from headway_detectors.state.run import Entry
from headway_detectors.verdict import Decision, Scope, Verdict
from tests.stores.entries import put

STORED = json.loads(Path(__file__).with_name("format_1.json").read_text())


@pytest.fixture
def stored(redis):
    redis.hset(STORED["key"], mapping={name: b64decode(value) for name, value in STORED["fields"].items()})


@pytest.fixture
async def proxy(stored, redis_rig):
    redis_rig.clock.now = STORED["now"]
    return await redis_rig.start({"limits": {"max_steps": 36}})


async def test_its_steps_and_halts_are_reported(proxy):
    state = await proxy.state()
    assert (state["state"], state["steps"], state["started_at"]) == ("paused", 36, 1_800_000_005)
    assert [(halt["reason"], halt["scope"], halt["evidence"], halt["until"]) for halt in state["halts"]] == [
        ("permanent-failure", "upstream", [4, 5], None),
        ("throttle-ignored", "calls", [33, 34, 35], 1_800_000_763),
        ("operator", "run", [], None),
    ]
    assert [step["step"] for step in state["window"]] == list(range(1, 37))
    assert [(step["tool"], step["outcome"], step["grade"]) for step in state["window"][2::31]] == [
        ("api GET /search", "empty", "reworded"),
        ("api GET /quotes", "rejected", "hasty"),
    ]


async def test_what_only_the_judge_reads_is_there_too(stored, shared):
    state = await shared.open().read("job")
    lane = state.lanes["wire"]
    reworded, refused, throttled = lane.steps[2], lane.steps[3], lane.steps[33]
    assert len(reworded.wording.word_list()) == len(["how", "are", "cancelled", "flights", "refunded"])
    assert reworded.wording.meaning
    assert reworded.call in lane.seen
    assert (throttled.classification.cause, throttled.classification.wait) == (Cause.THROTTLE, 600)
    assert set(state.halts[0].failed_credentials) == {refused.credential}
    assert state.halts[1].tools == ("api GET /quotes",)
    assert (lane.count, state.refusals.count) == (36, 1)


async def test_it_is_still_halted_and_can_go_on_with_its_counts(proxy):
    assert (await proxy.call()).status == 423
    await proxy.order("resume")
    first, second = [await proxy.call(*proxy.rig.news()) for _ in range(2)]
    assert (first["Step"], first["Scope"]) == ("37", None)
    assert second.halt == ("stop", "step-budget", "upstream")


@pytest.mark.parametrize(
    "covers", [{"tools": ("api GET /zorblax/quotes",)}, {"questions": (bytes.fromhex("1b242b4d4730"),)}]
)
async def test_a_halt_holds_though_its_tools_name_now_hides_a_word(shared, redis_rig, covers):
    """Both are as the first release stored them."""
    halt = Halt(Verdict(Decision.PAUSE, "repeat", scope=Scope.CALLS), "wire", "api", **covers)
    await put(shared.open(), Entry(1.0, halts=(halt,)))
    proxy = await redis_rig.start({}, secret="s" * 32)
    refused, other = await proxy.call("/zorblax/quotes?q=x"), await proxy.call("/quuxle/quotes?q=x")
    assert (refused.status, other.status) == (423, 200)
    assert "zorblax" not in refused["Tool"]
