"""What an operator sees of quotas, and adding to one. Every answer costs $0.50 and 130 tokens."""

import json
import logging
import re

import pytest

from tests.admin.desk import ask, get, resume
from tests.admin.test_commands import findable, headway
from tests.engine.llm.provider import provided
from tests.engine.llm.test_caps import DAILY, move_to, start
from tests.engine.llm.test_caps import ask as ask_model
from tests.harness import bearer
from tests.outputs.outputs import scrape

KEY = "sk-made-up-0123456789-wxyz"


@pytest.fixture
async def provider(rig):
    async with provided(rig) as made:
        move_to(made, "2040-02-15 10:30")
        yield made


@pytest.fixture
async def client(provider):
    """Its quota is spent, and its run is paused."""
    client = await start(provider, quotas=DAILY)
    assert [(await ask_model(client, n)).refused for n in range(3)] == [False, False, True]
    with findable(client.proxy):
        yield client


async def add(client, name="day", **body):
    return await ask(client.proxy, f"quotas/{name}/add", json=body)


async def test_an_addition_is_made_once_through_any_proxy_and_lasts_for_its_period(each_rig, caplog):
    caplog.set_level(logging.INFO, "headway")
    async with provided(each_rig) as provider:
        client = await start(provider, quotas=DAILY)
        other = client if each_rig.store == "memory" else await start(provider, quotas=DAILY)
        assert [(await ask_model(client, n)).refused for n in range(3)] == [False, False, True]
        first, again = [
            (await add(one, extra_cost=0.5, id="a", cause="Launch\nday")).json() for one in (client, other)
        ]
        assert first["quota"] == again["quota"]
        assert [first["quota"][name] for name in ("max_cost", "cost_left", "state")] == [1.5, 0.5, "open"]
        assert (first["warnings"], "already" in again["warnings"][0]) == ([], True)
        assert caplog.text.count('quota=day extra_cost=0.5 extra_tokens=0 cause="Launch\\nday"') == 1
        assert not (await ask_model(other)).refused
        assert (await client.proxy.state())["state"] == "running"
        assert "spent the $1.50 that" in (await ask_model(client))["Detail"]
        each_rig.clock.now = first["quota"]["ends_at"]
        assert (await add(client, extra_cost=1, if_ends_at=first["quota"]["ends_at"])).status == 409
        [quota] = (await get(client.proxy, "quotas"))["quotas"]
        assert (quota["cost"], quota["max_cost"]) == (0, 1)


@pytest.mark.parametrize(
    ("name", "body", "status", "words"),
    [
        ("week", {"extra_cost": 1}, 404, "No quota has this name"),
        ("day", {}, 400, "nothing to add"),
        ("day", {"extra_cost": -1}, 400, "extra_cost"),
        ("day", {"extra_cost": 1, "extra_tokens": 5}, 400, "no cap on tokens"),
    ],
)
async def test_an_addition_that_cannot_be_made_changes_nothing(client, name, body, status, words):
    seen = await add(client, name, **body)
    assert (seen.status, words in seen.json()["detail"]) == (status, True)
    assert (await get(client.proxy, "quotas"))["quotas"][0]["max_cost"] == 1


async def test_the_command_in_a_refusal_lets_the_run_go_on(client):
    message = (await ask_model(client)).json()["error"]["message"]
    assert "The day ends at 2040-02-16 00:00 UTC." in message
    words = re.search(r"`headway (.*)`", message)[1].replace("AMOUNT", "2").split()
    assert "cannot add" in (await headway(*words, HEADWAY_RUN="job")).stderr
    assert (await headway(*words, "--id", "x")).stdout.split()[6:11] == [
        "day",
        "open",
        "$1.00",
        "$3.00",
        "$2.00",
    ]
    assert "another --id" in (await headway(*words, "--id", "x")).stderr
    assert not (await ask_model(client)).refused
    assert (await headway("quota", "--extra-cost", "1")).exit_code == 2
    assert "no quota 'week'" in (await headway("quota", "week", "--extra-cost", "1")).stderr


async def test_runs_and_show_say_what_is_left_and_what_helps(client):
    row = (await headway("runs")).stdout.splitlines()[-1]
    assert re.split(r"\s{2,}", row) == ["day", "spent", "$1.00", "$1.00", "$0.00", "2040-02-16 00:00 UTC"]
    assert json.loads((await headway("runs", "--json")).stdout)["quotas"][0]["cost_left"] == 0
    shown = (await headway("show", "job")).stdout
    assert ("headway quota day" in shown, "headway resume" in shown) == (True, False)


async def test_a_resume_warns_while_the_quota_is_still_spent(client):
    [warning] = (await resume(client.proxy))["warnings"]
    assert warning.startswith("A resume alone will not help")
    assert (await ask_model(client)).refused
    await add(client, extra_cost=1)
    assert (await resume(client.proxy))["warnings"] == []


async def test_a_credential_is_known_by_its_ending_and_is_no_label(provider):
    quotas = [
        {"per": "day", "max_tokens": 1000, "each": "credential"},
        {"per": "week", "max_cost": 9, "each": "team"},
    ]
    teams = {team: f"key-of-team-{team}-0123456789" for team in "ab"}
    client = await start(provider, quotas=quotas, client_keys=teams)
    for key in (KEY, KEY, "hunter2"):
        await ask_model(client, headers=bearer(key) | {"Headway-Key": teams["a"]})
    names = [quota["name"] for quota in (await get(client.proxy, "quotas"))["quotas"]]
    assert [re.sub(r"[0-9a-f]{12}", "#", name) for name in names] == [
        "day:credential:#...wxyz",
        "week:team:a",
        "day:credential:#",
        "week:team:b",
    ]
    samples = [one for one in await scrape(client.proxy) if one.name.startswith("headway_quota_left")]
    assert {tuple(map(one.labels.get, ("per", "each", "team"))): one.value for one in samples} == {
        ("day", "credential", ""): 740,
        ("week", "team", "a"): 7.5,
        ("week", "team", "b"): 9,
    }
    assert (await add(client, names[0], extra_tokens=10)).json()["quota"]["tokens_left"] == 750
