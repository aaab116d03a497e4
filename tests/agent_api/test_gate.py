"""The completion gate and the report."""

import json

import pytest

from headway_detectors.state.halts import Event
from headway_proxy.config import Config
from headway_proxy.serving.server import running
from tests.harness import Answer, Proxy

LOGS = {"tool": "api GET /logs", "arguments": {"service": "pay*"}}
LINES = Answer({"lines": ["started", "listening"]})


async def test_only_a_whole_accepted_result_of_a_matching_call_is_evidence(start):
    agent = await start(evidence=[LOGS])
    await agent.proxy.call("/logs?service=search", LINES)
    assert await agent.missing() == ["not-called"]
    for answer, why in [
        (Answer({"status": "error", "error": "query timed out", "data": []}), "hidden-failure"),
        (Answer({"results": []}), "empty"),
        (Answer({"lines": ["one"], "truncated": True}), "incomplete"),
    ]:
        await agent.proxy.call("/logs?service=payments", answer)
        assert await agent.missing() == [why]
    await agent.proxy.call("/logs", Answer({"lines": ["paid"]}), json={"service": "payments"})
    assert await agent.missing() == ["incomplete"]  # That was a POST.
    await agent.proxy.call("/logs?service=payments", Answer({"lines": ["refund sent"]}))
    assert await agent.missing() == await agent.missing() == []
    assert (await agent.proxy.state())["state"] == "completed"


async def test_empty_can_be_accepted_but_a_failure_inside_a_200_cannot(start):
    agent = await start({"exempt": True})
    await agent.post("progress", evidence=[LOGS | {"outcomes": ["empty", "upstream", "runtime"]}])
    await agent.proxy.call("/logs?service=pay", Answer({"status": "error", "error": "query timed out"}))
    assert await agent.missing() == ["hidden-failure"]
    await agent.proxy.call("/logs?service=pay", Answer({"results": []}))
    assert await agent.missing() == []


async def test_late_evidence_is_checked_as_far_as_it_can_be_and_then_stays_required(start):
    agent = await start()
    await agent.proxy.call("/logs?service=pay", LINES)
    assert await agent.missing(evidence=[{"tool": "GET /logs"}]) == []
    assert await agent.missing(evidence=[LOGS]) == await agent.missing() == ["unchecked"]
    await agent.proxy.call("/logs?service=pay", LINES)
    assert await agent.missing() == []


async def test_a_profiles_evidence_cannot_be_shed_by_leaving_its_header_out(start):
    agent = await start(profiles={"audit": {"evidence": [LOGS]}})
    await agent.proxy.call(headers={"Headway-Profile": "audit"})
    assert await agent.missing() == ["not-called"]


@pytest.mark.parametrize("job", ["7", "exp-93ab1"])
async def test_a_job_is_pending_until_another_call_finds_it_finished(start, job):
    agent = await start(evidence=[{"tool": "POST /exports"}])
    call = agent.proxy.call
    await call("/exports", Answer({"job_id": job, "status": "queued"}, 202), json={"table": "orders"})
    await call("/orders/7", Answer({"id": 7, "total": 12}))
    await call(f"/jobs/{job}", Answer({"status": "running"}))
    await call("/jobs/8", Answer({"status": "done"}))
    await call(f"/jobs/{job}", Answer(b"busy", 503))
    assert await agent.missing() == ["pending", "pending"]
    await call(f"/jobs/{job}", Answer({"status": "done", "rows": 12}))
    assert await agent.missing() == []


async def test_each_job_of_one_call_is_followed_whatever_else_its_polls_return(start):
    agent = await start()
    for job in (1, 2):
        await agent.post("steps", tool="export", result={"job_id": job, "status": "queued"})
    for job, left in ((1, ["pending"]), (2, [])):
        for number, status in enumerate(["running", "running", "done"]):
            result = {"status": status, "request_id": f"req-{job}{number}"}
            await agent.post("steps", tool="check", args={"job_id": job}, result=result)
        assert await agent.missing() == left


async def test_a_job_that_nobody_waits_for_can_be_detached(start):
    agent = await start()
    await agent.proxy.call("/mail", Answer(b"", 202), json={"to": "sales"})
    assert await agent.missing() == ["pending"]
    assert await agent.missing(detached=[1]) == []


async def test_a_replan_needs_progress_and_a_halted_run_never_passes(start):
    agent = await start()
    for _ in range(4):
        told = await agent.proxy.call()
    assert (told.decision, await agent.missing()) == ("replan", ["replan"])
    refusal = await agent.post("complete")
    assert refusal.headers["Content-Type"] == "application/problem+json"
    assert refusal.json()["latest"] == {"added_anything": False, "calls_since_progress": 3}
    await agent.proxy.until_halted()
    await agent.post("progress")
    assert await agent.missing() == ["halt"]
    await agent.proxy.order("resume")
    await agent.proxy.call(*agent.rig.news())
    assert (await agent.post("complete")).json()["latest"]["added_anything"]


async def test_a_persons_note_needs_progress(rig):
    config = {"listen": "127.0.0.1:0", "admin": {"listen": "127.0.0.1:0"}}
    config = Config.model_validate(config | {"upstreams": {"api": rig.upstream.url}})
    async with running(config, clock=rig.clock) as server:
        proxy = Proxy(rig, server.url, server.admin_url, None)
        await proxy.call()
        await server.engine.signal("job", Event.RESUME, note="Look at the stock too.")
        await proxy.own("runs/job/progress", "POST")  # It has not heard the note yet.
        [missing] = (await proxy.own("runs/job/complete", "POST")).json()["missing"]
        assert missing["note"] == "Look at the stock too."
        await proxy.call(*rig.news())
        assert (await proxy.own("runs/job/complete", "POST")).status == 200


@pytest.mark.parametrize(("summaries", "said"), [("brief", "no such column: [redacted]"), ("off", "")])
async def test_the_report_is_deduplicated_and_outlives_the_window(start, summaries, said):
    agent = await start(summaries=summaries)
    for _ in range(2):
        await agent.proxy.call(*agent.rig.news())
        await agent.proxy.call("/sql", Answer({"error": "no such column: totl"}, 400))
    state = (await agent.post("progress")).json()
    [learned], [failed] = state["report"]["learned"], state["report"]["failed"]
    assert (state["window"], learned["new"], failed["calls"], failed["summary"]) == ([], 2, 2, said)


async def test_the_report_is_bounded(start):
    agent = await start()
    await agent.post("steps", steps=[{"tool": f"tool{n}", "result": f"row {n}"} for n in range(60)])
    report = (await agent.proxy.state())["report"]
    assert (len(report["learned"]), report["left_out"]) == (48, 12)


async def test_full_summaries_keep_a_redacted_excerpt(start):
    agent = await start(summaries="full")
    await agent.post("steps", tool="login", args={"city": "Paris", "password": "hunter22"}, result="a " * 900)
    state = await agent.proxy.state()
    excerpt = state["report"]["learned"][0]["excerpt"]
    assert "Paris" in excerpt
    assert len(excerpt) < 410
    assert "hunter22" not in json.dumps(state)
