"""What the configuration and a trusted upstream may say about a tool."""

import pytest

from tests.harness import Answer, bearer

pytestmark = pytest.mark.each_front

QUICK = {"repeat_threshold": 4}


@pytest.mark.parametrize("api", [{"exempt": True}, {"tools": {"/health": {"exempt": True}}}])
async def test_an_exempt_call_is_labelled_and_counted_but_is_never_a_loop(each_rig, api):
    proxy = await each_rig.start(api, limits={**QUICK, "max_steps": 20})
    answers = await proxy.until_halted("/health")
    assert {(seen.decision, seen["Outcome"]) for seen in answers[:17]} == {("allow", "empty")}
    assert (len(answers), answers[-1]["Reason"]) == (20, "step-budget")
    assert (await proxy.call("/health")).refused


async def test_an_exempt_call_hides_no_loop_and_is_refused_once_the_run_is_stopped(each_rig):
    proxy = await each_rig.start({"tools": {"/records/*": {"exempt": True}}}, limits=QUICK)
    for _ in range(4):
        await proxy.call(*each_rig.news())
        seen = await proxy.call()
    assert seen.halt == ("stop", "repeat", "run")
    assert (await proxy.call(*each_rig.news(), method="POST")).refused
    await proxy.order("resume")
    assert not (await proxy.call(*each_rig.news())).refused
    await proxy.order("stop")
    assert (await proxy.call(*each_rig.news())).refused


async def test_an_exempt_call_passes_a_loops_halt_of_its_upstream(rig):
    proxy = await rig.start({"tools": {"/health": {"exempt": True}}})
    seen = await proxy.until_halted("/me", Answer({"error": "invalid api key"}, 401), headers=bearer("old"))
    assert seen[-1]["Scope"] == "upstream"
    assert not (await proxy.call("/health", headers=bearer("old"))).refused


async def test_the_nearest_limit_applies(rig):
    api = {"limits": {"repeat_threshold": 5}, "tools": {"/flaky": {"limits": {"repeat_threshold": 7}}}}
    proxy = await rig.start(api, limits={"repeat_threshold": 3})
    assert len(await proxy.until_halted(run="global", upstream="other")) == 3
    assert len(await proxy.until_halted(run="upstream")) == 5
    assert len(await proxy.until_halted("/flaky", run="tool")) == 7


async def test_the_window_slides(each_rig):
    proxy = await each_rig.start(limits={"window": 10, **QUICK})
    for _ in range(15):
        await proxy.call(*each_rig.news())
    state = await proxy.state()
    assert (state["steps"], [step["step"] for step in state["window"]]) == (15, list(range(6, 16)))


@pytest.mark.parametrize(
    ("rule", "outcome"), [("failed_when", "runtime"), ("pending_when", "pending"), ("empty_when", "empty")]
)
async def test_a_rule_reads_what_the_classifier_cannot(rig, rule, outcome):
    proxy = await rig.start({"tools": {"/oven": {rule: "light == 'amber'"}}})
    assert (await proxy.call("/oven", Answer({"light": "amber"})))["Outcome"] == outcome
    assert (await proxy.call("/oven", Answer({"light": "green"})))["Outcome"] == "success"
    assert (await proxy.call("/lamp", Answer({"light": "amber"})))["Outcome"] == "success"


@pytest.mark.parametrize(("ignored", "decision"), [([], "allow"), (["motto"], "stop")])
async def test_changes_in_an_ignored_field_are_not_progress(rig, ignored, decision):
    proxy = await rig.start({"tools": {"/shelf": {"ignore_fields": ignored}}}, limits=QUICK)
    for motto in ("onward", "steady", "aloft", "anew"):
        seen = await proxy.call("/shelf", Answer({"books": 3, "motto": motto}))
    assert seen.decision == decision


async def test_a_tool_can_be_named_by_the_file_or_the_client(rig):
    proxy = await rig.start({"tools": {"/exports/*": {"name": "export"}}})
    assert (await proxy.call("/exports/weekly"))["Tool"] == "export"
    assert (await proxy.call(headers={"Headway-Tool": "finder"}))["Tool"] == "finder"
    assert "Headway-Tool" not in rig.upstream.received[-1].headers


@pytest.mark.parametrize("trusted", [True, False])
async def test_hints_are_believed_only_from_a_trusted_upstream(rig, trusted):
    proxy = await rig.start({"trusted": trusted}, limits=QUICK)
    seen = await proxy.call(answer=Answer({"rows": 2}, headers={"Headway-Hint-Outcome": "pending"}))
    assert (seen["Outcome"], seen["Hint-Outcome"]) == ("pending" if trusted else "success", None)
    for _ in range(12):
        moving = await proxy.call(answer=Answer(headers={"Headway-Hint-Progress": "true"}), run="moving")
        idle = Answer(rig.news()[1].body, headers={"Headway-Hint-Progress": "false"})
        idling = await proxy.call(answer=idle, run="idling")
    assert (moving.refused, idling.refused) == (not trusted, trusted)


async def test_a_hint_that_makes_no_sense_is_left_out(rig):
    proxy = await rig.start({"trusted": True})
    seen = await proxy.call(
        answer=Answer(headers={"Headway-Hint-Outcome": "x", "Headway-Hint-Progress": "x"})
    )
    assert (seen["Outcome"], seen["Degraded"]) == ("empty", None)


@pytest.mark.parametrize(("summaries", "kept"), [("brief", "limit must be a number"), ("off", "")])
async def test_summaries_can_be_dropped(each_rig, summaries, kept):
    proxy = await each_rig.start(summaries=summaries)
    await proxy.call(answer=Answer({"error": "limit must be a number"}, 422))
    assert (await proxy.state())["window"][0]["summary"] == kept
