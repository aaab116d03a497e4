"""A step in a conversation lasts as long as its tools took, without the model's time."""

from itertools import cycle

import pytest

from tests.engine.llm.agents import SDKS, agent_on
from tests.engine.llm.histories import TASK, Said, Use, loop, news
from tests.engine.llm.provider import Say


def think_for(provider, seconds):
    async def think():
        provider.rig.clock.advance(seconds)

    provider.gate = think


async def durations(client):
    return [step["seconds"] for step in (await client.proxy.state())["window"]]


@pytest.mark.parametrize("sdk", SDKS)
async def test_the_model_s_time_is_left_out(client, provider, sdk, streamed):
    think_for(provider, 40)
    provider.next, waits = [Say("", news(number).uses[0]) for number in range(3)], iter([98, 0, 28])
    async with agent_on(sdk, client, streamed=streamed) as agent:
        agent.tool = lambda use: provider.rig.clock.advance(next(waits)) or use.result
        await agent.run()
    assert await durations(client) == [100, 2, 30]  # The agent itself takes 2.


async def test_one_proxy_relays_the_answer_and_another_the_result(fleet):
    provider, history = fleet[0].provider, [TASK, news(1), news(2), news(3)]
    think_for(provider, 40)
    provider.next = [Say("", said.uses[0]) for said in history[1:]]
    for end, client, wait in zip(range(1, 5), cycle(fleet), [0, 7, 100, 0]):
        await client.send("chat", history[:end], wait=wait)
    assert await durations(fleet[0]) == [7, 100, 0]


async def test_a_question_on_the_side_does_not_shorten_a_wait(client, provider):
    history = [TASK, news(1), news(2)]
    provider.next = [Say("", history[2].uses[0]), Say("Looking for parts.")]
    await client.send("chat", history[:2])
    await client.send("chat", [*history[:2], "Say in three words what you are doing."], wait=90)
    await client.send("chat", history, wait=10)
    assert (await durations(client))[-1] == 100


@pytest.mark.parametrize("wait", [0, 3])
async def test_the_calls_of_one_turn_are_one_attempt(client, wait):
    history = [TASK, news(1), Said(uses=tuple(Use() for _ in range(40)))]
    assert {one.decision for one in await client.play("chat", history, wait=wait)} == {"allow"}


async def test_turns_that_are_read_late_share_the_time_since_the_last_answer(client, provider):
    history = [TASK, *map(news, range(5))]
    think_for(provider, 40)
    await client.send("chat", history[:3])
    await client.send("chat", history, wait=90)
    assert await durations(client) == [0, 0, 30, 30, 30]


@pytest.mark.parametrize(("wait", "decision"), [(25, "allow"), (2, "replan")])
async def test_a_call_that_sleeps_before_it_retries_has_waited(client, wait, decision):
    history = loop(4, result="Rate limit exceeded. Retry after 20 seconds.", is_error=True)
    assert (await client.play("chat", history, wait=wait))[-1].decision == decision
