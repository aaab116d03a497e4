"""Each step is read once, and each conversation is judged apart."""

import asyncio
import gzip
import json
import random

import brotli
import pytest

from headway_proxy.protocols.encodings import zstd
from tests.engine.llm.histories import (
    MODEL,
    TASK,
    WITHOUT_CALL_IDS,
    Said,
    Use,
    body_of,
    loop,
    news,
    path_of,
    used,
)
from tests.engine.llm.provider import stuck
from tests.harness import Answer


def decisions(seen):
    return {one.decision for one in seen}


async def test_a_retried_request_is_no_loop(api, each_client):
    history = loop(1)
    seen = [await each_client.send(api, history) for _ in range(12)]
    assert {(one.decision, one["Step"]) for one in seen} == {("allow", "1")}


async def test_parallel_calls_are_each_a_step_and_one_attempt(api, client):
    seen = await client.play(api, [TASK, Said(uses=tuple(Use() for _ in range(20)))])
    assert (seen[-1].decision, seen[-1]["Step"]) == ("allow", "20")


@pytest.mark.parametrize("call_id", ["call_0", "call_the_same_every_time", "functions.look:0"])
async def test_a_loop_is_caught_though_the_server_uses_one_id_for_ever(client, call_id):
    assert (await client.play("chat", loop(10, id=call_id)))[-1].halt == ("stop", "repeat", "conversation")


async def test_a_cycle_is_caught_though_each_call_keeps_its_id(client):
    pair = [news(1), news(2)]
    assert (await client.play("chat", [TASK, *pair * 10]))[-1]["Scope"] == "conversation"


async def test_a_loop_is_caught_through_a_sliding_window(client):
    history = loop(12)
    seen = [
        await client.send("chat", [f"Summary {end}.", *history[end - 1 : end + 1]]) for end in range(2, 12)
    ]
    assert ("stop", "repeat", "conversation") in [one.halt for one in seen]


async def test_a_proxy_that_joins_tells_before_it_halts(api, provider):
    client, history = await provider.start(limits={"repeat_threshold": 4}), loop(8)
    first, second = await client.play(api, history, start=8)
    assert (first.decision, first["Step"], len(provider.asked[0].notes)) == ("replan", "7", 1)
    assert second.halt == ("stop", "repeat", "conversation")


async def test_a_proxy_that_joins_a_long_loop_halts_it_at_once(api, client):
    assert (await client.send(api, loop(30))).halt == ("stop", "repeat", "conversation")


async def test_a_loop_that_the_agent_has_left_is_not_held_against_it(api, client):
    assert (await client.send(api, [*loop(30), news(1)])).decision == "allow"


async def test_history_that_is_read_late_uses_no_time_budget(provider):
    client = await provider.start(limits={"max_run_time": "1m", "max_time_without_progress": "1m"})
    assert (await client.send("chat", [TASK, *map(news, range(50))])).decision == "allow"


async def test_a_proxy_that_joins_a_polling_agent_leaves_it_alone(client):
    history = loop(20, name="status", result="The build is still running.")
    assert (await client.send("chat", history))["Scope"] is None


async def test_a_stuck_sub_agent_is_stopped_and_its_sibling_is_not(api, each_client):
    looping, healthy = loop(11), ["Count the nuts.", *map(news, range(11))]
    for end in range(1, 13):
        last = await each_client.send(api, looping[:end])
        assert (await each_client.send(api, healthy[:end])).decision == "allow"
    assert last.refused
    assert (await each_client.proxy.state())["state"] == "running"


async def test_fast_sub_agents_that_make_the_same_calls_are_no_loop(api, each_client):
    agents = [[f"Review module {name}.", *map(news, range(3))] for name in "abcdefghijkl"]
    runs = await asyncio.gather(*(each_client.play(api, history, wait=0) for history in agents))
    assert decisions(one for run in runs for one in run) == {"allow"}
    assert api in WITHOUT_CALL_IDS or await each_client.steps() == 36


async def test_forks_that_arrive_together_do_not_share_a_lane(fleet):
    parent = [TASK, news(1)]
    await fleet[0].play("chat", parent)
    forks = [fleet[number % 2].send("chat", [*parent, used()]) for number in range(12)]
    assert decisions(await asyncio.gather(*forks)) == {"allow"}
    assert await fleet[1].steps() == 13


async def test_one_request_through_two_proxies_at_once_counts_once(api, fleet):
    history = [TASK, *map(news, range(5))]
    for end in range(2, 7):
        await asyncio.gather(*(client.send(api, history[:end]) for client in fleet * 2))
    assert await fleet[0].steps() == 5


async def test_a_second_run_of_one_prompt_is_judged_afresh_without_call_ids(client):
    first = await client.until_stopped("gemini")
    assert len(await client.until_stopped("gemini")) == len(first)


async def test_a_call_on_the_wire_and_in_the_conversation_counts_once(api, provider):
    client, history = await provider.start(limits={"max_steps": 8}), [TASK]
    for number in range(6):
        assert (await client.send(api, history)).status == 200
        history.append(news(number))
        await client.proxy.call(f"/parts/{number}", Answer(history[-1].uses[0].result.encode()))
    assert (await client.send(api, history))["Step"] == "6"


async def test_a_hosted_tool_that_repeats_is_caught(client):
    items, seen = [{"role": "user", "content": TASK}], []
    for number in range(105):
        call = {
            "type": "mcp_call",
            "id": f"mcp_{number}",
            "name": "look",
            "arguments": "{}",
            "output": "a\nb",
        }
        items += [
            call,
            {"role": "assistant", "content": f"Try {number}."},
            {"role": "user", "content": "Go on."},
        ]
        seen.append(await client.send("responses", [], extra={"input": items}, wait=0.1))
    assert (seen[-1].halt, seen[9]["Step"]) == (("stop", "cycle", "run"), "10")


@pytest.mark.parametrize(
    ("coding", "pack"), [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstd.compress)]
)
async def test_a_compressed_request_is_read_and_passes_as_it_came_until_it_needs_a_note(
    client, provider, coding, pack
):
    history = loop(6)
    for end in range(1, 7):
        data = pack(json.dumps(body_of("responses", history[:end])).encode())
        seen = await client.post(path_of("responses"), data, headers={"Content-Encoding": coding})
        if seen["Modified"]:
            break
        assert (provider.asked[-1].raw, provider.asked[-1].headers["Content-Encoding"]) == (data, coding)
    assert "Content-Encoding" not in provider.asked[-1].headers
    assert provider.asked[-1].notes


async def test_a_large_compressed_request_is_judged_or_said_to_be_unreadable(client, provider):
    history = [random.Random(0).randbytes(100_000).hex(), *loop(30)[1:]]
    data, headers = gzip.compress(json.dumps(body_of("chat", history)).encode()), {"Content-Encoding": "gzip"}
    seen = await client.post(path_of("chat"), data, headers=headers)
    assert (seen.halt, seen["Tool"]) == (("stop", "repeat", "conversation"), f"llm openai-chat {MODEL}")
    broken = await client.post(path_of("chat"), data[:-100], headers=headers, run="other")
    assert (broken["Unjudged"], broken["Tool"]) == ("unreadable", "llm openai-chat")


async def test_azure_s_route_is_recognised(client):
    body = json.dumps({"messages": body_of("chat", loop(30))["messages"]}).encode()
    seen = await client.post("/openai/deployments/mine/chat/completions?api-version=2024-10-21", body)
    assert (seen["Tool"], seen.decision) == ("llm openai-chat mine", "stop")


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"messages": 7, "input": 7, "contents": 7}', b"\xff"])
async def test_an_unreadable_body_passes_and_says_so(api, client, provider, body):
    seen = await client.post(
        path_of(api), body, headers={"x-stainless-lang": "python", "User-Agent": "ollama-js"}
    )
    assert (seen.status, seen["Unjudged"], provider.asked[0].raw) == (200, "unreadable", body)


async def test_a_body_over_the_limit_passes_and_its_spend_counts(provider, streamed):
    client = await provider.start(conversation_limit="2MB")
    seen = await client.send(
        "anthropic", ["x" * 3_000_000], streamed=streamed, headers={"anthropic-version": "1"}
    )
    assert (seen.status, seen["Unjudged"], len(provider.asked[0].items[0]["content"])) == (
        200,
        "too-large",
        3e6,
    )
    assert (await client.proxy.state())["spend"]["tokens"] == 130


async def test_a_loop_with_results_too_long_to_read_is_caught(provider):
    client = await provider.start(inspect_limit="100KB")
    seen = await client.play("chat", loop(10, result="A line of the log.\n" * 10_000))
    assert seen[-1].halt == ("stop", "repeat", "conversation")


@pytest.mark.parametrize(
    "text", ["A line of the file.\n" * 10_000, "half a pair: \ud83d"], ids=["long", "odd"]
)
async def test_calls_are_told_apart_whatever_their_arguments_hold(client, text):
    same = loop(10, args={"text": text})
    assert (await client.play("chat", same))[-1].halt == ("stop", "repeat", "conversation")
    edits = [used(args={"text": f"{text} {name} {text}"}, result="ok") for name in "abcdefghij"]
    assert decisions(await client.play("chat", [TASK, *edits], run="edits")) == {"allow"}


async def test_two_runs_of_one_prompt_get_two_ids(client, provider):
    provider.model = stuck
    first, second = [await client.send("chat", [TASK], run=None) for _ in range(2)]
    assert first["Run"] != second["Run"]
    call_id = first.json()["choices"][0]["message"]["tool_calls"][0]["id"]
    later = await client.send("chat", [TASK, used(id=call_id)], run=None)
    assert (later["Run"], later["Tokens"]) == (first["Run"], "260")


async def test_a_streamed_opening_names_no_run_before_it_has_one(api, provider):
    client = await provider.start(limits={"max_tokens": 1000})
    assert (await client.send(api, [TASK], run=None, streamed=True))["Run"] is None
    later = await client.send(api, [TASK, Said("Noted."), "And the nuts?"], run=None, streamed=True)
    assert (later["Run"].startswith("conversation-"), later["Tokens"]) == (True, "130")


@pytest.mark.parametrize("changes", [True, False])
async def test_screenshots_are_compared_by_their_bytes(provider, changes):
    client, items = await provider.start(limits={"repeat_threshold": 4}), [{"role": "user", "content": TASK}]
    for number in range(6):
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{number * changes:04}"}
        items += [
            {"type": "function_call", "call_id": f"call_{number}", "name": "page_down", "arguments": "{}"},
            {"type": "function_call_output", "call_id": f"call_{number}", "output": [image]},
        ]
        seen = await client.send("responses", [], extra={"input": items}, wait=0.1)
    assert seen.decision == ("allow" if changes else "stop")


async def test_reminders_that_a_harness_appends_to_results_hide_no_loop(client):
    def reminded(turn):
        reminder = f"\n\n<system-reminder>\n{news(turn).uses[0].result}\n</system-reminder>\n"
        return used(result=Use().result + reminder * (turn % 3))

    seen = await client.play("anthropic", [TASK, *map(reminded, range(14))])
    assert (len(seen), seen[-1]["Reason"]) == (11, "repeat")


@pytest.mark.parametrize("wrapped", ["Found:\n<task-result>{}</task-result>", "<system-log>{}</system-log>"])
async def test_a_results_own_tags_are_read(client, wrapped):
    history = [TASK, *(used(result=wrapped.format(news(turn).uses[0].result)) for turn in range(14))]
    assert not any(one["Scope"] for one in await client.play("anthropic", history))
