"""A conversation keeps its notes whatever run or process continues it."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from tests.admin.desk import QUICK, resume
from tests.engine.llm.histories import APIS, TASK, WRAPPED_UP, Said, Use, news, used
from tests.engine.llm.provider import Say, provided
from tests.harness import rigged
from tests.redis_server import RedisServer
from tests.stores.fleet.traffic import judged_again

DAY = 86400
ADVICE = "Try the annex."
SAVED = [TASK, news(1, id="call_0123456789abcdef01"), news(2, id="call_0123456789abcdef02")]


async def advised(client, api, history, **options):
    """The history's last request, which gets an operator's note. Returns what the provider saw."""
    await client.play(api, history[:-1], **options)
    await resume(client.proxy, note=ADVICE)
    await client.send(api, history, **options)
    asked = client.provider.asked[-1]
    assert ADVICE in asked.notes[-1]
    return asked.items


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("run", ["job", "another", None])
async def test_a_saved_conversation_goes_on_as_the_provider_saw_it(each_rig, api, run):
    history = [TASK, news(1), news(2)]
    async with provided(each_rig) as provider:
        first = await provider.start(secret=None)
        seen = await advised(first, api, history, streamed=api == "anthropic")
        await first.proxy.stop()
        later = await provider.start(secret=None)
        history += [*map(news, range(3, 110)), Said("Found them."), "Thanks. Now the nuts."]
        for wait in (80 * DAY, 80 * DAY, 1):
            await later.send(api, history, run=run, wait=wait)
            assert (provider.asked[-1].items[: len(seen)], len(provider.asked[-1].notes)) == (seen, 1)
            history.append(news(len(history)))


async def test_a_wrap_up_stays_only_where_the_client_kept_its_answer(rig):
    async with provided(rig) as provider:
        client = await provider.start(limits=QUICK)
        history = await client.until_stopped("anthropic")
        wrapped_up = provider.asked[-1]
        await client.send("anthropic", [*history, WRAPPED_UP, "Go on."], run="kept")
        assert provider.asked[-1].items[: len(wrapped_up.items)] == wrapped_up.items
        await resume(client.proxy)
        await client.send("anthropic", history)
        resent = provider.asked[-1]
        assert "tools are off" not in "".join(resent.notes)
        await client.send("anthropic", [*history, news(1), news(2)], run="dropped")
        assert provider.asked[-1].items[: len(resent.items)] == resent.items


async def test_a_note_on_an_opening_belongs_to_the_conversation_that_answered_it(rig):
    async with provided(rig) as provider:
        client, use = await provider.start(), Use()
        await client.proxy.call()
        await resume(client.proxy, note=ADVICE)
        provider.next = [Say("", use)]
        await client.send("anthropic", [TASK])
        for run, history in {
            "same": [TASK, Said(uses=(use,))],
            "new": [TASK],
            "other": [TASK, used()],
        }.items():
            await client.send("anthropic", history, run=run)
        assert [len(asked.notes) for asked in provider.asked] == [1, 1, 0, 0]


async def test_forks_other_teams_and_observed_runs_do_not_get_it(rig):
    keys, history = {"a": "a" * 24, "b": "b" * 24}, [TASK, news(1), news(2)]
    async with provided(rig) as provider:
        client = await provider.start(
            client_keys=keys, profiles={"trial": {"runs": ["trial"], "mode": "observe"}}
        )
        await client.send("chat", history[:2], headers={"Headway-Key": keys["a"]})
        await resume(client.proxy, "a:job", note=ADVICE)
        await client.send("chat", history, headers={"Headway-Key": keys["a"]})
        longer, fork = [*history, news(3)], [*history[:2], news(4), news(5)]
        for team, run, sent in (
            ("a", "fork", fork),
            ("b", "job", longer),
            ("a", "trial", longer),
            ("a", "on", longer),
        ):
            await client.send("chat", sent, run=run, headers={"Headway-Key": keys[team]})
        assert [len(asked.notes) for asked in provider.asked] == [0, 1, 0, 0, 0, 1]


async def test_a_note_whose_answer_was_discarded_does_not_come_back(rig):
    history = [TASK, news(1), news(2)]
    async with provided(rig) as provider:
        client = await provider.start()
        await advised(client, "anthropic", history)
        await client.send("anthropic", history, run="second")
        await client.send("anthropic", [*history, news(3)], run="third")
        assert [len(asked.notes) for asked in provider.asked[-3:]] == [1, 0, 0]


async def test_a_note_that_the_provider_rejected_does_not_come_back(rig):
    history = [TASK, news(1), news(2)]
    async with provided(rig) as provider:
        client = await provider.start()
        await advised(client, "chat", history)
        provider.next = [Say(status=400)]
        await client.send("chat", [*history, news(3)], run="second")
        await client.send("chat", [*history, news(3), news(4)], run="third")
        assert [len(asked.notes) for asked in provider.asked[-3:]] == [1, 0, 0]


async def test_notes_outlast_an_outage_of_redis_and_the_loss_of_its_data(tmp_path):
    history = [TASK, news(1), news(2)]
    with RedisServer(tmp_path) as server:
        async with rigged(server.url) as rig, provided(rig) as provider:
            client = await provider.start()
            seen = await advised(client, "anthropic", history)
            server.stop()
            answer = await client.send("anthropic", [*history, news(3)])
            assert (answer["Degraded"], answer["Modified"]) == ("store", "note")
            assert provider.asked[-1].items[: len(seen)] == seen
            server.start()
            await judged_again(client.proxy)
            for proxy, run in ((client, "second"), (await provider.start(), "third")):
                await proxy.send("anthropic", [*history, news(3)], run=run)
                assert provider.asked[-1].items[: len(seen)] == seen


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini"])
async def test_notes_in_the_first_format_are_found(redis_rig, redis, api):
    """Never regenerate the file. A change to how a conversation is known must still find these."""
    for key, slots in json.loads(Path(__file__).with_name("notes_format_1.json").read_text())[api].items():
        redis.hset(key, mapping={b64decode(slot): text for slot, text in slots.items()})
    async with provided(redis_rig) as provider:
        await (await provider.start()).send(api, [*SAVED, Said("Done."), "Thanks."])
    assert [ADVICE in note for note in provider.asked[-1].notes] == [True]
