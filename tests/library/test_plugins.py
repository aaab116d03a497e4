"""Plug-ins: found by name, heard in the proxy, replay and the library, and harmless when they fail."""

import asyncio
import json
import subprocess
import sys
import zipfile
from pathlib import Path
from uuid import uuid4

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from headway_detectors import Guard, ToolEvent
from headway_detectors.plugins import Classification, Level, Outcome, Plugin, Signal
from headway_proxy.cli.main import main
from tests.engine.llm.histories import TASK, used
from tests.engine.llm.provider import provided
from tests.harness import PATIENCE, Answer

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
DECLINED = {"response_code": "51"}
LOOP = [ToolEvent("search", {"q": "the opening hours"}, "Opening hours\nDirections\nContact us")] * 5
QUESTIONS = ["cheap flights to Paris", "low-cost airfare for Paris", "budget plane tickets Paris"]
UNRELATED = ["history of tea", "repair a bicycle", "sonnet about winter", "whale song", "tax law basics"]


@pytest.fixture(scope="module")
def example_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=EXAMPLE, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def example(example_site, monkeypatch):
    monkeypatch.syspath_prepend(example_site)
    return "card-declines"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def installed(source):
        name = f"rule_{uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(f"from headway_detectors.plugins import *\n{source}\n")
        metadata = tmp_path / f"{name}-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[headway.plugins]\n{name} = {name}:plugin\n")
        monkeypatch.syspath_prepend(tmp_path)
        return name

    return installed


def verdicts(events, *plugins):
    return [step.verdict for step in Guard(plugins=plugins).watch(events)]


def searches(questions):
    return [ToolEvent("search", {"q": question}, "[]") for question in questions]


def replayed(tmp_path, plugins):
    steps = [{"tool": "charge", "args": {"cents": cents}, "result": DECLINED} for cents in (900, 500, 100)]
    (tmp_path / "headway.yaml").write_text(f"plugins: [{plugins}]")
    arguments = ["replay", "--json", "-c", str(tmp_path / "headway.yaml"), "-"]
    return CliRunner().invoke(main, arguments, json.dumps({"id": "pay", "steps": steps}))


async def test_the_example_acts_through_a_proxy_only_when_named(each_rig, example):
    async def pay(proxy, run):
        return [
            await proxy.call("/charge", Answer(DECLINED), run=run, json={"cents": n}) for n in (900, 500, 100)
        ]

    plain = await pay(await each_rig.start(), "plain")
    assert [(seen["Outcome"], seen["Scope"]) for seen in plain] == [("success", None)] * 3
    proxy = await each_rig.start(plugins=[example])
    first, second, third = await pay(proxy, "job")
    assert (first["Outcome"], first.decision) == ("rejected", "replan")
    assert "another way to pay" in first["Advice"]
    assert (second.halt, second.json(), third.refused) == (("stop", "card-declined", "calls"), DECLINED, True)
    assert not (await proxy.call(*each_rig.news())).refused


async def test_the_example_acts_in_a_conversation(rig, example):
    async with provided(rig) as provider:
        client = await provider.start(plugins=[example])
        seen = await client.play("chat", [TASK, used(name="charge", result=json.dumps(DECLINED))])
    assert seen[-1]["Reason"] == "card-declined"
    assert "another way to pay" in provider.asked[-1].notes[0]


def test_the_example_acts_in_replay_and_the_library(tmp_path, example):
    summary = json.loads(replayed(tmp_path, example).stdout)
    assert (summary["halt_after"], summary["reason"]) == (2, "card-declined")
    charges = [ToolEvent("charge", {"cents": cents}, DECLINED) for cents in (900, 500)]
    assert [verdict.decision for verdict in verdicts(charges, example)] == ["replan", "stop"]


def test_an_unknown_name_lists_the_installed_ones(tmp_path, example):
    result = replayed(tmp_path, "card-decline")
    assert result.exit_code == 2
    assert "no plug-in named 'card-decline'; those installed are card-declines" in result.stderr
    with pytest.raises(ValueError, match="those installed are card-declines"):
        Guard(plugins=["card-decline"])


def test_a_classifier_may_give_a_bare_outcome():
    step = Guard(plugins=[Plugin(classifier=lambda answer: Outcome.VALIDATION)]).judge(LOOP[0])
    assert (step.classification.outcome, step.classification.failed) == ("validation", True)


def test_an_embedder_decides_what_is_close():
    def one_topic(text):
        return [1.0, 2.0, 3.0]

    def apart(text):  # With no negative number, as a bag of words has none.
        return [float(text == question) for question in QUESTIONS]

    def grades(questions, *plugins):
        return {step.grade for step in Guard(plugins=plugins).watch(searches(questions))}

    assert grades(UNRELATED) == grades(QUESTIONS, Plugin(embedder=apart)) == {"progress"}
    assert "reworded" in grades(QUESTIONS) & grades(UNRELATED, Plugin(embedder=one_topic))


def test_a_policy_may_drop_or_change_signals():
    def only_warn(signals, window):
        return [replace(signal, level=Level.WARN) for signal in signals]

    assert {one.decision for one in verdicts(LOOP, Plugin(policy=lambda signals, window: []))} == {"allow"}
    assert verdicts(LOOP, Plugin(policy=only_warn))[-1].decision == "warn"


def test_advice_replaces_the_built_in_words_on_one_line():
    told = verdicts(LOOP, Plugin(advice=lambda signal, window: f"Ask the desk.\r\nNo {signal.reason}."))[3]
    assert (told.decision, told.advice) == ("replan", "Ask the desk. No repeat.")


def signal(**changes):
    return replace(Signal("mine", Level.HALT, "It is so.", "Stop.", ()), **changes)


def fail(*arguments):
    raise KeyError("private words")


@pytest.mark.parametrize(
    ("role", "function"),
    [
        *(
            (role, function)
            for role in ("classifier", "embedder", "detector", "policy", "advice")
            for function in (fail, lambda *_: sys.exit(1), lambda *_: object(), "not a function")
        ),
        ("classifier", lambda _: Classification("ok", Outcome.RUNTIME)),
        ("classifier", lambda _: Classification("ok", "splendid")),
        ("classifier", lambda _: Classification("ok", Outcome.PENDING, wait=float("nan"))),
        ("embedder", lambda _: [0.0, 0.0]),
        ("embedder", lambda _: [[1.0, 2.0]]),
        ("embedder", lambda _: [1.0, float("inf")]),
        ("detector", lambda _: signal(reason="Two\r\nLines")),
        ("detector", lambda _: signal(reason="operator")),
        ("detector", lambda _: signal(level=3)),
        ("detector", lambda _: signal(pause=-1)),
        ("detector", lambda _: signal(detail=None)),
        ("detector", lambda _: signal(evidence=[1])),
        ("policy", lambda *_: [None]),
        ("advice", lambda *_: " "),
    ],
)
def test_a_faulty_function_changes_nothing_and_is_logged_once(role, function, caplog):
    events = [*searches(QUESTIONS), *LOOP]
    assert verdicts(events, Plugin(**{role: function})) == verdicts(events)
    (logged,) = caplog.messages
    assert f"The {role} of" in logged
    assert "private" not in logged


@pytest.mark.parametrize(
    "source",
    [
        "import a_missing_module",
        "raise SystemExit",
        "plugin = 7",
        "plugin = Plugin(classifier=lambda answer: 1 / 0)",
        "plugin = Plugin(detector=lambda window: 'halt')",
    ],
)
async def test_a_broken_plugin_leaves_traffic_alone(rig, install, source, caplog):
    name = install(source)
    plain = await (await rig.start()).until_halted()
    seen = await (await rig.start(plugins=[name])).until_halted()
    assert [(one.halt, one.body, one["Degraded"]) for one in seen] == [
        (one.halt, one.body, None) for one in plain
    ]
    assert sum(name in message for message in caplog.messages) == 1


GATED = """
import threading
asked, gate = threading.Event(), threading.Event()

def slowly(answer):
    def hook(*_):
        asked.set()
        gate.wait(30)
        return answer
    return hook

plugin = Plugin({})
"""
SLOW = {
    "classifier=slowly(Outcome.EMPTY)": ("Outcome", "empty"),
    "detector=slowly(Signal('mine', Level.WARN, 'Look.', '', ()))": ("Reason", "mine"),
}


@pytest.mark.parametrize("hook", SLOW)
async def test_a_slow_plugin_holds_up_only_its_own_call_and_is_heard(each_rig, install, hook):
    name = install(GATED.format(hook))
    proxy, module = await each_rig.start(plugins=[name]), sys.modules[name]
    call = asyncio.create_task(proxy.call(*each_rig.news()))
    await asyncio.to_thread(module.asked.wait, PATIENCE)
    assert (await proxy.own("health")).status == 200
    assert not call.done()
    module.gate.set()
    header, value = SLOW[hook]
    assert (await call)[header] == value


async def test_a_plugin_that_hangs_is_left_out(rig, install, monkeypatch, caplog):
    monkeypatch.setattr("headway_proxy.engine.plugin_threads.TIME_LIMIT", 0.05)
    name = install(GATED.format("classifier=slowly(Outcome.EMPTY)"))
    proxy, module = await rig.start(plugins=[name]), sys.modules[name]
    seen = [await proxy.call(*rig.news()) for _ in range(3)]
    module.gate.set()
    assert [(each["Outcome"], each["Degraded"]) for each in seen] == [("success", None)] * 3
    assert sum("gave no answer" in message for message in caplog.messages) == 1
