"""Loops that span conversations, and healthy runs of many conversations that resemble them."""

import asyncio
import random
from itertools import count
from uuid import UUID

import pytest

from tests.engine.llm.agents import SDKS, agent_on
from tests.engine.llm.histories import TASK, Said, loop, news, used
from tests.engine.llm.provider import Say, stuck

TICK = "Tell me if any freezer is too warm."
PHRASES = [
    ("Find", "Locate", "Track down", "Look for", "Identify"),
    ("the missing", "the lost", "that absent", "our mislaid"),
    ("invoice", "bill", "receipt", "statement"),
    ("in the archive.", "among the records.", "in the files.", "wherever it is kept."),
]


def reworded(number):
    chance = random.Random(number)
    return " ".join(map(chance.choice, PHRASES))


def word(number):
    return news(number).uses[0].args["part"]


class RunHaltedError(Exception):
    pass


class Run:
    """Plays both the agent and its model."""

    def __init__(self, client, api="chat", **options):
        self.client, self.api, self.options, self.seen = client, api, options, []

    async def ask(self, history, reply, wait=0.01):
        self.client.provider.next = [Say(reply.text, *reply.uses)]
        self.seen.append(await self.client.send(self.api, history, wait=wait, **self.options))
        if self.seen[-1]["Scope"] == "run":
            raise RunHaltedError
        return self.seen[-1]

    async def converse(self, history, replies, wait=0.01):
        """Whether it came to its end."""
        for reply in replies:
            if (await self.ask(history, reply, wait))["Scope"]:
                return False
            history.append(reply)
            wait = 0.01
        return True

    async def play(self, script, requests=130):
        """Whether the run was halted within so many requests."""
        state = [TASK]
        try:
            for number in count():
                if len(self.seen) >= requests:
                    return False
                await script(self, number, state)
        except RunHaltedError:
            return True


async def delegate(run, parent, brief, replies, report):
    call = used(name="delegate", args={"brief": brief}, result=f"{report}\nagent 7x{len(parent)}, 912 tokens")
    await run.ask(parent, call)
    await run.converse([f"You are a helper.\nYour task: {brief}"], replies)
    parent.append(call)


async def stuck_sub_agents(run, number, parent):
    replies = [news(number), *loop(130, args={"part": word(number + 500)}, result="No results.")[1:]]
    await delegate(run, parent, reworded(number), replies, "Noted.")


async def sub_agents_that_give_up(run, number, parent):
    report = f"I could not {reworded(-number).lower()}"
    failure = used(result="Error: the archive is locked.", is_error=True)
    await delegate(run, parent, reworded(number), [failure, Said(report)], report)


async def a_brief_handed_down(run, number, state):
    brief = f"{reworded(number)} Level {number}, job {UUID(int=number * 7**40)}."
    await run.ask([f"Your task: {state[0]}"], used(name="delegate", args={"brief": brief}))
    state[0] = brief


async def a_restart_that_fires_itself(run, number, _):
    opening = f"The service restarted at 2031-01-01T10:{number // 60:02}:{number % 60:02}Z. Carry on."
    await run.converse([opening], [used(), used(name="restart", args={})])


async def a_hook_that_fires_itself(run, _, history):
    await run.converse(history, [used(), Said("All is well.")])
    history.append(TICK)


async def a_heartbeat_with_no_history(run, *_):
    await run.ask([TICK], Said("All is well."))


async def compact_and_continue(run, number, state):
    history, summary = [f"Summary: {state[0]}", "Carry on."], f"The user asked: {reworded(number)} Done."
    await run.converse(history, [Said(f"I did {reworded(-number).lower()}")])
    await run.ask([*history, "Summarise the conversation."], Said(summary))
    state[0] = summary


async def the_same_files_after_each_summary(run, number, state):
    history, summary = [f"Summary: {state[0]}"], f"I must {reworded(number).lower()}"
    await run.converse(history, map(news, range(4)))
    await run.ask([*history, "Summarise the conversation."], Said(summary))
    state[0] = summary


LOOPS = [
    stuck_sub_agents,
    sub_agents_that_give_up,
    a_brief_handed_down,
    a_restart_that_fires_itself,
    a_hook_that_fires_itself,
    a_heartbeat_with_no_history,
    compact_and_continue,
    the_same_files_after_each_summary,
]


@pytest.mark.parametrize("script", LOOPS)
async def test_a_loop_is_told_and_then_stops_the_run(client, provider, script):
    run = Run(client)
    assert await run.play(script, 130)
    assert (await client.proxy.state())["state"] == "stopped"
    told = [n for n, asked in enumerate(provider.asked) if "hange course, or end" in " ".join(asked.notes)]
    assert told[0] < 45


async def sub_agents_at_work(run, number, parent):
    replies = [news(0), news(1), used(name="save", args={"row": number}, result="ok"), Said("Done.")]
    await delegate(run, parent, f"Check row {number}.", replies, "Done.")


async def a_fan_out_in_which_some_get_stuck(run, number, parent):
    replies = loop(130)[1:] if number % 4 else [news(number), Said("Done.")]
    await delegate(run, parent, f"Check {word(number)}.", replies, "Done.")


async def tasks_that_all_get_stuck(run, number, _):
    await run.converse([f"Where is the {word(number)}?"], loop(130)[1:])


async def users_with_one_kind_of_question(run, number, _):
    await run.converse([f"Is there stock for order {number}?"], [used(), Said("Yes.")])


async def a_few_tasks_many_times_over(run, number, _):
    await run.converse([f"Where is the {word(number % 6)}?"], [news(number % 6), Said("In stock.")])


async def work_with_many_summaries(run, number, _):
    history = ["Summary: the parts are being counted.", "Carry on."]
    await run.converse(history, [news(0), news(number + 1)])
    await run.ask([*history, "Summarise the conversation."], Said("The parts are being counted."))


async def a_count_that_advances(run, number, _):
    await run.converse([TASK], [used(name="next", args={}, result=f"Did batch {number}."), Said("Done.")])


async def one_prompt_for_many_records(run, number, _):
    await run.ask(["Invent a customer."], used(name="customer", args={"name": word(number)}))


async def records_named_by_random_ids(run, number, _):
    record = str(UUID(int=random.Random(number).getrandbits(128)))
    await run.ask([f"Archive record {record}."], used(name="archive", args={"record": record}))


HEALTHY = [
    records_named_by_random_ids,
    sub_agents_at_work,
    a_fan_out_in_which_some_get_stuck,
    tasks_that_all_get_stuck,
    users_with_one_kind_of_question,
    a_few_tasks_many_times_over,
    work_with_many_summaries,
    a_count_that_advances,
    one_prompt_for_many_records,
]


@pytest.mark.parametrize("script", HEALTHY)
async def test_a_healthy_run_goes_on(client, script):
    run = Run(client)
    assert not await run.play(script)
    if "stuck" not in script.__name__:
        assert {one.decision for one in run.seen} == {"allow"}


@pytest.mark.parametrize(("pause", "replies"), [(1, 2), (10, 2), (60, 1)])
@pytest.mark.parametrize("grows", [False, True], ids=["new conversations", "one conversation"])
async def test_a_scheduled_check_goes_on(client, pause, replies, grows):
    async def tick(run, _, history):
        history = history if grows else [TICK]
        assert await run.converse(history, [used(), Said("All is well.")][-replies:], pause)
        history[:] = [history[0], *history[1:][-9:], TICK] if replies > 1 else [*history, TICK]

    run = Run(client)
    assert not await run.play(tick, 110)
    assert pause == 1 or {one.decision for one in run.seen} == {"allow"}


async def test_a_loop_that_pauses_briefly_is_stopped_after_five_minutes(client):
    async def restart(run, *_):
        await run.ask([TASK], used(name="restart", args={}), wait=2.5)

    run = Run(client)
    assert await run.play(restart)
    assert 120 <= len(run.seen) < 125


async def test_numbers_alone_do_not_keep_a_run_going_for_ever(provider):
    run = Run(await provider.start(limits={"sensitivity": "strict"}))
    assert await run.play(a_count_that_advances, 520)


@pytest.mark.parametrize("left", [Said("Opening it."), "Error: it did not open."], ids=["text", "error"])
async def test_a_history_that_drops_its_calls_is_a_plain_loop(client, provider, api, left):
    async def again(run, number, _):
        await run.ask([TASK, *[left] * (number + 1)], used())

    run = Run(client, api)
    assert await run.play(again)
    assert (len(run.seen), run.seen[-1]["Reason"]) == (10, "repeat")
    assert [one.decision for one in run.seen[1:3]] == ["allow", "replan"]
    is_prefill = api == "anthropic" and isinstance(left, Said)  # Which can take no note.
    assert bool(provider.asked[3].notes) != is_prefill


async def test_one_prompt_sent_many_times_at_once_is_one_attempt(client, provider, rig):
    provider.model, provider.gate = stuck, rig.together(60)
    for _ in range(2):
        rig.clock.advance(0.01)
        seen = await asyncio.gather(*(client.send("chat", [TASK], wait=0) for _ in range(60)))
    assert {one.decision for one in seen} == {"allow"}


async def test_an_agent_that_sends_only_openings_from_some_point_on_is_told(client, provider):
    await client.play("chat", [TASK, news(1)])
    await Run(client).play(a_heartbeat_with_no_history, 25)
    assert any(asked.notes for asked in provider.asked)


async def test_only_a_message_from_outside_lifts_the_stop(client):
    run = Run(client)
    assert await run.play(compact_and_continue)
    history = [TASK, Said("I am done.")]
    assert (await client.send("chat", [*history, "Summarise the conversation."]))["Scope"] == "run"
    assert (await client.send("chat", [*history, "Now count the washers."])).decision == "allow"


async def test_reports_of_progress_keep_a_run_going(client):
    async def beat(run, number, state):
        await a_heartbeat_with_no_history(run, number, state)
        if number % 50 == 0:
            await client.proxy.own("runs/job/progress", "POST")

    assert not await Run(client).play(beat, 110)


async def test_a_loop_is_seen_across_proxies(fleet):
    async def alternate(run, number, state):
        run.client = fleet[number % 2]
        await a_brief_handed_down(run, number, state)

    assert await Run(fleet[0]).play(alternate)


async def attempt(client, **options):
    """The answer that halts one more stuck conversation."""
    return (await client.play("chat", loop(130, result="No results."), wait=0.1, **options))[-1]


@pytest.mark.parametrize("sdk", SDKS)
async def test_the_third_stuck_restart_stops_the_run(provider, sdk):
    client, provider.model = await provider.start(limits={"repeat_threshold": 4}), stuck
    for _ in range(3):
        assert (await client.proxy.state()).get("state") != "stopped"
        async with agent_on(sdk, client) as agent:
            assert (await agent.run()).startswith("Stopped by Headway")
    assert (await client.proxy.state())["state"] == "stopped"
    assert "3 conversations in a row" in (await client.send("chat", [TASK]))["Detail"]


async def test_restarts_stop_the_run_without_wrap_ups_too(provider):
    client, provider.model = await provider.start(limits={"wrap_up": False}), stuck
    assert [(await attempt(client))["Scope"] for _ in range(4)] == [*["conversation"] * 3, "run"]


async def test_a_restart_that_comes_to_its_end_ends_the_count(each_client):
    await attempt(each_client)
    await attempt(each_client)
    await each_client.play("chat", [TASK, news(1), news(2)])
    assert (await attempt(each_client))["Scope"] == "conversation"


async def test_siblings_that_began_together_are_no_restarts(client, provider):
    provider.model = stuck
    siblings = [loop(130, result="No results.") for _ in range(7)]
    for history in siblings:
        await client.send("chat", history[:2])
    for history in siblings:
        assert (await client.play("chat", history, start=3, wait=0.1))[-1]["Scope"] == "conversation"


async def test_restarts_are_given_longer_while_a_sibling_is_at_work(client, provider):
    provider.model, healthy = stuck, [TASK, news(1), news(2)]
    await client.send("chat", healthy[:2])
    await attempt(client)
    await attempt(client)
    await client.send("chat", healthy)
    assert [(await attempt(client))["Scope"] for _ in range(2)] == ["conversation", "run"]


async def test_a_session_whose_id_was_inferred_is_only_paused(client, provider):
    provider.model, session = stuck, {"run": None, "headers": {"x-session-id": "one"}}
    for _ in range(3):
        await attempt(client, **session)
    last = await client.send("chat", [TASK], **session)
    assert (last.decision, last["Scope"]) == ("pause", "run")
    assert (await client.send("chat", [TASK], wait=301, **session)).status == 200
    assert (await client.proxy.state(last["Run"]))["state"] == "running"
