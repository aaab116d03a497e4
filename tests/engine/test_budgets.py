"""Budgets for steps, run time and time without progress: of the run, an upstream and a tool."""

import pytest

from tests.harness import Answer

pytestmark = pytest.mark.each_front

PENDING = Answer({"status": "pending"})


async def work(proxy, calls, **options):
    return [await proxy.call(*proxy.rig.news(), **options) for _ in range(calls)]


async def test_a_run_gets_exactly_its_steps_and_a_warning_near_the_end(each_rig):
    proxy = await each_rig.start(limits={"max_steps": 10})
    answers = await work(proxy, 5) + await work(proxy, 7, upstream="other")
    assert [seen.decision for seen in answers] == ["allow"] * 8 + ["warn"] + ["stop"] * 3
    assert [seen.status for seen in answers] == [200] * 10 + [400] * 2
    assert answers[-1].halt == ("stop", "step-budget", "run")
    assert "10 of its 10 steps" in answers[-1]["Detail"]
    state = await proxy.state()
    assert (state["state"], state["steps"], len(state["halts"])) == ("stopped", 10, 1)


async def test_an_upstreams_steps_halt_it_alone_and_refusals_cost_the_run_nothing(each_rig):
    proxy = await each_rig.start({"limits": {"max_steps": 2}}, limits={"max_steps": 4})
    answers = await work(proxy, 4) + await work(proxy, 3, upstream="other")
    assert [seen.status for seen in answers] == [200, 200, 400, 400, 200, 200, 400]
    assert [answers[3]["Scope"], answers[6]["Scope"]] == ["upstream", "run"]


async def test_a_tools_steps_are_shared_by_all_that_its_pattern_matches(each_rig):
    proxy = await each_rig.start({"tools": {"/mail/*": {"limits": {"max_steps": 2}}}})
    answers = [await proxy.call(target) for target in ("/mail/send", "/mail/draft", "/mail/forward", "/fax")]
    assert [seen.status for seen in answers] == [200, 200, 400, 200]
    assert answers[2].halt == ("stop", "step-budget", "calls")


async def test_an_observed_budget_is_reported_and_refuses_nothing(each_rig):
    answers = await work(await each_rig.start(mode="observe", limits={"max_steps": 2}), 4)
    assert [(seen.status, seen["Reason"]) for seen in answers] == [(200, None)] + [(200, "step-budget")] * 3


@pytest.mark.parametrize(
    ("api", "limits", "scope"),
    [
        ({}, {"max_run_time": "100s"}, "run"),
        ({"limits": {"max_run_time": "100s"}}, {}, "upstream"),
        ({"tools": {"/records/*": {"limits": {"max_run_time": "100s"}}}}, {}, "calls"),
    ],
)
async def test_no_call_is_sent_after_the_run_time(each_rig, api, limits, scope):
    proxy = await each_rig.start(api, limits=limits)
    answers = await work(proxy, 4, wait=46)
    assert [(seen.status, seen.decision) for seen in answers[1:3]] == [(200, "allow"), (200, "warn")]
    assert (answers[3].status, answers[3].halt) == (400, ("stop", "time-budget", scope))
    assert (await proxy.call(upstream="other")).refused == (scope == "run")


async def test_a_call_that_outlasts_the_run_time_still_gets_its_answer(each_rig):
    async def take_long():
        each_rig.clock.advance(101)

    proxy = await each_rig.start(limits={"max_run_time": 100})
    seen = await proxy.call(answer=Answer({"sent": 1}, before=take_long))
    assert (seen.json(), seen.halt) == ({"sent": 1}, ("stop", "time-budget", "run"))


@pytest.mark.parametrize("scope", ["run", "upstream", "calls"])
async def test_time_without_progress_halts_even_a_patient_poller(each_rig, scope):
    limits = {"limits": {"max_time_without_progress": "100s"}}
    api = {"run": {}, "upstream": limits, "calls": {"tools": {"/jobs/*": limits}}}[scope]
    proxy = await each_rig.start(api, **(limits if scope == "run" else {}))
    answers = await proxy.until_halted("/jobs/1", PENDING, wait=30)
    assert (len(answers), answers[-1].halt) == (5, ("stop", "progress-budget", scope))
    assert (await proxy.call("/jobs/1")).refused
    await proxy.order("resume")
    assert (await proxy.call("/jobs/1", PENDING)).decision == "allow"


async def test_slow_progress_is_progress(each_rig):
    proxy = await each_rig.start(limits={"max_time_without_progress": "100s"})
    assert {seen.decision for seen in await work(proxy, 4, wait=500)} == {"allow"}


@pytest.mark.parametrize("budget", [{"max_steps": 2}, {"max_run_time": 8}])
async def test_a_bare_caller_has_no_lifetime_budget_but_a_session_has(rig, budget):
    proxy = await rig.start(limits=budget)
    assert {seen.decision for seen in await work(proxy, 4, run=None)} == {"allow"}
    assert (await work(proxy, 4, run=None, headers={"X-Session-Id": "s"}))[-1].refused
