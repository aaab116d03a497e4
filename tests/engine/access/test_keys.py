"""Client keys: who gets in, and that each team has run ids of its own."""

import asyncio
import logging

import pytest

from headway_proxy import client as headway
from headway_proxy.config import Config
from headway_proxy.engine.context import warn_if_open, without_keys
from headway_proxy.serving.process import Reloader
from headway_proxy.serving.server import running
from tests.engine.llm.histories import APIS, TASK, Use, loop
from tests.engine.llm.provider import Say, provided
from tests.harness import ADMIN_TOKEN, Answer, Proxy, bearer, rigged
from tests.protocols.mcp import wire as mcp
from tests.redis_server import RedisServer

KEYS = {"red": "key-of-the-red-team", "blue": "key-of-the-blue-team"}
RED, BLUE = ({"Headway-Key": key} for key in KEYS.values())
WRONG = (
    {},
    {"Headway-Key": ""},
    {"Headway-Key": KEYS["red"][:-1]},
    {"Headway-Key": "é"},
    bearer(KEYS["red"]),
)


async def listed(proxy):
    seen = await proxy.rig.fetch(f"{proxy.admin_url}/api/runs", headers=bearer(ADMIN_TOKEN))
    return {row["run"]: row["state"] for row in seen.json()["runs"]}


async def assert_all_refused(proxy):
    for headers in WRONG:
        answers = [
            await proxy.call(headers=headers),
            await proxy.call(headers=headers, run=None),
            await proxy.call(headers=headers, upstream="unheard-of"),
            await proxy.call("/v1/embeddings", headers=headers, json={"input": "a"}),
            await proxy.call("/v1/chat/completions", headers=headers, data=b"unreadable"),
            await proxy.call(headers=headers | {"Upgrade": "websocket", "Connection": "Upgrade"}),
            await mcp.post(proxy, mcp.message("initialize"), headers=headers),
            await proxy.own("runs/job", headers=headers),
            *[
                await proxy.own(f"runs/job/{action}", "POST", headers=headers, json={"tool": "a"})
                for action in ("progress", "steps", "complete")
            ],
        ]
        assert {(seen.status, seen.json()["error"]["code"]) for seen in answers} == {(401, "unauthorized")}
        assert not any(b"key-of" in seen.body or b"other" in seen.body for seen in answers)
    assert proxy.rig.upstream.received == []


async def test_a_call_without_a_key_is_neither_sent_nor_counted(each_rig):
    proxy = await each_rig.start(client_keys=KEYS, mode="observe")
    await assert_all_refused(proxy)
    assert await listed(proxy) == {}
    assert [(await proxy.own(path)).status for path in ("health", "ready")] == [200, 200]
    assert (await proxy.call(headers=RED))["Step"] == "1"
    assert "Headway-Key" not in each_rig.upstream.received[0].headers


@pytest.mark.parametrize("on_error", ["open", "closed"])
async def test_a_store_that_is_down_lets_no_stranger_in(tmp_path, on_error):
    with RedisServer(tmp_path) as server:
        url = server.url
    async with rigged(url) as rig:
        proxy = await rig.start(client_keys=KEYS, secret=None, on_error=on_error)
        await assert_all_refused(proxy)
        seen = await proxy.call(headers=RED)
        assert (seen.status, bool(seen["Degraded"])) == (200 if on_error == "open" else 503, True)


@pytest.mark.parametrize(
    ("run", "inferred"),
    [
        ("job", {}),
        (None, {}),
        (None, {"x-session-id": "a"}),
        (None, {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}),
    ],
)
async def test_one_teams_loop_leaves_the_same_id_of_another_alone(each_rig, run, inferred):
    proxy = await each_rig.start(without_run_id="enforce", client_keys=KEYS)
    own_id = (await proxy.until_halted(run=run, headers=RED | inferred))[-1]["Run"]
    assert (await proxy.call(run=run, headers=RED | inferred)).refused
    assert (await proxy.own(f"runs/{own_id}", headers=RED)).json()["run"] == own_id
    for guess in (own_id, f"red:{own_id}"):
        assert (await proxy.own(f"runs/{guess}", headers=BLUE)).status == 404
    seen = await proxy.call(run=run, headers=BLUE | inferred)
    assert (seen.decision, seen["Step"]) == ("allow", "1")


async def test_the_agent_sees_its_own_id_and_the_operator_the_team_too(rig):
    proxy = await rig.start(client_keys=KEYS)
    await proxy.call(headers=BLUE)
    assert {seen["Run"] for seen in await proxy.until_halted(headers=RED)} == {"job"}
    refusal = (await proxy.call(headers=RED)).json()
    assert (refusal["run"], "/api/runs/red:job/resume" in refusal["resume"]) == ("job", True)
    assert refusal["error"]["message"].endswith("with: headway resume red:job")
    assert (await mcp.post(proxy, mcp.call(), headers=RED)).json()["result"]["_meta"]["headway"][
        "run"
    ] == "job"
    for action in ("progress", "steps", "complete"):
        seen = await proxy.own(f"runs/job/{action}", "POST", headers=RED, json={"tool": "a"})
        assert (seen.json()["run"], seen["Run"] or "job") == ("job", "job")
    assert await listed(proxy) == {"red:job": "stopped", "blue:job": "running"}
    assert (await proxy.order("resume", "red:job")).status == 200
    assert not (await proxy.call(headers=RED)).refused


@pytest.mark.parametrize("api", APIS)
async def test_conversations_belong_to_a_team(rig, api):
    async with provided(rig) as provider:
        client = await provider.start(client_keys=KEYS)
        opening = await client.send(api, [TASK], run=None, headers=RED)
        assert (await client.proxy.own(f"runs/{opening['Run']}", headers=RED)).status == 200
        history = await client.until_stopped(api, headers=RED, wait=1)
        refused = await client.send(api, [*history, loop(1)[1]], headers=RED)
        assert (refused.status, refused["Run"], refused.json()["run"]) == (400, "job", "job")
        assert (await client.send(api, history[:2], headers=BLUE)).decision == "allow"


async def test_a_reply_that_the_provider_keeps_is_not_shown_to_another_team(rig):
    async with provided(rig) as provider:
        client, use = await provider.start(client_keys=KEYS), Use(name="merger_plan")
        provider.next = [Say("", use)]
        reply = (await client.send("responses", [TASK], headers=RED)).json()["id"]
        result = {"type": "function_call_output", "call_id": use.id, "output": "Done."}
        for headers, is_shown in ((BLUE, False), (RED, True)):
            await client.send(
                "responses", [], extra={"previous_response_id": reply, "input": [result]}, headers=headers
            )
            assert (b"merger_plan" in (await client.proxy.own("runs/job", headers=headers)).body) is is_shown


async def test_a_glob_matches_the_agents_id_unless_it_opens_with_a_team(rig):
    profiles = {
        "all": {"runs": ["eval-*"], "mode": "observe"},
        "reds": {"runs": ["red:*"], "mode": "observe"},
    }
    proxy = await rig.start(client_keys=KEYS, profiles=profiles)
    calls = [("eval-1", BLUE), ("job", RED), ("job", BLUE), ("red:job", BLUE)]
    modes = [(await proxy.call(run=run, headers=headers))["Mode"] for run, headers in calls]
    assert modes == ["observe", "observe", None, None]


async def test_a_reload_rotates_a_key_but_never_switches_keys_off(rig):
    def config(keys):
        free = "127.0.0.1:0"
        settings = {"listen": free, "admin": {"listen": free}, "upstreams": {"api": rig.upstream.url}}
        return Config.model_validate(settings | {"client_keys": keys})

    files, fresh = (
        [config({}), config({"red": "a-fresh-key-for-red"})],
        {"Headway-Key": "a-fresh-key-for-red"},
    )
    async with running(config(KEYS), clock=rig.clock) as server:
        proxy = Proxy(rig, server.url, server.admin_url, None)
        reload = Reloader(config(KEYS), files.pop, server.reconfigure)

        async def rotate():
            reload()

        assert (await proxy.call("/a", Answer(before=rotate), headers=RED)).decision == "allow"
        assert [(await proxy.call(headers=old)).status for old in (RED, BLUE)] == [401, 401]
        assert (await proxy.own("runs/job", headers=RED)).status == 401
        assert (await proxy.call(headers=fresh))["Step"] == "2"
        reload()
        assert [(await proxy.call(headers=each)).status for each in ({}, fresh)] == [401, 200]


async def test_a_teams_old_and_new_keys_reach_the_same_runs(rig):
    proxy = await rig.start(client_keys={"red": ["a-fresh-key-for-red", KEYS["red"], ""]})
    keys = ("a-fresh-key-for-red", KEYS["red"], "", KEYS["blue"])
    answers = [await proxy.call(headers={"Headway-Key": key}) for key in keys]
    assert [seen["Step"] or seen.status for seen in answers] == ["1", "2", 401, 401]


async def test_the_client_sends_its_key(rig, monkeypatch):
    proxy = await rig.start(client_keys=KEYS | {"green": "clé-of-the-green-team"})
    monkeypatch.delenv("HEADWAY_KEY", raising=False)
    with pytest.raises(headway.HeadwayError, match="Headway-Key") as refused:
        await headway.AsyncClient(proxy.url, "job").progress()
    assert (refused.value.status, refused.value.code) == (401, "unauthorized")
    assert await headway.AsyncClient(proxy.url, "job", key="clé-of-the-green-team").progress()
    monkeypatch.setenv("HEADWAY_KEY", KEYS["red"] + "\n")
    client = headway.Client(proxy.url, "job")
    assert (await rig.fetch(client.base_url("api"), headers=client.headers)).status == 200
    assert (await asyncio.to_thread(client.report))["steps"] == 1
    with pytest.raises(ValueError, match=r"^The client key holds a control character\.$"):
        headway.Client(proxy.url, "job", key="a\nb")


@pytest.mark.parametrize(
    ("listen", "keys", "warns"),
    [
        *((host, {}, True) for host in ("0.0.0.0:1", "[::]:1", "proxy.example:1")),
        *((host, {}, False) for host in ("127.0.0.2:1", "[::1]:1", "localhost:1")),
        ("0.0.0.0:1", KEYS, False),
    ],
)
def test_listening_beyond_loopback_without_keys_warns(caplog, listen, keys, warns):
    caplog.set_level(logging.WARNING)
    warn_if_open(Config.model_validate({"listen": listen, "client_keys": keys}))
    assert ("Set client_keys" in caplog.text) is warns


def test_a_proxy_for_one_command_trades_keys_for_loopback():
    config = Config.model_validate(
        {"listen": "0.0.0.0:1", "forward": {"listen": "0.0.0.0:2"}, "client_keys": KEYS}
    )
    private = without_keys(config)
    assert (private.client_keys, str(private.listen), str(private.forward.listen)) == (
        {},
        "127.0.0.1:1",
        "127.0.0.1:2",
    )
