"""Secrets planted in every part of the traffic reach nothing that Headway keeps or tells."""

import json
import logging
import re

import pytest
from aiohttp import ClientSession

from headway_proxy.config import Config
from headway_proxy.recording import recorder
from headway_proxy.serving.server import running
from tests.engine.llm.histories import APIS, Said, Use
from tests.engine.llm.provider import Client, Say, provided
from tests.harness import ADMIN_TOKEN, Answer, Proxy, bearer
from tests.protocols.mcp import wire as mcp

# Any text that holds the mark is a leak, and the rest of it names the place where it was planted.
MARK = "zq"
PLANTED = re.compile(r"zq[a-z]{3,12}(?:7k|-plain)", re.IGNORECASE)


def token(place):
    """A secret that looks like one."""
    return f"{MARK}{place}7Kx92Lm4Qp8Rt"


def word(place):
    """A secret that no pattern could tell from prose."""
    return f"{MARK}{place}-plain"


KEY = {"Headway-Key": word("clientkey")}
HEADERS = KEY | {
    "Authorization": f"Bearer {word('bearer')}",
    "X-Api-Key": word("apikey"),
    "Cookie": f"sid={word('cookie')}",
    "X-Tenant": word("tenant"),
    "x-session-id": word("session"),
    "baggage": f"user={word('baggage')}",
    "traceparent": f"00-{'a' * 32}-{'b' * 16}-01",
    "tracestate": f"a={word('state')}",
}
TARGET = f"/hooks/{token('path')}/{word('segment')}/items?q={word('query')}&sig={token('signature')}"
ARGUMENTS = {"password": word("password"), "note": word("argument"), "id": token("id"), word("name"): 1}
SUCCESS = {"items": [{"value": word("result")}], word("field"): token("value"), "status": word("status")}
ECHOES = [
    f"Cannot reach https://user:{word('userinfo')}@db.example{TARGET}",
    f"Invalid password={word('password')} for {token('id')}\nat {word('secondline')}",
    f"Login failed with {word('password')}",
    f"Command failed: curl -u admin:{word('unsent')} as {word('prose')}",
    f"Nothing is filed under {word('argument')}",
]
HEADER_ECHOES = [f"Denied for {word(place)}" for place in ("bearer", "apikey", "cookie", "query", "tenant")]
ANSWER_HEADERS = {"Set-Cookie": f"a={word('setcookie')}", "Location": f"/jobs/{word('location')}"}


async def rest(proxy, provider):
    answers = [
        Answer(SUCCESS, headers=ANSWER_HEADERS),
        Answer({"job_id": word("job"), "state": "queued"}, 202, ANSWER_HEADERS),
        Answer(hang_up=True),
        Answer(word("garbage").encode(), headers={"Content-Encoding": "gzip"}),
        *(Answer({"error": {"message": echo}}, 400) for echo in ECHOES + HEADER_ECHOES),
    ]
    for number, answer in enumerate(answers):
        options = {"run": f"rest-{number}" if number else None, "headers": HEADERS, "json": ARGUMENTS}
        await proxy.call(TARGET, answer, **options)
        if answer.status != 202:
            await proxy.until_halted(TARGET, answer, wait=0.5, **options)
            assert (await proxy.call(TARGET, answer, wait=0.2, **options)).refused
    await proxy.call(TARGET, upstream=word("upstream"), headers=HEADERS)
    await proxy.call(TARGET, headers=HEADERS | {"Headway-Key": word("wrongkey")})


async def over_mcp(proxy, provider):
    answers = [mcp.text(json.dumps(SUCCESS)), mcp.error(-32602, ECHOES[1])]
    answers += [mcp.text(echo, isError=True) for echo in ECHOES + HEADER_ECHOES[:3]]
    answers.append(Answer(mcp.event(answers[2]), headers=mcp.EVENTS))
    resource = mcp.message("resources/read", uri=f"db://{word('host')}/{word('resource')}")
    calls = [*((mcp.call(arguments=ARGUMENTS), answer) for answer in answers), (resource, answers[0])]
    for number, (sent, answer) in enumerate(calls):
        for _ in range(10):
            seen = await mcp.post(proxy, sent, answer, headers=HEADERS, target=TARGET, run=f"mcp-{number}")
            if seen.refused:
                break
        assert seen.refused


async def conversations(proxy, provider):
    client = Client(provider, proxy)
    provider.model = lambda asked: Say(word("reply"), Use(args=ARGUMENTS, id=word("callid")))
    for number, api in enumerate(APIS):
        options = {"headers": HEADERS, "extra": {"user": word("user")}, "streamed": number % 2 == 1}
        for case, result in enumerate([json.dumps(SUCCESS), *(f"Error: {echo}" for echo in ECHOES)]):
            uses = (Use(args=ARGUMENTS, result=result, is_error=case > 0) for _ in range(12))
            history = [word("prompt"), *(Said(word("thought"), (use,)) for use in uses)]
            seen = await client.play(api, history, run=f"{api}-{case}" if case else None, **options)
            assert seen[-1]["Scope"]
        pasted = f"Error: I cannot open the report on {word('message')}"
        await client.play(api, [word("prompt"), Said(word("reply")), pasted], run=f"{api}-chat", **options)
        error = {"type": "error", "error": {"message": f"Incorrect key: {word('bearer')} {token('org')}"}}
        for say in (Say(status=401, error=error), Say(mishap="error", error=error)):
            provider.next = [say]
            await client.send(api, history[:2], run=f"{api}-fault", **options | {"streamed": True})


async def reported(proxy, provider):
    for number, result in enumerate([SUCCESS, *ECHOES]):
        step = {"tool": "look", "args": ARGUMENTS, "result": result, "is_error": number > 0}
        steps = [step | {"id": f"{word('stepid')}{n}", "headers": ANSWER_HEADERS} for n in range(10)]
        path = f"runs/steps-{number}"
        await proxy.own(f"{path}/progress", "POST", headers=HEADERS, json={"milestone": word("milestone")})
        proxy.rig.clock.advance(60)
        assert (await proxy.own(f"{path}/steps", "POST", headers=HEADERS, json={"steps": steps}))["Scope"]
        assert (await proxy.own(f"{path}/complete", "POST", headers=HEADERS)).status == 409
    prints = {"tool": "look", "args_fingerprint": word("print"), "result_fingerprint": word("print")}
    await proxy.own(f"{path}/steps", "POST", headers=HEADERS, json=prints | {"is_error": True})
    await proxy.own(f"{path}/steps", "POST", headers=HEADERS, data=word("notjson"))


def dump(redis):
    """DUMP would compress values, and so hide what is in them."""
    readers = {
        b"string": lambda key: [redis.get(key)],
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"hash": lambda key: [part for pair in redis.hgetall(key).items() for part in pair],
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"set": lambda key: redis.smembers(key),
        b"stream": lambda key: [repr(redis.xrange(key)).encode()],
    }
    return b"\n".join(part for key in redis.scan_iter() for part in (key, *readers[redis.type(key)](key)))


@pytest.mark.parametrize("log_format", ["text", "json"])
@pytest.mark.parametrize("traffic", [rest, over_mcp, conversations, reported])
async def test_no_planted_secret_is_kept_or_told(
    inbox, redis_rig, redis, traffic, log_format, caplog, monkeypatch, tmp_path
):
    rig, outputs, recording = redis_rig, {}, tmp_path / "recording"
    for name in ("headway", "aiohttp", "asyncio"):
        caplog.set_level(logging.DEBUG, name)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{inbox.url}/spans")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with provided(rig) as provider, ClientSession(headers=bearer(ADMIN_TOKEN)) as operator:
        settings = {
            "listen": "127.0.0.1:0",
            "admin": {"listen": "127.0.0.1:0", "token": ADMIN_TOKEN},
            "store": rig.store,
            "secret": word("secret"),
            "client_keys": {"team": KEY["Headway-Key"]},
            "upstreams": {"api": rig.upstream.url, "llm": provider.url},
            "limits": {"sensitivity": "strict"},
            "log_format": log_format,
            "tracing": True,
            "alerts": {
                "webhooks": [
                    {"url": f"{inbox.url}/alerts", "format": "slack" if log_format == "text" else "generic"}
                ]
            },
        }
        async with running(
            Config.model_validate(settings), clock=rig.clock, extras=[recorder(recording)]
        ) as server:

            async def read(path):
                async with operator.get(server.admin_url + path, raise_for_status=True) as response:
                    return await response.read()

            stream = await operator.get(f"{server.admin_url}/api/events")
            proxy = Proxy(rig, server.url, server.admin_url, None)
            await traffic(proxy, provider)
            await proxy.own("runs/last/steps", "POST", headers=KEY, json={"tool": "the-last-event"})
            lines = [b""]
            while b"the-last-event" not in lines[-1]:
                lines.append(await stream.content.readline())
                assert lines[-1]
            outputs |= {"events": b"".join(lines), "metrics": await read("/metrics")}
            runs = await read("/api/runs")
            details = [await read(f"/api/runs/{row['run']}") for row in json.loads(runs)["runs"]]
            outputs["admin"] = b"".join([runs, *details])
    outputs |= {"redis": dump(redis), "logs": caplog.text.encode(), "recording": recording.read_bytes()}
    for name in ("spans", "alerts"):
        outputs[name] = b"".join(post.body for post in inbox.posts if post.target == f"/{name}")
    # An output that held nothing would hold no secret either.
    assert [
        name for name, data in outputs.items() if (b"stop" if name == "metrics" else b"team:") not in data
    ] == []
    leaks = {name: sorted(set(PLANTED.findall(data.decode("latin-1")))) for name, data in outputs.items()}
    assert {name: found for name, found in leaks.items() if found} == {}
