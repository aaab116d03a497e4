"""What `headway replay` says of a recording under other settings."""

import json
from pathlib import Path

import pytest

from tests.harness import Answer
from tests.llm.histories import loop
from tests.llm.provider import provided

GOLDEN = Path(__file__).with_name("version_1.jsonl")  # Never write it again: users have such files.
PAGE = Answer({"title": "Opening hours", "text": "Open daily from nine"})
URL = "http://127.0.0.1:1"


async def record_a_loop(rig, **settings):
    proxy = await rig.start(**settings)
    for _ in range(8):
        await proxy.call(answer=PAGE)
    await proxy.stop()


async def test_other_limits_show_what_changed(rig, tape):
    await record_a_loop(rig, mode="observe")
    (same,), (patient,) = tape.json(), tape.json(limits={"sensitivity": "patient"})
    assert (same["halt_after"], same["changed"], same["changes"], same["partial"]) == (4, False, [], False)
    assert (patient["halt_after"], patient["recorded"]["halt_after"], patient["unknown_calls"]) == (7, 4, 0)
    assert patient["changes"][0] == {
        "step": 3,
        "kind": "step",
        "tool": "api GET /search",
        "recorded": {"decision": "replan", "reason": "repeat", "scope": None},
        "now": {"decision": "allow", "reason": None, "scope": None},
    }
    words = tape.replay(tape.path, limits={"max_steps": 2}).stdout
    assert "stop   (was allow) The run has used 2 of its 2 steps." in words
    assert (
        "Changed: now halted after call 2 (step-budget); when recorded, halted after call 4 (repeat)."
        in words
    )
    assert "Changed from the recording: 1 of 1. Newly halted: 0. Halted earlier: 1." in words


async def test_refused_calls_are_unknown(rig, tape):
    await record_a_loop(rig)
    exempt = {"api": {"url": URL, "tools": {"GET /search": {"exempt": True}}}}
    (run,) = tape.json(upstreams=exempt)
    assert (run["halt_after"], run["unknown_calls"], run["changes"][-1]["now"]) == (None, 4, None)
    assert "Refused calls that would now be sent: 4." in tape.replay(tape.path, upstreams=exempt).stdout


async def test_new_rules_need_bodies(rig, tape):
    await record_a_loop(rig, mode="observe")
    ruled = {"api": {"url": URL, "tools": {"GET /search": {"failed_when": "title"}}}}
    assert "act as they did when recorded: failed_when" in tape.replay(tape.path, upstreams=ruled).stderr
    assert not tape.json(upstreams=ruled)[0]["changed"]
    assert [tape.json(tape.bodies, upstreams=one)[0]["halt_after"] for one in ({}, ruled)] == [4, 5]


async def test_bodies_keep_lanes_apart_and_progress_in_place(rig, tape):
    async with provided(rig) as provider:
        client = await provider.start()
        for _ in range(6):
            await client.proxy.call(answer=PAGE)
            await client.proxy.own("runs/job/progress", "POST")
        await client.until_stopped("chat")
        await client.proxy.stop()
    assert [run["halt_after"] for run in tape.json(tape.bodies)] == [None, 4]


async def test_a_run_that_began_earlier_is_marked(rig, tape):
    async with provided(rig) as provider:
        client = await provider.start()
        await client.play("chat", loop(3))
        await client.proxy.stop()
    tape.path.write_text("".join(tape.path.read_text().splitlines(keepends=True)[3:]))
    assert tape.json()[0]["partial"]


def test_version_1_still_opens(tape):
    result = tape.replay("--json", GOLDEN)
    assert (result.exit_code, result.stderr) == (
        0,
        "Lines lost while recording: 1. Verdicts may differ for that alone.\n",
    )
    runs = {run["id"].partition("-")[0]: run for run in map(json.loads, result.stdout.splitlines())}
    endings = {name: (run["halt_after"], run["reason"], run["changed"]) for name, run in runs.items()}
    assert endings == {
        "wire": (4, "repeat", False),
        "caller": (7, "throttle-ignored", False),
        "talk": (4, "repeat", False),
        "keys": (0, "permanent-failure", False),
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
