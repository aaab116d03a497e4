"""An agent that is started again after a stop, and siblings that only share its prompt."""

import pytest

from tests.llm.agents import SDKS, agent_on
from tests.llm.histories import TASK, loop, news
from tests.llm.provider import stuck


async def attempt(client, **options):
    """How many requests one more stuck conversation makes, and what its halt covers."""
    seen = await client.play("chat", loop(12, result="No results."), **options)
    return len(seen), seen[-1]["Scope"]


@pytest.mark.parametrize("sdk", SDKS)
async def test_restarts_are_stopped_sooner_and_the_third_stops_the_run(client, provider, sdk):
    provider.model, requests = stuck, []
    for _ in range(3):
        assert (await client.proxy.state()).get("state") != "stopped"
        provider.asked.clear()
        async with agent_on(sdk, client) as agent:
            agent.tool = lambda use: "No results."
            assert (await agent.run()).startswith("Stopped by Headway")
        requests.append(len(provider.asked))
    assert requests == [9, 6, 6]
    assert (await client.proxy.state())["state"] == "stopped"
    assert "after 2 restarts" in (await client.send("chat", [TASK]))["Detail"]


async def test_a_restart_that_heeds_its_note_goes_on_and_ends_the_count(each_client):
    await attempt(each_client)
    await attempt(each_client)
    seen = await each_client.play("chat", [*loop(4, result="No results."), news(1), news(2)])
    assert [one.decision for one in seen[-3:]] == ["replan", "allow", "allow"]
    assert await attempt(each_client) == (9, "conversation")


async def test_siblings_that_began_together_are_no_restarts(client):
    siblings = [loop(12, result="No results.") for _ in range(4)]
    for history in siblings:
        await client.send("chat", history[:2])
    for history in siblings:
        seen = await client.play("chat", history, start=3)
        assert (len(seen), seen[-1]["Scope"]) == (7, "conversation")


async def test_restarts_do_not_stop_a_run_in_which_a_sibling_is_at_work(client):
    healthy, third = [TASK, news(1), news(2), news(3)], loop(12, result="No results.")
    await client.send("chat", healthy[:2])
    await attempt(client)
    await attempt(client)
    await client.send("chat", third[:2])
    await client.send("chat", healthy[:3])
    assert (await client.play("chat", third, start=3))[-1]["Scope"] == "conversation"
    assert (await client.send("chat", healthy)).decision == "allow"


async def test_an_inferred_run_may_hold_many_tasks_so_it_has_no_restarts(client):
    session = {"run": None, "headers": {"x-session-id": "one"}, "wait": 3}
    assert [await attempt(client, **session) for _ in range(3)] == [(9, "conversation")] * 3
