"""The guard, as an agent in the same process uses it."""

import asyncio
import inspect
import itertools
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import pytest

import headway_detectors
from headway_detectors import Budget, Guard, HaltedError, Limits, Result, ToolRules
from tests.harness import Clock
from tests.judging.cases import reported_healthy, reported_loops
from tests.judging.script import cases_in, play

PAGE = "Opening hours\nDirections\nContact us"
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def steps():
    return []


@pytest.fixture
def guard(clock, steps):
    return Guard(clock=clock, on_step=steps.append)


def until_refused(tool, *args, most=30):
    results = []
    for _ in range(most):
        try:
            results.append(tool(*args))
        except HaltedError as halt:
            return results, halt
    raise AssertionError("no call was refused")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def test_a_halt_hides_no_result_and_refuses_the_next_call(guard, steps):
    ran = []
    results, halt = until_refused(guard.tool(lambda query: ran.append(query) or PAGE), "x")
    assert (results, ran) == ([PAGE] * 10, ["x"] * 10)
    assert [step.verdict.decision for step in steps] == [
        "allow",
        "allow",
        "warn",
        *["replan"] * 6,
        "stop",
        "stop",
    ]
    assert (halt.verdict.reason, halt.verdict.scope, steps[-1].classification) == ("repeat", "run", None)
    assert "same answer 10 times" in str(pickle.loads(pickle.dumps(halt)))


async def test_an_async_tool_keeps_its_signature_and_is_halted_too(guard):
    @guard.tool(name="find")
    async def search(query: str, page: int = 1) -> str:
        """Search the site."""
        return PAGE

    assert inspect.iscoroutinefunction(search)
    assert (search.__doc__, list(inspect.signature(search).parameters)) == (
        "Search the site.",
        ["query", "page"],
    )
    for _ in range(3):
        assert [await search("x"), await search(query="x"), await search("x", 1)] == [PAGE] * 3
    assert await search("x") == PAGE
    with pytest.raises(HaltedError, match="call to find"):
        await search("x")


async def test_the_context_manager_is_plain_or_async(guard):
    for _ in range(3):
        with guard.call("search", {"q": "x"}) as call:
            call.result = PAGE
    async with guard.call("search", {"q": "x"}) as call:
        call.result = PAGE
    assert (call.step.number, call.step.grade) == (4, "repeat")
    assert call.advice.startswith("The same call to search got the same answer 4 times. If you are")


def test_advice_is_taken_once_or_added_to_the_result(guard):
    search = guard.tool(advise=True)(lambda: PAGE)
    assert [search(), search(), search(), guard.take_advice()] == [PAGE, PAGE, PAGE, ""]
    advised = search()
    assert advised == f"{PAGE}\n\n{guard.take_advice()}"
    assert guard.take_advice() == ""
    assert "change course" in advised


def http_error(status, **options):
    response = httpx.Response(status, request=httpx.Request("GET", "http://127.0.0.1/"), **options)
    return httpx.HTTPStatusError("It failed.", request=response.request, response=response)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ZeroDivisionError("division by zero"), ("ok", "runtime", "other")),
        (RuntimeError(), ("ok", "runtime", "other")),
        (LookupError("No results found"), ("ok", "runtime", "other")),
        (TimeoutError(), ("timeout", "upstream", "outage")),
        (asyncio.CancelledError(), ("timeout", "upstream", "outage")),
        (ConnectionResetError(), ("unreachable", "upstream", "outage")),
        (http_error(429, headers={"Retry-After": "9"}), ("client-error", "rejected", "throttle")),
        (http_error(401, json={"error": "Token expired"}), ("client-error", "rejected", "credential")),
    ],
    ids=repr,
)
def test_an_exception_is_a_failure_and_is_raised_again(guard, error, expected):
    with pytest.raises(type(error)) as raised, guard.call("tool") as call:
        raise error
    found = call.step.classification
    assert raised.value is error
    assert (found.transport, found.outcome, found.cause) == expected


def test_a_timed_pause_ends_by_the_given_clock(guard, clock):
    fetch = guard.tool(lambda: Result("Slow down", 429, {"retry-after": "60"}))
    _, halt = until_refused(fetch)
    assert (halt.verdict.decision, halt.verdict.until) == ("pause", clock.now + 60)
    clock.advance(60)
    assert fetch().status == 429


def test_only_a_resume_lifts_a_halt(guard):
    search = guard.tool(lambda: PAGE)
    for _ in range(6):
        search()
        guard.progress()
    until_refused(search)
    guard.progress()
    assert until_refused(search)[0] == []
    guard.resume()
    assert (search(), guard.verdict.halts) == (PAGE, False)


def test_observing_refuses_and_says_nothing():
    guard = Guard(observe=True)
    search = guard.tool(advise=True)(lambda: PAGE)
    assert [search() for _ in range(12)] == [PAGE] * 12
    assert (guard.verdict.decision, guard.take_advice()) == ("stop", "")


def test_a_tool_has_its_own_settings(guard, steps):
    poll = guard.tool(exempt=True, rules=ToolRules(failed_when="colour == 'red'"))(lambda: {"colour": "red"})
    for _ in range(12):
        poll()
    assert {(step.classification.outcome, step.verdict.decision) for step in steps} == {("runtime", "allow")}


def test_a_budget_holds_across_threads_and_can_be_raised():
    guard, entered = Guard(budget=Budget(max_steps=5)), threading.Barrier(16)

    def attempt(number):
        try:
            with guard.call("work", number) as call:
                entered.wait(10)  # No call ends before all have asked.
                call.result = number
        except HaltedError as halt:
            entered.wait(10)
            return halt.verdict.reason
        return call.step.number

    with ThreadPoolExecutor(16) as pool:
        assert sorted(map(str, pool.map(attempt, range(16)))) == [*"12345", *["step-budget"] * 11]
    guard.resume(extra_steps=2)
    assert len(until_refused(guard.tool(lambda: PAGE))[0]) == 2


@dataclass
class Row:
    name: str


class Shelf:
    def __init__(self, name):
        self.name = name


def circular():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "make", [Row, Shelf, Path, str.encode, lambda text: np.array([text]), lambda text: {text}]
)
def test_values_are_compared_by_what_they_hold(make):
    limits = Limits(repeat_threshold=10)
    looping, working = Guard(limits).tool(lambda value: value), Guard(limits).tool(lambda value: "ok")
    assert until_refused(lambda: looping(make("bolt")))[1].verdict.reason == "repeat"
    assert [working(make(f"part {number}")) for number in range(20)] == ["ok"] * 20


@pytest.mark.parametrize("make", [object, circular, lambda: (row for row in "ab")])
def test_a_result_that_cannot_be_read_is_returned_whole_and_is_no_repeat(guard, steps, make):
    tool = guard.tool(lambda: value)
    for _ in range(12):
        value = make()
        assert tool() is value
    assert {step.verdict.decision for step in steps} == {"allow"}
    assert not inspect.isgenerator(value) or list(value) == ["a", "b"]


@pytest.mark.parametrize("slots", [(), ("__weakref__",)])
def test_methods_of_objects_that_share_an_address_are_different_calls(clock, slots):
    guard = Guard(Limits(repeat_threshold=10), clock=clock)

    class Order:
        __slots__ = (*slots, *(f"field_{n}" for n in range(50)))  # A rare size, so its place is used again.

        @guard.tool
        def status(self):
            return {"state": "shipped"}

    assert [Order().status() for _ in range(300)] == [{"state": "shipped"}] * 300
    assert len(until_refused(Order().status)[0]) <= 10


def test_bound_methods_of_different_objects_are_different_calls(clock):
    guard = Guard(Limits(repeat_threshold=10), clock=clock)

    class Order:
        def status(self):
            return {"state": "shipped"}

    assert [guard.tool(Order().status)() for _ in range(30)] == [{"state": "shipped"}] * 30
    order = Order()
    assert len(until_refused(lambda: guard.tool(order.status)())[0]) <= 10


def test_a_methods_bookkeeping_does_not_hide_a_loop(guard):
    class Tools:
        calls = 0

        @guard.tool
        def search(self, query):
            self.calls += 1
            return PAGE

    assert len(until_refused(Tools().search, "x")[0]) == 10


def test_a_failing_listener_hides_no_result(caplog):
    assert Guard(on_step=lambda step: 1 / 0).tool(lambda: PAGE)() == PAGE
    assert "on_step failed" in caplog.text


@pytest.mark.parametrize(
    "limits", [{"repeat_threshold": 1}, {"on_stuck": "warn"}, {"sensitivity": "keen"}, {"failure_cap": 101}]
)
def test_limits_that_cannot_work_are_refused(limits):
    with pytest.raises(ValueError, match=r"must be|too small"):
        Guard(Limits(**limits))


@pytest.mark.parametrize(
    "case", [*cases_in(reported_loops), *cases_in(reported_healthy)], ids=lambda case: case.kind
)
async def test_a_stream_gets_the_verdicts_of_replay(case):
    async def events():
        for step in case.steps():
            yield step

    replayed = play(case.steps())
    assert list(Guard().watch(case.steps()))[: len(replayed)] == replayed
    assert [step async for step in Guard().awatch(events())][: len(replayed)] == replayed


def test_a_stream_may_hold_plain_dictionaries():
    events = [{"tool": "search", "args": {"q": "x"}, "result": PAGE}] * 4
    assert [step.verdict.decision for step in Guard().watch(events)] == ["allow", "allow", "warn", "replan"]
    with pytest.raises(ValueError, match="`tool`"):
        Guard().judge({"name": "search"})


def test_importing_it_loads_nothing_heavy():
    heavy = "{'headway_proxy', 'aiohttp', 'redis', 'pydantic', 'numpy', 'asyncio', 'importlib.metadata'}"
    program = f"import sys; from headway_detectors import *; Guard(); print({heavy} & set(sys.modules))"
    assert python("-c", program) == "set()\n"
    assert not hasattr(headway_detectors, "Gaurd")


@pytest.mark.parametrize(
    ("name", "ending"), [("library.py", "halted: repeat"), ("library_stream.py", "2 stop permanent-failure")]
)
def test_the_examples_run(name, ending):
    assert python(EXAMPLES / name).splitlines()[-1] == ending


def test_events_without_times_count_on_a_guard_that_also_runs_tools():
    guard = Guard(clock=itertools.count(1_800_000_000, 5).__next__)
    with guard.call("search", {"q": "hours"}) as call:
        call.result = "Nine to five."
    steps = list(guard.watch([{"tool": "read", "result": PAGE}] * 15))
    assert (steps[-1].verdict.halts, steps[-1].verdict.reason) == (True, "repeat")
