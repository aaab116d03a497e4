"""Responses items in which a coding CLI gives its tools and asks for compaction."""

import json

from tests.engine.llm.histories import MODEL, TASK, WRAPPED_UP, items_of, loop, news

TOOLS = {"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "look"}]}


async def send(client, history, *, compacting=False):
    items = [TOOLS, *items_of("responses", history), *[{"type": "compaction_trigger"}] * compacting]
    body = {"model": MODEL, "input": items, "tool_choice": "auto"}
    return await client.post("/v1/responses", json.dumps(body).encode())


async def play(client, history):
    return [await send(client, history[: end + 1]) for end in range(len(history))]


async def test_tools_in_an_item_are_no_turn_and_are_switched_off(client, provider):
    seen = await play(client, loop(10))
    assert [one["Step"] for one in seen] == list(map(str, range(11)))
    assert [asked.tools_off for asked in provider.asked] == [False] * 10 + [True]


async def test_a_compaction_keeps_old_notes_and_gets_no_new_one(client, provider):
    history = loop(4)
    await play(client, history[:-1])
    seen = await send(client, history, compacting=True)
    assert (seen.decision, seen["Modified"]) == ("replan", None)
    await play(client, history := ["Another task.", *loop(4)[1:]])
    noted = provider.asked[-1]
    await send(client, [*history, news(1)], compacting=True)
    assert provider.asked[-1].notes == noted.notes != []


async def test_a_compaction_that_brings_a_stop_is_refused_and_a_later_one_passes(client, provider):
    history = loop(10)
    await play(client, history[:-1])
    assert (await send(client, history, compacting=True)).refused
    assert (await send(client, history, compacting=True)).status == 200
    assert not any(asked.tools_off for asked in provider.asked)


async def test_a_wrapped_up_conversation_may_be_compacted_unless_its_run_is_stopped(client, provider):
    await play(client, history := loop(10))
    seen = await send(client, [*history, WRAPPED_UP], compacting=True)
    assert (seen.status, provider.asked[-1].tools_off, seen.body) == (200, False, provider.sent)
    assert (await send(client, history)).refused
    await client.proxy.order("stop")
    assert (await send(client, [TASK, news(1)], compacting=True))["Reason"] == "operator"
    assert (await send(client, history, compacting=True)).refused
