"""A false alarm resumes the run, and its rule, put in the file, lets the same job finish."""

import pytest
import yaml

from tests.admin.desk import ask, get
from tests.admin.test_commands import findable, headway
from tests.harness import Answer

FAILURE = Answer({"error": "The field 'shelf' is required"}, 400)
PLACES = ("stock", "orders")

# The nth call of each job, the seconds between calls, and the settings that it should be given.
JOBS = {
    "a watch": (lambda n: ("/search?q=x", None), 3, {"watch"}),
    "a quick drain": (lambda n: ("/search?q=x", None), 0.01, {"repeat_threshold", "window"}),
    "a round": (lambda n: (f"/{PLACES[n % 2]}", Answer({"of": PLACES[n % 2]})), 3, {"watch"}),
    "rows that fail alike": (lambda n: (f"/items/{n}", FAILURE), 3, {"failure_cap", "window"}),
    "a long wait": (lambda n: ("/jobs/7", Answer({"status": "running"}, 202)), 40, {"max_wait"}),
    "hasty polls": (lambda n: ("/jobs/7", Answer({"status": "running"}, 202, {"Retry-After": "9"})), 1, None),
}


async def play(proxy, job, wait, calls, run="job", first=0):
    """Whether it finishes."""
    for number in range(first, first + calls):
        if (await proxy.call(*job(number), wait=wait, run=run))["Scope"]:
            return False
    return True


async def mark(proxy, run="job"):
    return (await ask(proxy, f"runs/{run}/false-alarm", json={})).json()


@pytest.mark.parametrize(("job", "wait", "expected"), JOBS.values(), ids=JOBS)
async def test_the_job_finishes_when_resumed_and_when_run_again_under_the_rule(rig, job, wait, expected):
    proxy = await rig.start()
    assert not await play(proxy, job, wait, 130)
    marked = await mark(proxy)
    tools = yaml.safe_load(marked["rule"])["upstreams"]["api"]["tools"]
    for settings in tools.values():
        assert set(settings["limits"]) == expected if expected else settings == {"exempt": True}
    again = await rig.start(api={"tools": tools})
    for one in (proxy, again):
        assert await play(one, job, wait, 130, first=130)
        assert len(await one.until_halted("/elsewhere", upstream="other", most=80)) >= 10


@pytest.mark.parametrize("name", ["a quick drain", "rows that fail alike"])
async def test_a_job_that_was_spared_is_not_told_to_change_course_until_far_on(rig, name):
    (job, wait, _), proxy = JOBS[name], await rig.start()
    assert not await play(proxy, job, wait, 130)
    await mark(proxy)
    calls = 0
    while (decision := (await proxy.call(*job(130 + calls), wait=wait))["Decision"]) in ("allow", "warn"):
        calls += 1
        assert calls < 1000
    assert (decision, calls > 100) == ("replan", True)


async def test_a_real_loop_is_still_halted_and_a_second_alarm_gives_more_room(each_rig):
    proxy = await each_rig.start(tools={"*": {"limits": {"watch": "1m"}}})
    await proxy.until_halted()
    first = await mark(proxy)
    assert "watch: 1h\n" in first["rule"]
    assert 'above "*"' in first["remarks"][-1]
    for _ in range(2):
        await proxy.call(wait=1)
    await proxy.call(wait=3500)
    await proxy.until_halted(wait=2, most=150)
    assert "watch: 10h" in (await mark(proxy))["rule"]


async def test_the_rule_goes_in_the_entry_that_named_the_tool(rig):
    proxy = await rig.start(tools={"/se*": {"name": "finder"}})
    await proxy.until_halted()
    await proxy.order("resume")  # Its window is gone, but not its evidence.
    assert list(yaml.safe_load((await mark(proxy))["rule"])["tools"]) == ["/se*"]


async def test_a_rule_says_where_it_is_wider_than_the_tool(rig):
    proxy = await rig.start()
    await proxy.until_halted("/x.txt")
    assert 'A * in "GET /*" stands for' in (await mark(proxy))["remarks"][-1]


async def test_the_command_prints_the_rule_alone_and_is_honest_when_there_is_none(rig):
    proxy = await rig.start(upstreams={"api": rig.upstream.url})
    await proxy.until_halted()
    await proxy.until_halted(run="star", headers={"Headway-Tool": "*"})
    with findable(proxy):
        assert "headway false-alarm job\n" in (await headway("show", "job")).stdout
        marked, none = (
            await headway("false-alarm", "job", "--why", "A build"),
            await headway("false-alarm", "star"),
        )
    assert yaml.safe_load(marked.stdout) == {"tools": {"GET /search": {"limits": {"watch": "1h"}}}}
    assert "job is running (it was stopped)" in marked.stderr
    with findable(proxy):
        assert "configured limits: watch 1h for api GET /search\n" in (await headway("show", "job")).stdout
    assert (await get(proxy, "runs/job"))["interventions"][0]["cause"].startswith("False alarm. ")
    assert (none.stdout, "No rule can be offered" in none.stderr) == ("", True)
    assert (await proxy.state("star"))["state"] == "running"


async def test_a_budget_an_order_and_a_healthy_run_are_no_false_alarms(rig):
    proxy = await rig.start(limits={"max_steps": 12})
    await proxy.until_halted()
    await proxy.order("stop")
    await proxy.call(run="fine")
    assert not await play(proxy, lambda _: rig.news(), 1, 12, run="spent")
    for run, why, state in (
        ("job", "person", "stopped"),
        ("spent", "budget", "stopped"),
        ("fine", "not", "running"),
    ):
        answer = await mark(proxy, run)
        assert (answer["status"], why in answer["detail"], (await proxy.state(run))["state"]) == (
            409,
            True,
            state,
        )
