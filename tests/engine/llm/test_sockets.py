"""The Responses API over WebSocket, on the official SDK."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from tests.engine.llm.agents import agent_on
from tests.engine.llm.histories import MODEL, TASK, Use
from tests.engine.llm.provider import Say, stuck
from tests.harness import eventually


@asynccontextmanager
async def connected(client, run="job"):
    async with (
        agent_on("responses", client, run=run) as agent,
        agent.client.responses.connect(websocket_connection_options={"proxy": None}) as connection,
    ):
        yield connection


async def last_event(connection):
    async for event in connection:
        if event.type in ("response.completed", "error"):
            return event
    raise AssertionError("the connection closed")


async def ask(connection, **request):
    await connection.response.create(**{"model": MODEL, "input": TASK} | request)
    return await last_event(connection)


async def work(connection, clock, turns):
    """Answer each call, for this many turns or until an error."""
    event = await ask(connection)
    for _ in range(turns):
        if event.type == "error":
            break
        clock.advance(5)
        output = {"type": "function_call_output", "call_id": event.response.output[0].call_id}
        event = await ask(
            connection, input=[output | {"output": Use().result}], previous_response_id=event.response.id
        )
    return event


@pytest.mark.parametrize("run", ["job", None])
async def test_a_loop_is_halted_and_no_request_is_edited(provider, run):
    client = await provider.start(limits={"repeat_threshold": 6})
    provider.model = stuck
    async with connected(client, run) as connection:
        event = await work(connection, provider.rig.clock, 12)
    assert (event.status, event.error.type, event.error.reason) == (400, "headway_stopped", "repeat")
    assert len(provider.asked) == 6
    assert not any(asked.notes or asked.tools_off for asked in provider.asked)


async def test_an_observed_loop_goes_on_and_is_counted(provider):
    client = await provider.start(mode="observe")
    provider.model = stuck
    async with connected(client) as connection:
        assert (await work(connection, provider.rig.clock, 12)).type == "response.completed"
    state = await client.proxy.state()
    assert (state["steps"], state["spend"]["tokens"]) == (12, 13 * 130)


async def test_a_budget_counts_each_stream_and_the_answers_that_steering_brings(provider):
    client = await provider.start(limits={"max_tokens": 300})
    async with connected(client) as connection:
        for name in "ab":
            await connection.response.create(model=MODEL, input=f"Task {name}.", stream_id=name)
        assert [(await last_event(connection)).stream_id for _ in "ab"] == ["a", "b"]
        await connection.send({"type": "response.steer", "input": "Be brief."})
        await last_event(connection)
        event = await ask(connection, stream_id="a")
    assert (event.stream_id, event.error.reason, len(provider.asked)) == ("a", "token-budget", 3)


async def test_orders_hold_on_an_open_connection_and_for_a_new_one(client, provider):
    async with connected(client) as connection:
        await ask(connection)
        await client.proxy.order("pause")
        assert (await ask(connection)).error.type == "headway_paused"
        await client.proxy.order("resume")
        assert (await ask(connection)).response.output[0].content[0].text == "Noted."
    await client.proxy.order("stop")
    with pytest.raises(InvalidStatus, match="400"):
        async with connected(client):
            pass
    assert len(provider.asked) == 2


async def test_pings_go_on_while_a_request_is_held(provider):
    client = await provider.start(limits={"hold": "10m"})
    async with connected(client) as connection:
        await ask(connection)
        await client.proxy.order("pause")
        await connection.response.create(model=MODEL, input="Go on.")
        await asyncio.wait_for(await connection._connection.ping(), 10)
        assert len(provider.asked) == 1
        await client.proxy.order("resume")
        assert (await last_event(connection)).type == "response.completed"


async def test_the_provider_s_errors_pass_and_are_judged(client, provider):
    provider.next = [Say(status=401, error={"error": {"message": "Incorrect API key.", "type": "auth"}})] * 2
    async with connected(client) as connection:
        events = [await ask(connection, input=f"Task {number}.") for number in range(3)]
    assert [event.error.type for event in events] == ["auth", "auth", "headway_stopped"]


async def test_a_large_request_passes_whole_and_a_close_keeps_its_reason(client, provider):
    provider.next = [Say(mishap="break")]
    async with connected(client) as connection:
        with pytest.raises(ConnectionClosedError, match=r"1011.*Overloaded"):
            await ask(connection, input="Zürich " * 800_000)
    assert json.loads(provider.asked[0].raw)["input"] == "Zürich " * 800_000


async def test_an_answer_that_the_client_leaves_is_counted(client, provider):
    provider.next = [Say(mishap="hang")]
    async with connected(client) as connection:
        await connection.response.create(model=MODEL, input=TASK)
        await connection.recv()

    async def is_counted():
        return (await client.proxy.state()).get("calls") == 1

    await eventually(is_counted)


async def test_a_message_past_the_limit_closes_the_connection_and_says_why(provider):
    async with connected(await provider.start(inspect_limit=4000, conversation_limit=4000)) as connection:
        with pytest.raises(ConnectionClosedError, match=r"1009.*exceeds"):
            await ask(connection, input="a" * 4000)


async def test_codex_is_sent_to_http(client):
    headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Originator": "codex_exec"}
    assert (await client.proxy.rig.fetch(f"{client.base()}/v1/responses", headers=headers)).status == 426
