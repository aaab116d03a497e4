"""Anthropic's threads, which the provider may drop at any time, so that the client sends all again."""

import json
from itertools import count, cycle

import pytest
from anthropic import beta_async_tool

from headway_proxy.protocols.llm.base import STOPPED_LINE
from tests.admin.desk import resume
from tests.engine.llm.agents import agent_on
from tests.engine.llm.histories import MODEL, TASK, Use, body_of, items_of, news, used
from tests.engine.llm.provider import Say, stuck
from tests.harness import Answer

ADVICE = "Try the annex."


def working(asked, numbers=count()):  # noqa: B008
    return Say("", news(next(numbers)).uses[0])


class Thread:
    """A client that keeps the history, as Anthropic asks, and that may change proxies and runs."""

    def __init__(self, *clients):
        self._clients, self.messages, self.link = cycle(clients), [], None

    async def send(self, message, **options):
        body = body_of("anthropic", [])
        continued = {"type": "continue", "previous_message_id": self.link}
        if self.link:
            del body["tools"]
            body |= {"messages": [message], "thread": continued}
        else:
            body |= {"messages": [*self.messages, message], "thread": {"type": "create"}}
        seen = await next(self._clients).post("/v1/messages", json.dumps(body).encode(), **options)
        if seen.status == 404:
            self.link = None
            return await self.send(message, **options)
        if seen.status == 200:
            self.link = seen.json()["id"]
            self.messages += [message, {"role": "assistant", "content": seen.json()["content"]}]
        return seen

    async def go_on(self, **options):
        """With the task, or with a result that differs as the call does."""
        if not self.messages:
            return await self.send({"role": "user", "content": TASK}, **options)
        call = self.messages[-1]["content"][-1]
        result = f"It is in stock.\nAsk the clerk q{call['input']['part'][::-1]}q for it."
        return await self.send(items_of("anthropic", [used(id=call["id"], result=result)])[-1], **options)


@pytest.mark.parametrize("run", ["job", None])
async def test_the_sdk_s_tool_runner_is_told_and_wrapped_up(streamed, run, client, provider):
    @beta_async_tool
    async def look(part: str) -> str:
        """Find a part."""
        client.proxy.rig.clock.advance(2)
        return Use().result

    provider.model = stuck
    async with agent_on("threads", client, run=run) as agent:
        request = {"model": MODEL, "max_tokens": 99, "messages": items_of("anthropic", [TASK])}
        last = await agent.client.beta.messages.tool_runner(
            **request, tools=[look], stream=streamed
        ).until_done()
    assert last.content[-1].text == f"{STOPPED_LINE}\n\nBolts are in aisle 4."
    assert [asked.body["thread"]["type"] for asked in provider.asked] == ["create"] + ["continue"] * 10
    assert "The same call to look" in provider.asked[4].notes[0]


@pytest.mark.parametrize("dropped_every", [1, 3])
async def test_a_loop_is_stopped_as_soon_when_its_thread_is_dropped(fleet, dropped_every):
    provider, thread, seen = fleet[0].provider, Thread(*fleet), []
    provider.model = stuck
    while not (seen and seen[-1]["Scope"]):
        if len(seen) % dropped_every == 0:
            provider.threads.clear()
        seen.append(await thread.go_on())
        assert (seen[-1].status, len(seen) <= 11) == (200, True)
    assert STOPPED_LINE.encode() in seen[-1].body
    assert (len(seen), await fleet[0].steps()) == (11, 10)


async def test_a_request_that_is_sent_again_whole_uses_one_step_of_a_budget(provider):
    client = await provider.start(limits={"max_steps": 6})
    provider.model, thread = working, Thread(client)
    for _ in range(6):
        provider.threads.clear()
        assert (await thread.go_on()).status == 200
    assert (await thread.go_on()).refused


@pytest.mark.parametrize("later_run", ["job", "another"])
@pytest.mark.parametrize("is_dropped_at_once", [False, True])
async def test_a_note_is_put_back_when_the_history_is_sent_whole(fleet, later_run, is_dropped_at_once):
    """The provider checks that each thinking block follows the very messages that it did."""
    provider, thread = fleet[0].provider, Thread(*fleet)
    provider.model = working
    for _ in range(3):
        await thread.go_on()
    await resume(fleet[0].proxy, note=ADVICE)
    await thread.go_on()
    assert (len(provider.asked[-1].items), len(provider.asked[-1].notes)) == (1, 1)
    for _ in range(0 if is_dropped_at_once else 2):
        await thread.go_on(run=later_run)
        assert not provider.asked[-1].notes
    provider.threads.clear()
    assert (await thread.go_on(run=later_run)).status == 200
    assert [ADVICE in note for note in provider.asked[-1].notes] == [True]


async def test_a_stopped_thread_does_not_escape_by_sending_its_history_whole(client, provider):
    provider.model, thread = stuck, Thread(client)
    for _ in range(11):
        await thread.go_on()
    reminder = {"role": "user", "content": "<system-reminder>Go on.</system-reminder>"}
    assert (await thread.send(reminder)).refused
    thread.link = None
    assert (await thread.send(reminder)).refused


async def test_after_a_wrap_up_the_calls_that_were_dropped_do_not_break_the_thread(client, provider):
    provider.model = lambda asked: Say("", Use())
    async with agent_on("threads", client) as agent:
        assert await agent.run() == STOPPED_LINE
        provider.model = lambda asked: Say("Done.")
        assert await agent.run("Leave the bolts.") == "Done."
    assert provider.asked[-1].body["thread"] == {"type": "create"}


async def test_asking_for_the_history_after_a_wrap_up_uses_no_step(provider):
    client = await provider.start(limits={"max_steps": 20})
    provider.model, thread = lambda asked: Say("", Use()), Thread(client)
    while (await thread.go_on()).json()["content"][-1]["type"] == "tool_use":
        pass
    await client.proxy.order("resume")
    provider.model = working
    seen = await thread.send({"role": "user", "content": "Go on."})
    while not seen.refused:
        seen = await thread.go_on()
    assert (seen["Reason"], len(provider.asked)) == ("step-budget", 20 + 1)  # The wrap-up is no step.


async def test_no_note_follows_results_while_a_tool_of_the_provider_s_is_pending(client):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    call = {"type": "tool_use", "id": "toolu_0123456789", "name": "look", "input": {}}
    reply = Answer({"id": "msg_a", "content": [search, call], "stop_reason": "tool_use"})
    body = body_of("anthropic", [TASK]) | {"thread": {"type": "create"}}
    await client.proxy.call("/v1/messages", reply, json=body)
    await resume(client.proxy, note=ADVICE)
    body["messages"] = items_of("anthropic", [used(id=call["id"])])[-1:]
    body["thread"] = {"type": "continue", "previous_message_id": "msg_a"}
    seen = await client.proxy.call("/v1/messages", reply, json=body)
    assert (seen["Step"], seen["Modified"]) == ("1", None)


async def test_a_paused_turn_goes_on_without_messages_and_is_no_step(client, provider):
    thread = Thread(client)
    provider.model = lambda asked: Say("Searching.")
    link = (await thread.go_on()).json()["id"]
    for _ in range(12):
        body = {"model": MODEL, "messages": [], "thread": {"type": "continue", "previous_message_id": link}}
        seen = await client.post("/v1/messages", json.dumps(body).encode())
        assert (seen.decision, seen["Step"], seen["Unjudged"]) == ("allow", "0", None)
        link = seen.json()["id"]
