"""Evidence from every kind of step, and the gate against a model of its rules."""

import random

import pytest

from tests.engine.llm.histories import APIS, TASK, used
from tests.engine.llm.provider import provided
from tests.harness import Answer
from tests.protocols.mcp import wire as mcp

LOGS = {"tool": "read_logs", "arguments": {"filter.service": "pay*"}}
RIGHT, WRONG = ({"filter": {"service": name}} for name in ("payments", "search"))
LINES = "Payments began at noon.\nThe disk is nearly full."


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_mcp_result_is_evidence(start, streamed):
    agent = await start(evidence=[LOGS])
    for arguments, result, missing in [
        (WRONG, mcp.text(LINES), ["not-called"]),
        (RIGHT, mcp.text("The query crashed.", isError=True), ["hidden-failure"]),
        (RIGHT, mcp.NOTHING, ["empty"]),
        (RIGHT, mcp.text(LINES), []),
    ]:
        answer = Answer(mcp.event(result), headers=mcp.EVENTS) if streamed else result
        await mcp.post(agent.proxy, mcp.call("read_logs", arguments=arguments), answer)
        assert await agent.missing() == missing


@pytest.mark.parametrize("api", APIS)
async def test_a_result_in_a_conversation_is_evidence(rig, api):
    async with provided(rig) as provider:
        client, history = await provider.start(evidence=[LOGS]), [TASK]
        for fields, missing in [
            ({"args": WRONG, "result": LINES}, ["not-called"]),
            ({"args": RIGHT, "result": "Error: the query crashed.", "is_error": True}, ["hidden-failure"]),
            ({"args": RIGHT, "result": LINES}, []),
        ]:
            history.append(used(name="read_logs", **fields))
            await client.send(api, history)
            answer = (await client.proxy.own("runs/job/complete", "POST")).json()
            assert [item["why"] for item in answer["missing"]] == missing


@pytest.mark.parametrize("seed", range(8))
async def test_the_gate_opens_exactly_when_nothing_is_owed(start, seed):
    chance, tools = random.Random(seed), ("logs", "traces", "tickets")
    agent = await start()
    await agent.post("progress", evidence=[{"tool": tool, "arguments": {"q": "pay*"}} for tool in tools[:2]])
    owed, is_paused = set(tools[:2]), False
    for number in range(30):
        move = chance.choice(["step"] * 5 + ["progress", "order"])
        if move == "step":
            tool, topic = chance.choice(tools), chance.choice(["pay", "pay", "ship"])
            flaw = chance.choice([{}, {}, {"truncated": True}, {"is_error": True}, {"outcome": "empty"}])
            result = agent.rig.news()[1].body
            await agent.post("steps", tool=tool, args={"q": f"{topic} {number}"}, result=result, **flaw)
            if topic == "pay" and not flaw:
                owed.discard(tool)
        elif move == "progress":
            await agent.post("progress", milestone=number, evidence=[])
        else:
            assert (await agent.proxy.order("resume" if is_paused else "pause")).status == 200
            is_paused = not is_paused
        foretold = (await agent.proxy.state())["report"]["missing"]
        seen = await agent.post("complete")
        missing = seen.json()["missing"]
        assert missing == foretold
        assert {item.get("tool", item["kind"]) for item in missing} == owed | (
            {"halt"} if is_paused else set()
        )
        assert (seen.status, seen.json()["state"] == "completed") == (
            (409, False) if missing else (200, True)
        )
