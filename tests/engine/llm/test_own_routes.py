"""Ollama's and Gemini Interactions' routes, which ordinary APIs have too, and what their calls cost."""

import json

import ollama
import pytest

from tests.engine.llm.agents import API_ERRORS, agent_on
from tests.engine.llm.histories import TASK
from tests.engine.llm.test_spend import candidates, exact, listed
from tests.harness import Answer
from tests.protocols.llm.wire import dumps, sse

COUNTS = {"prompt_eval_count": 90, "eval_count": 10}
GENERATED = {"model": "llama3.2", "response": "Once upon", "done": True, "done_reason": "stop", **COUNTS}
USAGE = {
    "total_input_tokens": 9000,
    "total_output_tokens": 1400,
    "total_thought_tokens": 300,
    "total_cached_tokens": 4000,
    "input_tokens_by_modality": [{"modality": "audio", "tokens": 2000}],
    "cached_tokens_by_modality": [{"modality": "audio", "tokens": 500}],
    "output_tokens_by_modality": [{"modality": "image", "tokens": 1290}],
}


class Direct:
    """For an agent whose calls go to the rig's scripted upstream."""

    def __init__(self, proxy):
        self.proxy = proxy

    def base(self, run):
        return f"{self.proxy.url}/r/{run}/api"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"id": "7", "model": "m", "messages": [{"role": "user", "parts": []}]}),
        ("/api/generate", {"model": "flux", "prompt": "A fox", "aspect_ratio": "1:1"}),
        ("/api/tags", None),
        ("/v1/interactions", {"customer": 7, "input": "A phone call"}),
        ("/v1/interactions/7", None),
    ],
)
async def test_an_ordinary_api_with_the_same_route_is_judged_as_rest(rig, path, body):
    seen = await (await rig.start()).until_halted(path, **({"json": body} if body else {}))
    assert seen[-1].halt[1] == "repeat"


async def test_ollama_s_generate_is_counted_and_refused_but_its_side_calls_pass(rig, streamed):
    proxy = await rig.start(limits={"max_tokens": 150})
    lines = [{"model": "llama3.2", "response": "Once", "done": False}, GENERATED | {"response": " upon"}]
    stream = Answer(
        b"".join(dumps(line) + b"\n" for line in lines), headers={"Content-Type": "application/json"}
    )
    rig.upstream.default = stream if streamed else Answer(GENERATED)

    async def generate():
        answer = await agent.client.generate("llama3.2", "Tell a tale.", stream=streamed)
        return "".join([part.response async for part in answer]) if streamed else answer.response

    async with agent_on("ollama", Direct(proxy)) as agent:
        assert [await generate(), await generate()] == ["Once upon"] * 2
        with pytest.raises(ollama.ResponseError) as refusal:
            await generate()
        rig.upstream.default = Answer({"models": []})
        assert (await agent.client.list()).models == []
    assert refusal.value.error.startswith("Run stopped by Headway")
    assert await exact(proxy) == (200, 0)


async def test_ollama_may_be_asked_only_to_load_a_model(rig):
    loaded = {
        "model": "m",
        "message": {"role": "assistant", "content": ""},
        "done": True,
        "done_reason": "load",
    }
    request = {"model": "m", "messages": [], "stream": False}
    seen = await (await rig.start()).call("/api/chat", Answer(loaded), json=request)
    assert (seen.decision, seen["Tokens"], seen["Unjudged"], seen["Estimated"]) == ("allow", "0", None, None)


@pytest.mark.parametrize(
    ("model", "tier"),
    [("gemini-2.5-flash", "standard"), ("gemini-2.5-flash-image", "standard"), ("gemini-4-argon", "flex")],
)
async def test_an_interaction_costs_what_the_price_package_says(rig, model, tier, streamed):
    """The package reads only generateContent's spelling, so it is given the same counts in that."""
    proxy = await rig.start()
    whole = {"id": "v1_a", "model": model, "status": "completed", "service_tier": tier, "usage": USAGE}
    events = b"".join(sse([{"event_type": "interaction.completed", "interaction": whole}]))
    stream = Answer(events, headers={"Content-Type": "text/event-stream"})
    rig.upstream.default = stream if streamed else Answer(whole | {"steps": []})
    async with agent_on("interactions", Direct(proxy), streamed=streamed) as agent:
        await agent.run()
    assert await exact(proxy) == listed(candidates(model), "google", service_tier=tier)


async def test_a_background_interaction_is_charged_once_when_it_is_fetched(rig):
    proxy, head = await rig.start(), {"id": "v1_a", "model": "gemini-2.5-flash"}
    async with agent_on("interactions", Direct(proxy)) as agent:
        rig.upstream.default = Answer(head | {"status": "in_progress"})
        await agent.client.interactions.create(model=head["model"], input=TASK, background=True)
        await agent.client.interactions.get("v1_a")
        rig.upstream.default = Answer(head | {"status": "completed", "usage": USAGE, "steps": []})
        for _ in range(2):
            await agent.client.interactions.get("v1_a")
    assert await exact(proxy) == listed(candidates(head["model"]), "google")


async def test_a_long_interaction_goes_on_over_many_requests(rig):
    """The SDK asks for each further part by itself. One may hold nothing but thoughts."""
    proxy, left = await rig.start(), [14]

    async def next_part():
        left[0] -= 1
        status = {"status": "requires_continuation", "continuation_token": f"t{left[0]}"}
        part = {"id": f"v1_{left[0]}", "steps": [{"type": "thought"}], "usage": {"total_input_tokens": 5}}
        rig.upstream.default = Answer(
            part | (status if left[0] else {"status": "completed"}), before=next_part
        )

    await next_part()
    async with agent_on("interactions", Direct(proxy)) as agent:
        await agent.run()
    assert "input" not in json.loads(rig.upstream.received[-1].body)
    state = await proxy.state()
    assert (len(rig.upstream.received), state["steps"], state["spend"]["tokens"]) == (14, 0, 70)


@pytest.mark.parametrize("sdk", ["threads", "interactions", "ollama"])
async def test_a_pause_is_raised_readably_and_not_retried(client, sdk, streamed):
    await client.proxy.call()
    await client.proxy.order("pause")
    async with agent_on(sdk, client, streamed=streamed) as agent:
        with pytest.raises(API_ERRORS, match="Run paused by Headway") as refusal:
            await agent.run()
    assert (refusal.value.status_code, await client.refusals()) == (423, 1)
