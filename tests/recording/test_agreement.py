"""Under the configuration that recorded it, a recording gives the recorded verdicts again."""

import asyncio
import random

import pytest

from tests.engine.llm.histories import TASK, Said, loop, news, used
from tests.engine.llm.provider import Client, Say, provided, stuck
from tests.engine.llm.test_rounds import Run, a_hook_that_fires_itself, compact_and_continue
from tests.harness import ADMIN_TOKEN, Answer, bearer

PAGE = Answer({"title": "Opening hours", "text": "Open daily from nine"})
ANSWERS = [
    PAGE,
    PAGE,
    Answer(),
    Answer({"status": "running"}, 202),
    Answer({"error": "Slow down"}, 429, {"Retry-After": "20"}),
    Answer({"error": "Token expired"}, 401),
    Answer({"error": "No such shelf: bolts"}, 400),
    Answer(b"I could not find anything about that."),
]
TARGETS = [
    "/search?q=cheap+flights",
    "/search?q=low+cost+flights",
    "/search?q=budget+flights",
    "/jobs/7",
    "/a",
]
SETTINGS = [
    {},
    {"mode": "observe"},
    {"limits": {"sensitivity": "strict", "on_stuck": "pause", "cool_down": 30}},
    {"limits": {"max_steps": 60, "max_run_time": 900, "max_time_without_progress": 120}},
    {"api": {"limits": {"max_steps": 40}, "tools": {"/jobs/7": {"exempt": True}, "/a": {"name": "aaa"}}}},
    {"api": {"tools": {"GET /search": {"limits": {"max_steps": 9, "repeat_threshold": 2}}}}},
    {"api": {"mode": "observe"}},
]
DENIED = {"result": "Error: 401 Unauthorized. Invalid API key.", "is_error": True}


@pytest.mark.parametrize("run", ["job", None], ids=["stated", "inferred"])
@pytest.mark.parametrize("seed", range(len(SETTINGS)))
async def test_any_traffic_on_the_wire(rig, tape, seed, run):
    chance, proxy, decisions = random.Random(seed), await rig.start(**SETTINGS[seed]), []
    for _ in range(22):
        call = rig.news() if chance.random() < 0.15 else (chance.choice(TARGETS), chance.choice(ANSWERS))
        wait, key = chance.choice([0.01, 1, 5, 5, 16, 40]), bearer(chance.choice(["first-key", "second-key"]))
        for _ in range(chance.choice([1, 1, 3, 7])):
            seen = await proxy.call(*call, run=run, wait=wait, headers=key)
            decisions.append(seen.decision)
        match chance.randrange(8):
            case 0 | 1 | 2:
                await proxy.order("resume", seen["Run"])
            case 3:
                await proxy.own(f"runs/{seen['Run']}/progress", "POST")
            case 4:
                rig.clock.advance(310)
    await proxy.stop()
    assert sorted(row.split()[1] for row in tape.reproduced()) == sorted(decisions)
    assert {"allow", "replan"} < set(decisions)


async def test_noise_that_the_run_had_to_learn(rig, tape):
    proxy = await rig.start()
    chance = random.Random(0)
    for _ in range(120):
        docket = "".join(chance.choices("kTqZxBwmQr23579", k=7))
        seen = await proxy.call(answer=Answer({"text": "Open daily from nine to five", "docket": docket}))
        if seen["Scope"]:
            break
    await proxy.stop()
    rows = tape.reproduced()
    assert ("step replan repeat" in rows[:25], rows[-1]) == (True, "step stop repeat")


async def test_one_call_for_many_accounts_is_no_loop_in_recorded_bodies(rig, tape):
    proxy = await rig.start()
    for tenant in ("acme", "birch", "cedar", "dune", "elder"):
        await proxy.call(answer=PAGE, wait=5, headers={"Tenant": tenant})
        await proxy.call(answer=PAGE, wait=5, headers=bearer(f"key-of-{tenant}"))
    await proxy.stop()
    assert [tape.json(path)[0]["reason"] for path in (tape.path, tape.bodies)] == [None, None]
    assert "birch" not in tape.bodies.read_text()


def turn_of(kind, number, turn):
    return [
        [used()],
        [used(args={"page": "abcdefgh"[turn]}, **DENIED)],
        [Said(uses=(*used().uses, *used(name="count", result="[]").uses))],
        [news(number)],
        [Said("That is all I found."), f"Now look in the {'north east '[number % 9 :]} hall."],
    ][kind]


@pytest.mark.parametrize("seed", range(8))
async def test_any_conversation(rig, tape, seed):
    chance, history = random.Random(seed), [TASK]
    options = [{}, {"run": None}, {"run": None, "headers": {"x-session-id": "one"}}][seed % 3]
    async with provided(rig) as provider:
        client = await provider.start(mode="observe" if seed > 5 else "enforce")
        for number in range(14):
            kind, turns = chance.randrange(5), chance.choice([1, 2, 4, 6])
            for turn in range(turns if kind < 3 else 1):
                history += turn_of(kind, number, turn)
                if chance.random() < (0.9 if seed % 2 else 0.4):  # The other turns are read late.
                    seen = await client.send("chat", history, wait=chance.choice([0.5, 5, 20]), **options)
                    if seen.refused and chance.random() < 0.4:
                        await client.proxy.order("resume", seen["Run"])
        await client.proxy.stop()
    assert any("replan" in row for row in tape.reproduced())


async def test_a_users_message_in_a_history_that_is_read_late(rig, tape):
    history = [TASK, used(**DENIED), Said("No access."), "Try again now.", used(**DENIED), used(**DENIED)]
    async with provided(rig) as provider:
        client = await provider.start()
        await client.send("chat", history)
        await client.proxy.stop()
    assert tape.reproduced()[:2] == ["step replan permanent-failure"] * 2


async def test_an_agent_that_is_restarted_until_its_run_is_stopped(rig, tape):
    async with provided(rig) as provider:
        client = await provider.start()
        provider.model = stuck
        attempts = [await client.play("chat", loop(30, result="No results."), wait=0.1) for _ in range(3)]
        await client.proxy.stop()
    assert [seen[-1]["Scope"] for seen in attempts] == ["conversation", "conversation", "run"]
    assert tape.reproduced().count("step stop repeat") == 3
    assert {"answer replan repeat", "answer stop repeat"} < set(tape.reproduced())


@pytest.mark.parametrize("script", [compact_and_continue, a_hook_that_fires_itself])
async def test_a_loop_that_spans_conversations(rig, tape, script):
    async with provided(rig) as provider:
        client = await provider.start(limits={"sensitivity": "strict"})
        assert await Run(client).play(script)
        await client.proxy.stop()
    assert {"answer replan cycle", "answer stop cycle"} < set(tape.reproduced())


async def test_spend_and_a_providers_failures(rig, tape):
    dead = Say(status=401, error={"error": {"message": "Incorrect API key provided."}})
    async with provided(rig) as provider:
        client = await provider.start(profiles={"thrifty": {"runs": ["dear"], "limits": {"max_tokens": 1}}})
        await client.play("chat", [TASK, news(1)], run="dear")
        await client.send("chat", [TASK, news(1)], run="dear")
        for key, say in [
            ("a", dead),
            ("a", Say()),
            ("a", dead),
            ("a", dead),
            ("a", dead),
            ("b", Say()),
            ("a", Say()),
        ]:
            provider.next = [say]
            await client.send("chat", [TASK], headers=bearer(key))
        await client.proxy.stop()
    expected = {"answer stop token-budget", "refusal stop token-budget", "provider stop permanent-failure"}
    assert expected < set(tape.reproduced())


async def test_a_new_key_after_refusals_were_ignored(rig, tape):
    async with provided(rig) as provider:
        client = await provider.start()
        provider.next = [Say(status=401, error={"error": {"message": "Incorrect API key provided."}})] * 2
        for _ in range(24):
            await client.send("chat", [TASK])
        await client.play("chat", [TASK, news(1)], headers=bearer("new"))
        await client.proxy.stop()
    rows = tape.reproduced()
    assert "refusal stop refusals-ignored" in rows
    assert "step allow" in rows


async def test_a_pool_in_an_outage_and_an_expiry(rig, tape):
    proxy = await rig.start()
    together = Answer({"title": "Opening hours"}, before=rig.together(3))
    await asyncio.gather(
        *(proxy.call(f"/items/{n}", together, wait=0, headers=bearer("a")) for n in range(3))
    )
    for answer in (Answer({"error": "Service unavailable"}, 503), Answer({"error": "Token expired"}, 401)):
        for item in range(10, 22):
            await proxy.call(f"/items/{item}", answer, wait=0.1, headers=bearer("a"))
    await proxy.stop()
    assert tape.reproduced()[3:] == ["step allow"] * 12 + ["step replan permanent-failure"] * 12


async def test_the_budgets_of_tools_in_a_conversation(rig, tape):
    tools = {"look": {"limits": {"max_steps": 1}}, "POST /v1/messages": {"limits": {"max_tokens": 1}}}
    async with provided(rig) as provider:
        client = Client(provider, await rig.start(upstreams={"llm": {"url": provider.url, "tools": tools}}))
        await client.play("chat", [TASK, news(1), news(2)])
        for api in ("chat", "anthropic", "anthropic"):
            await client.send(api, [TASK], run="dear")
        await client.proxy.stop()
    expected = {"step stop step-budget", "answer stop token-budget", "refusal stop token-budget"}
    assert expected < set(tape.reproduced())


async def test_reported_steps(rig, tape):
    proxy = await rig.start(limits={"repeat_threshold": 4})
    for number in range(5):
        step = {"id": str(number), "tool": "search", "args": {"q": "x"}, "result": "one\ntwo"}
        rig.clock.advance(5)
        await proxy.own("runs/job/steps", "POST", json={"steps": [step]})
    await proxy.stop()
    assert tape.reproduced()[2:4] == ["step replan repeat", "step stop repeat"]


async def test_parallel_calls_a_profile_and_a_grant(rig, tape):
    proxy = await rig.start(profiles={"short": {"limits": {"max_steps": 6}}})
    short = {"Headway-Profile": "short"}
    for _ in range(2):
        answer = Answer(before=rig.together(3))
        await asyncio.gather(*(proxy.call(answer=answer, wait=1, headers=short) for _ in range(3)))
    await proxy.call(headers=short)
    await rig.fetch(
        f"{proxy.admin_url}/api/runs/job/resume", headers=bearer(ADMIN_TOKEN), json={"extra_steps": 3}
    )
    await proxy.until_halted(headers=short)
    await proxy.stop()
    rows = tape.reproduced()
    assert (len(rows), rows[6], rows[-1]) == (10, "refusal stop step-budget", "step stop step-budget")


async def test_an_id_that_is_used_again_after_it_expired(rig, tape):
    proxy = await rig.start()
    for wait in (5, 5, 5, 5, 4000, 5):
        await proxy.call(answer=PAGE, wait=wait)
    await proxy.stop()
    assert tape.reproduced()[3:] == ["step replan repeat", "step allow", "step allow"]


async def test_two_proxies_that_share_a_store_and_a_file(redis_rig, tape):
    proxies = [await redis_rig.start(), await redis_rig.start()]
    for number in range(12):
        await proxies[number % 2].call(answer=PAGE)
    for proxy in proxies:
        await proxy.stop()
    assert tape.reproduced()[8:] == ["step replan repeat", "step stop repeat", *["refusal stop repeat"] * 2]


async def test_a_declared_watch_and_a_false_alarms_rule(rig, tape):
    proxy = await rig.start()
    halted = await proxy.until_halted(headers={"Headway-Watch": "1m"})
    assert (await proxy.order("false-alarm")).status == 200
    later = [await proxy.call() for _ in range(20)]
    await proxy.stop()
    assert (len(halted), later[-1].decision) == (22, "allow")
    assert len(tape.reproduced()) == 42
    assert tape.json(tape.bodies)[0]["halt_after"] == 22


async def test_a_quota_that_warns_refuses_and_is_added_to(rig, tape):
    async with provided(rig) as provider:
        client = await provider.start(quotas=[{"per": "day", "max_tokens": 280}])
        for number in range(6):
            if number == 4:
                address = f"{client.proxy.admin_url}/api/quotas/day/add"
                await rig.fetch(address, json={"extra_tokens": 1000}, headers=bearer(ADMIN_TOKEN))
            await client.send("chat", [f"Name part {number}."])
        await client.proxy.stop()
    assert [row.partition(" ")[2] for row in tape.reproduced()] == [
        *["allow"] * 3,
        "pause quota",
        "allow",
        "allow",
    ]


async def test_a_cap_that_was_set_by_a_flag_is_replayed_by_the_same_flag(rig, tape):
    async with provided(rig) as provider:
        client = await provider.start(limits={"max_cost": 1}, prices={"*": {"input": 5000, "output": 0}})
        for number in range(3):
            await client.send("chat", [f"Name part {number}."])
        await client.proxy.stop()
    assert "Halted: 0" in tape.replay(tape.path).stdout
    assert "Halted: 1" in tape.replay("--max-cost", "1", tape.path).stdout
