"""Caps on spend, under races and across runs. Every answer costs $0.50 and 130 tokens."""

import asyncio
import gc
import logging
import os
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from headway_detectors.state.run import RunState
from headway_proxy.engine.llm import caps
from headway_proxy.stores.accounts import LEASE
from headway_proxy.stores.sqlite_file import path_in
from tests.admin.desk import ask as ask_admin
from tests.admin.desk import get
from tests.engine.llm.histories import TASK, Use, loop, news
from tests.engine.llm.provider import Say, provided
from tests.engine.llm.test_sockets import ask as ask_over
from tests.engine.llm.test_sockets import connected
from tests.harness import Answer, bearer, eventually, rigged
from tests.stores.deployments import deployed
from tests.stores.test_local import locked

PRICES = {"*": {"input": 5000, "output": 0}}
DAILY = [{"per": "day", "max_cost": 1}]


@pytest.fixture(params=["memory", "local", "redis"])
async def provider(request):
    store = request.getfixturevalue("redis_url") if request.param == "redis" else request.param
    async with rigged(store) as rig, provided(rig) as made:
        yield made


@pytest.fixture
async def simple():
    """For what no store has a part in."""
    async with rigged() as rig, provided(rig) as made:
        yield made


async def start(provider, **settings):
    return await provider.start(prices=PRICES, **settings)


async def fleet_of(provider, **settings):
    return [await start(provider, **settings) for _ in range(1 if provider.rig.store == "memory" else 3)]


async def ask(client, number=0, **options):
    return await client.send("chat", [f"Name part {number}."], wait=0, **options)


async def race(provider, clients, calls, **options):
    provider.gate = lambda: asyncio.sleep(0.05)
    runs = options.pop("runs", ["job"])
    return await asyncio.gather(
        *(ask(clients[n % len(clients)], n, run=runs[n % len(runs)], **options) for n in range(calls))
    )


def move_to(provider, moment):
    clock = provider.rig.clock
    clock.advance(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() - clock.now)


@pytest.mark.parametrize("is_warm", [False, True], ids=["first-calls", "cost-known"])
@pytest.mark.parametrize(
    ("limits", "reason"), [({"max_cost": 2}, "cost-budget"), ({"max_tokens": 520}, "token-budget")]
)
async def test_parallel_calls_spend_no_more_than_the_cap(provider, limits, reason, is_warm):
    clients = await fleet_of(provider, limits=limits)
    for client in clients if is_warm else ():
        await ask(client, run="warm-up " + str(id(client)))
    provider.asked.clear()
    seen = await race(provider, clients, 30)
    assert len(provider.asked) == 4
    assert Counter(one["Reason"] for one in seen if one.refused) == {reason: 26}
    assert (await clients[0].proxy.state())["spend"]["cost"] == 2


async def test_calls_that_have_room_go_together(provider):
    client = await start(provider, limits={"max_cost": 100})
    await ask(client)
    provider.gate = provider.rig.together(20)
    seen = await asyncio.gather(*(ask(client, n) for n in range(20)))
    assert {one.status for one in seen} == {200}


async def test_calls_that_waited_for_the_first_answer_then_go_together(simple):
    client, together = await start(simple, limits={"max_cost": 100}), simple.rig.together(19)
    simple.gate = lambda: together() if len(simple.asked) > 1 else asyncio.sleep(0.2)
    seen = await asyncio.gather(*(ask(client, n) for n in range(20)))
    assert {one.status for one in seen} == {200}


async def test_a_call_that_could_cost_more_than_the_whole_cap_is_sent(provider):
    client = await start(provider, limits={"max_cost": 0.6})
    assert (await ask(client, extra={"max_tokens": 128_000})).status == 200


async def test_a_call_that_fails_leaves_its_room_to_one_that_waits(provider):
    client = await start(provider, limits={"max_cost": 1})
    await ask(client)
    provider.next = [Say(status=400), Say(status=400)]
    seen = await race(provider, [client], 3)
    assert Counter(one.status for one in seen) == {400: 2, 200: 1}
    assert not any(one.refused for one in seen)


async def held_up(provider, client):
    """Starts a call that takes all the room, and is answered when the event is set."""
    release, sent = asyncio.Event(), len(provider.asked)
    provider.gate = release.wait
    first = asyncio.create_task(ask(client))

    async def has_arrived():
        return len(provider.asked) > sent

    await eventually(has_arrived)
    provider.gate = None
    return first, release


async def test_a_waiting_call_is_refused_if_its_run_is_stopped_meanwhile(provider):
    client = await start(provider, limits={"max_cost": 5})
    first, release = await held_up(provider, client)
    second = asyncio.create_task(ask(client, 2))
    await asyncio.wait([second], timeout=0.2)
    await client.proxy.order("stop")
    release.set()
    assert ((await first).status, (await second)["Reason"], len(provider.asked)) == (200, "operator", 1)


async def test_a_waiting_call_is_refused_if_its_run_is_out_of_time_meanwhile(simple):
    client = await start(simple, limits={"max_cost": 5, "max_run_time": 10})
    first, release = await held_up(simple, client)
    second = await waiting(client)
    simple.rig.clock.advance(11)
    release.set()
    await first
    assert (await second).refused


async def test_a_reservation_that_is_not_renewed_lapses(provider):
    client = await start(provider, quotas=DAILY)
    first, release = await held_up(provider, client)
    second = asyncio.create_task(ask(client, 2, run="other"))
    assert (await asyncio.wait([second], timeout=0.2))[1]
    provider.rig.clock.advance(LEASE)
    assert (await second).status == 200
    release.set()
    await first
    assert (await ask(client, 3, run="third"))["Reason"] == "quota"


async def waiting(client, number=2, **options):
    call = asyncio.create_task(ask(client, number, **options))
    assert (await asyncio.wait([call], timeout=0.2))[1]
    return call


async def test_a_call_that_outlasts_its_lease_keeps_its_room_but_nobody_waits_for_ever(simple, monkeypatch):
    monkeypatch.setattr(caps, "_RENEW_EVERY", 0.01)
    client = await start(simple, quotas=DAILY)
    first, release = await held_up(simple, client)
    second, began = await waiting(client, run="other"), simple.rig.clock.now
    while not (await asyncio.wait([second], timeout=0.1))[0]:
        simple.rig.clock.advance(LEASE / 2)
    seen = await second
    assert (seen.status, seen.json()["error"]["code"], seen.headers["Retry-After"]) == (503, "no-room", "1")
    assert (len(simple.asked), simple.rig.clock.now - began >= 300) == (1, True)
    release.set()
    await first


async def test_a_client_that_leaves_while_it_waits_uses_no_step_and_no_room(simple):
    client = await start(simple, limits={"max_cost": 5, "max_steps": 2})
    first, release = await held_up(simple, client)
    (await waiting(client)).cancel()
    await asyncio.sleep(0.1)
    release.set()
    await first
    assert ((await ask(client, 3)).status, len(simple.asked)) == (200, 2)


async def test_a_client_that_leaves_while_the_file_is_locked_is_still_charged():
    async with rigged("local") as rig, provided(rig) as provider:
        client = await start(provider, limits={"max_cost": 0.5})
        first, release = await held_up(provider, client)
        with locked(path_in(Path(os.environ["HEADWAY_STATE_DIR"]))):
            other = await waiting(client, run="another")  # Its write finds the lock.
            release.set()
            assert (await asyncio.wait([first], timeout=0.2))[1]
            first.cancel()
            await asyncio.sleep(0.1)
        await other
        rig.clock.advance(600)

        async def is_charged():
            return (await get(client.proxy, "runs/job"))["spend"]["cost"] == 0.5

        await eventually(is_charged)


async def test_a_shutdown_sends_those_that_wait_elsewhere_and_lets_those_in_flight_end(simple):
    client = await start(simple, quotas=DAILY)
    first, release = await held_up(simple, client)
    others = [await waiting(client, n) for n in (2, 3)]
    stopping = asyncio.create_task(client.proxy.stop())
    assert [(one.status, one.refused) for one in await asyncio.gather(*others)] == [(503, True)] * 2
    release.set()
    assert ((await first).status, len(simple.asked)) == (200, 1)
    await stopping


async def test_a_call_that_waits_into_the_next_period_counts_there(simple):
    move_to(simple, "2040-02-15 23:59:55")
    client = await start(simple, quotas=[{"per": "day", "max_cost": 0.5}])
    first, release = await held_up(simple, client)
    second = await waiting(client, run="other")
    simple.rig.clock.advance(10)
    release.set()
    assert [(await call).status for call in (first, second)] == [200, 200]
    assert "2040-02-17" in (await ask(client, 3))["Detail"]


@pytest.mark.parametrize("store", ["local", "redis"])
async def test_a_call_through_two_proxies_on_one_store_counts_once(request, store):
    """As under one `headway run` inside another."""
    store = request.getfixturevalue("redis_url") if store == "redis" else store
    async with rigged(store) as rig, provided(rig) as provider:
        provider.url = (await start(provider, quotas=DAILY)).base("outer")
        inner = await start(provider, quotas=DAILY)
        seen = await race(provider, [inner], 6)
        assert Counter(one.status for one in seen) == {200: 2, 423: 4}
        assert (await get(inner.proxy, "quotas"))["quotas"][0]["cost"] == 1


async def test_streams_count_under_a_race(simple):
    client = await start(simple, quotas=DAILY)
    await race(simple, [client], 10, streamed=True, runs="abc")
    assert len(simple.asked) == 2


async def test_requests_over_websockets_count_under_a_race(simple):
    client = await start(simple, quotas=DAILY)
    async with connected(client, "a") as a, connected(client, "b") as b, connected(client, "c") as c:
        events = await asyncio.gather(*map(ask_over, (a, b, c)))
    assert [one.error.reason for one in events if one.type == "error"] == ["quota"]
    assert len(simple.asked) == 2


BILLED = Answer({"usage": {"prompt_tokens": 100, "total_tokens": 100}}, before=lambda: asyncio.sleep(0.05))
OTHER_CALLS = {
    "embeddings": ("/v1/embeddings", {"json": {"model": "e", "input": "bolts " * 66}}),
    "image": ("/v1/images/generations", {"json": {"model": "i", "prompt": "A bolt"}}),
    "upload": ("/v1/audio/transcriptions", {"data": b'--x\r\nname="model"\r\n\r\nwhisper\r\n--x--'}),
}


@pytest.mark.parametrize("kind", OTHER_CALLS)
async def test_calls_that_hold_no_conversation_count_under_a_race(simple, kind):
    target, body = OTHER_CALLS[kind]
    simple.rig.upstream.default = BILLED
    proxy = await simple.rig.start(prices=PRICES, quotas=DAILY)
    seen = await asyncio.gather(*(proxy.call(target, run=f"job-{n}", wait=0, **body) for n in range(10)))
    assert Counter(one["Reason"] if one.refused else None for one in seen) == {None: 2, "quota": 8}


async def test_a_free_model_passes_a_spent_quota_and_does_not_end_the_pause(simple):
    client = await simple.start(quotas=DAILY, prices={"mine": {"input": 0, "output": 0}, "paid": PRICES["*"]})
    seen = [await ask(client, n, extra={"model": name}) for n, name in enumerate(["paid"] * 3 + ["mine"] * 2)]
    assert [one.refused for one in seen] == [False, False, True, False, False]
    assert (await client.proxy.state())["state"] == "paused"


async def test_a_model_that_only_looks_local_is_refused_once_its_gateway_has_charged_for_it(simple):
    proxy, question = await simple.rig.start(quotas=DAILY), [{"role": "user", "content": "Hello"}]
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    answer = {
        "object": "chat.completion",
        "choices": [choice],
        "usage": {"prompt_tokens": 9, "completion_tokens": 1},
    }
    simple.rig.upstream.default = Answer(answer, headers={"x-litellm-response-cost": "0.5"})
    body = {"model": "qwen3:8b", "messages": question}
    seen = [await proxy.call("/v1/chat/completions", run=run, json=body) for run in "abc"]
    assert [one.refused for one in seen] == [False, False, True]


async def test_a_quota_is_logged_once_as_it_runs_low_and_once_when_it_is_spent(simple, caplog):
    caplog.set_level(logging.INFO, "headway")
    client = await start(simple, quotas=[{"per": "day", "max_cost": 20}])
    seen = [await ask(client, n, run=f"job-{n}") for n in range(40)]
    assert [one.decision for one in seen[-5:]] == ["allow", "warn", "warn", "warn", "warn"]
    lines = [record.message for record in caplog.records if "quota" in record.message]
    assert [line.partition(". ")[0] for line in lines] == [
        "The quota day is nearly spent",
        "The quota day is spent",
    ]


async def test_a_flood_of_runs_does_not_push_a_quiet_quota_out_of_memory(simple):
    quotas = [{"per": "month", "max_cost": 0.5, "each": "credential"}]
    client = await start(simple, quotas=quotas, limits={"max_cost": 5}, runs={"max_in_memory": 4})
    for number in range(10):
        await ask(client, run=f"job-{number}", headers=bearer(f"key-{number}"))
    assert (await ask(client, run="later", headers=bearer("key-0"))).refused


async def test_capped_runs_leave_memory_like_any_others(simple):
    def states():
        gc.collect()
        return [one for one in gc.get_objects() if type(one) is RunState]

    client, before = await start(simple, limits={"max_cost": 5}, runs={"max_in_memory": 2}), states()
    for number in range(30):
        await ask(client, run=f"job-{number}")
    await get(client.proxy, "runs")  # The list holds each run's latest event until someone looks.
    assert 0 < len(states()) - len(before) < 10


@pytest.mark.parametrize("run", ["job", None])
async def test_parallel_samples_of_one_history_count_as_steps(provider, run):
    clients = await fleet_of(provider, limits={"max_steps": 5})
    provider.gate, history = lambda: asyncio.sleep(0.05), [TASK, news(1)]
    await asyncio.gather(
        *(clients[n % len(clients)].send("chat", history, wait=0, run=run) for n in range(20))
    )
    assert len(provider.asked) == 5


async def test_a_request_that_is_sent_again_after_a_failure_is_one_step(provider):
    client = await start(provider, limits={"max_steps": 2})
    await client.send("chat", [TASK])
    provider.next, history = [Say(status=503)] * 3, [TASK, news(1)]
    seen = [await client.send("chat", history, wait=20) for _ in range(4)]
    assert [one.status for one in seen] == [503, 503, 503, 200]


async def test_calls_without_a_run_id_share_their_callers_budget(provider):
    client = await start(provider, limits={"max_cost": 1})
    seen = await race(provider, [client], 10, runs=[None])
    assert len(provider.asked) == 2
    refused = next(one for one in seen if one.refused)
    assert refused["Reason"] == "cost-budget"
    assert "no run id" in refused["Detail"]
    assert (await ask(client, run=None, headers=bearer("another"))).status == 200
    await client.proxy.order("resume", run=refused["Run"], extra_cost=0.5)
    assert [(await ask(client, n, run=None)).refused for n in range(2)] == [False, True]


async def test_conversations_without_a_run_id_each_have_a_budget_of_their_own(provider):
    client = await start(provider, limits={"max_cost": 1.25})
    for number in range(6):
        history = [f"Count shelf {number}.", news(number)]
        provider.next = [Say("", history[1].uses[0])]
        assert [one.status for one in await client.play("chat", history, run=None)] == [200, 200]


async def test_a_conversation_that_is_joined_midway_gives_its_caller_nothing_back(simple):
    client = await start(simple, limits={"max_cost": 1})
    assert [(await ask(client, n, run=None)).refused for n in range(2)] == [False, False]
    history = ["Count the shelves.", *map(news, range(4))]
    for length in (4, 5):
        assert (await client.send("chat", history[:length], run=None)).status == 200
    assert (await ask(client, 3, run=None)).refused


async def test_a_chain_that_is_joined_midway_gives_its_caller_nothing_back(simple):
    client = await start(simple, limits={"max_cost": 1})
    assert [(await ask(client, n, run=None)).refused for n in range(2)] == [False, False]
    link = "resp_elsewhere"
    for text in ("Go on.", "And the next shelf?"):
        seen = await client.send("responses", [text], run=None, extra={"previous_response_id": link})
        link = seen.json()["id"]
    assert (await ask(client, 3, run=None)).refused


async def test_a_chain_takes_its_opening_over_from_its_caller(simple):
    client = await start(simple, limits={"max_cost": 1.25})
    for number in range(4):
        opening = await client.send("responses", [f"Count shelf {number}."], run=None)
        link = {"previous_response_id": opening.json()["id"]}
        assert (await client.send("responses", ["Go on."], run=None, extra=link)).status == 200


async def test_forks_of_a_chain_take_its_opening_over_once(simple):
    client = await start(simple, limits={"max_cost": 1.5})
    openings = [await client.send("responses", [f"Count shelf {n}."], run=None) for n in range(3)]
    link, simple.gate = {"previous_response_id": openings[0].json()["id"]}, lambda: asyncio.sleep(0.05)
    await asyncio.gather(*(client.send("responses", [f"Go to {n}."], run=None, extra=link) for n in "ab"))
    assert [(await ask(client, n, run=None)).refused for n in range(2)] == [False, True]


async def test_looking_at_a_run_whose_pause_has_run_out_is_no_sign_of_its_agent(simple):
    move_to(simple, "2040-02-15 10:55")
    client = await start(simple, quotas=[{"per": "hour", "max_tokens": 140}])
    assert [(await ask(client, n)).refused for n in range(3)] == [False, False, True]
    paused = await get(client.proxy, "runs/job")
    simple.rig.clock.advance(600)
    resumed = await get(client.proxy, "runs/job")
    assert (paused["state"], resumed["state"]) == ("paused", "running")
    assert resumed["updated_at"] == paused["updated_at"]


async def test_a_quota_holds_across_runs_and_proxies(provider):
    clients = await fleet_of(provider, quotas=[{"per": "day", "max_cost": 2}])
    seen = await race(provider, clients, 30, runs=[None, *"abcdef"])
    assert len(provider.asked) == 4
    assert Counter((one.status, one["Reason"]) for one in seen if one.refused) == {(423, "quota"): 26}


@pytest.mark.parametrize(
    ("per", "ends"),
    [
        ("hour", "2040-02-15 11:00"),
        ("day", "2040-02-16 00:00"),
        ("week", "2040-02-20 00:00"),
        ("month", "2040-03-01 00:00"),
    ],
)
async def test_a_quota_pauses_model_calls_until_its_period_ends(provider, per, ends):
    move_to(provider, "2040-02-15 10:30")
    client = await start(provider, quotas=[{"per": per, "max_tokens": 140}])
    assert [(await ask(client))["Reason"] for _ in range(2)] == [None, "quota"]
    refused = await ask(client)
    assert (refused.status, refused.decision) == (423, "pause")
    assert f"{ends} UTC" in refused["Detail"]
    assert (await client.proxy.state())["state"] == "paused"
    assert (await client.proxy.call(wait=0)).status == 200
    provider.rig.clock.advance(int(refused.headers["Retry-After"]) - 1)
    assert (await ask(client)).refused
    provider.rig.clock.advance(1)
    assert (await ask(client)).decision == "allow"
    assert (await client.proxy.state())["state"] == "running"


async def test_a_quotas_refusals_use_no_steps_and_a_higher_quota_ends_the_pause(provider):
    client = await start(provider, quotas=DAILY, limits={"max_steps": 4})
    assert [(await ask(client, n)).refused for n in range(8)] == [False] * 2 + [True] * 6
    if provider.rig.store != "memory":
        client = await start(provider, quotas=[{"per": "day", "max_cost": 1.5}], limits={"max_steps": 4})
        assert not (await ask(client)).refused
        assert (await client.proxy.state())["state"] == "running"
        assert (await ask(client))["Reason"] == "quota"


async def test_each_credential_has_its_own_quota(provider):
    client = await start(provider, quotas=[{"per": "day", "max_cost": 0.5, "each": "credential"}])
    seen = [await ask(client, run=f"job-{n}", headers=bearer(key)) for n, key in enumerate("abab")]
    assert [one.refused for one in seen] == [False, False, True, True]
    assert (await ask(client, run="job-5", headers={"Authorization": "", "x-api-key": "a"})).refused


async def test_each_team_has_its_own_quota_within_a_common_one(provider):
    keys = {team: f"key-of-team-{team}-0123456789" for team in "abc"}
    client = await start(
        provider, client_keys=keys, quotas=[*DAILY, {"per": "day", "max_cost": 0.5, "each": "team"}]
    )
    seen = [await ask(client, headers={"Headway-Key": keys[team]}) for team in "aabc"]
    assert [one.refused and one["Detail"][:9] for one in seen] == [False, "This team", False, "All runs "]


async def test_a_stopped_conversation_gets_no_wrap_up_past_a_quota(provider):
    provider.model = lambda asked: Say("", Use())
    client = await start(provider, quotas=[{"per": "day", "max_cost": 1.5}], limits={"repeat_threshold": 3})
    await client.until_stopped("chat")
    assert len(provider.asked) == 3


async def test_a_request_that_loses_the_wrap_up_to_another_gives_back_its_room(simple):
    client, history = await start(simple, quotas=[{"per": "day", "max_cost": 5.51}]), loop(10)
    await client.play("chat", history[:-1])
    simple.next = [Say(status=400)]  # It holds the room, and then costs nothing.
    first, release = await held_up(simple, client)
    rivals = [asyncio.create_task(client.send("chat", history, wait=0)) for _ in range(2)]
    assert not (await asyncio.wait(rivals, timeout=0.2))[0]
    release.set()
    await first
    assert sorted([(await rival).refused for rival in rivals]) == [False, True]
    assert (await ask(client, 2, run="other")).status == 200


async def test_observing_neither_refuses_nor_holds_back(provider):
    client = await start(provider, quotas=DAILY, mode="observe")
    provider.gate = provider.rig.together(4)
    await asyncio.gather(*(ask(client, n) for n in range(4)))
    provider.gate = None
    seen = await ask(client)
    assert (seen.status, seen.decision, seen["Reason"]) == (200, "pause", "quota")


@pytest.mark.parametrize("mishap", ["flush", "outage"])
async def test_a_quota_outlasts_a_fault_of_redis(tmp_path, mishap):
    with deployed("redis", tmp_path) as deployment:
        server = deployment.primaries[0]
        async with rigged(server.url) as rig, provided(rig) as provider:
            client = await start(provider, quotas=[{"per": "day", "max_cost": 1.5}])
            await ask(client)

            async def is_ready():
                return (await client.proxy.own("ready")).json()["status"] == "ok"

            server.stop()
            if mishap == "flush":
                server.start()
                await eventually(is_ready)
            assert [(await ask(client, n, run=f"job-{n}")).refused for n in range(3)] == [False, False, True]


async def test_caps_hold_through_an_outage_and_its_spend_reaches_the_quota_afterwards(tmp_path):
    with deployed("redis", tmp_path) as deployment:
        server = deployment.primaries[0]
        async with rigged(server.url) as rig, provided(rig) as provider:
            client = await start(provider, quotas=[{"per": "day", "max_cost": 2}], limits={"max_cost": 1})
            await ask(client)
            server.stop()
            assert [(await ask(client, n))["Reason"] for n in range(2)] == [None, "cost-budget"]
            target, body = OTHER_CALLS["embeddings"]
            seen = [await client.proxy.call(target, BILLED, run=run, **body) for run in "abc"]
            assert [(one["Degraded"], one["Reason"]) for one in seen[:2]] == [("store", None)] * 2
            assert seen[2]["Reason"] == "quota"
            server.start()

            async def is_saved():
                seen = await ask_admin(client.proxy, "quotas")
                return seen.status == 200 and seen.json()["quotas"][0]["cost"] == 2

            await eventually(is_saved)
