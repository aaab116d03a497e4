"""`headway demo`, with the default limits."""

import logging
import re
from dataclasses import replace

import pytest
from click.testing import CliRunner

from headway_proxy.cli.main import main
from headway_proxy.demo.scenarios import SCENARIOS

ENDINGS = {
    "exact": "stop, repeat",
    "semantic": "stop, rewording",
    "empty": "stop, repeat",
    "trap": "stop, rewording",
    "cycle": "stop, ",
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
    monkeypatch.setitem(SCENARIOS, "calc", replace(SCENARIOS["calc"], ending="stop"))
    result = demo("calc")
    assert result.exit_code == 1
    assert "did not end as expected: calc" in result.stderr
