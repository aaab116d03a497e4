"""Responses conversations whose history the provider keeps."""

from itertools import cycle

import pytest

from headway_proxy.protocols.llm.base import STOPPED_LINE
from tests.engine.llm.histories import TASK, Said, Use, items_of, news
from tests.engine.llm.provider import Say, stuck


class Chain:
    def __init__(self, clients, stored=False, run="job"):
        self._clients, self._run = cycle(clients), run
        self._link = {"conversation": "thread_7"} if stored else {}

    async def send(self, *items):
        extra = {"input": list(items), **self._link}
        seen = await next(self._clients).send("responses", [], extra=extra, run=self._run)
        if seen.status == 200 and "conversation" not in self._link:
            self._link = {"previous_response_id": seen.json()["id"]}
        return seen

    async def say(self, text):
        return await self.send({"role": "user", "content": text})

    async def run_tools(self, results):
        seen = [await self.say(TASK)]
        for result in results:
            calls = [item for item in seen[-1].json()["output"] if item["type"] == "function_call"]
            if not calls:
                break
            seen.append(
                await self.send(
                    *items_of("responses", [Said(uses=(Use(result=result, id=calls[0]["call_id"]),))])[1:]
                )
            )
        return seen


@pytest.mark.parametrize("stored", [False, True], ids=["previous_response_id", "conversation"])
async def test_a_loop_across_two_proxies_is_stopped_and_a_person_lifts_it(fleet, stored):
    provider, chain = fleet[0].provider, Chain(fleet, stored)
    provider.model = stuck
    seen = await chain.run_tools([Use().result] * 10)
    assert STOPPED_LINE.encode() in seen[-1].body
    assert await fleet[0].steps() == len(seen) - 1
    assert (await chain.say("Try the nuts.")).decision == "allow"


@pytest.mark.parametrize("stored", [False, True], ids=["previous_response_id", "conversation"])
async def test_work_across_two_proxies_is_left_alone(fleet, stored):
    uses = [news(number).uses[0] for number in range(12)]
    fleet[0].provider.next = [Say("", use) for use in uses]
    seen = await Chain(fleet, stored).run_tools(use.result for use in uses)
    assert ({one.decision for one in seen}, seen[-1]["Step"]) == ({"allow"}, "12")


@pytest.mark.parametrize("stored", [False, True], ids=["previous_response_id", "conversation"])
@pytest.mark.parametrize("run", ["job", None])
async def test_a_text_loop_is_stopped_and_each_note_is_sent_once(client, provider, stored, run):
    chain, seen = Chain([client], stored, run), []
    while len(seen) < 12 and not (seen and seen[-1]["Scope"]):
        seen.append(await chain.say("Continue."))
    assert seen[-1].halt == ("stop", "repeat", "conversation")
    told, wrapped_up = [note for asked in provider.asked for note in asked.notes]
    assert ("tools are off" in told, wrapped_up.count("The same reply")) == (False, 1)


async def test_a_retry_gets_its_note_again_and_is_no_step(client, provider):
    provider.model = stuck
    seen = await Chain([client]).run_tools([Use().result] * 4)
    noted = provider.asked[-1]
    request = noted.body | {"input": noted.items[:1]}
    assert noted.notes
    assert (await client.send("responses", [], extra=request))["Step"] == seen[-1]["Step"]
    assert provider.asked[-1].items == noted.items


async def test_results_of_calls_that_no_proxy_saw_are_said_to_be_unjudged(client):
    request = {"input": items_of("responses", [news(1)])[1:], "previous_response_id": "resp_elsewhere"}
    seen = await client.send("responses", [], extra=request)
    assert (seen.status, seen["Unjudged"]) == (200, "unknown-history")


async def test_many_single_requests_do_not_crowd_out_a_conversation(client):
    history = await client.until_stopped("responses")
    for number in range(70):
        await client.send("responses", [f"Summarise page {number}."])
    assert (await client.send("responses", history)).refused
