"""Which requests are MCP, which of those are calls, and whose they are."""

import gzip
import json

import pytest

from tests.harness import Answer
from tests.protocols.mcp.wire import EVENTS, NOTHING, call, event, message, post, response, text

SESSION = {"Mcp-Session-Id": "abc"}
LONG = {"text": "é" * 20_000}
SMALL = {"inspect_limit": 10_000, "conversation_limit": 10_000}
NOT_CALLS = [
    message("initialize", protocolVersion="2025-03-26"),
    message("server/discover"),
    message("ping"),
    message("tools/list"),
    message("prompts/get", name="recommend"),
    message("notifications/initialized", None),
    message("notifications/cancelled", None, requestId=1),
    message("notifications/progress", None, progressToken=1, progress=1),
    response({"action": "accept"}),
    [message("tools/list"), message("ping", 2)],
]


async def stopped(rig, api=None, **settings):
    proxy = await rig.start(api, **settings)
    await post(proxy, call())
    await proxy.order("stop")
    assert (await post(proxy, call())).refused
    return proxy


async def test_only_calls_are_refused_in_a_stopped_run(rig):
    proxy = await stopped(rig)
    seen = [await post(proxy, sent) for sent in NOT_CALLS]
    seen.append(await post(proxy, message("tasks/get", taskId="a"), headers=SESSION))
    seen += [
        await proxy.call("/mcp", Answer(NOTHING), method=it, headers=SESSION) for it in ("GET", "DELETE")
    ]
    seen.append(await proxy.call("/.well-known/oauth-protected-resource/mcp", Answer(NOTHING)))
    assert [(each["Unjudged"], each.json()) for each in seen] == [("not-a-call", NOTHING)] * len(seen)


async def test_a_call_that_asks_for_input_is_one_step_and_its_loop_is_halted(rig):
    proxy = await rig.start(limits={"repeat_threshold": 4, "max_steps": 5})
    asks = Answer(response({"resultType": "input_required", "requestState": "opaque"}))
    later_round = call(requestState="opaque", inputResponses={"consent": {"action": "accept"}})
    for number in range(1, 5):
        await post(proxy, call(), asks)
        seen = await post(proxy, later_round)
        assert seen["Step"] == str(number)
    assert seen.halt == ("stop", "repeat", "run")
    assert (await post(proxy, call(), asks)).refused
    assert (await post(proxy, later_round)).refused


@pytest.mark.parametrize("carried", [{"requestState": "x"}, {"inputResponses": {}}])
async def test_only_a_round_that_the_server_asked_for_is_free(each_rig, carried):
    proxy = await each_rig.start({"tools": {"send": {"limits": {"max_steps": 1}}}})
    await post(proxy, call("send"), response({"resultType": "input_required", "requestState": "x"}))
    assert [(await post(proxy, call("send", **carried))).refused for _ in range(2)] == [False, True]


async def test_a_call_without_an_id_is_refused_in_a_stopped_run(rig):
    seen = await post(await stopped(rig), call(number=None))
    assert (seen.status, seen["Reason"], len(rig.upstream.received)) == (400, "operator", 1)


async def test_a_declared_upstream_is_never_read_as_rest(rig):
    proxy = await stopped(rig, {"protocol": "mcp"})
    seen = [await proxy.call("/mcp"), await proxy.call("/token", data=b"grant_type=refresh_token")]
    assert [(each.status, bool(each["Unjudged"])) for each in seen] == [(200, True)] * 2


async def test_what_cannot_be_read_passes_unchanged_and_says_so(rig):
    proxy = await stopped(rig, **SMALL)
    for sent, why in [
        (b'{"jsonrpc": "2.0", "method": "tools/call", ', "unreadable"),
        (json.dumps(message("tools/call", name=7)).encode(), "unreadable"),
        (json.dumps(message("prompts/get", name="a", arguments=LONG)).encode(), "too-large"),
        (json.dumps(response(LONG)).encode(), "too-large"),
    ]:
        assert (await post(proxy, sent, headers=SESSION))["Unjudged"] == why
        assert rig.upstream.received[-1].body == sent


async def test_a_batch_with_a_call_is_refused_in_a_stopped_run(rig):
    proxy = await stopped(rig)
    sent = [message("ping", "p"), call(), message("notifications/initialized", None), call("lend", 2)]
    ping, *calls = (await post(proxy, sent)).json()
    assert (ping["id"], ping["error"]["data"]["reason"]) == ("p", "operator")
    assert [(each["id"], each["result"]["isError"]) for each in calls] == [(1, True), (2, True)]
    assert (await post(proxy, [call(_meta={"headway-run": "job"})], run=None)).refused
    assert len(rig.upstream.received) == 1


async def test_each_call_of_a_batch_counts_and_a_refused_batch_costs_nothing(each_rig):
    proxy = await each_rig.start({"tools": {"send": {"limits": {"max_steps": 2}}}}, limits={"max_steps": 4})
    sent, answer = [call("send"), call("send", 2, arguments={})], [text("Sent."), text("Sent too.", 2)]
    assert (await post(proxy, sent, answer)).json()[0] == answer[0]
    assert json.loads(each_rig.upstream.received[-1].body) == sent
    mixed = await post(proxy, [call("book"), call("cover", 2), call("send", 3)])
    assert [each["result"]["_meta"]["headway"]["reason"] for each in mixed.json()] == ["step-budget"] * 3
    assert [(await post(proxy, call(name))).refused for name in ("book", "cover", "lend")] == [
        False,
        False,
        True,
    ]


async def test_a_batch_is_refused_for_one_call_that_is_halted(rig):
    proxy = await rig.start(limits={"repeat_threshold": 4})
    for _ in range(4):
        await post(proxy, call(), run=None, headers=SESSION)
    other = call(number=2, arguments={"query": "atlas"})
    assert (await post(proxy, [other, call()], run=None, headers=SESSION)).refused
    assert not (await post(proxy, [other], run=None, headers=SESSION)).refused


@pytest.mark.parametrize("is_stream", [False, True])
async def test_a_loop_of_batches_is_told_and_halted(rig, is_stream):
    proxy, heard = await rig.start(), []
    answers = [response({}, "p"), text("No results found.", 2), NOTHING]
    reply = Answer(b"".join(map(event, answers)), headers=EVENTS) if is_stream else Answer(answers)
    while not (seen := await post(proxy, [call(), call("find", 2), message("ping", "p")], reply)).refused:
        assert len(heard) < 130
        lines = [line[5:] for line in seen.body.splitlines() if line.startswith(b"data:")]
        heard.append(list(map(json.loads, lines)) if is_stream else seen.json())
    assert heard[0] == answers
    assert [each["id"] for each in heard[-1]] == ["p", 2, 1]
    assert "[Headway]" in heard[-1][-1]["result"]["content"][-1]["text"]


async def test_what_follows_long_arguments_is_read(rig):
    proxy = await stopped(rig, inspect_limit=10_000)
    seen = await post(proxy, call(number=7, arguments=LONG, _meta={"headway-run": "job"}), run=None)
    assert (seen.json()["id"], seen["Reason"], len(rig.upstream.received)) == (7, "operator", 1)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ({"id": 7} | call(number=7, arguments=LONG), 200),
        ({"id": 7} | call(number=7, arguments={"a": "b" * 2000, "cut": "\ud800"} | LONG), 200),
        (call(arguments=LONG), 400),
        (
            {
                "method": "tools/call",
                "params": {"name": "save", "arguments": LONG},
                "jsonrpc": "2.0",
                "id": 7,
            },
            400,
        ),
        (
            {"params": {"name": "save", "arguments": LONG}}
            | message("tools/call", name="save", arguments=LONG),
            400,
        ),
        ([message("prompts/get", arguments=LONG), call(number=2)], 400),
    ],
    ids=["id first", "odd text", "id last", "version last", "method last", "batch"],
)
async def test_a_call_too_large_to_read_is_refused_in_a_stopped_run(rig, sent, status):
    seen = await post(await stopped(rig, **SMALL), sent, headers=SESSION)
    assert (seen.status, seen["Reason"], len(rig.upstream.received)) == (status, "operator", 1)
    if status == 200:
        assert (seen.json()["id"], seen.json()["result"]["isError"]) == (7, True)


async def test_a_large_body_of_another_api_stays_rest(rig):
    assert (await post(await stopped(rig, **SMALL), LONG)).status == 400


async def test_calls_too_large_to_read_are_steps_but_no_repeats(rig):
    proxy, sent = await rig.start(inspect_limit=10_000), call("save", arguments=LONG)
    seen = [await post(proxy, sent, text("Saved.")) for _ in range(30)]
    assert {(each.decision, each["Tool"]) for each in seen} == {("allow", "api save")}
    assert (seen[-1]["Step"], json.loads(rig.upstream.received[-1].body)) == ("30", sent)


async def test_a_call_of_the_sse_transport_is_refused_by_status_if_its_stream_is_elsewhere(rig):
    proxy = await stopped(rig)
    seen = await post(proxy, call(), Answer(b"", 202), target="/m?session_id=a", headers={"Accept": "*/*"})
    assert (seen.status, seen["Reason"], len(rig.upstream.received)) == (400, "operator", 1)


@pytest.mark.parametrize("method", ["eth_call", "initialize", "ping", "tasks/get", "tools/call"])
async def test_another_json_rpc_api_stays_rest(rig, method):
    proxy = await rig.start()
    seen = await proxy.call("/rpc", json=message(method, rootUri="file:///"))
    assert (seen["Tool"], seen["Step"]) == (f"api {method}", "1")


async def test_a_compressed_call_is_read(rig):
    sent = gzip.compress(json.dumps(call()).encode())
    seen = await post(await rig.start(), sent, headers={"Content-Encoding": "gzip"})
    assert (seen["Tool"], rig.upstream.received[-1].body) == ("api search", sent)


async def test_which_run_a_call_belongs_to(rig):
    proxy = await rig.start()

    async def run_of(meta, run=None):
        return (await post(proxy, call(_meta=meta), run=run, headers=SESSION))["Run"]

    assert await run_of({"headway-run": "mine", "baggage": "headway-run=other"}) == "mine"
    assert await run_of({"baggage": "user=7, headway-run = night%20job;kind=x"}) == "night job"
    assert await run_of({"headway-run": "mine"}, run="job") == "job"
    traces = [f"00-{trace * 32}-{span * 16}-01" for trace, span in ("a1", "a2", "b1", "01")]
    first, again, second, invalid = [await run_of({"traceparent": trace}) for trace in traces]
    assert first == again != second != invalid
    assert first == (await proxy.call(run=None, headers={"traceparent": traces[1]}))["Run"]
    assert invalid == await run_of({"headway-run": 7, "baggage": None}) == await run_of("no object")


async def test_patterns_match_tool_names_and_resource_addresses(rig):
    tools = {"sea*": {"name": "finder"}, "resources/read file:///logs/*": {"name": "logs"}}
    proxy = await rig.start({"tools": tools})
    sent = [call(), *(message("resources/read", uri=uri) for uri in ("file:///logs/a", "file:///b"))]
    assert [(await post(proxy, each))["Tool"] for each in sent] == ["finder", "logs", "api resources/read"]


async def test_a_refusal_fits_its_request(rig):
    proxy = await stopped(rig)
    tool = await post(proxy, call(number="a\nb"))
    assert (tool.status, tool.json()["id"], tool.json()["result"]["isError"]) == (200, "a\nb", True)
    for sent in (message("resources/read", 0, uri="file:///a"), call(number=0, task={"ttl": 1})):
        seen = await post(proxy, sent)
        assert (seen.status, seen.json()["id"], seen.json()["error"]["data"]["reason"]) == (
            200,
            0,
            "operator",
        )
    assert len(rig.upstream.received) == 1


async def test_one_call_for_many_accounts_is_no_loop(rig):
    proxy = await rig.start()
    for number in range(12):
        headers = {"Authorization": f"Bearer token-{number}"}
        seen = await post(proxy, call(), text("Free plan"), headers=headers)
    assert seen.decision == "allow"
