"""`headway demo`, with the default limits."""

import asyncio
import json
import logging
import os
import re
import signal
import sys
from asyncio.subprocess import PIPE

import pytest
from click.testing import CliRunner

from headway_proxy.cli.main import main
from headway_proxy.demo.scenarios import SCENARIOS
from tests.harness import Answer, bearer

ENDINGS = {
    "exact": "stop, repeat",
    "semantic": "stop, rewording",
    "empty": "stop, repeat",
    "noise": "stop, repeat",
    "trap": "stop, rewording",
    "cycle": "stop, cycle",
    "auth": "stop, permanent-failure",
    "failed-200": "stop, failure-cap",
    "throttled": "pause, throttle-ignored, for 1",
    "progress": "Finished.",
    "recovery": "Finished.",
    "batch": "Finished.",
    "calc": "Finished.",
}
STEP = re.compile(r"^ +\d+  .{36} (\d{3}) (\S+) +(\w+)", re.MULTILINE)


def demo(*arguments):
    logger = logging.getLogger("headway")
    level = logger.level
    result = CliRunner().invoke(main, ["demo", *arguments])
    logger.setLevel(level)
    return result


@pytest.fixture(scope="module")
def shown():
    result = demo()
    assert (result.exit_code, result.stderr) == (0, "")
    return {part.partition(":")[0]: part for part in result.stdout.split("\n\n")[:-1]}


def column(text, index):
    return [step[index] for step in STEP.findall(text)]


def test_every_scenario_ends_as_promised(shown):
    assert list(shown) == list(ENDINGS)
    for name, ending in ENDINGS.items():
        assert ending in shown[name].splitlines()[-1], shown[name]


def test_an_exact_loop_shows_each_decision_and_then_the_refusal(shown):
    assert list(dict.fromkeys(column(shown["exact"], 2))) == ["allow", "warn", "replan", "stop"]
    assert STEP.findall(shown["exact"])[-2:] == [("200", "empty", "stop"), ("400", "refused", "stop")]


def test_a_failure_inside_a_200_is_shown_as_one(shown):
    assert {step[:2] for step in STEP.findall(shown["failed-200"])[:-1]} == {("200", "upstream")}


@pytest.mark.parametrize(("name", "calls"), [("progress", 3), ("recovery", 3), ("batch", 50), ("calc", 1)])
def test_honest_work_is_not_even_warned(shown, name, calls):
    assert column(shown[name], 2) == ["allow"] * calls


def test_one_scenario_can_be_chosen_and_a_wrong_name_lists_them():
    assert len(STEP.findall(demo("calc").stdout)) == 1
    wrong = demo("clac")
    assert wrong.exit_code == 2
    assert all(name in wrong.stderr for name in ENDINGS)


def test_an_unexpected_ending_is_an_error(monkeypatch):
    monkeypatch.setitem(SCENARIOS, "calc", SCENARIOS["calc"]._replace(ending="stop"))
    result = demo("calc")
    assert result.exit_code == 1
    assert "did not end as expected: calc" in result.stderr


def completion(message):
    return Answer({"model": "tiny", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


async def test_a_model_that_keeps_calling_is_wrapped_up(rig):
    call = {"id": "1", "type": "function", "function": {"name": "request", "arguments": '{"query": "Oslo"}'}}
    rig.upstream.default = completion({"role": "assistant", "content": "No luck.", "tool_calls": [call]})
    result = await asyncio.to_thread(demo, "exact", "--model", rig.upstream.url, "--model-name", "tiny")
    assert "GET /search?q=Oslo" in result.stdout
    assert "Stopped by Headway: this task was not finished. No luck." in result.stdout
    assert "stop, repeat" in result.stdout
    assert json.loads(rig.upstream.received[-1].body)["tool_choice"] == "none"


async def test_a_server_that_is_no_models_is_named(rig):
    rig.upstream.default = Answer(b"no such page", 404)
    result = await asyncio.to_thread(demo, "calc", "--model", rig.upstream.url)
    assert result.exit_code == 1
    assert "GET /models got 404: no such page\n--model takes the base URL" in result.stderr


async def test_the_dashboard_is_filled_and_plays_a_picked_scenario(rig, tmp_path):
    command = (
        sys.executable,
        "-c",
        "from headway_proxy.cli.main import main; main()",
        "demo",
        "auth",
        "--ui",
    )
    environment = {**os.environ, "HEADWAY_STATE_DIR": str(tmp_path)}
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, env=environment)
    try:
        printed = await asyncio.wait_for(process.stdout.readuntil(b"Pick a scenario"), 60)
        url, token = re.search(r"(http://\S+)/#token=(\S+)", printed.decode()).groups()

        async def ask(path, method="GET"):
            return (await rig.fetch(f"{url}/api/{path}", method=method, headers=bearer(token))).json()

        assert [run["run"] for run in (await ask("runs"))["runs"]] == ["auth"]
        assert [scenario["name"] for scenario in (await ask("demo"))["scenarios"]] == list(ENDINGS)
        assert (await rig.fetch(f"{url}/api/demo/calc", method="POST")).status == 401
        picked = (await ask("demo/calc", "POST"))["run"]
        assert (await ask(f"runs/{picked}"))["steps"] == 1
    finally:
        process.send_signal(signal.SIGINT)
        status = await process.wait()
    assert status == 0
