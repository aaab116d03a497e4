"""Budgets under `tools`, for a tool that a conversation tells of and for some requests to a model."""

import json

import pytest

from tests.engine.llm.histories import TASK, body_of, news, path_of
from tests.engine.llm.provider import Client
from tests.harness import ADMIN_TOKEN, bearer


async def with_tools(provider, tools, **settings):
    upstreams = {"llm": {"url": provider.url, "tools": tools}}
    return Client(provider, await provider.rig.start(upstreams=upstreams, **settings))


def mail(number):
    return news(number, name="send_mail")


async def test_the_model_is_told_of_its_last_use_and_halted_at_the_next(api, provider):
    client = await with_tools(provider, {"send_mail": {"limits": {"max_steps": 2}}})
    history = [TASK, mail(1), news(2), mail(3), news(4), news(5), mail(6)]
    seen = await client.play(api, history)
    assert [one.status for one in seen] == [200] * 6 + [400]
    assert (seen[3].halt, seen[4].decision) == (("stop", "step-budget", "calls"), "allow")
    assert "2 of its 2 steps. Do not call it again" in provider.asked[3].notes[0]
    assert seen[6].halt == ("stop", "step-budget", "conversation")
    assert (await client.send(api, history)).refused
    assert not (await client.send(api, ["Another task.", news(7)])).refused

    url = f"{client.proxy.admin_url}/api/runs/job/resume"
    await provider.rig.fetch(url, json={"extra_steps": 5}, headers=bearer(ADMIN_TOKEN))
    seen = await client.play(api, [*history, mail(8)], start=len(history))
    assert [one.decision for one in seen] == ["allow", "allow"]


async def test_uses_that_are_read_late_count_but_halt_nothing(provider):
    client = await with_tools(provider, {"send_mail": {"limits": {"max_steps": 1}}})
    history = [TASK, mail(1), mail(2), news(3), mail(4)]
    assert [one.status for one in await client.play("chat", history, start=4)] == [200, 400]


@pytest.mark.parametrize(
    ("limits", "reason"), [({"max_tokens": 200}, "token"), ({"max_cost": 0.0002}, "cost")]
)
async def test_a_tools_spend_is_that_of_the_requests_that_match(provider, limits, reason):
    prices = {"*": {"input": 1, "output": 1}}
    client = await with_tools(provider, {"POST /v1/messages": {"limits": limits}}, prices=prices)
    assert [(await client.send("chat", [f"Task {name}."])).decision for name in "abc"] == ["allow"] * 3
    seen = [await client.send("anthropic", [f"Task {name}."]) for name in "def"]
    assert [one.status for one in seen] == [200, 200, 400]
    assert (seen[0].decision, seen[2].halt) == ("allow", ("stop", f"{reason}-budget", "calls"))


async def test_a_spent_tool_leaves_other_ways_to_the_same_model_open(provider):
    client = await with_tools(provider, {"POST /dear/*": {"limits": {"max_tokens": 1}}})
    body = json.dumps(body_of("gemini", [TASK])).encode()
    seen = [await client.post(way + path_of("gemini"), body) for way in ("/dear", "/dear", "/cheap")]
    assert [one.status for one in seen] == [200, 400, 200]


async def test_a_pattern_may_name_the_model(provider):
    client = await with_tools(provider, {"* dear-*": {"limits": {"max_tokens": 1}}})
    models = ["dear-1", "dear-1", "cheap-1"]
    seen = [await client.send("chat", [f"Task {n}."], extra={"model": it}) for n, it in enumerate(models)]
    assert [one.status for one in seen] == [200, 400, 200]
