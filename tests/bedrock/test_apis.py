"""Bedrock's four operations, through the official SDKs."""

import json
from asyncio import to_thread

import anthropic
import genai_prices
import pytest
import trustme
from botocore.exceptions import ClientError, EventStreamError

from headway_proxy.protocols.llm.apis.bedrock import BedrockConverse, BedrockInvoke
from headway_proxy.protocols.llm.base import STOPPED_LINE, Edits, Ending, Message, Role, ToolResult
from tests.bedrock import server
from tests.bedrock.agents import Claude, Converse, GptOss, Llama, Nova, client
from tests.bedrock.server import ANTHROPIC_USAGE, API_KEY, CLAUDE, CONVERSE_USAGE, PARTIAL_ANSWER, frame
from tests.clients.frameworks.wire_formats import Move

streamed_or_not = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
CALLING = Move("Let me look for them.", "search", {"q": "bolts"})


@pytest.fixture
async def proxy(rig, bedrock):
    return await rig.start(upstreams={"bedrock": bedrock.url})


def base(proxy):
    return f"{proxy.url}/r/job/bedrock"


@streamed_or_not
@pytest.mark.parametrize("kind", [Converse, Llama, Claude, Nova, GptOss])
async def test_a_loop_is_told_and_then_wrapped_up(proxy, bedrock, kind, streamed):
    text = await to_thread(kind(base(proxy), streamed).run)
    assert text == f"{STOPPED_LINE}\n\n{PARTIAL_ANSWER}"
    assert [b"[Headway]" in asked.raw for asked in bedrock.asked] == [False] * 4 + [True] * 7
    assert bedrock.asked[-1].is_wrap_up
    told = bedrock.asked[4].body["messages"]
    assert bedrock.asked[5].body["messages"][: len(told)] == told  # The note stays where it was.
    assert (await proxy.state())["steps"] == 10


@pytest.mark.parametrize("kind", [Converse, Claude])
async def test_an_api_key_needs_only_the_base_url(rig, bedrock, kind, monkeypatch, tmp_path):
    authority, trusted, own = trustme.CA(), tmp_path / "ca.pem", tmp_path / "headway.pem"
    authority.cert_pem.write_to_path(trusted)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    tls = {"cert_file": str(own)} if kind is Converse else {}  # boto3 sends a key only over HTTPS.
    proxy = await rig.start(upstreams={"bedrock": bedrock.url}, tls=tls)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(trusted))
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", API_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "no use for signing")
    assert (await to_thread(kind(base(proxy), True).run)).startswith(STOPPED_LINE)


@streamed_or_not
@pytest.mark.parametrize(("order", "status", "code"), [("stop", 400, "Stopped"), ("pause", 423, "Paused")])
async def test_a_refusal_is_raised_readably_and_not_retried(proxy, bedrock, streamed, order, status, code):
    boto, claude = Converse(base(proxy), streamed), Claude(base(proxy), streamed)
    await to_thread(boto.turn)
    await proxy.order(order)
    with pytest.raises(ClientError, match=rf"\(Headway{code}\).*Run {code.lower()} by Headway") as raised:
        await to_thread(boto.turn)
    metadata = raised.value.response["ResponseMetadata"]
    assert (metadata["HTTPStatusCode"], metadata["RetryAttempts"]) == (status, 0)
    with pytest.raises(anthropic.APIStatusError, match=f"Run {code.lower()} by Headway") as refused:
        await to_thread(claude.turn)
    response = refused.value.response
    assert (response.status_code, response.request.headers["X-Stainless-Retry-Count"]) == (status, "0")
    counted = {"modelId": CLAUDE, "input": {"converse": {"messages": boto.messages[:1]}}}
    assert (await to_thread(boto.client.count_tokens, **counted))["inputTokens"] == 40
    assert len(bedrock.completions) == 1


def listed_price(model, usage, flavor="default"):
    body = {"model": model, "usage": usage}
    return genai_prices.extract_usage(body, provider_id="aws", api_flavor=flavor).calc_price()


@streamed_or_not
@pytest.mark.parametrize(
    ("kind", "model", "usage"),
    [
        (Converse, CLAUDE, CONVERSE_USAGE),
        (
            Converse,
            f"arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu{CLAUDE[6:]}",
            CONVERSE_USAGE,
        ),
        (Claude, CLAUDE, ANTHROPIC_USAGE),
        (Claude, f"us{CLAUDE[6:]}", ANTHROPIC_USAGE),
        (Nova, Nova.model, CONVERSE_USAGE),
        (GptOss, GptOss.model, {"inputTokens": 40, "outputTokens": 30}),
    ],
)
async def test_the_cost_is_what_genai_prices_says(proxy, kind, model, usage, streamed):
    agent = kind(base(proxy), streamed)
    agent.model = model
    await to_thread(agent.turn)
    spend = (await proxy.state())["spend"]
    price = listed_price(model, usage, "anthropic" if kind is Claude else "default")
    assert spend["cost"] == pytest.approx(float(price.total_price), abs=1e-6)
    assert spend["tokens"] == (1630 if len(usage) > 2 else 70)


@streamed_or_not
async def test_a_model_that_takes_a_bare_prompt_is_counted_too(proxy, bedrock, streamed):
    bedrock.model = lambda asked: Move("Aisle 4.")
    agent = Nova(base(proxy), streamed)
    agent.model = "mistral.mistral-large-2402-v1:0"
    await to_thread(agent.send, {"prompt": "Where are the bolts?"})
    spend = (await proxy.state())["spend"]
    price = listed_price(agent.model, {"inputTokens": 40, "outputTokens": 30})
    assert (spend["tokens"], spend["cost"]) == (70, pytest.approx(float(price.total_price)))


async def test_embeddings_are_counted_and_are_no_steps(proxy):
    agent = Nova(base(proxy), False)
    agent.model = "amazon.titan-embed-text-v2:0"
    for _ in range(12):
        await to_thread(agent.send, {"inputText": "bolts"})
    state, price = await proxy.state(), listed_price(agent.model, {"inputTokens": 40, "outputTokens": 30})
    assert (state["steps"], state["spend"]["cost"]) == (
        0,
        pytest.approx(12 * float(price.total_price), abs=1e-6),
    )


async def test_guardrail_checks_are_no_steps(proxy):
    text = {"source": "INPUT", "content": [{"text": {"text": "Hi"}}]}
    check = client(base(proxy)).apply_guardrail
    answer = await to_thread(check, guardrailIdentifier="abc", guardrailVersion="1", **text)
    assert answer["ResponseMetadata"]["HTTPHeaders"]["headway-unjudged"] == "not-a-call"


async def test_a_budget_refuses_the_next_call(rig, bedrock):
    proxy = await rig.start(upstreams={"bedrock": bedrock.url}, limits={"max_tokens": 3000})
    with pytest.raises(ClientError, match="tokens"):
        await to_thread(Converse(base(proxy), True).run)
    assert len(bedrock.asked) == 2


async def test_an_exception_in_a_stream_reaches_the_client(proxy, bedrock):
    throttled = frame("throttlingException", {"message": "Too many tokens."}, "exception")
    bedrock.edit_frames = lambda frames: [*frames[:2], throttled]
    with pytest.raises(EventStreamError, match="Too many tokens"):
        await to_thread(Converse(base(proxy), True).turn)


async def test_an_endless_phrase_is_ended_as_the_token_limit_would(proxy, bedrock):
    bedrock.model = lambda asked: Move("I will check that again now. " * 2000)
    agent = Converse(base(proxy), True)
    text, _ = await to_thread(agent.turn)
    assert 0 < len(text) < 40_000
    assert agent.last_events[-2]["messageStop"] == {"stopReason": "max_tokens"}


async def test_an_ordinary_api_with_such_a_route_is_no_model(rig):
    proxy = await rig.start()
    assert "bedrock" not in (await proxy.call("/model/42/invoke", json={"rows": [1]}))["Tool"]


def relay(chunks, edits=None, limit=1 << 20):
    reader = BedrockInvoke().read_stream(server.EVENT_STREAM, edits or Edits(), limit)
    sent = b"".join(map(reader.feed, chunks))
    return reader.answer(None), sent, reader.release(None)


@pytest.mark.parametrize("writer", server.WRITERS[:4])
@pytest.mark.parametrize("size", [1, 97, 10**6])
def test_a_stream_reads_as_the_whole_answer_does_and_keeps_its_bytes(writer, size):
    whole, frames = writer(CALLING)
    stream = b"".join(frames)
    completion, sent, held = relay(stream[at : at + size] for at in range(0, len(stream), size))
    expected = BedrockInvoke().read_completion(json.dumps(whole).encode())
    assert (completion.ending, completion.message) == (Ending.FINISHED, expected.message)
    assert completion.usage == expected.usage
    assert sent + held == stream


@pytest.mark.parametrize("writer", server.WRITERS)
def test_a_damaged_cut_or_oversized_stream_keeps_its_bytes(writer):
    stream = b"".join(writer(CALLING)[1])
    damaged = [stream[:at] + bytes([stream[at] ^ 0x55]) + stream[at + 1 :] for at in range(0, 400, 3)]
    for data in [*damaged, stream[:-9]]:
        assert b"".join(relay([data])[1:]) == data
    assert b"".join(relay([stream[:50], stream[50:]], limit=150)[1:]) == stream
    assert relay([stream[:200]])[0].ending is Ending.BROKEN


def test_cache_points_guards_and_reasoning_do_not_change_what_a_message_says():
    def read(role, *blocks):
        body = json.dumps({"messages": [{"role": role, "content": blocks}]}).encode()
        return BedrockConverse().read_prompt("/model/m/converse", body).message(0)

    guarded, point = {"guardContent": {"text": {"text": "Hi"}}}, {"cachePoint": {"type": "default"}}
    assert read("user", guarded, point) == read("user", {"text": "Hi"}) == Message(Role.USER, "Hi")
    assert read("assistant", {"reasoningContent": {"reasoningText": {"text": "Hm"}}}).text == ""
    failed = {"toolResult": {"toolUseId": "a", "content": [{"json": {"n": 1}}], "status": "error"}}
    assert read("user", failed).results == (ToolResult("a", '{"n":1}', is_error=True),)


@pytest.mark.parametrize("choice", [{"any": {}}, {"tool": {"name": "search"}}])
async def test_a_request_that_needs_a_call_gets_no_wrap_up(proxy, bedrock, choice):
    agent = Converse(base(proxy), False)
    plain = client(base(proxy))
    agent.send = lambda request: plain.converse(
        modelId=CLAUDE, **request | {"toolConfig": request["toolConfig"] | {"toolChoice": choice}}
    )
    with pytest.raises(ClientError, match="HeadwayStopped"):
        await to_thread(agent.run)
