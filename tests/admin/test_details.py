"""One run's timeline, graph and findings."""

import asyncio

import pytest

from tests.admin.desk import QUICK, ask, get, go_round, resume, work
from tests.harness import Answer


def looping_part(run):
    names = [node["tool"].rpartition("/")[2] for node in run["graph"]["nodes"]]
    nodes = [name for name, node in zip(names, run["graph"]["nodes"], strict=True) if node["looping"]]
    edges = [
        (names[edge["source"]], names[edge["target"]]) for edge in run["graph"]["edges"] if edge["looping"]
    ]
    return nodes, edges


async def test_a_cycle_is_marked_and_what_led_to_it_is_not(each_rig):
    proxy = await each_rig.start()
    await go_round(proxy)
    run = await get(proxy, "runs/job")
    assert looping_part(run) == (["invoices", "policy"], [("invoices", "policy"), ("policy", "invoices")])
    [finding], timeline = run["findings"], run["timeline"]
    assert (finding["reason"], finding["at"]) == ("cycle", each_rig.clock.now)
    assert [step["step"] for step in timeline if step["looping"]] == finding["evidence"]
    assert [step["step"] for step in timeline if step["progress"]] == [1, 2, 3]
    assert (timeline[0]["decision"], timeline[-1]["decision"]) == ("allow", "stop")


async def test_the_operator_sees_all_that_the_agent_does_but_not_the_reverse(rig):
    proxy = await rig.start(limits=QUICK)
    await proxy.until_halted()
    run = await resume(proxy, cause="Suspected abuse")
    shared = ("run", "state", "steps", "spend", "halts", "window", "decision")
    own = await proxy.own("runs/job")
    assert [run[key] for key in shared] == [own.json()[key] for key in shared]
    assert b"Suspected" not in own.body


async def test_a_resume_keeps_the_timeline_and_ends_the_loop(each_rig):
    proxy = await each_rig.start(limits=QUICK)
    await proxy.until_halted()
    await resume(proxy)
    await work(proxy)
    run = await get(proxy, "runs/job")
    assert [step["step"] for step in run["timeline"]] == [1, 2, 3, 4, 5]
    assert (run["timeline"][3]["decision"], run["findings"], looping_part(run)) == ("stop", [], ([], []))


async def test_a_loop_is_marked_before_its_halt_until_there_is_progress(rig):
    proxy = await rig.start()
    while (await proxy.call()).decision == "allow":
        pass
    assert looping_part(await get(proxy, "runs/job")) == (["search"], [("search", "search")])
    await work(proxy)
    assert looping_part(await get(proxy, "runs/job")) == ([], [])


async def test_an_observed_run_keeps_its_evidence_and_its_stop_however_long_it_goes_on(each_rig):
    proxy = await each_rig.start(mode="observe", limits=QUICK | {"window": 60}, summaries="full")
    for _ in range(4):
        await proxy.call()
    await work(proxy, 105)
    run = await get(await each_rig.start() if each_rig.store != "memory" else proxy, "runs/job")
    first, later = run["timeline"][:3], run["timeline"][3:]
    assert [step["step"] for step in first if step["cited"]] == run["findings"][0]["evidence"] == [2, 3, 4]
    assert [(step["decision"], step["past_halt"]) for step in first[1:]] == [
        ("replan", False),
        ("stop", False),
    ]
    assert all('{"results": []}' in step["excerpt"] for step in first)
    assert {(step["decision"], step["past_halt"], step["looping"]) for step in later} == {
        ("stop", True, False)
    }
    assert looping_part(run) == (["search"], [("search", "search")])
    assert len(run["graph"]["edges"]) == 2  # None leads over the steps that are gone.


async def test_an_observed_budget_stays_on_its_step_and_forgotten_decisions_are_not_called_allow(rig):
    proxy = await rig.start({"limits": {"max_steps": 2}}, mode="observe")
    await work(proxy, upstream="other")
    await work(proxy, 60)
    timeline = (await get(proxy, "runs/job"))["timeline"]
    assert [(step["step"], step["decision"]) for step in timeline if not step["past_halt"]] == [
        (1, None),
        (2, None),
        (3, "stop"),
    ]


@pytest.mark.parametrize(
    ("order", "is_a_cycle"), [("abcbacab", False), ("abcbacabcacb", False), ("abcabcabcabc", True)]
)
async def test_only_calls_in_one_order_are_called_a_cycle(rig, order, is_a_cycle):
    proxy, paths = await rig.start(), {"a": "/invoices", "b": "/policy", "c": "/ticket"}
    for letter in order:
        await proxy.call(paths[letter], Answer({"about": paths[letter]}))
    said = [step["detail"] or "" for step in (await get(proxy, "runs/job"))["timeline"]]
    assert any("cycle" in detail for detail in said) == is_a_cycle


async def test_refused_calls_are_counted_where_they_came(each_rig):
    proxy = await each_rig.start(limits=QUICK)
    await proxy.until_halted()
    for target in ("/search", "/policy", "/search"):
        await proxy.call(target)
    await proxy.order("stop")
    await proxy.call()
    run = await get(proxy, "runs/job")
    assert run["refused"] == 4
    assert [(one["tool"], one["fate"], one["count"], one["until"] - one["at"]) for one in run["unsent"]] == [
        ("api GET /search", "refused", 2, 10),
        ("api GET /policy", "refused", 1, 0),
        ("api GET /search", "refused", 1, 0),
    ]


async def test_a_runs_limits_are_those_that_it_met_whichever_proxy_is_asked(each_rig):
    api = {"limits": {"max_steps": 7}, "tools": {"GET /search": {"limits": {"max_steps": 3}}}}
    proxy = await each_rig.start(api, profiles={"small": {"limits": {"max_steps": 9}}})
    await proxy.call(headers={"Headway-Profile": "small"})
    other = await each_rig.start(limits={"max_steps": 1})
    run = await resume(other, extra_steps=2)
    limits = [(one["name"], one["steps"]) for one in run["budgets"]]
    assert (limits, run["warnings"]) == ([("", 11), ("api", 9), ("api GET /search", 5)], [])
    await proxy.call(upstream="other")
    assert [one["name"] for one in (await get(other, "runs/job"))["budgets"]] == ["api", "api GET /search"]


async def test_only_progress_moves_the_last_progress_but_a_resume_restarts_its_budget(each_rig):
    proxy = await each_rig.start(limits={"max_time_without_progress": 100})
    await proxy.call()
    progressed = each_rig.clock.now
    assert (await proxy.call(wait=120))["Reason"] == "progress-budget"
    for _ in range(2):
        assert (await resume(proxy))["progress_at"] == progressed
        assert (await proxy.call())["Scope"] is None
    await work(proxy)
    assert (await get(proxy, "runs/job"))["progress_at"] == each_rig.clock.now


async def test_the_graph_of_a_run_that_is_left_alone_has_its_calls(rig):
    proxy = await rig.start()
    await proxy.call("/ticket")
    await resume(proxy, leave_alone=True)
    for target in ("/policy", "/policy", "/ticket"):
        await proxy.call(target)
    graph = (await get(proxy, "runs/job"))["graph"]
    assert [(node["calls"], node["judged"]) for node in graph["nodes"]] == [(2, 1), (2, 0)]
    assert [(edge["source"], edge["target"]) for edge in graph["edges"]] == [(0, 1), (1, 1), (1, 0)]


async def test_excerpts_are_shown_only_when_asked_for_and_never_with_a_secret(rig):
    for summaries, has_one in (("brief", False), ("full", True)):
        proxy = await rig.start(summaries=summaries)
        await proxy.call("/search?q=walrus&api_key=hunter2hunter2", Answer({"found": "tusks"}))
        seen = await ask(proxy, "runs/job")
        assert [word in seen.body for word in (b"walrus", b"tusks", b"hunter2")] == [has_one, has_one, False]


async def test_calls_sent_together_do_not_follow_each_other(rig):
    proxy = await rig.start()
    await proxy.call("/plan")
    together = rig.together(2)
    await asyncio.gather(
        *(proxy.call(f"/{name}", Answer({name: 1}, before=together)) for name in ("left", "right"))
    )
    edges = (await get(proxy, "runs/job"))["graph"]["edges"]
    assert sorted((edge["source"], edge["target"]) for edge in edges) == [(0, 1), (0, 2)]
