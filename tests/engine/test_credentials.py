"""A dead credential stops its upstream early. Failures that only look like one do not."""

import pytest

from tests.harness import Answer, bearer

pytestmark = pytest.mark.each_front

EXPIRED = Answer({"error": {"code": "token_expired", "message": "The token has expired."}}, 401)
NO_CREDIT = Answer({"error": "Your credit balance is too low."}, 402)
STOPPED = ("stop", "permanent-failure", "upstream")


@pytest.fixture
async def proxy(each_rig):
    return await each_rig.start(limits={"failure_cap": 4})


async def present(proxy, token, answer=EXPIRED, target="/account"):
    return await proxy.call(target, answer, headers=bearer(token))


@pytest.mark.parametrize("answer", [EXPIRED, NO_CREDIT], ids=["credential", "credit"])
async def test_the_second_failure_stops_that_upstream_for_that_run(proxy, answer):
    first, second = await proxy.until_halted("/account", answer, headers=bearer("old"))
    assert (first.decision, second.halt, second.status) == ("replan", STOPPED, answer.status)
    refusal = await present(proxy, "old", target="/another/tool")
    assert (refusal.status, refusal.phrase) == (400, "Upstream stopped by Headway")
    assert (await proxy.call()).refused
    assert not (await proxy.call(upstream="other", headers=bearer("old"))).refused
    assert not (await proxy.call(run="another", headers=bearer("old"))).refused


async def test_the_first_failure_can_be_enough(each_rig):
    proxy = await each_rig.start({"limits": {"credential_failures": 1}})
    assert (await present(proxy, "old")).halt == STOPPED
    assert (await present(proxy, "old")).refused


async def test_a_token_that_is_refreshed_each_time_it_expires_is_never_stopped(proxy):
    for number in range(8):
        assert not (await present(proxy, f"token-{number}", target=f"/records/{number + 1}"))["Scope"]
        target, answer = proxy.rig.news()
        assert (await present(proxy, f"token-{number + 1}", answer, target)).decision == "allow"


async def test_a_new_credential_that_works_ends_the_halt(proxy):
    await proxy.until_halted("/account", EXPIRED, headers=bearer("old"))
    assert (await present(proxy, "new", Answer({"plan": "gold"}))).decision == "allow"
    assert (await proxy.state())["halts"] == []


@pytest.mark.parametrize("on_stuck", ["stop", "pause"])
async def test_a_new_credential_has_its_try_after_refusals_were_ignored(each_rig, on_stuck):
    proxy = await each_rig.start(limits={"failure_cap": 4, "on_stuck": on_stuck})
    answers = [await present(proxy, "old") for _ in range(12)]
    assert answers[-1].halt == (on_stuck, "refusals-ignored", "run")
    assert (await proxy.call(upstream="other", headers=bearer("new"))).refused
    assert [(await present(proxy, "wrong")).refused for _ in range(2)] == [False, True]
    assert (await present(proxy, "new", Answer({"plan": "gold"}))).decision == "allow"
    state = await proxy.state()
    assert (state["state"], state["halts"]) == ("running", [])


async def test_a_new_credential_does_not_pass_an_operators_stop(proxy):
    for _ in range(12):
        await present(proxy, "old")
    await proxy.order("stop")
    assert (await present(proxy, "new", Answer({"plan": "gold"}))).halt == ("stop", "operator", "run")


async def test_each_new_credential_gets_one_try_up_to_the_failure_cap(proxy):
    tokens = ["a", "a", "a", "b", "b", "a", "c", "d"]
    answers = [await present(proxy, token) for token in tokens]
    assert [seen.status for seen in answers] == [401, 401, 400, 401, 400, 400, 401, 400]
    assert {seen.halt for seen in answers[1:]} == {STOPPED}


async def test_an_outage_does_not_use_up_a_new_credentials_try(proxy):
    await proxy.until_halted("/account", EXPIRED, headers=bearer("old"))
    assert (await present(proxy, "new", Answer({"error": "Service unavailable"}, 503))).status == 503
    assert (await present(proxy, "new", Answer({"plan": "gold"}))).status == 200


async def test_forbidden_resources_are_not_a_dead_credential(each_rig):
    proxy = await each_rig.start()
    forbidden = Answer({"error": "You do not have access to this document."}, 403)
    answers = [await present(proxy, "good", forbidden, f"/documents/{100 + n}") for n in range(12)]
    assert {(seen.status, seen["Scope"]) for seen in answers} == {(403, None)}


async def test_a_sign_in_challenge_is_not_a_dead_credential(each_rig):
    proxy = await each_rig.start(limits={"credential_failures": 1})
    challenge = Answer({"error": "Unauthorized"}, 401, {"WWW-Authenticate": 'Bearer realm="files"'})
    for _ in range(8):
        target, answer = each_rig.news()
        assert not (await proxy.call(target, challenge))["Scope"]
        assert (await present(proxy, "good", answer, target)).decision == "allow"
