"""Whole runs on the official SDKs."""

from dataclasses import replace

import pytest

from headway_proxy.protocols.llm.base import STOPPED_LINE
from tests.engine.llm.agents import API_ERRORS, SDKS, agent_on
from tests.engine.llm.histories import Use, news
from tests.engine.llm.provider import Say, stuck

pytestmark = pytest.mark.parametrize("sdk", SDKS)


@pytest.mark.parametrize("run", ["job", None])
async def test_a_stuck_agent_is_told_and_wrapped_up_and_a_person_can_go_on(
    sdk, streamed, run, client, provider
):
    provider.model = stuck
    async with agent_on(sdk, client, streamed=streamed, run=run) as agent:
        assert await agent.run() == f"{STOPPED_LINE}\n\nBolts are in aisle 4."
        *before, last = provider.asked
        told_at = next(calls for calls, asked in enumerate(before) if asked.notes)
        assert told_at <= 4
        assert len(before) <= 10
        assert "The same call to look got the same answer" in before[told_at].notes[0]
        assert "tools are off" in last.notes[-1]
        assert not any(asked.tools_off for asked in before)

        provider.next = [Say("", news(1).uses[0]), Say("Done.")]
        assert await agent.run("Leave the bolts, and look at the nuts.") == "Done."
        assert not provider.asked[-1].tools_off


async def test_a_model_that_calls_tools_anyway_still_ends_and_no_sdk_retries(sdk, streamed, client, provider):
    provider.model = lambda asked: Say("", Use())
    async with agent_on(sdk, client, streamed=streamed) as agent:
        assert await agent.run() == STOPPED_LINE
        sent, refused = len(provider.asked), await client.refusals()
        with pytest.raises(API_ERRORS, match="Conversation stopped by Headway"):
            await agent.run("<system-reminder>The task is not done.</system-reminder>")
    assert len(provider.asked) == sent
    assert await client.refusals() == refused + 1


async def test_a_healthy_agent_sees_no_difference(sdk, streamed, client, provider):
    turns = [news(number).uses[0] for number in range(12)]
    provider.next = [*(Say("", use) for use in turns), Say("All in stock.")]
    async with agent_on(sdk, client, streamed=streamed) as agent:
        agent.tool = lambda use: next(turn.result for turn in turns if turn.args == use.args)
        assert await agent.run() == "All in stock."
    assert not any(asked.notes or asked.tools_off for asked in provider.asked)
    assert await client.steps() == 12


async def test_a_token_budget_ends_the_run_without_a_wrap_up(sdk, streamed, provider):
    client = await provider.start(limits={"max_tokens": 300})
    provider.next = [Say("", news(number).uses[0]) for number in range(9)]
    async with agent_on(sdk, client, streamed=streamed) as agent:
        with pytest.raises(API_ERRORS, match="390 of its 300 tokens"):
            await agent.run()
    assert len(provider.asked) == 3


@pytest.mark.parametrize("gzip", [False, True])
async def test_a_degenerate_stream_is_ended_and_the_model_is_told(sdk, gzip, client, provider):
    babble = "I will look at it again. " * 5000
    provider.next = [Say(babble, gzip=gzip)]
    async with agent_on(sdk, client, streamed=True) as agent:
        text = await agent.run()
        assert babble.startswith(text)
        assert 0 < len(text) < len(babble) / 4
        await agent.run("Go on.")
    assert "one phrase" in provider.asked[-1].notes[0]


async def test_a_compressed_wrap_up_is_read_and_rewritten(sdk, streamed, client, provider):
    provider.model = lambda asked: replace(stuck(asked), gzip=True)
    async with agent_on(sdk, client, streamed=streamed) as agent:
        assert await agent.run() == f"{STOPPED_LINE}\n\nBolts are in aisle 4."


async def test_a_wrap_up_that_the_provider_failed_is_given_again(sdk, client, provider):
    failures = [Say(status=503, headers={"retry-after-ms": "1"})]
    provider.model = lambda asked: failures.pop() if asked.tools_off and failures else stuck(asked)
    async with agent_on(sdk, client) as agent:
        if sdk in ("gemini", "ollama"):  # Their SDKs leave retries to the caller.
            with pytest.raises(API_ERRORS, match="503"):
                await agent.run()
        assert (await agent.run()).startswith(STOPPED_LINE)
    assert provider.asked[-1].raw == provider.asked[-2].raw
