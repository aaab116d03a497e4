"""A watch that a header or a rule declares excuses repeats for its time, and nothing else."""

import pytest

from tests.admin.desk import work
from tests.engine.llm.histories import loop
from tests.engine.llm.provider import provided
from tests.harness import Answer, bearer

WATCH = {"Headway-Watch": "100s"}
RULE = {"GET /search": {"limits": {"watch": "100s"}}}
DECLARED = pytest.mark.parametrize(("settings", "headers"), [({}, WATCH), ({"tools": RULE}, {})])


@DECLARED
@pytest.mark.parametrize("answer", [Answer(), Answer({"error": "No such shelf"}, 400)])
async def test_it_lasts_for_its_time_however_often_it_is_declared(each_rig, settings, headers, answer):
    proxy = await each_rig.start(**settings, limits={"max_wait": 10})
    seen = await proxy.until_halted("/search", answer, headers=headers, most=40)
    assert {one.decision for one in seen[:21]} == {"allow"}
    assert (len(seen), seen[-1]["Reason"]) == (30, "repeat")
    await proxy.order("resume")
    assert len(await proxy.until_halted("/search", answer, headers=headers, most=40)) > 25


@pytest.mark.parametrize(
    ("settings", "headers", "ends"), [({}, WATCH, True), ({"tools": RULE}, {}, False)], ids=["header", "rule"]
)
async def test_work_renews_a_watch_but_a_run_cannot_claim_more_than_the_most(rig, settings, headers, ends):
    proxy, halts = await rig.start(**settings, limits={"max_watch": "200s"}), []
    for _ in range(5):
        halts += [(await proxy.call(headers=headers))["Scope"] for _ in range(16)]
        await work(proxy, 4)
    assert (any(halts[:32]), any(halts)) == (False, ends)


async def test_reports_of_progress_do_not_renew_it_for_ever(rig):
    proxy = await rig.start()
    for _ in range(30):
        seen = [await proxy.call(headers={"Headway-Watch": "30s"}) for _ in range(3)]
        await proxy.own("runs/job/progress", "POST")
    assert seen[-1].refused


@DECLARED
async def test_all_else_still_binds(rig, settings, headers):
    proxy = await rig.start(**settings, limits={"max_steps": 15})
    assert (await proxy.until_halted(headers=headers))[-1]["Reason"] == "step-budget"
    dead = await proxy.until_halted("/search", Answer(status=401), run="key", headers=headers | bearer("old"))
    assert (len(dead), dead[-1]["Reason"]) == (2, "permanent-failure")
    throttle = Answer(status=429, headers={"Retry-After": "60"})
    hasty = await proxy.until_halted("/search", throttle, run="hasty", headers=headers)
    assert hasty[-1]["Reason"] == "throttle-ignored"
    assert len(await proxy.until_halted("/other", run="beside")) == 10
    await proxy.call(run="person", headers=headers)
    await proxy.order("pause", "person")
    assert (await proxy.call(run="person", headers=headers)).status == 423


async def test_the_header_can_be_switched_off_and_a_wrong_one_is_named(rig):
    proxy = await rig.start(limits={"max_watch": "off"})
    wrong = await proxy.call(headers={"Headway-Watch": "soon"})
    assert (wrong.status, wrong.json()["error"]["code"], rig.upstream.received) == (400, "invalid-watch", [])
    assert len(await proxy.until_halted(headers=WATCH)) == 10


async def test_a_request_to_a_model_declares_it_for_its_conversation(rig):
    async with provided(rig) as provider:
        client = await provider.start()
        history = loop(15)
        for turns in range(1, len(history) + 1):
            seen = await client.send("chat", history[:turns], headers=WATCH)
        assert (seen.decision, seen["Step"], seen["Modified"]) == ("allow", "15", None)
