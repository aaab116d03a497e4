"""What a client is told about each call, and what a refusal looks like."""

import logging

import pytest

from headway_proxy.build import build_name
from tests.harness import Answer

pytestmark = pytest.mark.each_front

QUICK = {"repeat_threshold": 4}


async def test_an_honest_call_is_labelled_and_otherwise_untouched(each_rig):
    proxy = await each_rig.start()
    seen = await proxy.call("/orders/17", Answer(b"two lamps", headers={"Headway-Decision": "stop"}))
    assert (seen.status, seen.body) == (200, b"two lamps")
    assert sorted(pair for pair in seen.headers.items() if pair[0].startswith("Headway-")) == [
        ("Headway-Build", build_name()),
        ("Headway-Decision", "allow"),
        ("Headway-Outcome", "success"),
        ("Headway-Run", "job"),
        ("Headway-Step", "1"),
        ("Headway-Tool", "api GET /orders/{}"),
        ("Headway-Transport", "ok"),
    ]


@pytest.mark.parametrize(
    ("answer", "transport", "outcome", "failure"),
    [
        (Answer({"results": []}), "ok", "empty", None),
        (Answer({"error": "Not found"}, 404), "client-error", "empty", None),
        (Answer({"status": "pending"}), "ok", "pending", None),
        (Answer({"error": "limit must be a number"}, 422), "client-error", "validation", "permanent"),
        (Answer({"error": "Too many requests"}, 429), "client-error", "rejected", "transient"),
        (Answer({"exit_code": 1, "stderr": "Segmentation fault"}), "ok", "runtime", "permanent"),
        (Answer({"error": "Service unavailable"}, 503), "server-error", "upstream", "transient"),
        (Answer(hang_up=True), "unreachable", "upstream", "transient"),
    ],
)
async def test_transport_and_outcome_are_told_apart(rig, answer, transport, outcome, failure):
    seen = await (await rig.start()).call(answer=answer)
    assert (seen["Transport"], seen["Outcome"], seen["Failure"]) == (transport, outcome, failure)


async def test_a_wait_and_a_partial_answer_are_reported(rig):
    proxy = await rig.start()
    assert (await proxy.call(answer=Answer({}, 429, {"Retry-After": "42"})))["Wait"] == "42"
    partial = Answer({"data": {"user": {"name": "Ada"}, "bill": None}, "errors": [{"message": "No bill"}]})
    assert (await proxy.call("/graphql", partial))["Incomplete"] == "partial"


async def test_a_loop_is_warned_then_told_then_stopped_and_no_answer_is_withheld(each_rig):
    proxy = await each_rig.start()
    answers = await proxy.until_halted(most=10)
    decisions = [seen.decision for seen in answers]
    assert list(dict.fromkeys(decisions)) == ["allow", "warn", "replan", "stop"]
    assert "replan" in decisions[:4]
    assert len(each_rig.upstream.received) == len(answers)
    for number, seen in enumerate(answers, start=1):
        assert (seen.status, seen.json(), seen["Step"]) == (200, {"results": []}, str(number))
        if seen.decision != "allow":
            assert seen["Reason"] == "repeat"
            assert f"{number} times" in seen["Detail"].replace("twice", "2 times")
        assert bool(seen["Advice"]) == (seen.decision in ("replan", "stop"))
    assert answers[-1]["Scope"] == "run"


async def test_a_stopped_run_is_refused_in_a_form_that_clients_show_and_do_not_retry(each_rig):
    proxy = await each_rig.start(limits=QUICK)
    halting = (await proxy.until_halted())[-1]
    seen = await proxy.call("/anything/else", upstream="other")
    assert len(each_rig.upstream.received) == 4
    assert (seen.status, seen.phrase) == (400, "Run stopped by Headway")
    assert seen.halt == ("stop", "repeat", "run")
    assert (seen["Transport"], seen["Outcome"], seen["Step"]) == ("not-sent", "rejected", "4")
    assert seen.headers["Content-Type"] == "application/problem+json"
    assert seen.headers["Proxy-Status"] == "headway; error=http_request_denied"
    assert seen.headers["x-should-retry"] == "false"
    assert "Retry-After" not in seen.headers
    problem = seen.json()
    assert (problem["type"], problem["status"]) == ("urn:headway:stopped", 400)
    for members in (problem, problem["error"]):
        assert (members["run"], members["reason"], members["scope"]) == ("job", "repeat", "run")
        assert members["evidence"] == {"detail": halting["Detail"], "steps": [2, 3, 4]}
        assert "POST /api/runs/job/resume" in members["resume"]
    assert halting["Detail"] in problem["error"]["message"]


async def test_a_halt_leaves_other_runs_alone(each_rig):
    proxy = await each_rig.start()
    await proxy.until_halted()
    seen = await proxy.call(run="another")
    assert (seen.decision, seen["Step"]) == ("allow", "1")


async def test_progress_between_repeats_keeps_a_run_going(each_rig):
    proxy = await each_rig.start(limits=QUICK)
    for _ in range(10):
        assert (await proxy.call(*each_rig.news())).decision == "allow"
        assert not (await proxy.call())["Scope"]


async def test_observing_reports_the_halt_and_changes_nothing(each_rig):
    proxy = await each_rig.start(mode="observe", limits=QUICK)
    answers = [await proxy.call() for _ in range(6)]
    assert [seen.halt for seen in answers[3:]] == [("stop", "repeat", "run")] * 3
    assert {(seen.status, seen["Mode"], seen["Advice"]) for seen in answers} == {(200, "observe", None)}
    assert [seen["Step"] for seen in answers] == list("123456")


async def test_profiles_enforce_for_some_runs_and_observe_the_rest(rig):
    profiles = {"nightly": {"runs": ["nightly-*"], "mode": "enforce"}, "watched": {"mode": "enforce"}}
    proxy = await rig.start(mode="observe", profiles=profiles)
    asking = {"Headway-Profile": "watched"}
    for run, headers, refused in [("nightly-1", {}, True), ("day", {}, False), ("asks", asking, True)]:
        await proxy.until_halted(run=run, headers=headers)
        assert (await proxy.call(run=run, headers=headers)).refused == refused


async def test_an_unknown_profile_is_an_error_that_names_the_choices(rig):
    proxy = await rig.start(profiles={"watched": {}})
    seen = await proxy.call(headers={"Headway-Profile": "wathced"})
    assert (seen.status, seen.json()["error"]["code"]) == (400, "unknown-profile")
    assert "watched" in seen.json()["detail"]
    assert rig.upstream.received == []


async def test_a_callers_text_stays_text_in_headers_and_logs(rig, caplog):
    caplog.set_level(logging.INFO, "headway")
    proxy = await rig.start(limits=QUICK)
    call = {"jsonrpc": "2.0", "method": "find\r\nSet-Cookie: a=b\x1b[2J\u2028"}
    run = "caf%C3%A9%22%20step=9%25s"
    await proxy.until_halted("/rpc", run=run, json=call)
    seen = await proxy.call("/rpc", run=run, json=call)
    assert "Set-Cookie" not in seen.headers
    assert seen["Tool"] == "api find%0D%0ASet-Cookie: a=b%1B[2J%E2%80%A8"
    assert seen["Run"] == 'caf%C3%A9" step=9%s'
    assert seen.json()["run"] == 'café" step=9%s'
    assert 'stop run="caf\\u00e9\\" step=9%s" step=4 ' in caplog.messages[-1]
    for text in (*seen.headers.values(), *caplog.messages):
        assert text.isascii()
        assert text.isprintable()
