"""What a run is charged, on each API and rate, and for calls whose usage never came."""

import asyncio
import gzip
import json
import ssl
from contextlib import asynccontextmanager

import anthropic
import genai_prices
import openai
import pytest
from google import genai

from tests.harness import Answer, eventually
from tests.protocols.llm.wire import dumps, sse

NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading them is slow.
HELLO = [{"role": "user", "content": "Hello."}]
CHAT = "/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "word " * 800}]}  # About 1,000 tokens.
SOCKET = {"Connection": "Upgrade", "Upgrade": "websocket"}

CHAT_USAGE = {
    "prompt_tokens": 9000,
    "completion_tokens": 700,
    "prompt_tokens_details": {"cached_tokens": 4000},
}
AUDIO_USAGE = CHAT_USAGE | {
    "prompt_tokens_details": {"audio_tokens": 3000},
    "completion_tokens_details": {"audio_tokens": 500},
}
RESPONSE_USAGE = {"input_tokens": 9000, "output_tokens": 700, "input_tokens_details": {"cached_tokens": 4000}}
CLAUDE_USAGE = {
    "input_tokens": 900,
    "output_tokens": 700,
    "cache_read_input_tokens": 4000,
    "cache_creation_input_tokens": 8000,
    "cache_creation": {"ephemeral_5m_input_tokens": 3000, "ephemeral_1h_input_tokens": 5000},
    "server_tool_use": {"web_search_requests": 2},
}
GEMINI_USAGE = {
    "promptTokenCount": 9000,
    "candidatesTokenCount": 1400,
    "thoughtsTokenCount": 300,
    "cachedContentTokenCount": 4000,
    "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 2000}],
    "cacheTokensDetails": [{"modality": "AUDIO", "tokenCount": 500}],
    "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1290}],
}


def chat(model="gpt-4o", usage=CHAT_USAGE, text="Hi.", **more):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    return {
        "id": "c",
        "object": "chat.completion",
        "model": model,
        "choices": [choice],
        "usage": usage,
        **more,
    }


def response(model="gpt-5.5", usage=RESPONSE_USAGE, **more):
    return {"id": "resp_1", "model": model, "status": "completed", "output": [], "usage": usage} | more


def message(model, **usage):
    return {
        "type": "message",
        "model": model,
        "content": [],
        "stop_reason": "end_turn",
        "usage": CLAUDE_USAGE | usage,
    }


def candidates(model, **usage):
    candidate = {"content": {"role": "model", "parts": [{"text": "Hi."}]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "modelVersion": model, "usageMetadata": GEMINI_USAGE | usage}


def stream_of(api, whole):
    if api == "chat":
        last = {"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}
        events = [whole | {"choices": [last], "usage": None}, whole | {"choices": []}]
    elif api == "responses":
        events = [{"type": "response.completed", "response": whole}]
    elif api == "anthropic":
        start = whole | {"usage": whole["usage"] | {"output_tokens": 1, "iterations": None}}
        end = {name: whole["usage"].get(name) for name in ("output_tokens", "iterations")}
        events = [
            {"type": "message_start", "message": start},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": end},
            {"type": "message_stop"},
        ]
    else:
        events = [whole]
    return Answer(
        b"".join(sse(events, named="type" in events[0])), headers={"Content-Type": "text/event-stream"}
    )


@asynccontextmanager
async def sdk_for(api, proxy):
    url = f"{proxy.url}/r/job/api"
    if api == "gemini":
        arguments = {"verify": NO_ROOTS, "ssl": NO_ROOTS}
        options = {"base_url": url, "client_args": {"verify": NO_ROOTS}, "async_client_args": arguments}
        owner = genai.Client(api_key="key", http_options=options)
        client = owner.aio
    elif api == "anthropic":
        transport = anthropic.DefaultAsyncHttpxClient(verify=NO_ROOTS)
        client = anthropic.AsyncAnthropic(base_url=url, api_key="key", http_client=transport)
    else:
        transport = openai.DefaultAsyncHttpxClient(verify=NO_ROOTS)
        client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", http_client=transport)
    async with client:
        yield client


async def ask(proxy, api, whole, streamed):
    proxy.rig.upstream.default = stream_of(api, whole) if streamed else Answer(whole)
    model = whole.get("model") or whole["modelVersion"]
    async with sdk_for(api, proxy) as sdk:
        if api == "gemini":
            call = sdk.models.generate_content_stream if streamed else sdk.models.generate_content
            answer = await call(model=model, contents="Hello.")
        elif api == "anthropic":
            answer = await sdk.messages.create(model=model, messages=HELLO, max_tokens=9, stream=streamed)
        elif api == "responses":
            answer = await sdk.responses.create(model=model, input="Hello.", stream=streamed)
        elif api == "legacy":
            answer = await sdk.completions.create(model=model, prompt="Once", stream=streamed)
        else:
            answer = await sdk.chat.completions.create(model=model, messages=HELLO, stream=streamed)
        assert not streamed or [event async for event in answer]


def listed(whole, provider, flavor="default", **context):
    """The tokens and the cost that genai-prices finds in the answer."""
    found = genai_prices.extract_usage(whole, provider_id=provider, api_flavor=flavor)
    cost = float(found.calc_price(price_context=context).total_price)
    return found.usage.input_tokens + found.usage.output_tokens, pytest.approx(cost, abs=1e-6)


async def spend_of(proxy):
    async def charged():
        spend = (await proxy.state()).get("spend")
        return spend and spend["tokens"] and spend

    return await eventually(charged)


async def exact(proxy):
    spend = await spend_of(proxy)
    assert (spend["estimated_tokens"], spend["estimated_cost"], spend["unread"]) == (0, 0, [])
    return spend["tokens"], spend["cost"]


RATES = {
    "chat": ("chat", chat(), "openai", "chat", {}),
    "chat-priority": ("chat", chat(service_tier="priority"), "openai", "chat", {"service_tier": "priority"}),
    "chat-audio": ("chat", chat("gpt-audio", AUDIO_USAGE), "openai", "chat", {}),
    "responses-flex": (
        "responses",
        response(service_tier="flex"),
        "openai",
        "responses",
        {"service_tier": "flex"},
    ),
    "anthropic": ("anthropic", message("claude-sonnet-4-6"), "anthropic", "default", {}),
    "anthropic-fast": (
        "anthropic",
        message("claude-opus-5", speed="fast"),
        "anthropic",
        "default",
        {"speed": "fast"},
    ),
    "gemini-audio": ("gemini", candidates("gemini-2.5-flash"), "google", "default", {}),
    "gemini-image": ("gemini", candidates("gemini-2.5-flash-image"), "google", "default", {}),
    "gemini-flex": (
        "gemini",
        candidates("gemini-4-argon", serviceTier="flex"),
        "google",
        "default",
        {"service_tier": "flex"},
    ),
    "legacy": ("legacy", chat("gpt-3.5-turbo-instruct"), "openai", "chat", {}),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("rate", RATES)
async def test_totals_equal_those_of_the_price_package(rig, rate, streamed):
    api, whole, provider, flavor, context = RATES[rate]
    proxy = await rig.start()
    await ask(proxy, api, whole, streamed)
    tokens, cost = await exact(proxy)
    assert (tokens, cost) == listed(whole, provider, flavor, **context)
    assert not context or cost != listed(whole, provider, flavor)[1]


async def test_a_compaction_and_an_advisor_are_charged_beside_the_answer(rig, streamed):
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500}
    advisor = {
        "type": "advisor_message",
        "model": "claude-opus-5",
        "input_tokens": 5000,
        "output_tokens": 400,
    }
    whole = message("claude-sonnet-4-6", iterations=[compaction, advisor, CLAUDE_USAGE | {"type": "message"}])
    proxy = await rig.start()
    await ask(proxy, "anthropic", whole, streamed)
    parts = [whole, *(whole | part | {"usage": part} for part in (compaction, advisor))]
    tokens, costs = zip(*(listed(part, "anthropic") for part in parts), strict=True)
    assert await exact(proxy) == (sum(tokens), pytest.approx(sum(cost.expected for cost in costs)))


async def test_embeddings_are_charged_however_long_and_refused_only_by_a_spent_budget(rig):
    vectors = [{"object": "embedding", "index": index, "embedding": [0.25] * 500} for index in range(9)]
    whole = {"data": vectors, "model": "text-embedding-3-small", "usage": {"prompt_tokens": 600_000}}
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    rig.upstream.default = Answer(gzip.compress(dumps(whole)), headers=headers)
    proxy = await rig.start(inspect_limit=2000, limits={"max_cost": 0.03, "max_steps": 1})
    async with sdk_for("openai", proxy) as sdk:
        await sdk.embeddings.create(model=whole["model"], input="Hello.")
        assert await exact(proxy) == listed(whole, "openai", "embeddings")
        await sdk.embeddings.create(model=whole["model"], input="Hello.")
        await sdk.embeddings.create(model=whole["model"], input="Hello.")
        with pytest.raises(openai.BadRequestError, match="has spent"):
            await sdk.embeddings.create(model=whole["model"], input="Hello.")
    assert len(rig.upstream.received) == 3


async def test_an_embedding_model_with_no_price_is_known_by_its_route(rig):
    rig.upstream.default = Answer({"data": [], "model": "vectors-2", "usage": {"prompt_tokens": 1_000_000}})
    proxy = await rig.start()
    async with sdk_for("openai", proxy) as sdk:
        await sdk.embeddings.with_raw_response.create(model="vectors-2", input="Hello.")
    assert (await proxy.state())["spend"]["cost"] == pytest.approx(0.2)


async def test_a_compaction_is_priced_by_the_model_of_its_request(rig):
    rig.upstream.default = Answer({"id": "resp_c", "output": [], "usage": RESPONSE_USAGE})
    proxy = await rig.start(inspect_limit=2000)
    async with sdk_for("openai", proxy) as sdk:
        await sdk.responses.compact(input="word " * 2000, model="gpt-5.5")
    assert await exact(proxy) == listed(response(), "openai", "responses")


async def test_an_image_is_charged_and_is_still_one_step(rig):
    usage = {
        "input_tokens": 50,
        "output_tokens": 4160,
        "input_tokens_details": {"text_tokens": 30, "image_tokens": 20},
    }
    rig.upstream.default = Answer({"data": [{"b64_json": "QUJD" * 2000}], "usage": usage})
    proxy = await rig.start(inspect_limit=2000)
    async with sdk_for("openai", proxy) as sdk:
        await sdk.images.generate(model="gpt-image-1", prompt="A fox.")
    itemised = usage | {"output_tokens_details": {"image_tokens": 4160}}
    assert await exact(proxy) == listed({"model": "gpt-image-1", "usage": itemised}, "openai", "images")
    assert [(await proxy.state())[name] for name in ("steps", "calls")] == [1, 1]


async def test_a_background_response_is_charged_once_whichever_proxy_fetches_it(redis_rig):
    rig, queued = redis_rig, Answer(response(usage=None, status="queued"))
    first, second = await rig.start(), await rig.start()
    rig.upstream.default = queued
    async with sdk_for("openai", first) as sdk:
        await sdk.responses.create(model="gpt-5.5", input="Hello.", background=True)
        await sdk.responses.retrieve("resp_1")
    waiting = (await first.state())["spend"]
    assert (waiting["tokens"], waiting["unfetched_responses"]) == (0, 1)
    done = Answer(response(), before=rig.together(4))
    await asyncio.gather(*(proxy.call("/v1/responses/resp_1", done) for proxy in (first, second) * 2))
    await second.call("/v1/responses/resp_2", Answer(response(id="resp_2")))
    assert await exact(second) == listed(response(), "openai", "responses")
    assert (await second.state())["spend"]["unfetched_responses"] == 0


async def test_a_background_response_that_failed_is_settled_for_nothing(rig):
    proxy, request = await rig.start(), {"model": "gpt-5.5", "input": "Hello.", "background": True}
    await proxy.call("/v1/responses", Answer(response(usage=None, status="queued")), json=request)
    failed = response(usage=None, status="failed", error={"code": "server_error"})
    await proxy.call("/v1/responses/resp_1", Answer(failed), run="another")
    spend = (await proxy.state())["spend"]
    assert (spend["tokens"], spend["unfetched_responses"]) == (0, 0)


@pytest.mark.parametrize(
    ("usage", "headers", "cost"),
    [
        ({"cost": 7.5}, {}, 7.5),
        ({"cost": 0, "is_byok": False}, {}, 0),
        ({"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 7}}, {}, 7.5),
        ({"cost": {"total_cost": 7.5}}, {}, 7.5),
        ({"cost_in_usd_ticks": 75 * 10**9}, {}, 7.5),
        ({}, {"x-litellm-response-cost": "7.5"}, 7.5),
        ({}, {"x-litellm-model-api-base": "http://localhost:11434"}, 0),
        # These say nothing, so the fallback price applies.
        ({"cost": 0}, {"x-litellm-response-cost": "0.0"}, 5),
        ({"cost": -1}, {"x-litellm-response-cost": "nan"}, 5),
        ({"cost": "free"}, {"x-litellm-response-cost": "None"}, 5),
        ({"cost": 700, "currency": "JPY"}, {}, 5),
    ],
)
async def test_a_gateways_cost_is_used(rig, usage, headers, cost):
    answer = Answer(chat("ours", {"prompt_tokens": 10**6} | usage), headers=headers)
    seen = await (await rig.start()).call(CHAT, answer, json=ASK | {"model": "ours"})
    assert (float(seen["Cost"]), bool(seen["Estimated"])) == (cost, cost == 5)


@pytest.mark.parametrize(
    ("headers", "statuses"), [({}, [200, 200]), ({"X-Portkey-Trace-Id": "7"}, [200, 400])]
)
async def test_an_unpriced_model_spends_a_budget_unless_it_is_local(rig, caplog, headers, statuses):
    proxy = await rig.start(limits={"max_cost": 0.01})
    answer = Answer(chat("qwen3:8b"), headers=headers)
    seen = [await proxy.call(CHAT, answer, json=ASK | {"model": "qwen3:8b"}) for _ in range(2)]
    assert [one.status for one in seen] == statuses
    assert ("No price is known for qwen3:8b, so it is charged $5 in" in caplog.text) is bool(headers)
    assert ("has spent an estimated $" in (seen[-1]["Detail"] or "")) is bool(headers)


async def test_an_answer_without_usage_is_estimated_and_an_image_not_by_its_length(rig):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 100_000}}
    request = ASK | {"messages": [*ASK["messages"], {"role": "user", "content": [image]}]}
    proxy = await rig.start()
    seen = await proxy.call(CHAT, Answer(chat(usage=None, text="word " * 400)), json=request)
    spend = await spend_of(proxy)
    assert (spend["input_tokens"], spend["output_tokens"]) == (pytest.approx(2500, rel=0.05), 500)
    assert (spend["estimated_tokens"], spend["estimated_cost"]) == (spend["tokens"], spend["cost"])
    assert seen["Estimated"] == f"tokens={seen['Tokens']}, cost={seen['Cost']}"


async def test_an_estimate_counts_the_history_that_the_provider_keeps(rig):
    proxy, request = await rig.start(), {"model": "gpt-5.5", "input": "Hello."}
    await proxy.call("/v1/responses", Answer(response()), json=request)
    chained = request | {"previous_response_id": "resp_1"}
    await proxy.call("/v1/responses", Answer(response(usage=None, id="resp_2")), json=chained)
    assert (await spend_of(proxy))["estimated_tokens"] == pytest.approx(9700, abs=50)


@pytest.mark.parametrize(("limit", "written"), [({}, 3000), ({"max_completion_tokens": 200}, 200)])
async def test_a_call_that_the_client_gave_up_on_is_estimated(rig, limit, written):
    proxy, arrived = await rig.start(), asyncio.Event()

    async def think():
        rig.clock.advance(60)
        arrived.set()
        await asyncio.Event().wait()

    calling = asyncio.create_task(proxy.call(CHAT, Answer(before=think), json=ASK | limit))
    await arrived.wait()
    calling.cancel()
    spend = await spend_of(proxy)
    assert (spend["input_tokens"], spend["output_tokens"]) == (pytest.approx(1000, rel=0.05), written)
    assert spend["estimated_cost"] == spend["cost"] > 0


@asynccontextmanager
async def raw_upstream(serve):
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize("reason", [None, "stop"])
async def test_a_stream_that_the_client_left_is_estimated_unless_only_its_usage_was_to_come(rig, reason):
    left = asyncio.Event()

    async def serve(reader, writer):
        await reader.readuntil(b"}]}")
        choice = {"index": 0, "delta": {"reasoning": "word " * 400}, "finish_reason": reason}
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        writer.writelines(sse([{"model": "gpt-4o", "choices": [choice]}]))
        await left.wait()
        if reason:
            await asyncio.sleep(0.05)  # For the proxy to notice first.
            writer.writelines([*sse([chat() | {"choices": []}]), b"data: [DONE]\n\n"])
        await reader.read()
        writer.close()

    async with raw_upstream(serve) as url:
        proxy, body = await rig.start({"url": url}), dumps({"stream": True} | ASK)
        reader, writer = await asyncio.open_connection("127.0.0.1", int(proxy.url.rpartition(":")[2]))
        writer.write(
            f"POST /r/job/api{CHAT} HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}\r\n\r\n".encode()
            + body
        )
        await reader.readuntil(b"finish_reason")
        writer.close()
        left.set()
        spend = await spend_of(proxy)
    assert (spend["output_tokens"], spend["calls_without_usage"]) == ((700, 0) if reason else (500, 1))


@pytest.mark.parametrize(
    "answer",
    [Answer({"error": {"message": "No."}}, status=status) for status in (200, 400, 429, 500)]
    + [Answer(hang_up=True)],
)
@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
async def test_a_request_that_the_provider_refused_costs_nothing(rig, path, answer):
    seen = await (await rig.start()).call(path, answer, json=ASK)
    assert (seen["Tokens"], seen["Estimated"]) == ("0", None)


async def test_a_request_that_was_never_sent_costs_nothing(rig):
    async def stall_the_handshake(reader, writer):
        await reader.read()
        writer.close()

    async with raw_upstream(stall_the_handshake) as url:
        proxy = await rig.start({"url": url.replace("http", "https"), "connect_timeout": 0.05})
        seen = await proxy.call(CHAT, json=ASK)
    assert (seen.status, seen["Tokens"], seen["Estimated"]) == (504, "0", None)


@pytest.mark.parametrize(
    ("path", "options", "answer", "tokens"),
    [
        ("/v2/think", {"json": ASK}, {"usage": {"input_tokens": 70, "output_tokens": 7}}, 77),
        ("/v2/think", {"json": ASK}, {"thought": "word " * 400}, 1520),
        ("/v1/batches", {"json": {"input_file_id": "file-1"}}, {}, 7),
        ("/v1/realtime", {"headers": SOCKET}, {}, 0),
        (CHAT, {"json": {"pad": "word " * 9000} | ASK}, chat(), 9700),
        (CHAT, {"json": ASK}, b"<html>", 1017),
    ],
    ids=["unknown", "unknown-without-usage", "batch", "socket", "too-large", "unreadable-answer"],
)
async def test_model_traffic_that_cannot_be_read_is_announced_at_once(
    rig, caplog, path, options, answer, tokens
):
    limits = {"inspect_limit": 9000, "conversation_limit": 20_000, "limits": {"max_cost": 9}}
    proxy = await rig.start({"protocol": "llm"}, **limits)
    seen = await proxy.call(path, Answer(answer), **options)
    await proxy.call(path, Answer(answer), run="another", **options)
    spend = (await proxy.state())["spend"]
    assert spend["unread"] == [seen["Unread"]]
    assert caplog.text.count(f"Headway cannot read {seen['Unread']}") == 1
    assert spend["tokens"] == pytest.approx(tokens, rel=0.02)


@pytest.mark.parametrize(
    ("protocol", "path", "body"),
    [
        ("auto", "/cars", {"model": "estate"}),
        ("auto", "/v1/completions", {"task": 7}),
        ("llm", "/v1/vector_stores", {"files": [{"model": "gpt-4o"}]}),
    ],
)
async def test_an_ordinary_call_is_not_taken_for_a_models(rig, protocol, path, body):
    proxy = await rig.start({"protocol": protocol}, limits={"max_cost": 9})
    seen = await proxy.call(path, Answer({"usage": {"miles": 9}}), data=json.dumps(body))
    assert (seen.decision, seen["Tokens"], seen["Unread"]) == ("allow", None, None)
