"""Each detector's decision and scope, as a client meets them. The limits are pinned, so tuning moves none."""

import asyncio
import base64
import json
import uuid
from itertools import cycle, islice
from uuid import uuid4

import pytest

from headway_proxy.demo.scenarios import SCENARIOS
from tests.harness import Answer

pytestmark = pytest.mark.each_front

LIMITS = {"repeat_threshold": 4, "failure_cap": 4}
THROTTLED = Answer({"error": "Too many requests"}, 429, {"Retry-After": "120"})
DOWN = Answer({"error": "Service unavailable"}, 503)
PENDING = Answer({"status": "pending"}, headers={"Retry-After": "20"})


@pytest.fixture
async def proxy(each_rig):
    return await each_rig.start(limits=LIMITS)


async def halt_of(proxy, calls):
    """Go round the calls until one is halted, which the agent must have been told of first."""
    told = False
    for call in islice(cycle(calls), 40):
        seen = await proxy.call(*call)
        if seen["Scope"]:
            assert told
            assert not seen.refused
            return seen.halt
        told = told or seen.decision == "replan"
    return None


def page(topic):
    return Answer({"title": topic, "body": f"All about {topic}.\nSee also the index of {topic}."})


async def test_fresh_ids_and_times_do_not_hide_a_repeat(proxy):
    bodies = [
        {"open": ["lamp"], "request_id": str(uuid4()), "at": f"2031-01-01T10:0{n}:00Z"} for n in range(4)
    ]
    assert await halt_of(proxy, [("/tickets", Answer(body)) for body in bodies]) == ("stop", "repeat", "run")


async def test_a_cycle_stops_the_run(proxy):
    calls = [(f"/{topic}", page(topic)) for topic in ("otters", "herons", "voles", "newts")]
    assert await halt_of(proxy, calls) == ("stop", "cycle", "run")


async def test_pages_that_bring_nothing_new_are_a_stall(proxy):
    calls = [(f"/articles?page={number}", page("otters")) for number in range(1, 40)]
    assert await halt_of(proxy, calls) == ("stop", "stall", "run")


async def test_one_question_in_new_words_stops_the_run(proxy):
    calls = [(turn.request.split()[1],) for turn in islice(SCENARIOS["semantic"].script(), 10)]
    assert await halt_of(proxy, calls) == ("stop", "rewording", "run")


async def test_like_questions_about_different_things_are_honest_work(proxy):
    assert await halt_of(proxy, [(f"/search?q=order+{1234 + n}",) for n in range(40)]) is None


async def test_the_failure_cap_halts_one_tool_and_leaves_the_rest(proxy):
    broken = Answer({"error": "format must be one of csv, tsv"}, 422)
    answers = [await proxy.call(f"/export?format={name}", broken) for name in ("xls", "pdf", "doc", "odt")]
    assert [seen["Scope"] for seen in answers[:-1]] == [None] * 3
    assert answers[-1].halt == ("stop", "failure-cap", "calls")
    refusal = await proxy.call("/export?format=rtf")
    assert (refusal.status, refusal.phrase) == (400, "Call stopped by Headway")
    assert (await proxy.call(*proxy.rig.news())).decision == "allow"
    assert (await proxy.state())["state"] == "running"


async def test_an_agent_that_only_runs_into_refusals_is_halted_whole(proxy):
    for name in ("xls", "pdf", "doc", "odt"):
        await proxy.call(f"/export?format={name}", Answer({"error": "format is invalid"}, 422))
    refusals = [await proxy.call("/export") for _ in range(12)]
    assert refusals[0].halt == ("stop", "failure-cap", "calls")
    assert (await proxy.call("/elsewhere")).halt == ("stop", "refusals-ignored", "run")


async def test_an_ignored_throttle_pauses_the_tool_until_the_stated_time(proxy):
    assert (await proxy.until_halted("/quotes", THROTTLED))[-1].halt == ("pause", "throttle-ignored", "calls")
    seen = await proxy.call("/quotes", wait=20)
    assert (seen.status, seen.phrase, seen.headers["Retry-After"]) == (423, "Call paused by Headway", "100")
    assert seen.headers["Content-Type"] == "application/problem+json"
    assert (seen.json()["type"], seen.json()["status"]) == ("urn:headway:paused", 423)
    assert seen.json()["error"]["retry_after"] == 100
    assert (await proxy.call(*proxy.rig.news(), wait=0)).decision == "allow"
    assert (await proxy.call("/quotes", wait=99.5)).headers["Retry-After"] == "1"
    assert (await proxy.call("/quotes", Answer({"gold": 7}), wait=0.5)).decision == "allow"
    assert (await proxy.state())["halts"] == []


async def test_a_hammered_outage_pauses_the_upstream(proxy):
    for tool in ("/tides", "/winds", "/rain", "/snow"):
        seen = await proxy.call(tool, DOWN, wait=1)
    assert seen.halt == ("pause", "transient-failure", "upstream")
    assert (await proxy.call("/sun")).status == 423
    assert (await proxy.call("/sun", upstream="other")).status == 200


@pytest.mark.parametrize(
    ("answer", "waits"),
    [(THROTTLED, [120] * 20), (DOWN, [min(0.5 * 2**n, 60) for n in range(20)]), (PENDING, [20] * 40)],
    ids=["throttle", "outage", "job"],
)
async def test_an_agent_that_waits_is_left_alone(proxy, answer, waits):
    assert {(await proxy.call("/job", answer, wait=wait)).decision for wait in waits} == {"allow"}


async def test_impatient_polling_pauses_that_poll_alone(proxy):
    halting = (await proxy.until_halted("/jobs/1", PENDING, wait=0.2))[-1]
    assert halting.halt == ("pause", "impatient-polling", "calls")
    assert (await proxy.call("/jobs/1", wait=0)).headers["Retry-After"] == "20"
    assert not (await proxy.call("/jobs/2", PENDING, wait=0)).refused
    assert (await proxy.call("/jobs/1", Answer({"status": "done"}), wait=20)).decision == "allow"


async def test_a_job_that_never_ends_is_given_up(rig):
    proxy = await rig.start(limits={"max_wait": "10m"})
    halting = (await proxy.until_halted("/jobs/1", PENDING, wait=20, most=150))[-1]
    assert halting.halt == ("stop", "endless-wait", "run")


async def test_a_stuck_run_can_wait_for_a_person_instead(each_rig):
    proxy = await each_rig.start(limits={**LIMITS, "on_stuck": "pause"})
    await proxy.until_halted()
    seen = await proxy.call(wait=86_400)
    assert (seen.status, seen.halt) == (423, ("pause", "repeat", "run"))
    assert "Retry-After" not in seen.headers


@pytest.mark.parametrize(("fault", "status"), [("unreachable", 502), ("timeout", 504)])
async def test_upstream_faults_are_steps_and_add_up_to_a_pause(each_rig, fault, status):
    proxy = await each_rig.start({"timeout": 0.05} if fault == "timeout" else {}, limits=LIMITS)
    answer = Answer(hang_up=True) if fault == "unreachable" else Answer(before=asyncio.Event().wait)
    answers = await proxy.until_halted("/tides", answer, wait=0.01)
    assert {(seen.status, seen["Transport"]) for seen in answers} == {(status, fault)}
    assert answers[-1].halt == ("pause", "transient-failure", "calls")
    assert (await proxy.state())["steps"] == len(answers) == 4


async def test_parallel_calls_are_one_attempt_and_attempts_add_up(proxy):
    async def fan_out():
        proxy.rig.clock.advance(5)
        answer = Answer(before=proxy.rig.together(12))
        answers = await asyncio.gather(*(proxy.call(answer=answer, wait=0) for _ in range(12)))
        assert {seen.status for seen in answers} == {200}
        return {seen.decision for seen in answers}

    assert await fan_out() == {"allow"}
    assert "stop" not in await fan_out() | await fan_out()
    assert "stop" in await fan_out()


async def test_a_header_that_counts_the_calls_does_not_hide_their_loop(rig):
    proxy = await rig.start(limits={"repeat_threshold": 4})
    counting = [await proxy.call(headers={"X-Agent-Step": str(number)}) for number in range(4)]
    tenants = [await proxy.call(run="other", headers={"X-Tenant": str(number)}) for number in range(4)]
    assert (counting[-1].decision, tenants[-1].decision) == ("stop", "allow")


def signed_token(**claims):
    middle = base64.urlsafe_b64encode(json.dumps(claims).encode()).rstrip(b"=").decode()
    return f"Bearer eyJhbGciOiJIUzI1NiJ9.{middle}.{uuid.uuid4().hex}"


@pytest.mark.parametrize(
    ("header", "value_for", "is_a_loop"),
    [
        ("Authorization", lambda n: f"Bearer {uuid.uuid4().hex}", False),
        ("Authorization", lambda n: signed_token(iss="shop", sub=f"user-{n}"), False),
        ("Authorization", lambda n: f"Bearer eyJx.{'a' * (n + 1)}.b", False),
        ("Authorization", lambda n: signed_token(iss="shop", sub="app", site=n), False),
        ("Billing-Account", lambda n: f"acct_{uuid.uuid4().hex}", False),
        ("X-Tenant-Id", lambda n: str(uuid.uuid4()), False),
        ("X-Candidate-Id", str, False),
        ("Files-API-Arg", lambda n: f"/reports/{n}", False),
        ("Authorization", lambda n: signed_token(iss="shop", sub="one", iat=n, jti=f"j{n}"), True),
        ("Cookie", lambda n: f"balancer={n}", True),
        ("X-RequestId", str, True),
        ("X-Client-Timestamp", str, True),
    ],
)
async def test_one_call_for_many_accounts_is_no_loop(rig, header, value_for, is_a_loop):
    proxy, answer = await rig.start(), Answer({"plan": "free", "theme": "light"})
    answers = [await proxy.call("/me", answer, headers={header: value_for(n)}) for n in range(12)]
    assert answers[-1].decision == ("stop" if is_a_loop else "allow")


@pytest.mark.parametrize(("rest", "decision"), [("", "allow"), ("&timestamp=1800000000", "stop")])
async def test_a_signature_is_throwaway_only_in_a_signed_call(rig, rest, decision):
    proxy, answer = await rig.start(), Answer({"confirmations": "final"})
    for _ in range(12):
        seen = await proxy.call(f"/status?signature={uuid.uuid4().hex}{rest}", answer)
    assert seen.decision == decision
