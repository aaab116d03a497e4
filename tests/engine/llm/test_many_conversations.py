"""A run with more conversations than it keeps whole: no step is counted twice, and loops are still seen."""

import msgspec
import pytest

from headway_detectors.calls import Call, Result
from headway_detectors.features.observation import Observer
from headway_detectors.features.sketches import Fingerprinter
from headway_detectors.judging.commands import ConversationStep
from headway_detectors.judging.decide import decide
from headway_detectors.state.conversations import Conversation, LatestTurn
from headway_detectors.state.run import RunState
from tests.engine.llm.histories import APIS, TASK, Said, Use, loop, news
from tests.judging.script import Script


def sub_agents(count, turns):
    return [[f"Review part {agent}.", *map(news, range(turns))] for agent in range(count)]


async def in_turns(client, histories, ends, api="chat"):
    """The last answer of each."""
    for end in ends:
        seen = [await client.send(api, history[:end], wait=0.01) for history in histories]
    return seen


async def test_a_loop_is_stopped_among_a_hundred_sub_agents_whose_steps_count_once(provider):
    client = await provider.start(limits={"max_steps": 800, "repeat_threshold": 4})
    looping, *healthy = await in_turns(client, [loop(6), *sub_agents(100, 6)], range(2, 8))
    assert looping.halt == ("stop", "repeat", "conversation")
    assert {one.decision for one in healthy} == {"allow"}
    assert await client.steps() == 101 * 6


async def test_steps_count_once_though_records_are_dropped_and_requests_sent_again(client):
    histories = sub_agents(300, 3)
    await in_turns(client, histories, [2, 3, 4])
    await in_turns(client, histories[:20], [4])
    assert await client.steps() == 900


@pytest.mark.parametrize("api", APIS)
async def test_calls_that_are_quoted_to_a_model_without_tools_are_no_steps(client, api):
    history = [TASK, *map(news, range(6))]
    await client.play(api, history)
    for start in range(3):  # With ids of their own.
        review = ["Recent history:", *map(news, range(start, start + 3)), "Is this agent stuck?"]
        assert (await client.send(api, review, extra={"tools": []})).decision == "allow"
    await client.send(api, [*history, news(6)])
    assert await client.steps() == 7


@pytest.mark.parametrize("api", ["chat", "gemini"])
async def test_a_conversation_that_comes_back_after_its_record_was_dropped_goes_on(each_client, api):
    client, history = each_client, [TASK, *map(news, range(100, 104))]
    await client.play(api, history[:4])
    client.proxy.rig.clock.advance(700)
    await in_turns(client, sub_agents(70, 1), [2], api)
    trimmed = ["A summary.", *history[2:]]
    assert [(await client.send(api, sent))["Step"] for sent in (trimmed[:-1], trimmed)] == ["73", "74"]


async def test_a_fork_of_a_long_conversation_counts_only_its_own_steps(client):
    turns = [Said(uses=tuple(Use(args={"bin": 200 * turn + n}) for n in range(200))) for turn in range(4)]
    await client.play("chat", [TASK, *turns, news(1)])
    await client.send("chat", [TASK, *turns, news(2)])
    assert await client.steps() == 802


def size_with(conversations, steps, pause=0.01):
    script, run, prints = Script(), RunState(), Fingerprinter(b"key", "run")
    for number in range(conversations * steps):
        lane, now = f"lane {number // steps}", number * pause
        text = "\n".join(script.hex(6) + script.prose(2) for _ in range(12))
        seen = Observer(Call("read", {"n": number}), prints, now, lane=lane).observe(Result(text), now)
        conversation = Conversation(latest_turn=LatestTurn(prints.of(str(number))))
        entry = decide(run, ConversationStep(seen, conversation.latest_turn.key, conversation))
        run.apply(msgspec.structs.replace(entry, conversation=conversation))
    return run, [len(msgspec.msgpack.encode(lane)) for lane in run.lanes.values()]


def test_all_but_the_latest_windows_are_cut_short():
    _, sizes = size_with(36, 100)
    assert max(sizes[:4]) < 4000 < 12_000 < min(sizes[4:])


@pytest.mark.parametrize(("pause", "windows", "records"), [(0.01, 256, 256), (60, 32, 64)])
def test_a_run_keeps_a_bounded_number_of_conversations_and_fewer_idle_ones(pause, windows, records):
    run, _ = size_with(400, 1, pause)
    assert (len(run.lanes), len(run.conversations)) == (windows, records)
