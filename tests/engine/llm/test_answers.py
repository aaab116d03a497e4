"""The provider's own answers: how they are classified, what they cost, and how outages are met."""

import asyncio
import gzip
import random
import zlib

import pytest
from aiohttp import ClientPayloadError, ClientSession

from headway_proxy.protocols.encodings import StreamDecoder
from tests.engine.llm.agents import agent_on
from tests.engine.llm.histories import MODEL, TASK, Said, body_of, news, path_of
from tests.engine.llm.provider import Say
from tests.harness import Answer, eventually
from tests.protocols.llm.wire import Script, rendered

BABBLE = "I will look at it again. " * 1200
DOWN = Say(status=503)
DEAD_KEY = Say(status=401, error={"error": {"message": "Incorrect API key.", "code": "invalid_api_key"}})
PRICES = {MODEL: {"input": 10, "output": 100, "cache_read": 1}}  # $0.00346 an answer.


@pytest.mark.parametrize(
    ("say", "outcome", "incomplete"),
    [
        (Say(), "success", None),
        (Say(gzip=True), "success", None),
        (Say(""), "empty", None),
        (Say(stop="length"), "success", "truncated"),
        (Say(BABBLE), "success", None),
        (Say(BABBLE, stop="length"), "runtime", None),
        (DOWN, "upstream", None),
    ],
)
async def test_a_whole_answer_is_classified(api, client, provider, say, outcome, incomplete):
    provider.next = [say]
    seen = await client.send(api, [TASK])
    assert (seen["Outcome"], seen["Incomplete"]) == (outcome, incomplete)


@pytest.mark.parametrize(
    "api", ["chat", "responses", "anthropic", "gemini"]
)  # The others have no word for it.
async def test_a_filtered_answer_is_rejected(api, client, provider):
    provider.next = [Say(stop="filter")]
    assert (await client.send(api, [TASK]))["Outcome"] == "rejected"


@pytest.mark.parametrize("mishap", ["error", "break"])
async def test_a_stream_that_fails_after_its_200_is_an_outage(api, client, provider, mishap):
    provider.next = [Say("Some words. " * 20, mishap=mishap)]
    if mishap == "break":
        with pytest.raises(ClientPayloadError):
            await client.send(api, [TASK], streamed=True)
    else:
        assert (await client.send(api, [TASK], streamed=True)).body == provider.sent
    state = await client.proxy.state()
    assert ([step["outcome"] for step in state["window"]], state["steps"]) == (["upstream"], 0)


async def test_a_client_that_leaves_mid_stream_is_counted_and_may_retry(api, each_client):
    client, history = each_client, [TASK, news(1)]
    client.provider.next = [Say("Some words. " * 20, mishap="hang")]
    url = client.base() + path_of(api, streamed=True)
    async with (
        ClientSession() as session,
        session.post(url, json=body_of(api, history, streamed=True)) as answer,
    ):
        assert await answer.content.readany()

    async def is_counted():
        return (await client.proxy.state())["calls"] == 1

    await eventually(is_counted)
    retry = await client.send(api, history, streamed=True, wait=0)
    assert (retry.decision, retry["Step"]) == ("allow", "1")


async def test_a_compressed_stream_passes_as_it_came_and_is_metered(api, client, provider):
    provider.next = [Say(gzip=True)]
    usage = {"stream_options": {"include_usage": True}} if api == "chat" else {}
    assert (await client.send(api, [TASK], streamed=True, extra=usage)).body == provider.sent
    assert (await client.proxy.state())["spend"]["tokens"] == 130


async def test_gemini_s_stream_of_plain_json_is_metered(client):
    body = b"".join(rendered("gemini-array", Script(("Hello.",)))[1])
    answer, path = (
        Answer(body, headers={"Content-Type": "application/json"}),
        "/v1/models/m:streamGenerateContent",
    )
    assert (await client.proxy.call(path, answer, json=body_of("gemini", [TASK]))).body == body
    assert (await client.proxy.state())["spend"]["tokens"] == 130


async def test_a_compressed_stream_that_degenerates_ends_as_a_plain_one_does(api, client, provider):
    provider.next = [Say(BABBLE), Say(BABBLE, gzip=True)]
    plain, packed = [await client.send(api, [TASK], streamed=True) for _ in range(2)]
    assert len(gzip.decompress(packed.body)) == len(plain.body)
    assert gzip.decompress(packed.body)[-100:] == plain.body[-100:]


@pytest.mark.parametrize("size", [31, 50, 4096])
def test_gzip_is_ended_wherever_its_chunks_are_cut(size):
    packer, decoder = zlib.compressobj(wbits=31), StreamDecoder.for_encoding("gzip", 1 << 20)
    events = [b"data: %d\n\n" % number for number in range(50)]
    packed = b"".join(packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for event in events)
    sent, plain, wanted = b"", b"", b"".join(events[:30])
    for start in range(0, len(packed), size):
        chunk, offset = packed[start : start + size], len(plain)
        if len(plain := plain + decoder.decode(chunk)) >= len(wanted):
            break
        sent += chunk
    assert gzip.decompress(sent + decoder.ending(offset, wanted[offset:], b"end")) == wanted + b"end"


async def test_three_degenerate_answers_stop_the_conversation(api, client, provider):
    provider.next = [Say(BABBLE)] * 3
    seen = [await client.send(api, [TASK, turn], streamed=True) for turn in [news(1)] * 4]
    assert seen[-1].halt == ("stop", "degenerate-output", "conversation")


def sdk_pauses(between_tries, seed):
    """Three tries as the OpenAI and Anthropic SDKs make them, and then the application's own wait."""
    jitter = random.Random(seed)
    for attempt in range(1000):
        yield from (0.5 * jitter.uniform(0.75, 1), jitter.uniform(0.75, 1), between_tries(attempt))


PATTERNS = {
    "sdk, then a steady wait": lambda: sdk_pauses(lambda attempt: 20, 1),
    "sdk, then a short wait": lambda: sdk_pauses(lambda attempt: 5, 2),
    "sdk, then a doubling wait": lambda: sdk_pauses(lambda attempt: min(2**attempt, 60), 3),
    "doubling to a cap": lambda: (min(0.5 * 2**attempt, 8) for attempt in range(1000)),
    "full jitter": lambda: (random.Random(n).uniform(0, min(2**n, 60)) for n in range(1000)),
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("history", [[TASK], [TASK, news(1)]], ids=["opening", "later"])
async def test_an_agent_that_backs_off_survives_a_ten_minute_outage(provider, pattern, history):
    client, clock = await provider.start(limits={"max_steps": 3}), provider.rig.clock
    ends = clock.now + 600
    provider.model = lambda asked: DOWN if clock.now < ends else Say()
    pauses = PATTERNS[pattern]()
    while (seen := await client.send("chat", history, wait=next(pauses))).status != 200:
        assert seen.status == 503
    assert (seen.decision, seen["Modified"]) == ("allow", None)


async def test_hammering_pauses_only_the_request_that_hammers(each_client):
    client, history = each_client, [TASK, news(1)]
    client.provider.model = lambda asked: DOWN
    seen = [await client.send("chat", history, wait=0.01) for _ in range(12)]
    assert (seen[-1].status, seen[-1]["Reason"]) == (423, "transient-failure")
    assert (await client.send("chat", ["A sibling.", news(2)], wait=0)).status == 503
    assert (await client.send("chat", history, wait=0, extra={"model": "other"})).status == 503
    client.provider.model = lambda asked: Say()
    assert (await client.send("chat", history, wait=31)).decision == "allow"


async def test_a_batch_that_meets_an_outage_is_not_hammering(client, provider):
    provider.model = lambda asked: DOWN
    examples = ["Good.", Said("positive")]
    seen = [await client.send("chat", [*examples, f"Review {number}."], wait=0.01) for number in range(20)]
    assert {one.status for one in seen} == {503}


async def test_a_dead_key_is_stopped_and_a_new_one_may_try(each_client):
    each_client.provider.next = [DEAD_KEY] * 2
    seen = [await each_client.send("chat", [f"Task {number}."]) for number in range(3)]
    assert [one.status for one in seen] == [401, 401, 400]
    assert (await each_client.send("chat", [TASK], headers={"Authorization": "Bearer new"})).status == 200
    assert (await each_client.proxy.state())["halts"] == []


async def test_samples_of_one_prompt_that_meet_an_outage_are_not_hammering(client, provider):
    provider.model = lambda asked: DOWN
    provider.gate = provider.rig.together(4)
    provider.rig.clock.advance(5)
    await asyncio.gather(*(client.send("chat", [TASK], wait=0.01) for _ in range(4)))
    provider.gate = None
    seen = [await client.send("chat", [TASK], wait=0.02) for _ in range(80)]
    assert {one.status for one in seen[:48]} == {503}
    assert (seen[-1].status, seen[-1]["Reason"]) == (423, "transient-failure")


async def test_conversations_each_meet_an_expired_key_once_but_none_may_retry_it(each_client):
    client = each_client
    await client.send("chat", [TASK])
    client.provider.model = lambda asked: DEAD_KEY
    seen = [await client.send("chat", [f"Task {number}."], wait=0.1) for number in range(12)]
    assert {(one.status, one["Scope"]) for one in seen} == {(401, None)}
    assert (await client.send("chat", ["Task 3."], wait=0.1)).halt == (
        "stop",
        "permanent-failure",
        "upstream",
    )


async def test_a_new_key_has_its_try_after_refusals_were_ignored(each_client):
    each_client.provider.next = [DEAD_KEY] * 2
    seen = [await each_client.send("chat", [f"Task {number}."]) for number in range(24)]
    assert seen[-1].halt == ("stop", "refusals-ignored", "run")
    renewed = await each_client.send("chat", [TASK, news(1)], headers={"Authorization": "Bearer new"})
    assert (renewed.status, renewed.decision, renewed["Modified"]) == (200, "allow", None)
    state = await each_client.proxy.state()
    assert (state["state"], state["halts"]) == ("running", [])


async def test_a_cost_budget_counts_cached_tokens_warns_and_stops(api, streamed, provider):
    client = await provider.start(prices=PRICES, limits={"max_cost": 0.011})
    seen = await client.play(api, [TASK, *map(news, range(9))], streamed=streamed)
    seen = [*seen, await client.send(api, ["Another task."])]
    assert "warn" in [one.decision for one in seen if one["Reason"] == "cost-budget"]
    assert (seen[-1].status, seen[-1]["Cost"], seen[-1]["Tokens"]) == (400, "0.013840", "520")
    assert len(provider.asked) == 4


async def test_a_fleet_shares_one_budget(fleet):
    clients = [await fleet[0].provider.start(limits={"max_tokens": 260}) for _ in range(2)]
    seen = [await clients[number % 2].send("chat", [f"Task {number}."]) for number in range(3)]
    assert [one.status for one in seen] == [200, 200, 400]


async def test_a_model_is_priced_from_the_bundled_prices(client):
    assert float((await client.send("chat", [TASK], extra={"model": "gpt-4o"}))["Cost"]) > 0


async def test_an_unpriced_model_is_reported_and_never_free(provider):
    client = await provider.start(limits={"max_cost": 1})
    seen = await client.send("chat", [TASK])
    assert (seen["Unpriced"], seen["Cost"], seen["Reason"]) == (MODEL, "0.000980", "uncounted-spend")


@pytest.mark.parametrize("run", ["job", None])
@pytest.mark.parametrize("limits", [{}, {"max_tokens": 1000}], ids=["free", "metered"])
async def test_stream_usage_is_asked_for_only_under_a_budget_and_hidden(provider, limits, run):
    client = await provider.start(limits=limits)
    seen = await client.send("chat", [TASK], streamed=True, run=run)
    assert ("stream_options" in provider.asked[0].body) is bool(limits)
    assert b"prompt_tokens" not in seen.body


async def test_an_answer_without_usage_is_counted_as_unmetered_and_never_free(provider):
    client = await provider.start(prices=PRICES)
    await client.send("chat", [TASK], streamed=True)
    unknown = await client.send("chat", [TASK], streamed=True)
    assert (int(unknown["Tokens"]) > 0, float(unknown["Cost"]) > 0, unknown["Unmetered"]) == (True, True, "1")
    partial = await client.send("chat", [TASK])
    assert partial["Estimated"].startswith(f"tokens={int(partial['Tokens']) - 130},")
    assert partial["Unmetered"] == "2"


async def test_an_ended_stream_is_estimated_from_what_was_written(client, provider):
    provider.next = [Say(BABBLE)]
    pieces = (await client.send("chat", [TASK], streamed=True)).body.count(b"look")
    seen = await client.send("chat", [TASK])
    assert 6 * pieces < int(seen["Tokens"]) - 130 < len(BABBLE) / 4
    assert seen["Unmetered"] == "1"


async def test_a_server_that_rejects_the_ask_for_usage_is_asked_once(provider):
    rejection = Say(status=400, error={"error": {"message": "Invalid request."}})
    provider.model = lambda asked: rejection if "stream_options" in asked.body else Say("Done.")
    async with agent_on("chat", await provider.start(limits={"max_tokens": 999}), streamed=True) as agent:
        assert [await agent.run(), await agent.run("And the nuts?")] == ["Done."] * 2
    assert ["stream_options" in asked.body for asked in provider.asked] == [True, False, False]


async def test_a_request_that_is_wrong_in_itself_does_not_end_the_ask_for_usage(provider):
    client, wrong = await provider.start(limits={"max_tokens": 999}), Say(status=400, error={"error": "No."})
    provider.next = [wrong, wrong, Say(), wrong]
    seen = [await client.send("chat", [task], streamed=True) for task in ("Bad.", TASK, "Flaky.", TASK)]
    assert [one.status for one in seen] == [400, 200, 200, 200]
    assert ["stream_options" in asked.body for asked in provider.asked] == [
        True,
        False,
        True,
        True,
        False,
        True,
    ]
