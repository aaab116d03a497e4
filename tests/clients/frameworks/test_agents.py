"""What happens to real agents in each framework, on both OpenAI APIs, streamed and not."""

import asyncio

import pytest
from aiohttp import web

from tests.clients.frameworks.kits import MODEL, SPARE_MODEL, Sailing
from tests.clients.frameworks.services import (
    ANSWER,
    CATALOGUE,
    SALVAGE,
    defiant,
    heedful,
    passing_the_buck,
    stuck,
)

STOPPED = "Stopped by Headway: this task was not finished."
WRAP_UP = f"{STOPPED}\n\n{SALVAGE}"

either_api = pytest.mark.parametrize("api", ["chat", "responses"])
unstreamed = pytest.mark.parametrize("stream", [False], ids=["whole"])


def first_told(prompts):
    """How many calls the agent had made when it first read a note."""
    return next(prompt.number for prompt in prompts if prompt.notes)


@either_api
async def test_a_healthy_agent_sends_the_same_bytes_and_each_call_counts_once(load, proxy, services):
    assert await load(services.url).ask() == ANSWER
    direct, services.prompts, services.searches = services.prompts, [], []

    assert await load(proxy.url).ask() == ANSWER
    assert services.prompts == direct
    assert services.searches == list(CATALOGUE)
    run = await proxy.state()
    assert (run["decision"], run["calls"]) == ("allow", len(direct) + len(CATALOGUE))
    lanes = [step["lane"] for step in run["window"]]
    assert [lanes.count(lane) for lane in set(lanes)] == [len(CATALOGUE)] * 2


async def test_a_stuck_agent_is_told_and_wrapped_up_at_the_same_call_wherever_its_tool_runs(
    kit, proxy, services
):
    """An HTTP tool's call is seen twice, on the wire and in the conversation, and must not count twice."""
    services.script, courses = stuck, []
    for run, local in (("local", True), ("http", False)):
        prompts = services.prompts = []
        assert await kit.unfinished(kit.agent(local=local), run) == WRAP_UP
        assert [prompt.tools_are_off for prompt in prompts] == [False] * (len(prompts) - 1) + [True]
        assert all(prompt.body.get("stream", False) == kit.stream for prompt in prompts)
        assert all(prompt.notes for prompt in prompts[first_told(prompts) :])
        assert {halt["reason"] for halt in (await proxy.state(run))["halts"]} == {"repeat"}
        courses.append((first_told(prompts), len(prompts) - 1))
    told, halted = courses[0]
    assert courses[1] == (told, halted)
    assert told <= 4 < halted <= 10
    assert len(services.searches) == halted


@unstreamed
async def test_an_agent_that_heeds_the_note_finishes(kit, proxy, services):
    services.script = heedful
    assert await kit.ask() == ANSWER
    assert services.searches == ["ferry to oslo"] * first_told(services.prompts) + ["timetable"]
    run = await proxy.state()
    assert (run["state"], run["decision"], run["halts"]) == ("running", "allow", [])


async def test_a_model_that_calls_tools_in_its_wrap_up_still_ends(kit, services):
    services.script = defiant
    assert await kit.unfinished() == STOPPED
    assert len(services.searches) == len(services.prompts) - 1 <= 10


async def test_structured_output_gets_the_refusal(kit, services):
    services.script = stuck
    assert "stopped by Headway: " in await kit.unfinished(kit.agent(output=Sailing))
    assert len(services.prompts) == len(services.searches) <= 10
    assert not any(prompt.tools_are_off for prompt in services.prompts)


@unstreamed
@pytest.mark.parametrize(
    ("limits", "local", "word"),
    [({"wrap_up": False}, True, "stopped"), ({"on_stuck": "pause"}, False, "paused")],
    ids=["conversation-stopped", "run-paused"],
)
async def test_retries_and_fallback_models_do_not_escape_a_halt(kit, services, local, word):
    services.script = stuck
    assert f"{word} by Headway: " in await kit.unfinished(kit.persistent(local=local))
    assert len(services.prompts) <= 10
    assert {prompt.body["model"] for prompt in services.prompts} == {MODEL}


@pytest.mark.parametrize("framework", ["langgraph"])
async def test_a_node_that_starts_the_agent_again_does_not_escape_a_stopped_run(kit, services):
    services.script = stuck
    assert "Run stopped by Headway: " in await kit.unfinished(kit.restarting())
    assert len(services.prompts) == len(services.searches) <= 10


@unstreamed
async def test_those_layers_still_work_round_a_providers_own_refusal(kit, framework, services):
    rejection, script = {"error": {"type": "invalid_request_error", "message": "No."}}, services.script
    services.script = lambda p: web.json_response(rejection, status=400) if p.number == 1 else script(p)
    assert await kit.ask(kit.persistent()) == ANSWER
    assert services.prompts[2].body["model"] == (MODEL if framework == "agents" else SPARE_MODEL)


@unstreamed
async def test_hand_offs_that_go_round_are_stopped(kit, proxy, services):
    services.script = passing_the_buck
    assert await kit.unfinished(kit.desks()) == WRAP_UP
    assert [prompt.tools for prompt in services.prompts[:2]] == [
        ["transfer_to_support"],
        ["transfer_to_sales"],
    ]
    assert first_told(services.prompts) < len(services.prompts) - 1 <= 120
    assert first_told(services.prompts) <= 10
    assert [halt["reason"] for halt in (await proxy.state())["halts"]] == ["cycle"]


@pytest.mark.parametrize("limits", [{"max_tokens": 200}])
async def test_a_token_budget_ends_the_run(kit, proxy, services):
    assert "stopped by Headway: " in await kit.unfinished()
    run = await proxy.state()
    assert (run["reason"], run["spend"]["tokens"], len(services.prompts)) == ("token-budget", 200, 2)


@unstreamed
async def test_invocations_of_one_agent_at_once_are_separate_runs(kit, proxy):
    agent, runs = kit.agent(), ["first", "second", "third"]
    assert await asyncio.gather(*(kit.ask(agent, run) for run in runs)) == [ANSWER] * len(runs)
    assert [(await proxy.state(run))["calls"] for run in runs] == [2 * len(CATALOGUE) + 1] * len(runs)
