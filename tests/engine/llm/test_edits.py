"""An edit is made only where the provider allows it, and is given up if it is rejected all the same."""

import gzip
import json

import pytest

from headway_proxy.protocols.llm.base import STOPPED_LINE
from tests.engine.llm.agents import API_ERRORS, SDKS, agent_on
from tests.engine.llm.histories import MODEL, TASK, Use, body_of, items_of, loop, news, path_of, used
from tests.engine.llm.provider import Say, stuck
from tests.engine.llm.rules import seal
from tests.harness import ADMIN_TOKEN, bearer

CODE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {"code": "poll()"}}
FROM_CODE = {"caller": {"type": "code_execution_20260120", "tool_id": CODE["id"]}}
RAN = {"type": "code_execution_tool_result", "tool_use_id": CODE["id"], "content": {"stdout": "Done."}}


def rejection(words="Not here.", status=400):
    return Say(status=status, error={"error": {"message": words, "code": status}})


@pytest.fixture
async def client(provider):
    return await provider.start(limits={"repeat_threshold": 6})


async def send(client, api, items, **more):
    body = body_of(api, []) | {"input" if api == "responses" else "messages": items} | more
    return await client.post(path_of(api), json.dumps(body).encode())


async def until_told(client, api):
    history = [TASK]
    while (await client.send(api, history)).decision != "replan":
        history.append(used())
    return history


def claude_turn(*before, **call):
    reply, results = items_of("anthropic", [used()])
    return [reply | {"content": [*before, reply["content"][-1] | call]}, results]


def program_turn():
    caller = {"caller": {"type": "program", "caller_id": "call_program"}}
    return [item | caller for item in items_of("responses", [used()])]


@pytest.mark.parametrize(
    ("api", "turn"),
    [
        ("anthropic", lambda n: claude_turn(*[CODE] * (n == 0), **FROM_CODE)),
        ("anthropic", lambda n: claude_turn(CODE | {"id": f"srvtoolu_{n}"})),
        ("anthropic", lambda n: claude_turn(CODE | {"id": f"mcptoolu_{n}", "type": "mcp_tool_use"})),
        ("responses", lambda n: program_turn()),
    ],
    ids=["called from code", "server tool", "mcp tool", "program"],
)
async def test_a_loop_beside_pending_work_is_halted_without_an_edit(client, provider, api, turn):
    items = items_of(api, [TASK])
    for number in range(12):
        items += turn(number)
        if (seen := await send(client, api, items)).status != 200:
            break
    assert (seen.refused, seen["Reason"]) == (True, "repeat")
    assert not any(asked.notes or asked.tools_off for asked in provider.asked)


async def test_a_note_waits_until_the_server_tool_has_run(client, provider):
    items = [*items_of("anthropic", [TASK]), *claude_turn(CODE, **FROM_CODE)]
    while (await send(client, "anthropic", items)).decision != "replan":
        items += claude_turn(**FROM_CODE)
    await send(client, "anthropic", items + claude_turn(RAN))
    assert ["same answer" in note for note in provider.asked[-1].notes] == [True]


@pytest.mark.parametrize("busy", ["paused turn", "compaction", "fallback_credit_token"])
async def test_a_person_s_note_waits_for_a_request_that_can_take_it(client, provider, busy):
    items = items_of("anthropic", [TASK, news(1)])
    await send(client, "anthropic", items)
    await client.proxy.order("pause")
    url = f"{client.proxy.admin_url}/api/runs/job/resume"
    await provider.rig.fetch(url, json={"note": "Ask the warehouse."}, headers=bearer(ADMIN_TOKEN))
    if busy == "paused turn":
        thought = {"type": "thinking", "thinking": "Hm.", "signature": seal(items)}
        await send(client, "anthropic", [*items, {"role": "assistant", "content": [thought, CODE]}])
    else:
        await send(client, "anthropic", items, **{busy: {"type": "summarize"}})
    await send(client, "anthropic", items + items_of("anthropic", [news(2)]))
    assert [b"Ask the warehouse." in asked.raw for asked in provider.asked] == [False, False, True]


@pytest.mark.parametrize("sdk", SDKS)
async def test_an_agent_never_sees_the_rejection_of_an_edit(sdk, streamed, client, provider):
    provider.model = lambda asked: rejection() if asked.notes else stuck(asked)
    async with agent_on(sdk, client, streamed=streamed) as agent:
        with pytest.raises(API_ERRORS, match="Conversation stopped by Headway"):
            await agent.run()
    assert any(asked.notes and not asked.tools_off for asked in provider.asked)
    assert sum(asked.tools_off for asked in provider.asked) == 1


@pytest.mark.parametrize("status", [400, 413, 422])
async def test_a_rejected_note_is_not_put_back(api, each_client, status):
    provider = each_client.provider
    provider.model = lambda asked: rejection(status=status) if asked.notes else Say()
    history = await until_told(each_client, api)
    assert provider.asked[-2].notes
    assert provider.asked[-1].raw == json.dumps(body_of(api, history)).encode()
    sent = len(provider.asked)
    seen = await each_client.send(api, [*history, news(1)])
    assert (seen.status, seen["Modified"], len(provider.asked)) == (200, None, sent + 1)
    assert (await each_client.proxy.state())["spend"]["tokens"] == 130 * sent


async def test_a_chat_template_that_fails_on_a_note_lets_the_retry_through(client, provider):
    provider.model = lambda asked: rejection("Roles must alternate.", 500) if asked.notes else Say()
    history = await until_told(client, "chat")
    assert provider.asked[-1].notes
    assert (await client.send("chat", history)).status == 200


async def test_a_model_that_rejects_earlier_notes_gets_the_request_as_it_came(client, provider):
    body = json.dumps(body_of("chat", [*await until_told(client, "chat"), news(1)])).encode()
    provider.model = lambda asked: rejection() if asked.notes else Say()
    seen = await client.post(path_of("chat"), gzip.compress(body), headers={"Content-Encoding": "gzip"})
    assert (seen.status, seen["Modified"], provider.asked[-1].raw) == (200, None, body)
    assert "Content-Encoding" not in provider.asked[-1].headers


async def test_a_request_that_is_wrong_in_itself_gets_its_true_error_and_keeps_its_notes(client, provider):
    history = await until_told(client, "anthropic")
    noted, turn = provider.asked[-1], items_of("anthropic", [news(1)])
    turn[0]["content"][0]["signature"] = seal(noted.items)
    items = items_of("anthropic", history) + turn
    provider.next = [rejection("The prompt is too long."), rejection("The block is bound to another.")]
    assert b"too long" in (await send(client, "anthropic", items)).body
    assert (await send(client, "anthropic", items)).status == 200
    assert provider.asked[-1].notes == noted.notes


async def test_a_wrap_up_outlasts_a_server_that_rejects_the_ask_for_usage(provider):
    client = await provider.start(limits={"max_tokens": 10**6, "repeat_threshold": 6})
    provider.model = lambda asked: rejection() if "stream_options" in asked.body else Say()
    history = loop(6)
    await client.play("chat", history[:-1])
    assert STOPPED_LINE.encode() in (await client.send("chat", history, streamed=True)).body


async def test_a_configuration_update_is_no_reply_and_may_bring_tools_or_a_schema(client, provider):
    effort = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    tools = {"type": "configuration_update", "tools": {"add": [{"type": "function", "name": "look"}]}}
    schema = {"type": "configuration_update", "text": {"format": {"type": "json_schema"}}}
    for run, update in (("tools", tools), ("schema", schema)):
        items, steps = [update, {"role": "user", "content": TASK}], []
        for _ in range(7):
            body = json.dumps({"model": MODEL, "input": items}).encode()
            steps.append((seen := await client.post("/v1/responses", body, run=run))["Step"])
            call, output = items_of("responses", [used(id=Use().id)])
            items += [call, effort, output]
        assert steps == list("0123456")
        assert (seen.refused, provider.asked[-1].tools_off) == (run == "schema", run == "tools")
