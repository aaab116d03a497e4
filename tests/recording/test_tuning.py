"""What `headway replay` says of a recording under other settings."""

import json
from pathlib import Path

import pytest

from tests.engine.llm.histories import loop
from tests.engine.llm.provider import provided
from tests.harness import Answer

GOLDEN = Path(__file__).with_name("version_1.jsonl")  # Never write it again: users have such files.
PAGE = Answer({"title": "Opening hours", "text": "Open daily from nine"})
URL = "http://127.0.0.1:1"


async def record_a_loop(rig, **settings):
    proxy = await rig.start(**settings)
    for _ in range(20):
        await proxy.call(answer=PAGE)
    await proxy.stop()


async def test_other_limits_show_what_changed(rig, tape):
    await record_a_loop(rig, mode="observe")
    (same,), (patient,) = tape.json(), tape.json(limits={"sensitivity": "patient"})
    assert (same["halt_after"], same["changed"], same["changes"], same["partial"]) == (10, False, [], False)
    assert (patient["halt_after"], patient["recorded"]["halt_after"], patient["unknown_calls"]) == (20, 10, 0)
    assert patient["changes"][0] == {
        "step": 10,
        "kind": "step",
        "tool": "api GET /search",
        "recorded": {"decision": "stop", "reason": "repeat", "scope": "run"},
        "now": {"decision": "replan", "reason": "repeat", "scope": None},
    }
    words = tape.replay(tape.path, limits={"max_steps": 2}).stdout
    assert "stop   (was allow) The run has used 2 of its 2 steps." in words
    assert (
        "Changed: now halted after call 2 (step-budget); when recorded, halted after call 10 (repeat)."
        in words
    )
    assert "Changed from the recording: 1 of 1. Newly halted: 0. Halted earlier: 1." in words


async def test_refused_calls_are_unknown(rig, tape):
    await record_a_loop(rig)
    exempt = {"api": {"url": URL, "tools": {"GET /search": {"exempt": True}}}}
    (run,) = tape.json(upstreams=exempt)
    assert (run["halt_after"], run["unknown_calls"], run["changes"][-1]["now"]) == (None, 10, None)
    assert "Refused calls that would now be sent: 10." in tape.replay(tape.path, upstreams=exempt).stdout


async def test_new_rules_need_bodies(rig, tape):
    await record_a_loop(rig, mode="observe")
    ruled = {"api": {"url": URL, "tools": {"GET /search": {"failed_when": "title"}}}}
    assert "act as they did when recorded: failed_when" in tape.replay(tape.path, upstreams=ruled).stderr
    assert not tape.json(upstreams=ruled)[0]["changed"]
    replayed = [tape.json(tape.bodies, upstreams=one, limits={"failure_cap": 5})[0] for one in ({}, ruled)]
    assert [(run["halt_after"], run["reason"]) for run in replayed] == [(10, "repeat"), (5, "failure-cap")]


async def test_bodies_say_how_long_a_call_took(rig, tape):
    async def block():
        rig.clock.advance(20)

    proxy = await rig.start()
    await proxy.call(answer=Answer(before=block))
    await proxy.stop()
    assert json.loads(tape.bodies.read_text())["steps"][0]["duration"] == 20


async def test_bodies_keep_lanes_apart_and_progress_in_place(rig, tape):
    async with provided(rig) as provider:
        client = await provider.start()
        for _ in range(12):
            await client.proxy.call(answer=PAGE)
            await client.proxy.own("runs/job/progress", "POST")
        await client.until_stopped("chat", wait=1)
        await client.proxy.stop()
    assert [run["halt_after"] for run in tape.json(tape.bodies)] == [None, 10]


async def test_a_run_that_began_earlier_is_marked(rig, tape):
    async with provided(rig) as provider:
        client = await provider.start()
        await client.play("chat", loop(3))
        await client.proxy.stop()
    tape.path.write_text("".join(tape.path.read_text().splitlines(keepends=True)[3:]))
    assert tape.json()[0]["partial"]


def test_version_1_opens_under_the_defaults(tape):
    runs = tape.json(GOLDEN)
    assert [run["recorded"]["halt_after"] for run in runs] == [4, 7, 4, 0]
    assert [run["halt_after"] for run in runs] == [
        None,
        None,
        None,
        0,
    ]  # Each loop ends before the 10th call.


def test_version_1_gives_its_halts_under_the_limits_that_it_had(tape):
    result = tape.replay("--json", GOLDEN, limits={"sensitivity": "strict"})
    assert (result.exit_code, result.stderr) == (
        0,
        "Lines lost while recording: 1. Verdicts may differ for that alone.\n",
    )
    runs = {run["id"].partition("-")[0]: run for run in map(json.loads, result.stdout.splitlines())}
    changes = {
        (name, one["step"]): (one["recorded"]["decision"], one["now"]["decision"])
        for name, run in runs.items()
        for one in run["changes"]
    }
    # Only what leads up to a halt differs.
    assert changes == {
        ("wire", 2): ("allow", "warn"),
        ("talk", 2): ("allow", "warn"),
        ("caller", 4): ("warn", "replan"),
    }
    endings = {name: (run["halt_after"], run["reason"]) for name, run in runs.items()}
    assert endings == {
        "wire": (4, "repeat"),
        "caller": (7, "throttle-ignored"),
        "talk": (4, "repeat"),
        "keys": (0, "permanent-failure"),
    }


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":1', '"version":2', "version 2, but this release reads up to 1; upgrade Headway"),
        ('"names":"', '"names":"AAAA', "fingerprints in this line of a recording are damaged"),
        ('"origin":"stated"', '"origin":7', "$.origin"),
        ("}\n", "\n", "was cut short"),
    ],
)
def test_a_damaged_line_is_named_and_the_rest_is_judged(tape, old, new, cause):
    tape.path.write_text(GOLDEN.read_text().replace(old, new, 1))
    result = tape.replay("--json", tape.path)
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 4)
    assert f"{tape.path}:1: " in result.stderr
    assert cause in result.stderr
