"""One run's timeline, graph and findings."""

import asyncio

from tests.admin.desk import QUICK, get, go_round, resume, work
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


async def test_an_observed_loop_stays_marked_and_forgotten_decisions_are_not_called_allow(rig):
    proxy = await rig.start(mode="observe", limits=QUICK)
    for _ in range(110):
        await proxy.call()
    run = await get(proxy, "runs/job")
    assert (run["observed"], looping_part(run)[0]) == (True, ["search"])
    assert {step["decision"] for step in run["timeline"]} == {None, "stop"}


async def test_calls_sent_together_do_not_follow_each_other(rig):
    proxy = await rig.start()
    await proxy.call("/plan")
    together = rig.together(2)
    await asyncio.gather(
        *(proxy.call(f"/{name}", Answer({name: 1}, before=together)) for name in ("left", "right"))
    )
    edges = (await get(proxy, "runs/job"))["graph"]["edges"]
    assert sorted((edge["source"], edge["target"]) for edge in edges) == [(0, 1), (0, 2)]
